#pragma once

#include <filesystem>
#include <set>
#include <string>

#include "common/os/folder.h"
#include "common/writers/content.h"
#include "common/writers/staging.h"

namespace weightd {

inline std::string ReadWhole(const std::filesystem::path& path) {
  const auto file = File::Open(path).value();
  return file->ReadString(0, file->size()).value();
}

inline std::set<std::string> NamesIn(const std::filesystem::path& folder) {
  const std::vector<std::string> names = ListNames(folder).value();
  return {names.begin(), names.end()};
}

inline Content ContentOfText(std::string_view text) {
  return ContentOf(std::as_bytes(std::span(text)));
}

}  // namespace weightd
