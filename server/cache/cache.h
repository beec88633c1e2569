// The segments in one place, the host or a GPU, under one hard budget. Thread-safe.
//
// The budget counts loads in flight, and evicted memory is freed before its room is used. A request
// gets all its segments or none, so two requests never wait for each other's half. No I/O happens
// under the mutex, so a load never holds up a request for what is resident.
#pragma once

#include <prometheus/histogram.h>

#include <condition_variable>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <thread>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "server/cache/lease.h"
#include "server/cache/ledger.h"

namespace weightd {

struct Progress {
  uint64_t ready_bytes = 0;
  uint64_t total_bytes = 0;
};

inline constexpr std::chrono::milliseconds kWaitTick{50};

// Called on every tick while a request waits, with no lock held. False cancels the request.
using KeepWaiting = absl::FunctionRef<bool(Progress)>;

class Cache {
 public:
  using SourcePtr = std::shared_ptr<const SegmentSource>;

  struct Options {
    std::string place;        // "host", or a GPU's UUID.
    std::string budget_flag;  // For messages.
    uint64_t budget = 0;
    // For a segment's descriptor. Called before each allocation, with no lock held.
    std::function<Status()> make_room = OkStatus;
    Clock::duration lease_wait{};
    std::optional<Clock::duration> idle_expiry;
  };

  struct Stats {
    uint64_t resident_bytes = 0;
    uint64_t loading_bytes = 0;
    uint64_t held_bytes = 0;
    uint64_t shared_bytes = 0;
    uint64_t segments = 0;
    uint64_t hits = 0;
    uint64_t misses = 0;
    uint64_t evictions = 0;
    uint64_t refusals = 0;
  };

  // Of a set of segments.
  struct Usage {
    uint64_t resident_bytes = 0;
    uint64_t held_bytes = 0;
    absl::flat_hash_set<std::shared_ptr<const Holder>> holders;
    Clock::time_point last_held;
    bool complete = true;
  };

  struct Resident {
    Lease lease;
    uint64_t nbytes;
    uint64_t domain;
    std::string label;
    std::deque<SegmentId> ids;
  };

  // The pool's tasks call back into the cache, so the pool is destroyed first.
  Cache(Options options, std::unique_ptr<MemoryBackend> backend, ReadPool& pool);

  const Options& options() const { return options_; }

  // One lease for each source, in order, once all are resident. Requests that race for a segment
  // share one load.
  StatusOr<std::vector<Lease>> Acquire(std::span<const SourcePtr> sources,
                                       const std::shared_ptr<const Holder>& holder,
                                       KeepWaiting keep_waiting);

  // Like Acquire where all are resident. Otherwise it does nothing, and gives no leases.
  std::vector<Lease> AcquireResident(std::span<const SegmentId> ids,
                                     const std::shared_ptr<const Holder>& holder);

  // A lease on the segment if it is resident. It counts as no request.
  std::optional<Lease> TryAcquire(const SegmentId& id, std::shared_ptr<const Holder> holder);

  // Waits for room, starts a background load and returns. The segment is awaited until it is
  // acquired or forgotten. Once `stop` is requested, it changes nothing.
  void Prefetch(const SourcePtr& source, std::shared_ptr<ReadPool::Team> team,
                const std::stop_token& stop);
  void ForgetPrefetch(std::span<const SegmentId> ids);

  // Frees at once those of the segments that are not held, and returns the bytes freed.
  uint64_t Evict(std::span<const SegmentId> ids);

  // Frees up to `count` segments that are not held, and returns how many.
  size_t EvictForDescriptors(size_t count);

  // Forgets the `older` names of segments, if each that is here also has one of the `newer` names.
  bool Supersede(std::span<const SegmentId> older, std::span<const SegmentId> newer);

  bool HasAny(std::span<const SegmentId> ids, uint64_t domain) const;
  Usage UsageOf(std::span<const SegmentId> ids) const;
  Stats stats() const;
  const prometheus::Histogram& attach_seconds() const { return attach_seconds_; }
  const prometheus::Histogram& load_seconds() const { return load_seconds_; }

