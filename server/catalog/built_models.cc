#include "server/catalog/built_models.h"

#include "server/catalog/versions.h"

namespace weightd {

BuiltModels::Claim::~Claim() {
  MutexLock lock(models_.mutex_);
  models_.claimed_.erase(key_);
  models_.claim_ended_.notify_all();
}

Status BuiltModels::Claim::Publish(const Checkpoint& built, const v1::OpenResponse& opened) const {
  for (int index = 0; index < settled_.versions_size(); ++index) {
    const File& file = *sources_[index].file;
    WEIGHTD_RETURN_IF_ERROR(file.CheckUnchanged());
    if (models_.places_.write_watch().WrittenSince(file, settled_.versions(index).era())) {
      return file.Changed();
    }
  }
  MutexLock lock(models_.mutex_);
  absl::erase_if(models_.built_, [](const auto& other) { return other.second.entry.expired(); });
  Built& entry = models_.built_[key_];
  entry = {built.entry(), built.label(), opened};
  entry.opened.clear_resume();
  return OkStatus();
}

StatusOr<BuiltModels::Outcome> BuiltModels::FindOrClaim(Sources sources,
                                                        const v1::ClaimRequest& request, uid_t user,
                                                        const std::shared_ptr<const Holder>& holder,
                                                        v1::ClaimResponse& response,
                                                        absl::FunctionRef<bool()> keep_waiting) {
  WEIGHTD_ASSIGN_OR_RETURN(Cache* const cache, places_.Find(request.gpu()));
  WEIGHTD_ASSIGN_OR_RETURN(
      const v1::Resumption settled,
      SettleSources(sources, request.sources(), places_.write_watch(), keep_waiting));
  std::string key = fmt::format("{} ", user);
  AppendKeyPart(key, request.key());
  for (const std::string& version : VersionNames(settled)) AppendKeyPart(key, version);
  for (const Source& source : sources) AppendKeyPart(key, source.name);

  while (keep_waiting()) {
    MutexLock lock(mutex_);
    if (claimed_.contains(key)) {
      claim_ended_.wait_for(mutex_, kWaitTick);
      continue;
    }
    if (const auto built = built_.find(key); built != built_.end()) {
      if (auto found = Reopen(built->second, *cache, user, holder)) {
        *response.mutable_found() = built->second.opened;
        return Outcome{.found = std::move(found)};
      }
    }
    claimed_.insert(key);
    return Outcome{.claim = std::make_shared<Claim>(*this, key, std::move(sources), settled)};
  }
  return InterruptedError("the request was cancelled");
}

void BuiltModels::HandOver(v1::Handover& handover) {
  MutexLock lock(mutex_);
  for (const auto& [key, built] : built_) {
    const std::shared_ptr<CatalogEntry> entry = built.entry.lock();
    if (entry == nullptr) continue;
    v1::HandedBuild& handed = *handover.add_builds();
    handed.set_key(key);
    handed.set_model_key(entry->key);
    handed.set_label(built.label);
    *handed.mutable_opened() = built.opened;
  }
}

void BuiltModels::Inherit(const v1::Handover& handover, Catalog& catalog) {
  for (const v1::HandedBuild& handed : handover.builds()) {
    const std::shared_ptr<CatalogEntry> entry = catalog.EntryFor(handed.model_key());
    MutexLock lock(mutex_);
    if (entry->model != nullptr) built_[handed.key()] = {entry, handed.label(), handed.opened()};
  }
}

std::shared_ptr<Checkpoint> BuiltModels::Reopen(const Built& built, Cache& cache, uid_t user,
                                                const std::shared_ptr<const Holder>& holder) {
  Checkpoint::Parts parts{.user = user, .label = built.label, .entry = built.entry.lock()};
  if (parts.entry == nullptr) return nullptr;
  {
    const std::lock_guard building(parts.entry->building);
    parts.model = parts.entry->model;
  }
  for (SegmentId id : SegmentIds(*parts.model, places_.DomainOf(cache, user))) {
    std::optional<Lease> lease = cache.TryAcquire(id, holder);
    id.domain = places_.DomainOf(places_.host(), user);
    if (!lease) lease = places_.host().TryAcquire(id, holder);
    if (!lease) return nullptr;
    parts.anchors.push_back(*std::move(lease));
  }
  return std::make_shared<Checkpoint>(places_, std::move(parts));
}

}  // namespace weightd
