// Eviction. The books change under the mutex; the memory is freed, and the line logged, outside it.
#include <map>

#include "common/base/text.h"
#include "server/cache/cache.h"
#include "server/log/log.h"

namespace weightd {

uint64_t Cache::Evict(std::span<const SegmentId> ids) {
  uint64_t freed = 0;
  {
    MutexLock lock(mutex_);
    for (const SegmentId& id : ids) {
      const BlockPtr block = ledger_.Find(id);
      if (block == nullptr) continue;
      ledger_.SetAwaited(*block, false);
      if (block->standing == Block::Standing::kHeld) continue;
      freed += block->footprint;
      EvictBlock(*block, "a client asked");
    }
    changed_.notify_all();
  }
  FreeEvicted();
  return freed;
}

size_t Cache::EvictForDescriptors(size_t count) {
  size_t evicted = 0;
  for (MutexLock lock(mutex_); evicted < count; ++evicted) {
    Block* const victim = ledger_.Victim(Priority::kForeground);
    if (victim == nullptr) break;
    EvictBlock(*victim, "descriptors were running out");
  }
  FreeEvicted();
  return evicted;
}

// Admission has made sure that enough can be evicted. Only a takeover brings in more than fits.
void Cache::MakeRoom(uint64_t bytes, Priority priority) {
  while (ledger_.total_bytes() + bytes > options_.budget) {
    Block* const victim = ledger_.Victim(priority);
    if (victim == nullptr) return;
    EvictBlock(*victim, "the budget was reached");
  }
}

void Cache::EvictBlock(Block& block, std::string_view reason) {
  ++counts_.evictions;
  Evicted& evicted = evicted_.emplace_back(
      Evicted{.footprint = block.footprint,
              .why = fmt::format("{} from {}: {}", block.label, options_.place, reason)});
  evicted.memory = ledger_.Evict(block);
}

void Cache::FreeEvicted() {
  std::map<std::string, uint64_t> lines;
  {
    MutexLock freeing(freeing_);
    std::vector<Evicted> evicted;
    MutexLock lock(mutex_);
    evicted.swap(evicted_);
    for (const Evicted& entry : evicted) lines[entry.why] += entry.footprint;
  }
  for (const auto& [why, bytes] : lines) {
    LogInfo("eviction", fmt::format("{} of {}", FormatBytes(bytes), why));
  }
}

void Cache::ExpireIdleBlocks(const std::stop_token& stop) {
  while (!stop.stop_requested()) {
    FreeEvicted();
    MutexLock lock(mutex_);
    Block* oldest = nullptr;
    const auto any_unheld = [&]() WEIGHTD_LOCKED {
      oldest = ledger_.LongestUnheld();
      return oldest != nullptr;
    };
    if (!changed_.wait(mutex_, stop, any_unheld)) return;
    changed_.wait_until(mutex_, stop, oldest->unheld_since + *options_.idle_expiry,
                        [] { return false; });
    while (any_unheld() && oldest->unheld_since + *options_.idle_expiry <= Clock::now()) {
      EvictBlock(*oldest, "it was idle too long");
    }
  }
}

}  // namespace weightd
