#include "common/formats/all_files.h"

#include <algorithm>
#include <set>

#include "common/base/text.h"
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

StatusOr<Sources> OpenTree(const std::filesystem::path& folder) {
  namespace fs = std::filesystem;
  const fs::path root = MainSnapshot(folder);
  Sources files;
  std::error_code error;
  std::set<fs::path> entered = {fs::canonical(root, error)};  // Links may lead in a circle.
  fs::recursive_directory_iterator walk(root, fs::directory_options::follow_directory_symlink,
                                        error);
  for (; !error && walk != fs::end(walk); walk.increment(error)) {
    std::error_code dangling;
    const bool hidden = walk->path().filename().native().starts_with('.');
    if (walk->is_directory(dangling)) {
      if (hidden || !entered.insert(fs::canonical(*walk, dangling)).second) {
        walk.disable_recursion_pending();
      }
    } else if (!hidden && walk->is_regular_file(dangling)) {
      WEIGHTD_ASSIGN_OR_RETURN(auto file, File::Open(*walk));
      files.push_back({.name = walk->path().lexically_relative(root), .file = std::move(file)});
    }
  }
  if (error) return ErrnoError(error.value(), "listing " + Quote(root.native()));
  std::ranges::sort(files, {}, &Source::name);
  return files;
}

}  // namespace weightd
