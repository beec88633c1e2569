// Uploads to one GPU through a ring of pinned buffers. Pinning is slow, so the ring is made once;
// any number of threads fill buffers while the copy engine drains the others. Thread-safe.
#pragma once

#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>

#include "absl/functional/function_ref.h"
#include "common/base/bytes.h"
#include "common/base/mutex.h"
#include "common/cuda/device.h"

struct CUevent_st;
struct CUstream_st;

namespace weightd::cuda {

class UploadRing {
 public:
  static StatusOr<std::unique_ptr<UploadRing>> Create(const std::shared_ptr<Device>& device,
                                                      size_t slot_count, uint64_t slot_bytes);

  explicit UploadRing(std::shared_ptr<Device> device) : device_(std::move(device)) {}
  ~UploadRing();

  // Has `produce` write `length` bytes, at most one slot's, and queues their copy to `target`.
  Status Upload(std::byte* target, uint64_t length,
                absl::FunctionRef<Status(MutableBytes)> produce);

  // Waits for the copies of every Upload that has returned, and for none that is queued later.
  Status Flush();

 private:
  struct Slot {
    MutableBytes buffer;
    std::shared_ptr<CUevent_st> drained;  // Follows the last copy out of `buffer`.
  };

  // Nothing where all are held by reads that hang.
  std::optional<Slot> TakeSlot();
  Status UploadUnpinned(std::byte* target, uint64_t length,
                        absl::FunctionRef<Status(MutableBytes)> produce) const;
  void ReturnSlot(Slot slot);

  const std::shared_ptr<Device> device_;
  std::shared_ptr<std::byte> pinned_;
  std::shared_ptr<CUstream_st> stream_;

  Mutex mutex_;
  std::condition_variable_any slot_returned_;
  // In the order of their copies, so the first is the first to drain.
  std::deque<Slot> slots_ ABSL_GUARDED_BY(mutex_);
  std::chrono::steady_clock::time_point last_taken_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace weightd::cuda
