#include "bench/native/probes.h"

#include <fcntl.h>
#include <linux/mman.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "common/base/parallel.h"
#include "common/os/mapping.h"
#include "common/os/scratch.h"
#include "common/os/unique_fd.h"

using namespace weightd;

namespace {

int ReadChunks(const char* path, size_t threads, uint64_t chunk_bytes,
               absl::FunctionRef<void(uint64_t offset, Bytes)> use) {
  const UniqueFd file(::open(path, O_RDONLY | O_DIRECT));
  if (!file.valid()) return 1;
  const uint64_t size = ::lseek(file.get(), 0, SEEK_END);
  const auto read = [&](size_t chunk) -> Status {
    WEIGHTD_ASSIGN_OR_RETURN(const Scratch buffer, Scratch::Borrow());
    const uint64_t offset = chunk * chunk_bytes;
    const ssize_t count = ::pread(file.get(), buffer.bytes().data(), chunk_bytes, offset);
    if (!std::cmp_equal(count, std::min(chunk_bytes, size - offset))) {
      return SystemError("the read failed");
    }
    use(offset, buffer.bytes().first(count));
    return OkStatus();
  };
  return ParallelFor(AlignUp(size, chunk_bytes) / chunk_bytes, threads, read).raw_code();
}

}  // namespace

void TouchPages(const std::byte* data, size_t size) {
  const volatile std::byte* const bytes = data;
  for (size_t at = 0; at < size; at += 4 * kKiB) static_cast<void>(std::byte{bytes[at]});
  if (size != 0) static_cast<void>(std::byte{bytes[size - 1]});
}

int CopyInParallel(const std::byte* source, size_t size, bool shared) {
  const uint64_t length = AlignUp(size, kHugePageBytes);
  std::byte* const target = ReserveAddresses(length, 0);
  if (target == nullptr || ::mprotect(target, length, PROT_READ | PROT_WRITE) != 0) return 1;
  const UniqueFd file(::memfd_create("copy", 0));
  if (shared) {
    if (::ftruncate(file.get(), length) != 0 ||
        ::mmap(target, length, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, file.get(), 0) ==
            MAP_FAILED) {
      return 1;
    }
  }
  ::madvise(target, length, MADV_HUGEPAGE);
  // Long runs, so that the threads seldom share a page table.
  constexpr uint64_t kRun = 8 * kHugePageBytes;
  return ParallelFor(AlignUp(size, kRun) / kRun, ProcessorCount(),
                     [&](size_t run) {
                       const uint64_t end = std::min(size, (run + 1) * kRun);
                       for (uint64_t at = run * kRun; at < end; at += kHugePageBytes) {
                         if (shared && ::fallocate(file.get(), 0, at, 1) == 0) {
                           ::madvise(target + at, kHugePageBytes, MADV_COLLAPSE);
                         }
                         std::memcpy(target + at, source + at, std::min(kHugePageBytes, end - at));
                       }
                       return OkStatus();
                     })
      .raw_code();
}

int ReadDirect(const char* path, size_t threads) {
  return ReadChunks(path, threads, Scratch::kBytes, [](uint64_t, Bytes) {});
}

int ReadDirectAndCopy(const char* path, size_t threads, std::byte* ring, size_t ring_bytes) {
  return ReadChunks(path, threads, kHugePageBytes, [&](uint64_t offset, Bytes chunk) {
    std::memcpy(ring + offset % AlignDown(ring_bytes, kHugePageBytes), chunk.data(), chunk.size());
  });
}
