// Reads tensor data from a file without leaving a second copy of it in the page cache: what is
// cached already comes from there, and the rest straight from the device. Thread-safe.
#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <span>

#include "common/os/file.h"
#include "common/os/page_cache_probe.h"
#include "common/os/preparation.h"

namespace weightd {

class PayloadReader {
 public:
  explicit PayloadReader(std::shared_ptr<const File> file) : file_(std::move(file)) {}

  const File& file() const { return *file_; }

  // Fills `parts`, in turn, with the consecutive bytes that start at `offset`.
  Status Read(uint64_t offset, std::span<const MutableBytes> parts, Preparation& preparation) const;
  Status Read(uint64_t offset, MutableBytes out) const {
    Preparation none;
    return Read(offset, {&out, 1}, none);
  }

 private:
  // Made by the first large read, and shared with copies.
  struct LazyProbe {
    std::once_flag made;
    std::optional<PageCacheProbe> probe;
  };

  bool IsInPageCache(uint64_t offset, uint64_t length) const;
  // False where the file system refuses O_DIRECT, or a read or the preparation fails.
  bool ReadDirect(uint64_t offset, uint64_t length, std::span<const MutableBytes> parts,
                  Preparation& preparation) const;
  Status ReadCached(uint64_t offset, std::span<const MutableBytes> parts,
                    Preparation& preparation) const;

  const std::shared_ptr<const File> file_;
  const std::shared_ptr<LazyProbe> probe_ = std::make_shared<LazyProbe>();
};

}  // namespace weightd
