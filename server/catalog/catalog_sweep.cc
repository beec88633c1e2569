// Forgets the models that nobody uses, on a thread of its own so that no request pays for it.
#include <malloc.h>

#include <algorithm>

#include "server/catalog/catalog.h"

namespace weightd {
namespace {

// The latest unused models are kept up to both limits, and so is the latest mapped one.
constexpr size_t kUnusedModelsKept = 4;
constexpr uint64_t kUnusedBytesKept = 12 * kMiB;

// Many closes share one sweep.
constexpr std::chrono::milliseconds kSweepDelay{250};

uint64_t MemoryOf(const CatalogEntry& entry) {
  constexpr uint64_t kTensorBytes = 250;
  if (entry.model == nullptr) return 0;
  return entry.model->tensor_count * kTensorBytes + entry.model->metadata_json.size();
}

bool IsMapped(const CatalogEntry& entry) {
  return entry.model != nullptr &&
         std::ranges::any_of(entry.model->segments,
                             [](const Segment& segment) { return segment.in_place.has_value(); });
}

}  // namespace

void Catalog::SweepSoon() {
  MutexLock lock(sweep_mutex_);
  if (!std::exchange(sweep_due_, true)) sweep_became_due_.notify_one();
}

void Catalog::SweepWhenDue(const std::stop_token& stop) {
  while (true) {
    {
      MutexLock lock(sweep_mutex_);
      if (!sweep_became_due_.wait(sweep_mutex_, stop,
                                  [this]() WEIGHTD_LOCKED { return sweep_due_; }))
        return;
      sweep_became_due_.wait_for(sweep_mutex_, stop, kSweepDelay, [] { return false; });
      sweep_due_ = false;
    }
    std::vector<EntryPtr> unused;  // Freed after the mutex is released.
    {
      MutexLock lock(mutex_);
      DropSuperseded();
      unused = TakeUnused();
    }
    if (!parsed_since_sweep_.exchange(false) && unused.empty()) continue;
    unused.clear();
    // Parsing a large header leaves much freed memory with the allocator.
    ::malloc_trim(0);
  }
}

// A file that nothing vouches for has a new era, and so a new entry, at each open. A user's latest
// stands for the earlier ones that turned out to have the same bytes.
void Catalog::DropSuperseded() {
  std::vector<View> views = VisibleTo(0);
  std::ranges::sort(views, std::greater(),
                    [](const View& view) { return view.entry->last_opened; });
  absl::flat_hash_map<std::pair<std::string_view, uid_t>, const View*> latest;
  for (const View& view : views) {
    if (view.entry->family.empty()) continue;
    const View& newer = *latest.try_emplace({view.entry->family, view.user}, &view).first->second;
    if (&newer == &view || !view.state->pins.empty() || !view.state->storages.expired()) continue;
    const bool superseded = std::ranges::all_of(places_.All(), [&](Cache* cache) {
      const uint64_t domain = places_.DomainOf(*cache, view.user);
      return cache->Supersede(SegmentIds(*view.entry->model, domain),
                              SegmentIds(*newer.entry->model, domain));
    });
    if (!superseded) continue;
    for (const std::string& label : std::exchange(newer.state->labels, view.state->labels)) {
      newer.state->Remember(label);
    }
    view.entry->users.erase(view.user);
  }
}

std::vector<Catalog::EntryPtr> Catalog::TakeUnused() {
  std::vector<EntryPtr> unused;
  for (const auto& [key, entry] : entries_) {
    if (!IsInUse(entry)) unused.push_back(entry);
  }
  std::ranges::sort(unused, std::greater(), &CatalogEntry::last_opened);
  std::vector<EntryPtr> taken;
  bool kept_a_mapped_one = false;
  size_t kept = 0;
  uint64_t kept_bytes = 0;
  for (const EntryPtr& entry : unused) {
    // Its header is all that the cache has of a mapped model.
    if (IsMapped(*entry) && !std::exchange(kept_a_mapped_one, true)) continue;
    if (kept < kUnusedModelsKept && kept_bytes + MemoryOf(*entry) <= kUnusedBytesKept) {
      ++kept;
      kept_bytes += MemoryOf(*entry);
    } else {
      entries_.erase(entry->key);
      taken.push_back(entry);
    }
  }
  return taken;
}

bool Catalog::IsInUse(const EntryPtr& entry) {
  if (entry.use_count() > 1) return true;
  for (const auto& [user, state] : entry->users) {
    if (!state.pins.empty()) return true;
    for (const Cache* cache : places_.All()) {
      if (cache->HasAny(entry->model->segment_ids, places_.DomainOf(*cache, user))) return true;
    }
  }
  return false;
}

}  // namespace weightd
