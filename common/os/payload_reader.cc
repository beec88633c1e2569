#include "common/os/payload_reader.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/uio.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <cstring>
#include <vector>

#include "common/os/mapping.h"
#include "common/os/overlapped_read.h"
#include "common/os/scratch.h"

namespace weightd {
namespace {

// A multiple of every logical block size in use.
constexpr uint64_t kDirectAlignment = 4 * kKiB;
// Below this, a read is not worth a look at the page cache.
constexpr uint64_t kSmallestDirectRead = 256 * kKiB;

// Nothing where Linux will not tell: it calls every page resident, even one past the end of the
// file, unless the caller owns the file or may write it.
std::optional<bool> AskMincore(const File& file, uint64_t offset, uint64_t length) {
  constexpr uint64_t kSamples = 3;
  const uint64_t start = AlignDown(offset, PageBytes());
  const uint64_t past_end = AlignUp(file.size(), kGiB) + kGiB - start;
  // Never touched, so it needs no file behind it.
  void* const view = ::mmap(nullptr, past_end + 1, PROT_NONE, MAP_PRIVATE, file.descriptor(),
                            static_cast<off_t>(start));
  if (view == MAP_FAILED) return std::nullopt;
  const auto resident = [view](uint64_t at) {
    unsigned char state = 1;
    ::mincore(static_cast<std::byte*>(view) + AlignDown(at, PageBytes()), 1, &state);
    return state & 1U;
  };
  uint64_t cached = 0;
  for (uint64_t sample = 1; sample <= kSamples; ++sample) {
    cached += resident(length / (kSamples + 1) * sample);
  }
  const bool truthful = resident(past_end) == 0;
  ::munmap(view, past_end + 1);
  return truthful ? std::optional(2 * cached > kSamples) : std::nullopt;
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

// Whether most of a range is in the page cache, by a few samples.
bool IsInPageCache(const File& file, uint64_t offset, uint64_t length) {
  const std::optional<bool> known = AskMincore(file, offset, length);
  return known ? *known : CanReadWithoutWaiting(file, offset + length / 2);
}

}  // namespace

Status PayloadReader::Read(uint64_t offset, std::span<const MutableBytes> parts,
                           Preparation& preparation) const {
  uint64_t length = 0;
  for (const MutableBytes part : parts) length += part.size();
  if (length < kSmallestDirectRead || IsInPageCache(*file_, offset, length)) {
    return ReadCached(offset, parts, preparation);
  }
  Status status = ReadDirect(offset, length, parts, preparation)
                      ? OkStatus()
                      : ReadCached(offset, parts, preparation);
  ::posix_fadvise(file_->descriptor(), static_cast<off_t>(offset), static_cast<off_t>(length),
                  POSIX_FADV_DONTNEED);
  return status;
}

bool PayloadReader::ReadDirect(uint64_t offset, uint64_t length,
                               std::span<const MutableBytes> parts,
                               Preparation& preparation) const {
  const UniqueFd direct = file_->Reopen(O_DIRECT);
  const StatusOr<Scratch> scratch = Scratch::Borrow();
  if (!direct.valid() || !scratch.ok()) return false;
  const uint64_t end = offset + length;
  MutableBytes arrived;
  for (MutableBytes part : parts) {
    while (!part.empty()) {
      if (arrived.empty()) {
        const uint64_t start = AlignDown(offset, kDirectAlignment);
        const uint64_t wanted = std::min(AlignUp(end, kDirectAlignment) - start, Scratch::kBytes);
        const ssize_t count =
            ReadOverlapped(direct.get(), start, scratch->bytes().first(wanted), preparation);
        if (count <= static_cast<ssize_t>(offset - start) || !preparation.Finish().ok()) {
          return false;
        }
        arrived = scratch->bytes().first(count).subspan(offset - start);
      }
      const size_t count = std::min(part.size(), arrived.size());
      std::memcpy(part.data(), arrived.data(), count);
      part = part.subspan(count);
      arrived = arrived.subspan(count);
      offset += count;
    }
  }
  return true;
}

Status PayloadReader::ReadCached(uint64_t offset, std::span<const MutableBytes> parts,
                                 Preparation& preparation) const {
  WEIGHTD_RETURN_IF_ERROR(preparation.Finish());
  std::vector<iovec> vectors;
  while (!parts.empty()) {
    const auto batch = parts.first(std::min<size_t>(parts.size(), IOV_MAX));
    parts = parts.subspan(batch.size());
    vectors.clear();
    for (const MutableBytes part : batch) vectors.push_back({part.data(), part.size()});
    uint64_t filled = std::max<ssize_t>(
        0, ::preadv(file_->descriptor(), vectors.data(), static_cast<int>(vectors.size()),
                    static_cast<off_t>(offset)));
    // ReadAt finishes what a short or failed read left, or says why it cannot.
    for (const MutableBytes part : batch) {
      const uint64_t done = std::min<uint64_t>(filled, part.size());
      WEIGHTD_RETURN_IF_ERROR(file_->ReadAt(offset + done, part.subspan(done)));
      filled -= done;
      offset += part.size();
    }
  }
  return OkStatus();
}

}  // namespace weightd
