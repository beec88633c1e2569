// Where segments live. The cache sees host memory and each GPU through these three interfaces.
#pragma once

#include <cstdint>
#include <memory>

#include "absl/functional/function_ref.h"
#include "common/base/bytes.h"
#include "common/base/status.h"
#include "common/os/preparation.h"
#include "common/os/unique_fd.h"

namespace weightd {

// A finished segment. Its bytes never change, and they last until this object and every client's
// mapping are gone. Thread-safe.
class SegmentMemory {
 public:
  virtual ~SegmentMemory() = default;

  // What a client maps: a sealed memfd, or an exported CUDA allocation.
  virtual int descriptor() const = 0;

  virtual Status Read(uint64_t offset, MutableBytes out) const = 0;
};

// A segment that is being filled. Dropping it frees the memory.
class SegmentBuilder {
 public:
  static constexpr uint64_t kChunkBytes = 2 * kMiB;
  // Finishes the preparation before it writes.
  using Produce = absl::FunctionRef<Status(MutableBytes, Preparation&)>;

  virtual ~SegmentBuilder() = default;

  // Has `produce` write one chunk: `length` bytes at `offset`, a multiple of kChunkBytes. Only the
  // last chunk is shorter than that. Threads may fill different chunks at once.
  virtual Status Fill(uint64_t offset, uint64_t length, Produce produce) = 0;

  // Called once, after every chunk has been filled.
  virtual StatusOr<std::unique_ptr<SegmentMemory>> Seal() = 0;
};

// Thread-safe.
class MemoryBackend {
 public:
  virtual ~MemoryBackend() = default;

  // The memory that a segment of `nbytes` takes. Clients map, and builders fill, all of it.
  virtual uint64_t Footprint(uint64_t nbytes) const = 0;

  // OutOfMemoryError where freeing other segments may help.
  virtual StatusOr<std::unique_ptr<SegmentBuilder>> Allocate(uint64_t footprint) = 0;

  // Takes over a finished segment by the descriptor that another daemon had for it.
  virtual StatusOr<std::unique_ptr<SegmentMemory>> Adopt(UniqueFd descriptor,
                                                         uint64_t footprint) = 0;
};

}  // namespace weightd
