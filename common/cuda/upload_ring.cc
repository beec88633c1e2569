#include "common/cuda/upload_ring.h"

#include "absl/cleanup/cleanup.h"
#include "common/base/text.h"
#include "common/cuda/copy.h"
#include "common/cuda/driver.h"
#include "common/cuda/ownership.h"
#include "common/os/scratch.h"

namespace weightd::cuda {
namespace {

constexpr std::string_view kUploading = "uploading a segment";

// Its waiters sleep. By default they would spin, on the cores that the readers need.
StatusOr<std::shared_ptr<CUevent_st>> CreateEvent(const Driver& cu,
                                                  const std::shared_ptr<Device>& device) {
  CUevent event = nullptr;
  WEIGHTD_RETURN_IF_ERROR(
      cu.Check(cu.cuEventCreate(&event, CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING),
               "creating an event"));
  return Own(device, event, [event](const Driver& cu) { cu.cuEventDestroy(event); });
}

}  // namespace

StatusOr<std::unique_ptr<UploadRing>> UploadRing::Create(const std::shared_ptr<Device>& device,
                                                         size_t slot_count, uint64_t slot_bytes) {
  auto ring = std::make_unique<UploadRing>(device);
  WEIGHTD_RETURN_IF_ERROR(device->Run([&](const Driver& cu) -> Status {
    CUstream stream = nullptr;
    WEIGHTD_RETURN_IF_ERROR(
        cu.Check(cu.cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING), "creating a stream"));
    ring->stream_ = Own(device, stream, [stream](const Driver& cu) { cu.cuStreamDestroy(stream); });

    void* pinned = nullptr;
    const uint64_t bytes = slot_count * slot_bytes;
    WEIGHTD_RETURN_IF_ERROR(cu.Check(cu.cuMemHostAlloc(&pinned, bytes, 0),
                                     "pinning " + FormatBytes(bytes) + " of host memory"));
    ring->pinned_ = Own(device, static_cast<std::byte*>(pinned),
                        [pinned](const Driver& cu) { cu.cuMemFreeHost(pinned); });

    for (uint64_t offset = 0; offset < bytes; offset += slot_bytes) {
      WEIGHTD_ASSIGN_OR_RETURN(auto drained, CreateEvent(cu, device));
      ring->ReturnSlot({{ring->pinned_.get() + offset, slot_bytes}, std::move(drained)});
    }
    return OkStatus();
  }));
  return ring;
}

UploadRing::~UploadRing() {
  if (pinned_ != nullptr) Flush().IgnoreError();
}

Status UploadRing::Upload(std::byte* target, uint64_t length,
                          absl::FunctionRef<Status(MutableBytes)> produce) {
  std::optional<Slot> taken = TakeSlot();
  if (!taken) return UploadUnpinned(target, length, produce);
  Slot& slot = *taken;
  const absl::Cleanup give_back = [&] { ReturnSlot(std::move(slot)); };
  WEIGHTD_RETURN_IF_ERROR(device_->Run([&](const Driver& cu) {
    return cu.Check(cu.cuEventSynchronize(slot.drained.get()), kUploading);
  }));
  WEIGHTD_RETURN_IF_ERROR(produce(slot.buffer.first(length)));
  return device_->Run([&](const Driver& cu) -> Status {
    WEIGHTD_RETURN_IF_ERROR(cu.Check(
        cu.cuMemcpyAsync(AddressOf(target), AddressOf(slot.buffer.data()), length, stream_.get()),
        kUploading));
    return cu.Check(cu.cuEventRecord(slot.drained.get(), stream_.get()), kUploading);
  });
}

Status UploadRing::Flush() {
  return device_->Run([&](const Driver& cu) -> Status {
    WEIGHTD_ASSIGN_OR_RETURN(const auto done, CreateEvent(cu, device_));
    WEIGHTD_RETURN_IF_ERROR(cu.Check(cu.cuEventRecord(done.get(), stream_.get()), kUploading));
    return cu.Check(cu.cuEventSynchronize(done.get()), kUploading);
  });
}

Status UploadRing::UploadUnpinned(std::byte* target, uint64_t length,
                                  absl::FunctionRef<Status(MutableBytes)> produce) const {
  WEIGHTD_ASSIGN_OR_RETURN(const Scratch scratch, Scratch::Borrow());
  WEIGHTD_RETURN_IF_ERROR(produce(scratch.bytes().first(length)));
  return Copy(device_, target, scratch.bytes().data(), length, kDefaultStream);
}

std::optional<UploadRing::Slot> UploadRing::TakeSlot() {
  constexpr std::chrono::milliseconds kHung{250};
  MutexLock lock(mutex_);
  while (slots_.empty()) {
    const auto deadline = last_taken_ + kHung;
    if (std::chrono::steady_clock::now() >= deadline) return std::nullopt;
    slot_returned_.wait_until(mutex_, deadline);
  }
  last_taken_ = std::chrono::steady_clock::now();
  Slot slot = std::move(slots_.front());
  slots_.pop_front();
  return slot;
}

void UploadRing::ReturnSlot(Slot slot) {
  MutexLock lock(mutex_);
  slots_.push_back(std::move(slot));
  slot_returned_.notify_one();
}

}  // namespace weightd::cuda
