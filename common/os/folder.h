#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "common/base/status.h"

namespace weightd {

// The names of what lies directly in a folder, sorted.
StatusOr<std::vector<std::string>> ListNames(const std::filesystem::path& folder);

}  // namespace weightd
