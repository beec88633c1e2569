#pragma once

#include <cstdint>
#include <memory>

#include "common/base/bytes.h"
#include "common/base/status.h"

namespace weightd {

// A buffer borrowed from a small process-wide pool, so that bulk reads neither fault in fresh
// memory each time nor keep a buffer for each thread. It lies on a huge page where Linux allows,
// and is aligned for O_DIRECT. Its contents are whatever the last borrower left.
class Scratch {
 public:
  static constexpr uint64_t kBytes = 4 * kMiB;

  static StatusOr<Scratch> Borrow();

  MutableBytes bytes() const { return {data_.get(), kBytes}; }

  // Gives the idle buffers back to the system.
  static void Trim();

 private:
  explicit Scratch(std::byte* data) : data_(data, GiveBack) {}
  static void GiveBack(std::byte* data);

  std::unique_ptr<std::byte, void (*)(std::byte*)> data_;
};

}  // namespace weightd
