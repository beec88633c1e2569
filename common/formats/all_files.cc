#include "common/formats/all_files.h"

#include "common/formats/resolve.h"

namespace weightd {

StatusOr<Sources> OpenAllFiles(const std::filesystem::path& path) {
  if (std::error_code reported_by_open; !std::filesystem::is_directory(path, reported_by_open)) {
    return ResolveCheckpoint(path, /*variant=*/"");
  }
  const std::filesystem::path folder = MainSnapshot(path);
  WEIGHTD_ASSIGN_OR_RETURN(const std::vector<std::string> names, ListFolderFiles(folder));
  Sources files;
  for (const std::string& name : names) {
    WEIGHTD_ASSIGN_OR_RETURN(auto file, File::Open(folder / name));
    files.push_back({.name = name, .file = std::move(file)});
  }
  return files;
}

}  // namespace weightd
