// Tells which parts of a file are in the page cache. Thread-safe.
#pragma once

#include <cstdint>
#include <optional>

#include "common/os/file.h"
#include "common/os/mapping.h"

namespace weightd {

class PageCacheProbe {
 public:
  // `file` outlives the probe.
  explicit PageCacheProbe(const File& file);

  // Whether most of a range is there, by a few samples.
  bool Has(uint64_t offset, uint64_t length) const;

 private:
  const File& file_;
  // For mincore(2), and never touched. It is kept, since each munmap interrupts every reader.
  std::optional<Mapping> view_;
};

}  // namespace weightd
