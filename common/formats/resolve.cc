#include "common/formats/resolve.h"

#include <sys/stat.h>

#include <algorithm>
#include <map>

#include "common/base/text.h"
#include "common/formats/file_tree.h"
#include "common/formats/json_files.h"
#include "common/formats/signature.h"
#include "common/formats/weights_choice.h"
#include "common/os/folder.h"

namespace weightd {
namespace {

namespace fs = std::filesystem;

// Opens each file once, so that an index is passed on in the version that was read.
class DiskTree : public FileTree {
 public:
  explicit DiskTree(fs::path root) : root_(std::move(root)) {}

  std::string PathOf(const std::string& name) const override {
    return name.empty() ? root_ : root_ / name;
  }

  StatusOr<std::vector<std::string>> List(const std::string& folder) override {
    StatusOr<std::vector<std::string>> names = ListNames(PathOf(folder));
    if (!folder.empty() && FileNotFoundError.Matches(names.status())) names.emplace();
    return names;
  }

  StatusOr<std::optional<Region>> Open(const std::string& name) override {
    WEIGHTD_ASSIGN_OR_RETURN(const std::shared_ptr<const File> file, OpenFile(name));
    return Region{file.get(), {.length = file->size()}, file->name()};
  }

  StatusOr<std::shared_ptr<const File>> OpenFile(const std::string& name) {
    std::shared_ptr<const File>& file = opened_[name];
    if (!file) {
      WEIGHTD_ASSIGN_OR_RETURN(file, File::Open(PathOf(name)));
    }
    return file;
  }

  // A save replaces the index before any shard, so the shards that were opened belong to their
  // index if it is still in place.
  bool IndexWasReplaced() const {
    return std::ranges::any_of(opened_, [](const auto& named) {
      const auto& [name, file] = named;
      struct stat now{};
      return file && IsIndexName(name) &&
             (::stat(file->name().c_str(), &now) != 0 || now.st_ino != file->identity().inode);
    });
  }

 private:
  const fs::path root_;
  std::map<std::string, std::shared_ptr<const File>> opened_;
};

// Has the names of a remote checkpoint, and those of its files that are in a folder already.
class PartlyFetchedTree : public DiskTree {
 public:
  PartlyFetchedTree(fs::path root, std::vector<std::string> names)
      : DiskTree(std::move(root)), names_(std::move(names)) {}

  StatusOr<std::vector<std::string>> List(const std::string& folder) override {
    std::vector<std::string> names;
    for (const std::string& name : names_) {
      if (name.starts_with(folder) && name.find('/', folder.size()) == std::string::npos) {
        names.push_back(name.substr(folder.size()));
      }
    }
    return names;
  }

  StatusOr<std::optional<Region>> Open(const std::string& name) override {
    auto region = DiskTree::Open(name);
    const bool remote = std::ranges::find(names_, name) != names_.end();
    if (remote && FileNotFoundError.Matches(region.status())) return std::nullopt;
    return region;
  }

 private:
  const std::vector<std::string> names_;
};

Status NoWeights(const fs::path& folder) {
  return FileNotFoundError(
      "{} holds no safetensors, DDUF, torch or GGUF weights; name the file or folder that does",
      Quote(folder.native()));
}

// For a folder where no name looks like weights.
StatusOr<std::vector<ChosenFile>> ChooseByContent(const fs::path& folder) {
  WEIGHTD_ASSIGN_OR_RETURN(const std::vector<std::string> names, ListNames(folder));
  std::vector<ChosenFile> files;
  for (const std::string& name : names) {
    if (name.starts_with('.')) continue;
    DiskTree tree(folder);
    const auto region = tree.Open(name);
    if (!region.ok() || !ReadSignature(**region).ok()) continue;
    if (!files.empty()) {
      return ArgumentError("{} holds several checkpoints: {}, {}; open one of them by its own path",
                           Quote(folder.native()), Quote(files.front().name), Quote(name));
    }
    files.push_back({name});
  }
  if (files.empty()) return NoWeights(folder);
  return files;
}

// `lone` is empty for the whole folder.
StatusOr<Sources> OpenSources(DiskTree& tree, const std::string& lone, std::string_view variant) {
  std::vector<ChosenFile> files;
  if (lone.empty()) {
    WEIGHTD_ASSIGN_OR_RETURN(files, ChooseFolderFiles(tree, variant));
    if (files.empty()) {
      WEIGHTD_ASSIGN_OR_RETURN(files, ChooseByContent(tree.PathOf("")));
    }
  } else {
    WEIGHTD_RETURN_IF_ERROR(AddWithShards(tree, lone, "", files));
  }
  Sources sources;
  for (ChosenFile& chosen : files) {
    WEIGHTD_ASSIGN_OR_RETURN(auto file, tree.OpenFile(chosen.name));
    sources.push_back(
        {std::move(chosen.name), std::move(chosen.component), chosen.role, std::move(file)});
  }
  return sources;
}

}  // namespace

StatusOr<Sources> ResolveCheckpoint(const fs::path& path, std::string_view variant) {
  std::error_code ignored;  // Opening the file reports it.
  const bool is_folder = fs::is_directory(path, ignored);
  for (int attempt = 0; attempt < 3; ++attempt) {
    DiskTree tree(is_folder ? MainSnapshot(path) : path.parent_path());
    StatusOr<Sources> sources = OpenSources(tree, is_folder ? "" : path.filename(), variant);
    if (!tree.IndexWasReplaced()) return sources;
  }
  return ChangedError("{} is being saved over; open it again once it is fully written",
                      Quote(path.native()));
}

fs::path MainSnapshot(const fs::path& folder) {
  const auto ref = File::Open(folder / "refs/main");
  constexpr uint64_t kCommitDigits = 40;
  if (!ref.ok()) return folder;
  const auto commit = (*ref)->ReadString(0, kCommitDigits);
  return commit.ok() ? folder / "snapshots" / *commit : folder;
}

StatusOr<std::vector<std::string>> ListFolderFiles(const fs::path& folder) {
  DiskTree tree(folder);
  WEIGHTD_ASSIGN_OR_RETURN(std::vector<std::string> names, tree.List(""));
  const bool is_pipeline = std::ranges::binary_search(names, kPipelineIndexName);
  std::error_code ignored;
  for (const std::string& name : is_pipeline ? names : std::vector<std::string>()) {
    if (name.starts_with('.') || !fs::is_directory(tree.PathOf(name), ignored)) continue;
    const std::string prefix = name + "/";
    WEIGHTD_ASSIGN_OR_RETURN(const std::vector<std::string> inner, tree.List(prefix));
    for (const std::string& file : inner) names.push_back(prefix + file);
  }
  std::erase_if(names, [&](const std::string& name) {
    return name[name.find('/') + 1] == '.' || !fs::is_regular_file(tree.PathOf(name), ignored);
  });
  std::ranges::sort(names);
  return names;
}

StatusOr<std::vector<std::string>> WantedFiles(const fs::path& folder,
                                               std::vector<std::string> names,
                                               std::string_view variant) {
  PartlyFetchedTree tree(folder, std::move(names));
  WEIGHTD_ASSIGN_OR_RETURN(const std::vector<ChosenFile> files, ChooseFolderFiles(tree, variant));
  if (files.empty()) return NoWeights(folder);
  std::vector<std::string> wanted;
  wanted.reserve(files.size());
  for (const ChosenFile& file : files) wanted.push_back(file.name);
  return wanted;
}

}  // namespace weightd
