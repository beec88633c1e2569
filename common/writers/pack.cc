#include "common/writers/pack.h"

#include <algorithm>

#include "common/base/text.h"
#include "common/os/folder.h"
#include "common/writers/dduf_writer.h"

namespace weightd {
namespace {

namespace fs = std::filesystem;

struct Selection {
  std::vector<NamedContent> files;
  std::vector<std::string> left_out;
};

// Leaving out a component's only weights would make an archive that looks whole.
Status CheckWeightsFit(const fs::path& folder, const std::vector<std::string>& names) {
  const auto pickled = std::ranges::find_if(names, [](const std::string& name) {
    return name.ends_with(".bin") && name.find("pytorch_model") != std::string::npos;
  });
  if (pickled == names.end() || std::ranges::any_of(names, [](const std::string& name) {
        return name.ends_with(".safetensors");
      })) {
    return OkStatus();
  }
  return CorruptError("DDUF cannot hold {}; make safetensors of it with `weightctl convert` first",
                      Quote((folder / *pickled).native()));
}

// `prefix` is empty or a component's name and "/".
Status Select(const fs::path& root, const std::string& prefix, Selection& selection) {
  WEIGHTD_ASSIGN_OR_RETURN(std::vector<std::string> names, ListNames(root / prefix));
  std::erase_if(names, [](const std::string& name) { return name.starts_with('.'); });
  WEIGHTD_RETURN_IF_ERROR(CheckWeightsFit(root / prefix, names));
  for (const std::string& leaf : names) {
    const std::string name = prefix + leaf;
    std::error_code unreadable;  // Opening the file reports it.
    const bool is_folder = fs::is_directory(root / name, unreadable);
    if (is_folder && prefix.empty()) {
      WEIGHTD_RETURN_IF_ERROR(Select(root, name + "/", selection));
    } else if (is_folder || !HasDdufEnding(name)) {
      selection.left_out.push_back(name);
    } else {
      WEIGHTD_ASSIGN_OR_RETURN(Content content, ContentOfFile(root / name));
      selection.files.push_back({name, std::move(content)});
    }
  }
  return OkStatus();
}

}  // namespace

StatusOr<std::vector<std::string>> Pack(const fs::path& folder, const fs::path& archive,
                                        const WriteProgress& progress) {
  Selection selection;
  WEIGHTD_RETURN_IF_ERROR(Select(folder, "", selection));
  uint64_t total = 0;
  for (const NamedContent& file : selection.files) total += file.content.size;
  JobProgress job(progress, total);
  WEIGHTD_ASSIGN_OR_RETURN(const auto writer, DdufWriter::Begin(archive));
  WEIGHTD_RETURN_IF_ERROR(writer->Preview(selection.files));
  for (const auto& [name, content] : selection.files) {
    WEIGHTD_RETURN_IF_ERROR(writer->Add(name, content, job.Next(content.size)));
  }
  WEIGHTD_RETURN_IF_ERROR(writer->Commit());
  return std::move(selection.left_out);
}

}  // namespace weightd
