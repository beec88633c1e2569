#include "common/formats/all_files.h"

#include <algorithm>
#include <vector>

#include "common/formats/resolve.h"
#include "common/os/folder.h"

namespace weightd {
namespace {

namespace fs = std::filesystem;

Status AddTree(const fs::path& folder, const std::string& prefix, std::vector<fs::path>& ancestors,
               Sources& files) {
  std::error_code reported_by_open;
  const fs::path real = fs::canonical(folder, reported_by_open);
  if (std::ranges::count(ancestors, real) != 0) return OkStatus();  // A link leads in a circle.
  WEIGHTD_ASSIGN_OR_RETURN(const std::vector<std::string> names, ListNames(folder));
  const auto add = [&](const std::string& name) -> Status {
    if (fs::is_directory(folder / name, reported_by_open)) {
      return AddTree(folder / name, prefix + name + "/", ancestors, files);
    }
    if (!fs::is_regular_file(folder / name, reported_by_open)) return OkStatus();
    WEIGHTD_ASSIGN_OR_RETURN(auto file, File::Open(folder / name));
    files.push_back({.name = prefix + name, .file = std::move(file)});
    return OkStatus();
  };
  ancestors.push_back(real);
  for (const std::string& name : names) {
    if (name.starts_with('.') || name == "__pycache__") continue;
    if (Status added = add(name); !added.ok() && !PermissionError.Matches(added)) return added;
  }
  ancestors.pop_back();
  return OkStatus();
}

}  // namespace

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

StatusOr<Sources> OpenTree(const std::filesystem::path& folder) {
  Sources files;
  std::vector<fs::path> ancestors;
  WEIGHTD_RETURN_IF_ERROR(AddTree(MainSnapshot(folder), "", ancestors, files));
  return files;
}

}  // namespace weightd
