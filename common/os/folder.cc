#include "common/os/folder.h"

#include <algorithm>

#include "common/base/text.h"

namespace weightd {

StatusOr<std::vector<std::string>> ListNames(const std::filesystem::path& folder) {
  std::vector<std::string> names;
  std::error_code error;
  for (std::filesystem::directory_iterator it(folder, error), end; !error && it != end;
       it.increment(error)) {
    names.push_back(it->path().filename());
  }
  if (error) return ErrnoError(error.value(), Quote(folder.native()));
  std::ranges::sort(names);
  return names;
}

}  // namespace weightd
