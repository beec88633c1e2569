// Chooses which segment leaves the cache next. It names victims and does no I/O; the cache frees
// them. No call costs more with more segments. Not thread-safe.
//
// It evicts the segment with the longest expected wait for its next use, divided by the cost of
// reloading a byte of it. The expectation is the mean of the segment's last few waits, remembered
// past its eviction, or its wait so far if that is longer. A segment used only once is expected to
// wait long, so a scan evicts itself. Among equals the last released goes, so most of a loop stays.
//
// Where recency predicts better than that, LRU would win. So a ledger (lru_ledger.h) lets the
// policy depart from LRU only as far as earlier departures have paid, and otherwise it acts as LRU.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstddef>
#include <cstdint>
#include <optional>

#include "server/policy/lru_ledger.h"
#include "server/policy/segment_record.h"
#include "server/policy/victim_queue.h"

namespace weightd {

class EvictionPolicy {
 public:
  // The same for a segment each time it is loaded, so that the policy can remember it.
  using SegmentId = uint64_t;

  explicit EvictionPolicy(uint64_t budget_bytes);
  EvictionPolicy(const EvictionPolicy&) = delete;
  EvictionPolicy& operator=(const EvictionPolicy&) = delete;

  // A segment came into the cache, and is held. `reload_cost` is what one of its bytes costs to
  // make again, where a plain read of a file is 1.
  void Add(SegmentId id, uint64_t bytes, double reload_cost);

  // An idle segment got a holder again. With no other release in between, its last use goes on.
  void Hold(SegmentId id);

  // A held segment lost its last holder, and may now be a victim.
  void Release(SegmentId id);

  // The idle segment to evict next, if any is idle.
  std::optional<SegmentId> Victim();

  // A segment, idle or held, left the cache: as a victim or for any other reason.
  void Remove(SegmentId id);

  // How many segments that have left the cache it remembers: at most kHistory more than are in it.
  size_t remembered() const { return gone_.size(); }
  static constexpr size_t kHistory = 16384;

 private:
  using Record = SegmentRecords::iterator;

  void BeginUse(Record record);
  void Forget(Record record);
  VictimQueue& QueueOf(Record record) { return record->in_lru ? idle_in_lru_ : idle_past_lru_; }

  const uint64_t budget_bytes_;
  double now_ = 0;
  double last_add_ = 0;
  std::optional<SegmentId> last_released_;
  std::optional<SegmentId> last_victim_;
  LruLedger ledger_;

  // Each record is in one of the four containers below.
  absl::flat_hash_map<SegmentId, Record> records_;
  SegmentRecords held_;
  VictimQueue idle_in_lru_;
  // LRU would have evicted these already, so evicting them is no bet.
  VictimQueue idle_past_lru_;
  // In the order in which they left.
  SegmentRecords gone_;
};

}  // namespace weightd
