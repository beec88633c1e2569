#include <algorithm>
#include <cstdlib>
#include <string>
#include <vector>

#include "absl/strings/str_split.h"
#include "common/formats/file_tree.h"
#include "common/formats/json_files.h"
#include "tests/fuzz/harness.h"

namespace weightd {
namespace {

// Every folder has the same names, and every file the same content.
class UniformTree : public FileTree {
 public:
  UniformTree(std::string_view names, std::string_view content)
      : names_(absl::StrSplit(std::string(names), ' ')), content_(SourceOf(content)) {}

  std::string PathOf(const std::string& name) const override { return name; }
  StatusOr<std::vector<std::string>> List(const std::string&) override { return names_; }
  StatusOr<std::optional<Region>> Open(const std::string& name) override {
    if (name.starts_with("../") || name.find("/../") != std::string::npos) std::abort();
    if (std::ranges::count(names_, name.substr(name.rfind('/') + 1)) == 0) {
      return FileNotFoundError("no such file");
    }
    return RegionOf(content_);
  }

 private:
  const std::vector<std::string> names_;
  const Sources content_;
};

}  // namespace

// The input is a line of file names, and then an index, a model_index.json or a config.
void Fuzz(std::string_view input) {
  const std::string_view names = input.substr(0, input.find_first_of("\n/"));
  UniformTree tree(names, input.substr(names.size()));
  for (const char* variant : {"", "fp16"}) ChooseFolderFiles(tree, variant).IgnoreError();
  ParseAttentionHeads(input.substr(names.size())).IgnoreError();
}

}  // namespace weightd
