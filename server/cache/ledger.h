// A cache's books: which blocks exist, who holds them, and what they add up to. It does no I/O and
// is not thread-safe.
//
// Invariants: each block is counted under exactly one standing; a block with a lease or a load is
// kHeld; the policy knows every block, and only the kIdle ones as idle.
#pragma once

#include <array>
#include <cstdint>
#include <list>
#include <memory>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "server/cache/block.h"
#include "server/policy/eviction_policy.h"

namespace weightd {

class Ledger {
 public:
  using BlockPtr = std::shared_ptr<Block>;

  explicit Ledger(uint64_t budget) : policy_(budget) {}

  BlockPtr Find(const SegmentId& id) const;

  // Whether an abandoned load of the segment still has a read in flight.
  bool IsStopping(const SegmentId& id) const { return stopping_.contains(id); }

  // Whether a resident block from another model has this size, and so could have this content.
  bool MayHaveTwin(const SegmentSource::Facts& facts) const;
  // The latest few resident blocks with this fingerprint.
  std::vector<BlockPtr> Candidates(uint64_t domain, uint64_t nbytes, uint64_t fingerprint) const;

  // The life of a load: Insert, then one of Publish, Fail and Merge.
  BlockPtr Insert(const SegmentSource::Facts& facts, uint64_t footprint,
                  std::shared_ptr<Load> load);
  void Publish(Block& block, std::unique_ptr<SegmentMemory> memory, uint64_t fingerprint);
  void Fail(Block& block, Status error);
  void Merge(Block& block, const BlockPtr& twin);

  // Records that the segment `id` has the bytes of a resident block.
  void AddId(const BlockPtr& block, const SegmentId& id);
  void RemoveId(const SegmentId& id);

  void AddLease(Block& block, const std::shared_ptr<const Holder>& holder, uint32_t count = 1);
  void RemoveLease(Block& block, const std::shared_ptr<const Holder>& holder);
  void SetAwaited(Block& block, bool awaited);
  // Stops the loads that at most a prefetch wants, and returns the bytes of those yet to end.
  uint64_t AbandonUnleasedLoads();

  // The block to evict next, or null. Only a request that someone waits for takes awaited blocks.
  Block* Victim(Priority priority);
  Block* LongestUnheld() const;
  // For a block that is not held. The caller frees the memory.
  std::unique_ptr<SegmentMemory> Evict(Block& block);

  uint64_t bytes(Block::Standing standing) const { return bytes_[static_cast<size_t>(standing)]; }
  uint64_t total_bytes() const;
  uint64_t loading_bytes() const { return loading_bytes_; }
  uint64_t shared_bytes() const { return shared_bytes_; }
  const absl::flat_hash_map<uint64_t, BlockPtr>& blocks() const { return blocks_; }

 private:
  using Size = std::pair<uint64_t, uint64_t>;  // Domain and bytes.

  void Reclassify(Block& block);
  void Move(Block& block, Block::Standing standing);
  void CountSessions(Block& block, const Holder& holder, int change);
  void EndLoad(Block& block);
  void ForgetIds(Block& block);
  void Remove(Block& block);
  std::list<Block*>* ListFor(Block::Standing standing);

  EvictionPolicy policy_;
  absl::flat_hash_map<uint64_t, BlockPtr> blocks_;  // By policy id.
  absl::flat_hash_map<SegmentId, BlockPtr> by_id_;
  absl::flat_hash_map<Size, absl::flat_hash_map<size_t, size_t>>
      resident_sizes_;  // Counts by origin.
  absl::flat_hash_map<std::pair<Size, uint64_t>, std::vector<BlockPtr>> by_fingerprint_;
  std::list<Block*> idle_;     // Oldest first.
  std::list<Block*> awaited_;  // Oldest first.
  absl::flat_hash_set<Block*> loading_;
  absl::flat_hash_set<SegmentId> stopping_;
  std::array<uint64_t, 3> bytes_{};
  uint64_t loading_bytes_ = 0;
  uint64_t shared_bytes_ = 0;
};

}  // namespace weightd
