#pragma once

#include <filesystem>

#include "common/base/status.h"
#include "common/formats/source.h"

namespace weightd {

// Opens a lone file with the shards that it leads to, or all the files of a checkpoint folder,
// whatever they hold.
StatusOr<Sources> OpenAllFiles(const std::filesystem::path& path);

// Opens every file at any depth below a folder, in a fixed order, except hidden files and folders.
StatusOr<Sources> OpenTree(const std::filesystem::path& folder);

}  // namespace weightd
