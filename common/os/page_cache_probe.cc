#include "common/os/page_cache_probe.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/uio.h>

#include <cerrno>

namespace weightd {
namespace {

bool IsResident(const Mapping& view, uint64_t offset) {
  unsigned char state = 1;
  ::mincore(view.bytes().data() + AlignDown(offset, PageBytes()), 1, &state);
  return (state & 1U) != 0;
}

// Linux calls every page resident, even one past the end of the file, unless the caller owns the
// file or may write it.
bool MincoreIsTruthful(const File& file) {
  const StatusOr<Mapping> past_end = Mapping::Create(
      file.descriptor(), AlignUp(file.size(), kGiB) + kGiB, 1, Mapping::Access::kReadOnly);
  return past_end.ok() && !IsResident(*past_end, 0);
}

// Works for anyone who may read, but brings the page in.
bool CanReadWithoutWaiting(const File& file, uint64_t offset) {
  // Reading ahead would make the next range look cached.
  ::posix_fadvise(file.descriptor(), 0, 0, POSIX_FADV_RANDOM);
  char byte = 0;
  const iovec target{&byte, 1};
  return ::preadv2(file.descriptor(), &target, 1, static_cast<off_t>(offset), RWF_NOWAIT) >= 0 ||
         errno != EAGAIN;
}

}  // namespace

PageCacheProbe::PageCacheProbe(const File& file) : file_(file) {
  if (file.size() == 0 || !MincoreIsTruthful(file)) return;
  StatusOr<Mapping> view =
      Mapping::Create(file.descriptor(), 0, file.size(), Mapping::Access::kReadOnly);
  if (view.ok()) view_ = *std::move(view);
}

bool PageCacheProbe::Has(uint64_t offset, uint64_t length) const {
  if (!view_) return CanReadWithoutWaiting(file_, offset + length / 2);
  constexpr uint64_t kSamples = 3;
  uint64_t cached = 0;
  for (uint64_t sample = 1; sample <= kSamples; ++sample) {
    cached += IsResident(*view_, offset + length / (kSamples + 1) * sample) ? 1 : 0;
  }
  return 2 * cached > kSamples;
}

}  // namespace weightd
