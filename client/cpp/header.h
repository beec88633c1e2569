// A checkpoint's manifest as the client keeps it. Immutable.
#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "common/tensor/manifest.h"

namespace weightd {

struct Header {
  struct Tensor {
    std::string_view name;
    const TensorInfo& info;  // Shared with its like, and so without a name.
    uint32_t segment = 0;    // Meaningless for an empty tensor.
    bool composed = false;
    uint64_t offset = 0;
  };
  struct Kind {
    TensorInfo info;
    bool composed = false;
  };
  struct Segment {
    uint64_t nbytes = 0;
    std::optional<FileRange> in_place;
  };

  std::string label;  // The path or name that it was opened by.
  std::string format;
  std::deque<std::string> names;  // A deque, like the kinds, since the tensors point into it.
  std::deque<Kind> kinds;
  std::vector<Tensor> tensors;
  std::vector<Segment> segments;
  std::vector<ArchivedFile> files;
  std::vector<UnservedEntry> unserved;
};

}  // namespace weightd
