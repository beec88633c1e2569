#include "server/memory/host_memory.h"

#include <fcntl.h>
#include <linux/mman.h>
#include <sys/mman.h>

#include <cerrno>
#include <optional>

#include "common/os/file.h"
#include "common/os/mapping.h"
#include "common/os/scratch.h"
#include "common/os/sealed_file.h"
#include "common/os/write_all.h"

namespace weightd {
namespace {

static_assert(SegmentBuilder::kChunkBytes == kHugePageBytes);

class HostSegment final : public SegmentMemory {
 public:
  explicit HostSegment(std::shared_ptr<const File> file) : file_(std::move(file)) {}

  int descriptor() const override { return file_->descriptor(); }
  Status Read(uint64_t offset, MutableBytes out) const override {
    return file_->ReadAt(offset, out);
  }

 private:
  const std::shared_ptr<const File> file_;
};

StatusOr<std::unique_ptr<SegmentMemory>> SegmentOf(UniqueFd sealed) {
  WEIGHTD_ASSIGN_OR_RETURN(auto file, File::Adopt(std::move(sealed), "shared memory"));
  return std::make_unique<HostSegment>(std::move(file));
}

class HostBuilder final : public SegmentBuilder {
 public:
  HostBuilder(UniqueFd fd, Mapping mapping) : fd_(std::move(fd)), mapping_(std::move(mapping)) {}

  Status Fill(uint64_t offset, uint64_t length, Produce produce) override {
    if (length < kHugePageBytes) return WriteTail(offset, length, produce);
    const MutableBytes chunk = mapping_->bytes().subspan(offset, length);
    const auto make_pages = [&] { return MakePages(offset, chunk); };
    Preparation preparation(make_pages);
    return produce(chunk, preparation);
  }

  StatusOr<std::unique_ptr<SegmentMemory>> Seal() override {
    mapping_.reset();
    WEIGHTD_RETURN_IF_ERROR(SealFile(fd_.get()));
    return SegmentOf(std::move(fd_));
  }

 private:
  // Small pages are quicker to write than to map, fill and unmap.
  Status WriteTail(uint64_t offset, uint64_t length, Produce produce) const {
    WEIGHTD_ASSIGN_OR_RETURN(const Scratch scratch, Scratch::Borrow());
    const MutableBytes tail = scratch.bytes().first(length);
    Preparation none;
    WEIGHTD_RETURN_IF_ERROR(produce(tail, none));
    return Filled(WriteAll(fd_.get(), offset, tail));
  }

  // MADV_COLLAPSE gives a huge page even with shmem_enabled=never. It needs one page to start
  // from, and copies whatever is there, so it comes before the data.
  Status MakePages(uint64_t offset, MutableBytes chunk) const {
    WEIGHTD_RETURN_IF_ERROR(Commit(offset, 1));
    if (::madvise(chunk.data(), chunk.size(), MADV_COLLAPSE) != 0) {
      WEIGHTD_RETURN_IF_ERROR(Commit(offset, chunk.size()));
      ::madvise(chunk.data(), chunk.size(), MADV_POPULATE_WRITE);
    }
    return OkStatus();
  }

  // A store through the mapping would answer a lack of memory with SIGBUS, and would build a page
  // table that a collapse must then tear down on every processor.
  Status Commit(uint64_t offset, uint64_t length) const {
    const int result = TEMP_FAILURE_RETRY(
        ::fallocate(fd_.get(), 0, static_cast<off_t>(offset), static_cast<off_t>(length)));
    return Filled(result == 0 ? 0 : errno);
  }

  static Status Filled(int error) {
    if (error == 0) return OkStatus();
    return ErrnoError(error == ENOSPC ? ENOMEM : error, "filling shared memory");
  }

  UniqueFd fd_;
  std::optional<Mapping> mapping_;
};

class HostBackend final : public MemoryBackend {
 public:
  uint64_t Footprint(uint64_t nbytes) const override {
    return AlignUp(nbytes, NearlyFillsHugePages(nbytes) ? kHugePageBytes : PageBytes());
  }

  StatusOr<std::unique_ptr<SegmentBuilder>> Allocate(uint64_t footprint) override {
    WEIGHTD_ASSIGN_OR_RETURN(UniqueFd fd, CreateSealableFile("weightd"));
    if (::ftruncate(fd.get(), static_cast<off_t>(footprint)) != 0) {
      return ErrnoError(errno, "sizing shared memory");
    }
    WEIGHTD_ASSIGN_OR_RETURN(Mapping mapping,
                             Mapping::Create(fd.get(), 0, footprint, Mapping::Access::kShared));
    mapping.Advise(MADV_HUGEPAGE);
    return std::make_unique<HostBuilder>(std::move(fd), std::move(mapping));
  }

  StatusOr<std::unique_ptr<SegmentMemory>> Adopt(UniqueFd descriptor,
                                                 uint64_t /*footprint*/) override {
    if (!IsSealed(descriptor.get())) return ArgumentError("the shared memory is not sealed");
    return SegmentOf(std::move(descriptor));
  }
};

}  // namespace

std::unique_ptr<MemoryBackend> CreateHostBackend() { return std::make_unique<HostBackend>(); }

}  // namespace weightd