  // For a takeover: cache_handover.cc. Adopt heeds no budget, so TrimToBudget follows it.
  std::vector<Resident> HoldAll();
  StatusOr<Lease> Adopt(const SegmentSource::Facts& facts, std::span<const SegmentId> ids,
                        UniqueFd descriptor, uint64_t footprint);
  void TrimToBudget();

 private:
  friend class Lease;
  using BlockPtr = Ledger::BlockPtr;
  using Lane = std::shared_ptr<ReadPool::Lane>;

  // What a request would add to the cache, and to the bytes that cannot be evicted.
  struct Need {
    uint64_t missing_bytes = 0;
    uint64_t unheld_bytes = 0;
    uint64_t total_bytes = 0;

    uint64_t more() const { return missing_bytes + unheld_bytes; }
  };

  struct Admission {
    uint64_t loaded_bytes = 0;
    bool joined_a_load = false;
  };

  // Admission: cache.cc.
  StatusOr<Admission> Admit(std::span<const SourcePtr> sources,
                            const std::shared_ptr<const Holder>& holder, const Lane& lane,
                            KeepWaiting keep_waiting, std::vector<Lease>& leases);
  StatusOr<Need> WaitForRoom(std::span<const SourcePtr> sources, const Lane& lane,
                             KeepWaiting keep_waiting) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  Status Await(std::span<Lease> leases, KeepWaiting keep_waiting);
  Need NeedOf(std::span<const SourcePtr> sources) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  Status Refusal(const SegmentSource& source, const Need& need) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  Lease Grant(const BlockPtr& block, std::shared_ptr<const Holder> holder)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  Status WaitUntil(absl::FunctionRef<bool()> ready, absl::FunctionRef<Progress()> progress,
                   KeepWaiting keep_waiting, const std::stop_token& stop = {})
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  // Loading, and sharing equal content: cache_loading.cc.
  // Waits for earlier loads of the same segments to stop, and then shares their twins.
  Status PrepareToLoad(std::span<const SourcePtr> sources, const Lane& lane,
                       KeepWaiting keep_waiting, const std::stop_token& stop = {})
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  Status ShareResidentTwins(std::span<const SourcePtr> sources, const Lane& lane,
                            KeepWaiting keep_waiting, const std::stop_token& stop = {})
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Probe(const SegmentSource& source);
  BlockPtr HoldTwin(uint64_t domain, uint64_t nbytes, uint64_t fingerprint,
                    absl::FunctionRef<bool(const SegmentMemory&)> equals)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  BlockPtr StartLoad(const SourcePtr& source, const Lane& lane)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  StatusOr<std::unique_ptr<SegmentBuilder>> Allocate(const Block& block);
  bool FreeSomeFor(const Block& block);
  void FinishLoad(Block& block, StatusOr<std::unique_ptr<SegmentMemory>> memory);

  // Eviction: cache_eviction.cc.
  void MakeRoom(uint64_t bytes, Priority priority) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void EvictBlock(Block& block, std::string_view reason) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void FreeEvicted() ABSL_LOCKS_EXCLUDED(mutex_);
  void ExpireIdleBlocks(const std::stop_token& stop);

  const Options options_;
  const std::unique_ptr<MemoryBackend> backend_;
  ReadPool& pool_;
  const std::shared_ptr<const Holder> daemon_;

  prometheus::Histogram attach_seconds_{{1e-5, 3e-5, 1e-4, 3e-4, 1e-3, 3e-3, 0.01, 0.03, 0.1, 1}};
  prometheus::Histogram load_seconds_{{0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 300}};

  Mutex freeing_;  // Held while evicted memory is freed. Taken before `mutex_`.
  mutable Mutex mutex_;
  std::condition_variable_any changed_;
  Ledger ledger_ ABSL_GUARDED_BY(mutex_);
  absl::flat_hash_map<SegmentId, Lane> probing_ ABSL_GUARDED_BY(mutex_);
  struct Evicted {
    std::unique_ptr<SegmentMemory> memory;
    uint64_t footprint;
    std::string why;
  };
  std::vector<Evicted> evicted_ ABSL_GUARDED_BY(mutex_);
  size_t waiting_for_room_ ABSL_GUARDED_BY(mutex_) = 0;
  Stats counts_ ABSL_GUARDED_BY(mutex_);
  std::jthread expiry_;
};

}  // namespace weightd
