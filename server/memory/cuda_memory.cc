#include "server/memory/cuda_memory.h"

#include <algorithm>

#include "common/base/parallel.h"
#include "common/cuda/copy.h"
#include "common/cuda/exported_memory.h"
#include "common/cuda/imported_memory.h"
#include "common/cuda/upload_ring.h"
#include "common/os/scratch.h"

namespace weightd {
namespace {

static_assert(SegmentBuilder::kChunkBytes <= Scratch::kBytes, "uploads may pass through one");

// One for each reader to fill and one in flight behind it, with enough at least to keep a disk
// busy.
size_t RingSlots() { return std::clamp<size_t>(2 * ProcessorCount(), 16, 64); }

class CudaSegment final : public SegmentMemory {
 public:
  CudaSegment(std::shared_ptr<cuda::Device> device, cuda::ExportedMemory memory)
      : device_(std::move(device)), memory_(std::move(memory)) {}

  int descriptor() const override { return memory_.descriptor.get(); }

  Status Read(uint64_t offset, MutableBytes out) const override {
    return cuda::Copy(device_, out.data(), memory_.data.get() + offset, out.size(),
                      cuda::kDefaultStream);
  }

 private:
  const std::shared_ptr<cuda::Device> device_;
  const cuda::ExportedMemory memory_;
};

class CudaBuilder final : public SegmentBuilder {
 public:
  CudaBuilder(std::shared_ptr<cuda::Device> device, std::shared_ptr<cuda::UploadRing> ring,
              cuda::ExportedMemory memory)
      : device_(std::move(device)), ring_(std::move(ring)), memory_(std::move(memory)) {}

  // A copy that reached unmapped memory would kill the context, and with it every later load.
  ~CudaBuilder() override {
    if (memory_.data != nullptr) ring_->Flush().IgnoreError();
  }

  Status Fill(uint64_t offset, uint64_t length, Produce produce) override {
    Preparation none;
    return ring_->Upload(memory_.data.get() + offset, length,
                         [&](MutableBytes slot) { return produce(slot, none); });
  }

  StatusOr<std::unique_ptr<SegmentMemory>> Seal() override {
    WEIGHTD_RETURN_IF_ERROR(ring_->Flush());
    return std::make_unique<CudaSegment>(device_, std::move(memory_));
  }

 private:
  const std::shared_ptr<cuda::Device> device_;
  const std::shared_ptr<cuda::UploadRing> ring_;
  cuda::ExportedMemory memory_;
};

class CudaBackend final : public MemoryBackend {
 public:
  CudaBackend(std::shared_ptr<cuda::Device> device, std::shared_ptr<cuda::UploadRing> ring,
              uint64_t unit)
      : device_(std::move(device)), ring_(std::move(ring)), unit_(unit) {}

  uint64_t Footprint(uint64_t nbytes) const override { return AlignUp(nbytes, unit_); }

  StatusOr<std::unique_ptr<SegmentBuilder>> Allocate(uint64_t footprint) override {
    WEIGHTD_ASSIGN_OR_RETURN(auto memory, cuda::AllocateExported(device_, footprint));
    return std::make_unique<CudaBuilder>(device_, ring_, std::move(memory));
  }

  StatusOr<std::unique_ptr<SegmentMemory>> Adopt(UniqueFd descriptor, uint64_t footprint) override {
    const cuda::SharedHandle handle{descriptor.get(), footprint};
    WEIGHTD_ASSIGN_OR_RETURN(auto imported, cuda::ImportReadOnly(device_, {&handle, 1}));
    return std::make_unique<CudaSegment>(
        device_, cuda::ExportedMemory{std::move(imported.front()), std::move(descriptor)});
  }

 private:
  const std::shared_ptr<cuda::Device> device_;
  const std::shared_ptr<cuda::UploadRing> ring_;
  const uint64_t unit_;
};

}  // namespace

StatusOr<std::unique_ptr<MemoryBackend>> CreateCudaBackend(std::shared_ptr<cuda::Device> device) {
  WEIGHTD_ASSIGN_OR_RETURN(const uint64_t unit, cuda::ExportUnit(*device));
  WEIGHTD_ASSIGN_OR_RETURN(
      auto ring, cuda::UploadRing::Create(device, RingSlots(), SegmentBuilder::kChunkBytes));
  return std::make_unique<CudaBackend>(std::move(device), std::move(ring), unit);
}

}  // namespace weightd
