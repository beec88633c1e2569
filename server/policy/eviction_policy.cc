#include "server/policy/eviction_policy.h"

#include <algorithm>

namespace weightd {
namespace {

using State = SegmentRecord::State;

// The wait expected after a first use, in budgets.
constexpr double kFirstWait = 64;
// The mean wait follows about this many of the latest.
constexpr int kWaitsAveraged = 8;

}  // namespace

EvictionPolicy::EvictionPolicy(uint64_t budget_bytes)
    : budget_bytes_(budget_bytes), ledger_(budget_bytes) {}

void EvictionPolicy::Add(SegmentId id, uint64_t bytes, double reload_cost) {
  last_add_ = now_;
  if (const auto known = records_.find(id); known != records_.end()) {
    const Record record = known->second;
    if (record->bytes == bytes) {
      held_.splice(held_.end(), gone_, record);
      BeginUse(record);
      // The ledger has settled at the old cost, which is what it had staked.
      record->reload_cost = reload_cost;
      return;
    }
    Forget(record);
  }
  const auto record =
      held_.insert(held_.end(), {.id = id, .bytes = bytes, .reload_cost = reload_cost});
  records_.emplace(id, record);
  BeginUse(record);
}

void EvictionPolicy::Hold(SegmentId id) {
  const Record record = records_.at(id);
  QueueOf(record).MoveTo(held_, record);
  // A stream holds a segment once for each of its tensors. That is one use, and takes no time.
  if (last_released_ == id) {
    record->waiting = false;
    now_ -= record->bytes;
  }
  BeginUse(record);
}

void EvictionPolicy::Release(SegmentId id) {
  const Record record = records_.at(id);
  // LRU evicts only now, when all of the request is known: it would not evict one part of a
  // request to make room for another.
  while (SegmentRecord* dropped = ledger_.Overflow()) {
    if (dropped->state == State::kIdle) {
      idle_in_lru_.MoveTo(idle_past_lru_, records_.at(dropped->id));
    }
    ledger_.Drop(*dropped);
  }
  ledger_.Release(*record);
  now_ += record->bytes;
  record->released_at = now_;
  record->state = State::kIdle;
  record->waiting = true;
  last_released_ = id;
  idle_in_lru_.Push(held_, record, record->reused ? record->mean_wait : kFirstWait * budget_bytes_);
}

std::optional<EvictionPolicy::SegmentId> EvictionPolicy::Victim() {
  const VictimQueue::Candidate safe = idle_past_lru_.Best(now_);
  const VictimQueue::Candidate bet = idle_in_lru_.Best(now_);
  const SegmentRecord* victim = safe.record;
  if (bet.record != nullptr && bet.rank >= safe.rank && ledger_.CanBetAgainst(*bet.record))
    victim = bet.record;
  if (victim == nullptr) victim = idle_in_lru_.Oldest();
  last_victim_ = victim == nullptr ? std::nullopt : std::optional(victim->id);
  return last_victim_;
}

void EvictionPolicy::Remove(SegmentId id) {
  const Record record = records_.at(id);
  if (record->state == State::kHeld) {
    gone_.splice(gone_.end(), held_, record);
  } else {
    QueueOf(record).MoveTo(gone_, record);
  }
  // What leaves for another reason than the policy's choice would have left LRU's cache too.
  if (last_victim_ != id || record->state == State::kHeld) ledger_.Drop(*record);
  if (record->in_lru) ledger_.BetAgainst(*record);
  record->state = State::kGone;
  last_victim_.reset();
  while (gone_.size() > kHistory + (records_.size() - gone_.size())) Forget(gone_.begin());
}

void EvictionPolicy::BeginUse(Record record) {
  ledger_.Hold(*record);
  record->state = State::kHeld;
  if (!record->waiting) return;
  record->waiting = false;
  record->reused = true;
  const double wait = now_ - record->released_at;
  if (record->waits == 0) record->mean_wait = wait;
  // Nothing is evicted while nothing is loaded, so such a wait, as between the workers of one
  // burst, says nothing about the waits that matter.
  if (last_add_ < record->released_at) return;
  record->waits = std::min(record->waits + 1, kWaitsAveraged);
  record->mean_wait += (wait - record->mean_wait) / record->waits;
}

void EvictionPolicy::Forget(Record record) {
  ledger_.Drop(*record);
  records_.erase(record->id);
  gone_.erase(record);
}

}  // namespace weightd
