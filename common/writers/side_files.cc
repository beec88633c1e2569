#include "common/writers/side_files.h"

#include <algorithm>
#include <array>

#include "common/base/text.h"
#include "common/formats/resolve.h"
#include "common/formats/weights_choice.h"
#include "common/os/scratch.h"

namespace weightd {
namespace {

namespace fs = std::filesystem;

bool IsSideFile(const std::string& name) {
  static constexpr std::array kEndings = {".jinja", ".json", ".model", ".py", ".tiktoken", ".txt"};
  return !IsIndexName(name) &&
         std::ranges::any_of(kEndings, [&](const char* ending) { return name.ends_with(ending); });
}

StatusOr<bool> Holds(const File& file, const Content& content) {
  if (file.size() != content.size) return false;
  WEIGHTD_ASSIGN_OR_RETURN(const Scratch ours, Scratch::Borrow());
  WEIGHTD_ASSIGN_OR_RETURN(const Scratch theirs, Scratch::Borrow());
  for (uint64_t offset = 0; offset < content.size; offset += Scratch::kBytes) {
    const uint64_t length = std::min(Scratch::kBytes, content.size - offset);
    WEIGHTD_RETURN_IF_ERROR(content.read(offset, ours.bytes().first(length)));
    WEIGHTD_RETURN_IF_ERROR(file.ReadAt(offset, theirs.bytes().first(length)));
    if (!std::ranges::equal(ours.bytes().first(length), theirs.bytes().first(length))) return false;
  }
  return true;
}

}  // namespace

StatusOr<std::vector<NamedContent>> FindSideFiles(const fs::path& path, const Sources& sources,
                                                  const Manifest& manifest) {
  std::vector<NamedContent> files;
  for (const auto& [name, range] : manifest.files) {
    if (!IsSideFile(name)) continue;
    files.push_back({name, ContentOf(sources[range.source].file, range.offset, range.length)});
  }
  if (std::error_code unreadable; !fs::is_directory(path, unreadable)) return files;
  // Not `path` itself where that is a repository in the Hugging Face cache.
  const std::string& first = sources.front().file->name();
  const fs::path folder = first.substr(0, first.size() - sources.front().name.size());
  WEIGHTD_ASSIGN_OR_RETURN(const std::vector<std::string> names, ListFolderFiles(folder));
  for (const std::string& name : names) {
    if (!IsSideFile(name)) continue;
    WEIGHTD_ASSIGN_OR_RETURN(Content content, ContentOfFile(folder / name));
    files.push_back({name, std::move(content)});
  }
  return files;
}

StatusOr<std::vector<NamedContent>> MissingFrom(const fs::path& folder,
                                                std::vector<NamedContent> files) {
  std::vector<NamedContent> missing;
  for (NamedContent& file : files) {
    const auto present = File::Open(folder / file.name);
    if (FileNotFoundError.Matches(present.status())) {
      missing.push_back(std::move(file));
      continue;
    }
    WEIGHTD_RETURN_IF_ERROR(present.status());
    WEIGHTD_ASSIGN_OR_RETURN(const bool same, Holds(**present, file.content));
    if (!same) {
      return ArgumentError("{} differs from the source's; remove it, or write to another folder",
                           Quote((*present)->name()));
    }
  }
  return missing;
}

}  // namespace weightd
