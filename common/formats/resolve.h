// From a path to the files that make up its checkpoint.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/status.h"
#include "common/formats/source.h"

namespace weightd {

// Opens the files of the checkpoint at `path`, in a fixed order. `variant` is empty or, say,
// "fp16".
StatusOr<Sources> ResolveCheckpoint(const std::filesystem::path& path, std::string_view variant);

// The snapshot of the main branch if `folder` is a repository in the Hugging Face cache, and
// otherwise `folder`.
std::filesystem::path MainSnapshot(const std::filesystem::path& folder);

// The names, as in Source::name and sorted, of all the files of a checkpoint folder and of its
// components: configs and tokenizers as well as weights. Opens none of them.
StatusOr<std::vector<std::string>> ListFolderFiles(const std::filesystem::path& folder);

// For a checkpoint that is being fetched: of the files `names` that it has elsewhere, those that
// ResolveCheckpoint would open, as far as the files already in `folder` tell. An index names more
// files, so fetch them and ask again until the answer stays the same.
StatusOr<std::vector<std::string>> WantedFiles(const std::filesystem::path& folder,
                                               std::vector<std::string> names,
                                               std::string_view variant);

}  // namespace weightd
