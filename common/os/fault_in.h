// Brings in fresh memory that is about to be filled, which is quicker in bulk than by faults.
#pragma once

#include <sys/mman.h>

#include <cstdint>
#include <vector>

#include "common/base/bytes.h"

namespace weightd {

// Only ever speeds things up, so a refusal is no error.
inline void FaultIn(void* data, size_t size) {
  constexpr size_t kSmallest = 256 * kKiB;
  constexpr uintptr_t kLargestPage = 64 * kKiB;
  if (size < kSmallest) return;
  const size_t lead = -reinterpret_cast<uintptr_t>(data) % kLargestPage;
  ::madvise(static_cast<std::byte*>(data) + lead, size - lead, MADV_POPULATE_WRITE);
}

template <typename T>
void ReserveToFill(std::vector<T>& items, size_t count) {
  items.reserve(count);
  FaultIn(items.data(), count * sizeof(T));
}

}  // namespace weightd
