// What weightctl asks of the catalog: pins, evictions and the listing.
#include <unistd.h>

#include <algorithm>
#include <set>

#include "common/base/text.h"
#include "server/catalog/catalog.h"

namespace weightd {
namespace {

uint64_t BytesOf(const Model& model, bool in_place) {
  uint64_t total = 0;
  for (const Segment& segment : model.segments) {
    if (segment.in_place.has_value() == in_place) total += segment.nbytes;
  }
  return total;
}

void Describe(const Cache::Usage& usage, v1::ResidentModel& row) {
  row.set_resident_bytes(usage.resident_bytes);
  // Padding adds to what is resident, and equal segments are stored once.
  row.set_total_bytes(usage.complete ? usage.resident_bytes
                                     : std::max(row.total_bytes(), usage.resident_bytes));
  for (const auto& holder : usage.holders) {
    if (holder->kind == Holder::Kind::kSession) row.add_holders(holder->description);
  }
  std::ranges::sort(*row.mutable_holders());
  if (usage.held_bytes == 0) {
    row.set_idle_seconds(std::chrono::duration<double>(Clock::now() - usage.last_held).count());
  }
}

}  // namespace

std::shared_ptr<const Holder> Catalog::PinHolder(const CatalogEntry& entry, uid_t user) {
  // Other users may read this in an error, so it has the id and not the path.
  return std::make_shared<const Holder>(
      Holder{.description = fmt::format("the pin on model {} (uid {})", entry.id, user)});
}

Status Catalog::Pin(Checkpoint& checkpoint, Cache& cache, KeepWaiting keep_waiting,
                    bool configured) {
  const auto holder = PinHolder(*checkpoint.entry(), checkpoint.user());
  WEIGHTD_ASSIGN_OR_RETURN(
      auto leases, checkpoint.Acquire(checkpoint.LoadedSegments(), cache, holder, keep_waiting));
  const std::lock_guard pinning(pinning_);
  MutexLock lock(mutex_);
  auto& pins = checkpoint.entry()->users[checkpoint.user()].pins;
  pins.try_emplace(&cache, CatalogEntry::Pin{std::move(leases), configured});
  return OkStatus();
}

void Catalog::DropConfiguredPins(CatalogEntry& entry) {
  MutexLock lock(mutex_);
  for (auto& [user, state] : entry.users) {
    std::erase_if(state.pins, [](const auto& pin) { return pin.second.configured; });
  }
}

bool Catalog::HasPins() {
  MutexLock lock(mutex_);
  return std::ranges::any_of(VisibleTo(0),
                             [](const View& view) { return !view.state->pins.empty(); });
}

Status Catalog::Unpin(const std::string& model, uid_t caller) {
  const std::lock_guard pinning(pinning_);
  MutexLock lock(mutex_);
  WEIGHTD_ASSIGN_OR_RETURN(const auto views, Match(model, caller));
  const auto pinned = [](const CatalogEntry::User& user) { return !user.pins.empty(); };
  bool had_pin = false;
  bool pin_remains = false;
  for (const View& view : views) {
    had_pin |= pinned(*view.state);
    view.state->pins.clear();
    for (const auto& [user, state] : view.entry->users) pin_remains |= pinned(state);
  }
  if (had_pin || !pin_remains) return OkStatus();
  return PermissionError("another user pinned {}; only that user or root can unpin it",
                         Quote(model));
}

StatusOr<v1::EvictResponse> Catalog::Evict(const std::string& model, uid_t caller) {
  std::map<Cache*, std::vector<SegmentId>> targets;
  {
    MutexLock lock(mutex_);
    WEIGHTD_ASSIGN_OR_RETURN(const auto views, Match(model, caller));
    for (const View& view : views) {
      for (Cache* cache : places_.All()) {
        std::ranges::move(SegmentIds(*view.entry->model, places_.DomainOf(*cache, view.user)),
                          std::back_inserter(targets[cache]));
      }
    }
  }
  v1::EvictResponse response;
  for (const auto& [cache, ids] : targets) EvictSegments(*cache, ids, response);
  SweepSoon();
  return response;
}

v1::ListResidentResponse Catalog::List(uid_t caller) {
  v1::ListResidentResponse response;
  std::set<std::tuple<const CatalogEntry*, const Cache*, uint64_t>> listed;
  MutexLock lock(mutex_);
  for (const View& view : VisibleTo(caller)) {
    const Model& model = *view.entry->model;
    const auto add_row = [&](const std::string& place, uint64_t bytes) -> v1::ResidentModel& {
      v1::ResidentModel& row = *response.add_models();
      row.set_id(view.entry->id);
      row.set_label(view.state->labels.back());
      row.set_place(place);
      row.set_total_bytes(bytes);
      return row;
    };
    const uint64_t mapped_bytes = BytesOf(model, true);
    if (mapped_bytes != 0 && !view.state->storages.expired()) add_row("mapped", mapped_bytes);
    for (Cache* cache : places_.All()) {
      const uint64_t domain = places_.DomainOf(*cache, view.user);
      if (!listed.emplace(view.entry.get(), cache, domain).second) continue;
      const Cache::Usage usage = cache->UsageOf(SegmentIds(model, domain));
      if (usage.resident_bytes == 0) continue;
      v1::ResidentModel& row = add_row(cache->options().place, BytesOf(model, false));
      Describe(usage, row);
      row.set_pinned(std::ranges::any_of(view.entry->users, [&](const auto& user) {
        return user.second.pins.contains(cache) && places_.DomainOf(*cache, user.first) == domain;
      }));
    }
  }
  std::ranges::sort(*response.mutable_models(), {}, [](const v1::ResidentModel& row) {
    return std::tie(row.label(), row.id(), row.place());
  });
  return response;
}

std::vector<std::string> Catalog::WhollyResidentLabels() {
  std::vector<std::string> labels;
  MutexLock lock(mutex_);
  for (const View& view : VisibleTo(0)) {
    if (std::ranges::any_of(places_.All(), [&](const Cache* cache) {
          const auto ids = SegmentIds(*view.entry->model, places_.DomainOf(*cache, view.user));
          return cache->UsageOf(ids).complete;
        })) {
      std::ranges::copy(view.state->labels, std::back_inserter(labels));
    }
  }
  return labels;
}

std::vector<Catalog::View> Catalog::VisibleTo(uid_t caller) {
  const bool sees_all = caller == 0 || caller == ::geteuid();
  std::vector<View> views;
  for (const auto& [key, entry] : entries_) {
    for (auto& [user, state] : entry->users) {
      if (sees_all || user == caller) views.push_back({entry, user, &state});
    }
  }
  return views;
}

StatusOr<std::vector<Catalog::View>> Catalog::Match(const std::string& model, uid_t caller) {
  std::vector<View> views = VisibleTo(caller);
  std::erase_if(views, [&](const View& view) {
    return view.entry->id != model && std::ranges::count(view.state->labels, model) == 0;
  });
  if (!views.empty()) return views;
  return FileNotFoundError("{} is not one of your loaded models; weightctl ps lists them",
                           Quote(model));
}

}  // namespace weightd
