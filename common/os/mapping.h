// Mapped ranges of files and of shared memory, placed so that Linux can use huge pages for them.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "common/base/bytes.h"
#include "common/base/status.h"
#include "common/os/unique_fd.h"

namespace boost::interprocess {
class mapped_region;
}

namespace weightd {

inline constexpr uint64_t kHugePageBytes = 2 * kMiB;

// Whether rounding up to whole huge pages wastes little enough to be worth it.
constexpr bool NearlyFillsHugePages(uint64_t nbytes) {
  return AlignUp(nbytes, kHugePageBytes) - nbytes <= nbytes / 64;
}

uint64_t PageBytes();

// Inaccessible addresses that start `phase` bytes after a huge-page boundary, or null. Both
// arguments are whole pages.
std::byte* ReserveAddresses(uint64_t length, uint64_t phase);

// Owns its addresses, and needs no descriptor once it is made.
class Mapping {
 public:
  enum class Access {
    kCopyOnWrite,  // Writes stay in this mapping.
    kShared,       // Writes reach the file.
    kReadOnly,
  };

  // `length` is not zero.
  static StatusOr<Mapping> Create(int fd, uint64_t offset, uint64_t length, Access access);

  // The first bytes of many files, with half the system calls.
  static StatusOr<std::vector<Mapping>> CreateEach(std::span<const UniqueFd> files,
                                                   std::span<const uint64_t> lengths,
                                                   Access access);

  Mapping(Mapping&&) noexcept;
  Mapping& operator=(Mapping&&) noexcept;
  ~Mapping();

  MutableBytes bytes() const;

  // madvise(2) over the whole mapping. Advice only ever speeds things up, so a refusal is no error.
  void Advise(int advice) const;

 private:
  // Over addresses that the caller has reserved, and that stay its own on failure.
  static StatusOr<Mapping> CreateAt(std::byte* address, int fd, uint64_t offset, uint64_t length,
                                    Access access);
  explicit Mapping(std::unique_ptr<boost::interprocess::mapped_region> region);

  std::unique_ptr<boost::interprocess::mapped_region> region_;
};

}  // namespace weightd
