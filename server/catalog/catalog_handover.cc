// The catalog's part in a takeover. Plans do not travel, so an inherited model can be listed,
// pinned and evicted, and its headers are read again when it is next opened.
#include "common/ipc/wire.h"
#include "server/catalog/catalog.h"

namespace weightd {
namespace {

std::shared_ptr<const Model> InheritedModel(const v1::HandedModel& handed) {
  auto model = std::make_shared<Model>();
  model->inherited = true;
  model->metadata_json = handed.metadata_json();
  model->pages.assign(handed.pages().begin(), handed.pages().end());
  for (const v1::ManifestPage& page : handed.pages()) {
    model->tensor_count += page.tensors().kinds_size();
    for (const v1::Segment& segment : page.segments()) {
      model->segments.push_back({.nbytes = segment.nbytes()});
      if (segment.has_in_place()) model->segments.back().in_place = FromWire(segment.in_place());
    }
  }
  for (const std::string& description : handed.descriptions()) {
    model->segment_ids.push_back(SegmentId::Describe(description));
  }
  model->reload_costs.resize(model->segments.size(), 1);
  return model;
}

}  // namespace

void Catalog::HandOver(v1::Handover& handover) {
  MutexLock lock(mutex_);
  for (const auto& [key, entry] : entries_) {
    if (entry->model == nullptr) continue;
    v1::HandedModel& handed = *handover.add_models();
    handed.set_key(key);
    handed.set_metadata_json(entry->model->metadata_json);
    handed.mutable_pages()->Add(entry->model->pages.begin(), entry->model->pages.end());
    for (const SegmentId& id : entry->model->segment_ids) handed.add_descriptions(*id.description);
    for (const auto& [user, state] : entry->users) {
      v1::HandedUser& handed_user = *handed.add_users();
      handed_user.set_user(user);
      for (const std::string& label : state.labels) handed_user.add_labels(label);
      for (const auto& [cache, pin] : state.pins) {
        // The successor has a configuration of its own.
        if (!pin.configured) handed_user.add_pinned_gpus(places_.GpuOf(*cache));
      }
    }
  }
}

Status Catalog::Inherit(const v1::Handover& handover) {
  for (const v1::HandedModel& handed : handover.models()) {
    const EntryPtr entry = EntryFor(handed.key());
    MutexLock lock(mutex_);
    entry->model = InheritedModel(handed);
    for (const v1::HandedUser& user : handed.users()) {
      CatalogEntry::User& state = entry->users[user.user()];
      state.labels.assign(user.labels().begin(), user.labels().end());
      const auto holder = PinHolder(*entry, user.user());
      for (const std::string& gpu : user.pinned_gpus()) {
        WEIGHTD_ASSIGN_OR_RETURN(Cache* const cache, places_.Find(gpu));
        for (const SegmentId& id :
             SegmentIds(*entry->model, places_.DomainOf(*cache, user.user()))) {
          if (auto lease = cache->TryAcquire(id, holder)) {
            state.pins[cache].leases.push_back(*std::move(lease));
          }
        }
      }
    }
  }
  return OkStatus();
}

}  // namespace weightd
