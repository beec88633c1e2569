#include "common/writers/output_file.h"

#include <fcntl.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <thread>

#include "common/base/parallel.h"
#include "common/base/text.h"
#include "common/os/scratch.h"
#include "common/os/write_all.h"

namespace weightd {
namespace {

constexpr uint64_t kBlockBytes = 4 * kKiB;
constexpr uint64_t kChunkBytes = Scratch::kBytes;
// Less than this waits in memory, so that many small parts make one write.
constexpr uint64_t kSmallestWrite = 256 * kKiB;

// The threads mostly wait for the device, so a small machine takes more than it has processors.
size_t WriterThreads() { return std::clamp<size_t>(ProcessorCount(), 6, 16); }

// A file system without O_DIRECT refuses, and is written through the page cache.
void SetDirect(int fd, bool direct) { ::fcntl(fd, F_SETFL, direct ? O_DIRECT : 0); }

}  // namespace

Status OutputFile::Append(const Content& content, const WriteProgress& progress) {
  uint64_t taken = 0;
  if (const uint64_t waiting = pending_.size() + content.size; waiting >= kSmallestWrite) {
    const uint64_t length = AlignDown(waiting, kBlockBytes);
    WEIGHTD_RETURN_IF_ERROR(WriteChunks(content, length, progress));
    const uint64_t flushed = std::min(length, pending_.size());
    pending_.erase(0, flushed);
    written_ += length;
    taken = length - flushed;
  }
  if (const uint64_t rest = content.size - taken; rest > 0) {
    pending_.resize(pending_.size() + rest);
    WEIGHTD_RETURN_IF_ERROR(
        content.read(taken, std::as_writable_bytes(std::span(pending_).last(rest))));
  }
  return progress ? progress(content.size, content.size) : OkStatus();
}

// Writes the first `length` bytes of what is pending followed by `content`.
Status OutputFile::WriteChunks(const Content& content, uint64_t length,
                               const WriteProgress& progress) {
  // A full disk shows at once, and writes that extend no file can run side by side.
  if (::fallocate(fd_.get(), 0, static_cast<off_t>(written_), static_cast<off_t>(length)) != 0 &&
      (errno == ENOSPC || errno == EDQUOT || errno == EFBIG)) {
    return Failed(errno);
  }
  SetDirect(fd_.get(), true);
  const Bytes pending = std::as_bytes(std::span(pending_));
  const std::thread::id caller = std::this_thread::get_id();
  std::atomic<uint64_t> done = 0;
  const auto write_chunk = [&](size_t index) -> Status {
    const uint64_t start = index * kChunkBytes;
    WEIGHTD_ASSIGN_OR_RETURN(const Scratch scratch, Scratch::Borrow());
    const MutableBytes chunk = scratch.bytes().first(std::min(kChunkBytes, length - start));
    const Bytes head = pending.subspan(std::min(start, pending.size()));
    const uint64_t copied = std::min(head.size(), chunk.size());
    std::copy_n(head.data(), copied, chunk.data());
    if (copied < chunk.size()) {
      WEIGHTD_RETURN_IF_ERROR(content.read(start + copied - pending.size(), chunk.subspan(copied)));
    }
    WEIGHTD_RETURN_IF_ERROR(WriteAt(written_ + start, chunk));
    done += chunk.size() - copied;
    if (!progress || std::this_thread::get_id() != caller) return OkStatus();
    return progress(done, content.size);
  };
  return ParallelFor(AlignUp(length, kChunkBytes) / kChunkBytes, WriterThreads(), write_chunk);
}

void OutputFile::Overwrite(uint64_t offset, std::string bytes) {
  if (offset >= written_) {
    pending_.replace(offset - written_, bytes.size(), bytes);
  } else {
    overwrites_.emplace_back(offset, std::move(bytes));
  }
}

Status OutputFile::Finish() {
  SetDirect(fd_.get(), false);
  WEIGHTD_RETURN_IF_ERROR(WriteAt(written_, std::as_bytes(std::span(pending_))));
  for (const auto& [offset, bytes] : overwrites_) {
    WEIGHTD_RETURN_IF_ERROR(WriteAt(offset, std::as_bytes(std::span(bytes))));
  }
  if (::fsync(fd_.get()) != 0 || ::close(fd_.Release()) != 0) return Failed(errno);
  return OkStatus();
}

Status OutputFile::WriteAt(uint64_t offset, Bytes bytes) const {
  int error = WriteAll(fd_.get(), offset, bytes);
  if (error == EINVAL) {
    // Some file systems take the flag, and then refuse the write or its alignment.
    SetDirect(fd_.get(), false);
    error = WriteAll(fd_.get(), offset, bytes);
  }
  return error == 0 ? OkStatus() : Failed(error);
}

Status OutputFile::Failed(int error) const { return ErrnoError(error, "writing " + Quote(name_)); }

}  // namespace weightd
