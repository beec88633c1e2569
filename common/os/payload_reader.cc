#include "common/os/payload_reader.h"

#include <fcntl.h>
#include <sys/uio.h>

#include <algorithm>
#include <climits>
#include <cstring>
#include <vector>

#include "common/os/overlapped_read.h"
#include "common/os/scratch.h"

namespace weightd {
namespace {

// A multiple of every logical block size in use.
constexpr uint64_t kDirectAlignment = 4 * kKiB;
// Below this, a read is not worth a look at the page cache.
constexpr uint64_t kSmallestDirectRead = 256 * kKiB;

}  // namespace

Status PayloadReader::Read(uint64_t offset, std::span<const MutableBytes> parts,
                           Preparation& preparation) const {
  uint64_t length = 0;
  for (const MutableBytes part : parts) length += part.size();
  if (length < kSmallestDirectRead || IsInPageCache(offset, length)) {
    return ReadCached(offset, parts, preparation);
  }
  Status status = ReadDirect(offset, length, parts, preparation)
                      ? OkStatus()
                      : ReadCached(offset, parts, preparation);
  ::posix_fadvise(file_->descriptor(), static_cast<off_t>(offset), static_cast<off_t>(length),
                  POSIX_FADV_DONTNEED);
  return status;
}

bool PayloadReader::IsInPageCache(uint64_t offset, uint64_t length) const {
  std::call_once(probe_->made, [this] { probe_->probe.emplace(*file_); });
  return probe_->probe->Has(offset, length);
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
