#include "server/cache/ledger.h"

#include <algorithm>
#include <numeric>

namespace weightd {
namespace {

using enum Block::Standing;

// Both bounds keep odd input from costing much. Past them, content is only compared again or
// stored twice.
constexpr size_t kMostCandidates = 8;
constexpr size_t kMostIds = 256;

}  // namespace

Ledger::BlockPtr Ledger::Find(const SegmentId& id) const {
  const auto found = by_id_.find(id);
  return found == by_id_.end() ? nullptr : found->second;
}

bool Ledger::MayHaveTwin(const SegmentSource::Facts& facts) const {
  const auto found = resident_sizes_.find(Size(facts.id.domain, facts.nbytes));
  return found != resident_sizes_.end() && found->second.size() > found->second.count(facts.origin);
}

std::vector<Ledger::BlockPtr> Ledger::Candidates(uint64_t domain, uint64_t nbytes,
                                                 uint64_t fingerprint) const {
  const auto found = by_fingerprint_.find(std::pair(Size(domain, nbytes), fingerprint));
  return found == by_fingerprint_.end() ? std::vector<BlockPtr>() : found->second;
}

Ledger::BlockPtr Ledger::Insert(const SegmentSource::Facts& facts, uint64_t footprint,
                                std::shared_ptr<Load> load) {
  uint64_t policy_id = facts.id.hash + facts.id.domain;
  while (blocks_.contains(policy_id)) ++policy_id;
  auto block = std::make_shared<Block>(Block{.policy_id = policy_id,
                                             .nbytes = facts.nbytes,
                                             .footprint = footprint,
                                             .domain = facts.id.domain,
                                             .origin = facts.origin,
                                             .label = facts.label,
                                             .load = std::move(load)});
  blocks_.emplace(policy_id, block);
  AddId(block, facts.id);
  policy_.Add(policy_id, footprint, facts.reload_cost);
  loading_bytes_ += footprint;
  loading_.insert(block.get());
  Move(*block, kHeld);
  return block;
}

void Ledger::Publish(Block& block, std::unique_ptr<SegmentMemory> memory, uint64_t fingerprint) {
  EndLoad(block);
  block.memory = std::move(memory);
  block.fingerprint = fingerprint;
  const Size size(block.domain, block.nbytes);
  ++resident_sizes_[size][block.origin];
  std::vector<BlockPtr>& candidates = by_fingerprint_[std::pair(size, fingerprint)];
  if (candidates.size() == kMostCandidates) candidates.pop_back();
  candidates.insert(candidates.begin(), blocks_.at(block.policy_id));
  Reclassify(block);
}

void Ledger::Fail(Block& block, Status error) {
  block.error = std::move(error);
  Remove(block);
}

void Ledger::Merge(Block& block, const BlockPtr& twin) {
  for (const auto& [holder, count] : block.lease_counts) AddLease(*twin, holder, count);
  if (block.awaited) SetAwaited(*twin, true);
  const std::deque<SegmentId> ids = block.ids;
  block.twin = twin;
  Remove(block);
  for (const SegmentId& id : ids) AddId(twin, id);
}

void Ledger::AddId(const BlockPtr& block, const SegmentId& id) {
  if (!by_id_.emplace(id, block).second) return;
  block->ids.push_back(id);
  if (block->ids.size() > kMostIds) RemoveId(block->ids.front());
}

void Ledger::RemoveId(const SegmentId& id) {
  if (const auto named = by_id_.extract(id)) std::erase(named.mapped()->ids, named.key());
}

void Ledger::AddLease(Block& block, const std::shared_ptr<const Holder>& holder, uint32_t count) {
  if (block.standing == kGone) return;
  uint32_t& leases = block.lease_counts[holder];
  if (leases == 0) CountSessions(block, *holder, 1);
  leases += count;
  Reclassify(block);
}

void Ledger::RemoveLease(Block& block, const std::shared_ptr<const Holder>& holder) {
  if (block.standing == kGone || --block.lease_counts.at(holder) != 0) return;
  block.lease_counts.erase(holder);
  CountSessions(block, *holder, -1);
  Reclassify(block);
}

void Ledger::CountSessions(Block& block, const Holder& holder, int change) {
  if (holder.kind != Holder::Kind::kSession) return;
  shared_bytes_ -= block.footprint * (std::max(block.sessions, 1U) - 1);
  block.sessions += change;
  shared_bytes_ += block.footprint * (std::max(block.sessions, 1U) - 1);
}

void Ledger::SetAwaited(Block& block, bool awaited) {
  if (block.standing == kGone) return;
  block.awaited = awaited;
  Reclassify(block);
}

uint64_t Ledger::AbandonUnleasedLoads() {
  uint64_t stopping = 0;
  for (Block* block : loading_) {
    if (!block->lease_counts.empty()) continue;
    SetAwaited(*block, false);
    stopping += block->footprint;
  }
  return stopping;
}

Block* Ledger::Victim(Priority priority) {
  if (const auto victim = policy_.Victim()) return blocks_.at(*victim).get();
  // What was prefetched last is needed last.
  return priority == Priority::kForeground && !awaited_.empty() ? awaited_.back() : nullptr;
}

Block* Ledger::LongestUnheld() const {
  Block* longest = idle_.empty() ? nullptr : idle_.front();
  if (awaited_.empty()) return longest;
  return longest != nullptr && longest->unheld_since < awaited_.front()->unheld_since
             ? longest
             : awaited_.front();
}

std::unique_ptr<SegmentMemory> Ledger::Evict(Block& block) {
  const Size size(block.domain, block.nbytes);
  auto& origins = resident_sizes_.at(size);
  if (--origins.at(block.origin) == 0) origins.erase(block.origin);
  if (origins.empty()) resident_sizes_.erase(size);
  if (const auto found = by_fingerprint_.find(std::pair(size, block.fingerprint));
      found != by_fingerprint_.end()) {
    std::erase_if(found->second, [&](const BlockPtr& other) { return other.get() == &block; });
    if (found->second.empty()) by_fingerprint_.erase(found);
  }
  std::unique_ptr<SegmentMemory> memory = std::move(block.memory);
  Remove(block);
  return memory;
}

uint64_t Ledger::total_bytes() const {
  return std::accumulate(bytes_.begin(), bytes_.end(), uint64_t{0});
}

void Ledger::Reclassify(Block& block) {
  const bool leased = !block.lease_counts.empty();
  if (block.load != nullptr && !leased && !block.awaited && !block.ids.empty()) {
    // Whoever asks next starts afresh. The memory stays counted until the load has let go of it.
    block.load->Abandon();
    block.abandoned_id = block.ids.front();
    stopping_.insert(*block.abandoned_id);
    ForgetIds(block);
  }
  const Block::Standing before = block.standing;
  const Block::Standing unheld = block.awaited ? kAwaited : kIdle;
  const Block::Standing after = leased || block.load != nullptr ? kHeld : unheld;
  if (after == before) return;
  Move(block, after);
  if (before == kIdle) policy_.Hold(block.policy_id);
  if (after == kIdle) policy_.Release(block.policy_id);
}

void Ledger::Move(Block& block, Block::Standing standing) {
  if (block.standing != kGone) bytes_[static_cast<size_t>(block.standing)] -= block.footprint;
  if (std::list<Block*>* list = ListFor(block.standing)) list->erase(block.unheld_position);
  block.standing = standing;
  if (standing != kGone) bytes_[static_cast<size_t>(standing)] += block.footprint;
  if (std::list<Block*>* list = ListFor(standing)) {
    block.unheld_position = list->insert(list->end(), &block);
    block.unheld_since = Clock::now();
  }
}

void Ledger::EndLoad(Block& block) {
  block.load.reset();
  loading_.erase(&block);
  if (const auto id = std::exchange(block.abandoned_id, {})) stopping_.erase(*id);
  loading_bytes_ -= block.footprint;
}

void Ledger::ForgetIds(Block& block) {
  for (const SegmentId& id : std::exchange(block.ids, {})) by_id_.erase(id);
}

// May destroy the block.
void Ledger::Remove(Block& block) {
  if (block.load != nullptr) EndLoad(block);
  for (const auto& [holder, count] : block.lease_counts) CountSessions(block, *holder, -1);
  block.lease_counts.clear();
  Move(block, kGone);
  ForgetIds(block);
  policy_.Remove(block.policy_id);
  blocks_.erase(uint64_t{block.policy_id});
}

std::list<Block*>* Ledger::ListFor(Block::Standing standing) {
  if (standing == kIdle) return &idle_;
  return standing == kAwaited ? &awaited_ : nullptr;
}

}  // namespace weightd
