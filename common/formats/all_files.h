#pragma once

#include <filesystem>

#include "common/base/status.h"
#include "common/formats/source.h"

namespace weightd {

// Opens a lone file with the shards that it leads to, or all the files of a checkpoint folder,
// whatever they hold.
StatusOr<Sources> OpenAllFiles(const std::filesystem::path& path);

// Opens every file at any depth below a folder, in a fixed order. It leaves out what is hidden or
// may not be read, and Python's bytecode.
StatusOr<Sources> OpenTree(const std::filesystem::path& folder);

}  // namespace weightd
