// Admission: who gets leases, and when.
#include "server/cache/cache.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "common/base/text.h"
#include "server/log/log.h"

namespace weightd {
namespace {

using enum Block::Standing;

constexpr std::chrono::seconds kLongestStop{10};

std::string DescribeHolders(const Ledger& ledger) {
  constexpr size_t kMostNamed = 5;
  absl::flat_hash_map<const Holder*, uint64_t> bytes;
  for (const auto& [id, block] : ledger.blocks()) {
    for (const auto& [holder, count] : block->lease_counts) bytes[holder.get()] += block->footprint;
  }
  std::vector<std::pair<const Holder*, uint64_t>> largest(bytes.begin(), bytes.end());
  std::ranges::sort(largest, std::greater(), [](const auto& entry) { return entry.second; });
  std::vector<std::string> parts;
  for (const auto& [holder, held] : std::span(largest).first(std::min(kMostNamed, bytes.size()))) {
    parts.push_back(fmt::format("{} holds {}", holder->description, FormatBytes(held)));
  }
  if (bytes.size() > kMostNamed) {
    parts.push_back(fmt::format("{} others hold less", bytes.size() - kMostNamed));
  }
  if (ledger.loading_bytes() != 0) {
    parts.push_back(fmt::format("{} is loading", FormatBytes(ledger.loading_bytes())));
  }
  return absl::StrJoin(parts, ", ");
}

}  // namespace

Cache::Cache(Options options, std::unique_ptr<MemoryBackend> backend, ReadPool& pool)
    : options_(std::move(options)),
      backend_(std::move(backend)),
      pool_(pool),
      daemon_(std::make_shared<const Holder>(Holder{.description = "the daemon"})),
      ledger_(options_.budget) {
  if (options_.idle_expiry) {
    expiry_ = std::jthread([this](const std::stop_token& stop) { ExpireIdleBlocks(stop); });
  }
}

StatusOr<std::vector<Lease>> Cache::Acquire(std::span<const SourcePtr> sources,
                                            const std::shared_ptr<const Holder>& holder,
                                            KeepWaiting keep_waiting) {
  const auto lane = std::make_shared<ReadPool::Lane>(Priority::kForeground);
  const Clock::time_point start = Clock::now();
  // A load that another request began may fail for that request's reasons, so try again once.
  for (bool last_try = false;; last_try = true) {
    std::vector<Lease> leases;
    WEIGHTD_ASSIGN_OR_RETURN(const Admission admission,
                             Admit(sources, holder, lane, keep_waiting, leases));
    Status status = Await(leases, keep_waiting);
    if (!status.ok()) {
      if (last_try || !admission.joined_a_load || InterruptedError.Matches(status)) return status;
      continue;
    }
    const double seconds = std::chrono::duration<double>(Clock::now() - start).count();
    const bool waited = admission.loaded_bytes != 0 || admission.joined_a_load;
    (waited ? load_seconds_ : attach_seconds_).Observe(seconds);
    if (admission.loaded_bytes != 0) {
      LogInfo("load",
              fmt::format("{} of {} to {} in {:.3f} s, for {}", FormatBytes(admission.loaded_bytes),
                          sources[0]->facts().label, options_.place, seconds, holder->description));
    }
    return leases;
  }
}

std::vector<Lease> Cache::AcquireResident(std::span<const SegmentId> ids,
                                          const std::shared_ptr<const Holder>& holder) {
  const Clock::time_point start = Clock::now();
  std::vector<BlockPtr> blocks;
  std::vector<Lease> leases;
  MutexLock lock(mutex_);
  for (const SegmentId& id : ids) {
    const BlockPtr& block = blocks.emplace_back(ledger_.Find(id));
    if (block == nullptr || block->memory == nullptr) return leases;
  }
  leases.reserve(blocks.size());
  for (const BlockPtr& block : blocks) {
    leases.push_back(Grant(block, holder));
    ledger_.SetAwaited(*block, false);
  }
  counts_.hits += blocks.size();
  attach_seconds_.Observe(std::chrono::duration<double>(Clock::now() - start).count());
  return leases;
}

StatusOr<Cache::Admission> Cache::Admit(std::span<const SourcePtr> sources,
                                        const std::shared_ptr<const Holder>& holder,
                                        const Lane& lane, KeepWaiting keep_waiting,
                                        std::vector<Lease>& leases) {
  MutexLock lock(mutex_);
  WEIGHTD_ASSIGN_OR_RETURN(const Need need, WaitForRoom(sources, lane, keep_waiting));

  // What is here is held first, so that it cannot be evicted for the rest.
  Admission admission{.loaded_bytes = need.missing_bytes};
  std::vector<BlockPtr> blocks;
  for (const SourcePtr& source : sources) {
    const BlockPtr& block = blocks.emplace_back(ledger_.Find(source->facts().id));
    if (block == nullptr) continue;
    ++counts_.hits;
    ledger_.AddLease(*block, holder);
    ledger_.SetAwaited(*block, false);
    if (block->load == nullptr) continue;
    admission.joined_a_load = true;
    pool_.Promote(block->load->lane());
  }
  MakeRoom(need.missing_bytes, Priority::kForeground);
  leases.reserve(sources.size());
  for (size_t i = 0; i < sources.size(); ++i) {
    if (blocks[i] == nullptr) {
      // Two segments of one checkpoint can be views of the same bytes.
      blocks[i] = ledger_.Find(sources[i]->facts().id);
      if (blocks[i] == nullptr) blocks[i] = StartLoad(sources[i], lane);
      ledger_.AddLease(*blocks[i], holder);
    }
    leases.push_back(Lease(*this, blocks[i], holder));
  }
  return admission;
}

StatusOr<Cache::Need> Cache::WaitForRoom(std::span<const SourcePtr> sources, const Lane& lane,
                                         KeepWaiting keep_waiting) {
  WEIGHTD_RETURN_IF_ERROR(PrepareToLoad(sources, lane, keep_waiting));
  const Clock::time_point deadline = Clock::now() + options_.lease_wait;
  Need need;
  const auto fits = [&]() WEIGHTD_LOCKED {
    need = NeedOf(sources);
    return need.more() == 0 || ledger_.bytes(kHeld) + need.more() <= options_.budget;
  };
  if (fits()) return need;

  const auto decided = [&]() WEIGHTD_LOCKED {
    if (fits() || need.total_bytes > options_.budget) return true;
    // Prefetches give way to a request that someone waits for, and it waits for them to stop.
    const uint64_t stopping = ledger_.AbandonUnleasedLoads();
    const bool will_fit = ledger_.bytes(kHeld) - stopping + need.more() <= options_.budget;
    return Clock::now() >= (will_fit ? deadline + kLongestStop : deadline);
  };
  ++waiting_for_room_;
  Status status =
      WaitUntil(decided, [&] { return Progress{.total_bytes = need.total_bytes}; }, keep_waiting);
  // What takes the room may be these same bytes, loaded meanwhile from another file.
  if (status.ok() && !fits()) status = ShareResidentTwins(sources, lane, keep_waiting);
  --waiting_for_room_;
  changed_.notify_all();
  WEIGHTD_RETURN_IF_ERROR(status);
  if (fits()) return need;
  ++counts_.refusals;
  return Refusal(*sources.front(), need);
}

Status Cache::Await(std::span<Lease> leases, KeepWaiting keep_waiting) {
  MutexLock lock(mutex_);
  Status error;
  const auto settled = [&] {
    bool all = true;
    for (Lease& lease : leases) {
      if (lease.block_->twin != nullptr) lease.block_ = BlockPtr(lease.block_->twin);
      error.Update(lease.block_->error);
      all = all && lease.block_->load == nullptr;
    }
    return all || !error.ok();
  };
  const auto progress = [&] {
    Progress sum;
    for (const Lease& lease : leases) {
      const Block& block = *lease.block_;
      sum.total_bytes += block.footprint;
      sum.ready_bytes += block.load != nullptr ? block.load->filled_bytes() : block.footprint;
    }
    return sum;
  };
  WEIGHTD_RETURN_IF_ERROR(WaitUntil(settled, progress, keep_waiting));
  return error;
}

bool Cache::Supersede(std::span<const SegmentId> older, std::span<const SegmentId> newer) {
  MutexLock lock(mutex_);
  if (older.size() != newer.size()) return false;
  for (size_t i = 0; i < older.size(); ++i) {
    const BlockPtr block = ledger_.Find(older[i]);
    if (block != nullptr && block != ledger_.Find(newer[i])) return false;
  }
  for (size_t i = 0; i < older.size(); ++i) {
    if (older[i] != newer[i]) ledger_.RemoveId(older[i]);
  }
  return true;
}

bool Cache::HasAny(std::span<const SegmentId> ids, uint64_t domain) const {
  MutexLock lock(mutex_);
  return std::ranges::any_of(ids, [&](SegmentId id) WEIGHTD_LOCKED {
    id.domain = domain;
    return ledger_.Find(id) != nullptr;
  });
}

std::optional<Lease> Cache::TryAcquire(const SegmentId& id, std::shared_ptr<const Holder> holder) {
  MutexLock lock(mutex_);
  const BlockPtr block = ledger_.Find(id);
  if (block == nullptr || block->memory == nullptr) return std::nullopt;
  Lease lease = Grant(block, std::move(holder));
  ledger_.SetAwaited(*block, false);
  return lease;
}

void Cache::Prefetch(const SourcePtr& source, std::shared_ptr<ReadPool::Team> team,
                     const std::stop_token& stop) {
  // A lane of its own, so that a request for this segment promotes only this segment.
  const auto lane = std::make_shared<ReadPool::Lane>(Priority::kBackground, std::move(team));
  const uint64_t footprint = backend_->Footprint(source->facts().nbytes);
  const auto wanted = [](Progress) { return true; };
  MutexLock lock(mutex_);
  if (footprint > options_.budget || !PrepareToLoad({&source, 1}, lane, wanted, stop).ok()) {
    return;
  }
  BlockPtr block;
  const auto present_or_room = [&]() WEIGHTD_LOCKED {
    block = ledger_.Find(source->facts().id);
    return block != nullptr ||
           (waiting_for_room_ == 0 &&
            ledger_.bytes(kHeld) + ledger_.bytes(kAwaited) + footprint <= options_.budget);
  };
  if (!changed_.wait(mutex_, stop, present_or_room) || stop.stop_requested()) return;
  if (block == nullptr) {
    MakeRoom(footprint, Priority::kBackground);
    block = StartLoad(source, lane);
  }
  // Whoever holds it now says, on release, whether it is still awaited.
  if (block->lease_counts.empty()) ledger_.SetAwaited(*block, true);
  changed_.notify_all();
}

void Cache::ForgetPrefetch(std::span<const SegmentId> ids) {
  MutexLock lock(mutex_);
  for (const SegmentId& id : ids) {
    if (const BlockPtr block = ledger_.Find(id)) ledger_.SetAwaited(*block, false);
  }
  changed_.notify_all();
}

Cache::Usage Cache::UsageOf(std::span<const SegmentId> ids) const {
  MutexLock lock(mutex_);
  Usage usage;
  absl::flat_hash_set<const Block*> seen;
  for (const SegmentId& id : ids) {
    const BlockPtr block = ledger_.Find(id);
    const bool resident = block != nullptr && block->memory != nullptr;
    usage.complete &= resident;
    if (!resident || !seen.insert(block.get()).second) continue;
    const bool held = block->standing == kHeld;
    usage.resident_bytes += block->footprint;
    usage.held_bytes += held ? block->footprint : 0;
    usage.last_held = std::max(usage.last_held, held ? Clock::now() : block->unheld_since);
    for (const auto& [holder, count] : block->lease_counts) usage.holders.insert(holder);
  }
  return usage;
}

Cache::Stats Cache::stats() const {
  MutexLock lock(mutex_);
  Stats stats = counts_;
  stats.loading_bytes = ledger_.loading_bytes();
  stats.resident_bytes = ledger_.total_bytes() - stats.loading_bytes;
  stats.held_bytes = ledger_.bytes(kHeld);
  stats.shared_bytes = ledger_.shared_bytes();
  stats.segments = ledger_.blocks().size();
  return stats;
}

Cache::Need Cache::NeedOf(std::span<const SourcePtr> sources) const {
  Need need;
  absl::flat_hash_set<const Block*> present;
  absl::flat_hash_set<SegmentId> missing;
  for (const SourcePtr& source : sources) {
    const BlockPtr block = ledger_.Find(source->facts().id);
    if (block == nullptr ? !missing.insert(source->facts().id).second
                         : !present.insert(block.get()).second) {
      continue;
    }
    const uint64_t footprint = backend_->Footprint(source->facts().nbytes);
    need.total_bytes += footprint;
    if (block == nullptr) {
      need.missing_bytes += footprint;
    } else if (block->standing != kHeld) {
      need.unheld_bytes += footprint;
    }
  }
  return need;
}

Status Cache::Refusal(const SegmentSource& source, const Need& need) const {
  const std::string budget = fmt::format("the {} budget of {} ({})", options_.place,
                                         FormatBytes(options_.budget), options_.budget_flag);
  if (need.total_bytes > options_.budget) {
    return OutOfMemoryError(
        "{} needs {} at once, which is more than {}; raise the budget, stream the tensors with get "
        "and release, or on the host open it with placement=\"mapped\"",
        source.facts().label, FormatBytes(need.total_bytes), budget);
  }
  return OutOfMemoryError(
      "{} needs {} more, but {} of {} is in use: {}; release or unpin something, or raise the "
      "budget",
      source.facts().label, FormatBytes(need.more()), FormatBytes(ledger_.bytes(kHeld)), budget,
      DescribeHolders(ledger_));
}

Lease Cache::Grant(const BlockPtr& block, std::shared_ptr<const Holder> holder) {
  ledger_.AddLease(*block, holder);
  return {*this, block, std::move(holder)};
}

Status Cache::WaitUntil(absl::FunctionRef<bool()> ready, absl::FunctionRef<Progress()> progress,
                        KeepWaiting keep_waiting, const std::stop_token& stop) {
  while (!changed_.wait_for(mutex_, stop, kWaitTick, ready)) {
    const Progress now = progress();
    mutex_.unlock();
    const bool wanted = !stop.stop_requested() && keep_waiting(now);
    mutex_.lock();
    if (!wanted) return InterruptedError("the request was cancelled");
  }
  return OkStatus();
}

}  // namespace weightd
