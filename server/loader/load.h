// The making of one segment, chunk by chunk on the read pool. Thread-safe.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>

#include "server/loader/read_pool.h"
#include "server/loader/segment_source.h"
#include "server/memory/memory.h"

namespace weightd {

class Load : public std::enable_shared_from_this<Load> {
 public:
  using Allocate = std::function<StatusOr<std::unique_ptr<SegmentBuilder>>()>;
  using FreeSome = std::function<bool()>;
  using Done = std::function<void(StatusOr<std::unique_ptr<SegmentMemory>>)>;

  Load(std::shared_ptr<const SegmentSource> source, uint64_t footprint, ReadPool& pool,
       std::shared_ptr<ReadPool::Lane> lane);

  // The functions are called on pool threads. Where memory runs out, the step is tried again after
  // each call of `free_some`, until that has returned false. `done` is called once; after a
  // failure, with the memory freed.
  void Start(Allocate allocate, FreeSome free_some, Done done);

  // Skips the chunks that have not begun. The load then ends with InterruptedError.
  void Abandon();

  ReadPool::Lane& lane() const { return *lane_; }
  uint64_t filled_bytes() const { return filled_bytes_; }

 private:
  Status FillChunk(size_t index, const Allocate& allocate, const FreeSome& free_some);
  StatusOr<std::unique_ptr<SegmentMemory>> Finish();

  std::shared_ptr<const SegmentSource> source_;  // Dropped at the end, with its descriptors.
  const uint64_t footprint_;
  ReadPool& pool_;
  const std::shared_ptr<ReadPool::Lane> lane_;
  std::atomic<ReadPool::JobId> job_ = 0;
  std::once_flag allocated_;
  StatusOr<std::unique_ptr<SegmentBuilder>> builder_;
  std::atomic<size_t> chunks_left_ = 0;
  std::atomic<uint64_t> filled_bytes_ = 0;
  std::atomic<bool> stopped_ = false;
  Status error_;  // Written by whoever sets `stopped_` first, and read after the last chunk.
};

}  // namespace weightd
