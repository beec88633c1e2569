// The tensors of a torch checkpoint that torch.load would give memory in common.
#pragma once

#include <cstdint>
#include <vector>

#include "common/tensor/manifest.h"

namespace weightd {

// Two or more tensors in one run of a storage's bytes.
struct OverlappingViews {
  uint64_t nbytes = 0;
  std::vector<ManifestEntry> entries;  // Their offsets count from the start of the run.
};

// `manifest` is valid. Ties overlap too.
std::vector<OverlappingViews> FindOverlappingViews(const Manifest& manifest);

}  // namespace weightd
