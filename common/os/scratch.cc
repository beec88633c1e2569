#include "common/os/scratch.h"

#include <sys/mman.h>

#include <array>
#include <atomic>
#include <cerrno>

#include "common/os/mapping.h"

namespace weightd {
namespace {

// Lock-free, so that a fork at any moment leaves the pool usable.
std::array<std::atomic<std::byte*>, 64> idle_buffers;

}  // namespace

StatusOr<Scratch> Scratch::Borrow() {
  for (std::atomic<std::byte*>& slot : idle_buffers) {
    if (std::byte* const idle = slot.exchange(nullptr)) return Scratch(idle);
  }
  std::byte* const data = ReserveAddresses(kBytes, 0);
  if (data == nullptr || ::mprotect(data, kBytes, PROT_READ | PROT_WRITE) != 0) {
    Status failure = ErrnoError(errno, "mapping a buffer");
    if (data != nullptr) ::munmap(data, kBytes);
    return failure;
  }
  ::madvise(data, kBytes, MADV_HUGEPAGE);
  return Scratch(data);
}

void Scratch::GiveBack(std::byte* data) {
  for (std::atomic<std::byte*>& slot : idle_buffers) {
    if (std::byte* none = nullptr; slot.compare_exchange_strong(none, data)) return;
  }
  ::munmap(data, kBytes);
}

void Scratch::Trim() {
  for (std::atomic<std::byte*>& slot : idle_buffers) {
    if (std::byte* buffer = slot.exchange(nullptr)) ::munmap(buffer, kBytes);
  }
}

}  // namespace weightd
