// Loading, and storing equal content once. A segment is compared with its likely twins from other
// models before it is loaded, which needs no memory, and with all of them afterwards.
#include <algorithm>

#include "server/cache/cache.h"
#include "server/loader/content.h"

namespace weightd {
namespace {

// Content that cannot be read counts as different. Its load will say why.
bool Equal(uint64_t nbytes, ContentReader sample, ContentReader read, const SegmentMemory& other) {
  return SamplesMatch(nbytes, sample, ReaderOf(other)).value_or(false) &&
         ContentMatches(nbytes, read, ReaderOf(other)).value_or(false);
}

}  // namespace

Status Cache::PrepareToLoad(std::span<const SourcePtr> sources, const Lane& lane,
                            KeepWaiting keep_waiting, const std::stop_token& stop) {
  // Otherwise each retry on a dead mount would strand more threads and more of the budget.
  const auto none_stopping = [&]() WEIGHTD_LOCKED {
    return std::ranges::none_of(sources, [&](const SourcePtr& source) WEIGHTD_LOCKED {
      return ledger_.IsStopping(source->facts().id);
    });
  };
  WEIGHTD_RETURN_IF_ERROR(WaitUntil(none_stopping, [] { return Progress{}; }, keep_waiting, stop));
  return ShareResidentTwins(sources, lane, keep_waiting, stop);
}

Status Cache::ShareResidentTwins(std::span<const SourcePtr> sources, const Lane& lane,
                                 KeepWaiting keep_waiting, const std::stop_token& stop) {
  std::vector<const SegmentId*> pending;
  for (const SourcePtr& source : sources) {
    const SegmentId& id = source->facts().id;
    if (ledger_.Find(id) != nullptr || ledger_.IsStopping(id) ||
        !ledger_.MayHaveTwin(source->facts())) {
      continue;
    }
    pending.push_back(&id);
    if (const auto [probe, is_new] = probing_.emplace(id, lane); !is_new) {
      pool_.Promote(*probe->second);
      continue;
    }
    pool_.Submit(lane, 1, [this, source](size_t) { Probe(*source); });
  }
  return WaitUntil(
      [&]() WEIGHTD_LOCKED {
        while (!pending.empty() && !probing_.contains(*pending.back())) pending.pop_back();
        return pending.empty();
      },
      [] { return Progress{}; }, keep_waiting, stop);
}

void Cache::Probe(const SegmentSource& source) {
  const SegmentSource::Facts& facts = source.facts();
  const auto sample = [&](uint64_t offset, MutableBytes out) { return source.Sample(offset, out); };
  const auto read = [&](uint64_t offset, MutableBytes out) {
    Preparation none;
    return source.Read(offset, out, none);
  };
  const StatusOr<uint64_t> fingerprint = Fingerprint(facts.nbytes, sample);
  MutexLock lock(mutex_);
  if (fingerprint.ok()) {
    if (const BlockPtr twin = HoldTwin(
            facts.id.domain, facts.nbytes, *fingerprint,
            [&](const SegmentMemory& other) { return Equal(facts.nbytes, sample, read, other); })) {
      ledger_.AddId(twin, facts.id);
      ledger_.RemoveLease(*twin, daemon_);
    }
  }
  probing_.erase(facts.id);
  changed_.notify_all();
}

// Lets go of the mutex while it compares. When it returns null, every candidate that is resident at
// that moment has been compared.
Cache::BlockPtr Cache::HoldTwin(uint64_t domain, uint64_t nbytes, uint64_t fingerprint,
                                absl::FunctionRef<bool(const SegmentMemory&)> equals) {
  absl::flat_hash_set<BlockPtr> compared;
  while (true) {
    const std::vector<BlockPtr> candidates = ledger_.Candidates(domain, nbytes, fingerprint);
    const auto next = std::ranges::find_if(
        candidates, [&](const BlockPtr& block) { return compared.insert(block).second; });
    if (next == candidates.end()) return nullptr;
    ledger_.AddLease(**next, daemon_);
    mutex_.unlock();
    const bool equal = equals(*(*next)->memory);
    mutex_.lock();
    if (equal) return *next;
    ledger_.RemoveLease(**next, daemon_);
  }
}

Cache::BlockPtr Cache::StartLoad(const SourcePtr& source, const Lane& lane) {
  const uint64_t footprint = backend_->Footprint(source->facts().nbytes);
  const auto load = std::make_shared<Load>(source, footprint, pool_, lane);
  BlockPtr block = ledger_.Insert(source->facts(), footprint, load);
  ++counts_.misses;
  load->Start([this, block] { return Allocate(*block); },
              [this, block] { return FreeSomeFor(*block); },
              [this, block](auto memory) { FinishLoad(*block, std::move(memory)); });
  return block;
}

StatusOr<std::unique_ptr<SegmentBuilder>> Cache::Allocate(const Block& block) {
  WEIGHTD_RETURN_IF_ERROR(options_.make_room());
  FreeEvicted();
  return backend_->Allocate(block.footprint);
}

// Other programs use the same memory, so the budget is no promise that there is room.
bool Cache::FreeSomeFor(const Block& block) {
  bool any = true;
  if (MutexLock lock(mutex_); evicted_.empty()) {
    Block* const victim =
        ledger_.Victim(block.lease_counts.empty() ? Priority::kBackground : Priority::kForeground);
    any = victim != nullptr;
    if (any) EvictBlock(*victim, "an allocation failed");
  }
  FreeEvicted();  // Also waits for what another thread is freeing.
  return any;
}

void Cache::FinishLoad(Block& block, StatusOr<std::unique_ptr<SegmentMemory>> memory) {
  StatusOr<uint64_t> fingerprint =
      memory.ok() ? Fingerprint(block.nbytes, ReaderOf(**memory)) : memory.status();
  if (!fingerprint.ok()) memory = fingerprint.status();
  FreeEvicted();  // A load that was abandoned early never allocated, and so never did this.
  MutexLock lock(mutex_);
  if (!memory.ok()) {
    ledger_.Fail(block, memory.status());
  } else if (const BlockPtr twin =
                 HoldTwin(block.domain, block.nbytes, *fingerprint, [&](const auto& other) {
                   const auto read = ReaderOf(**memory);
                   if (!Equal(block.nbytes, read, read, other)) return false;
                   memory->reset();
                   return true;
                 })) {
    ledger_.Merge(block, twin);
    ledger_.RemoveLease(*twin, daemon_);
  } else if (block.abandoned_id) {
    // Too late to stop it, and nothing would find it again.
    mutex_.unlock();
    memory->reset();
    mutex_.lock();
    ledger_.Fail(block, InterruptedError("nobody needs the segment any more"));
  } else {
    ledger_.Publish(block, *std::move(memory), *fingerprint);
  }
  changed_.notify_all();
}

}  // namespace weightd
