// Opening models.
#include "server/catalog/catalog.h"

#include <algorithm>

#include "common/base/text.h"
#include "server/catalog/versions.h"

namespace weightd {
namespace {

constexpr size_t kMostLabels = 16;
constexpr size_t kLongestLabel = 4096;
constexpr uint64_t kSmallestSegmentLimit = 256 * kKiB;

std::string ModelKey(const Sources& sources, const v1::Resumption& settled,
                     const v1::OpenRequest& request) {
  const std::vector<std::string> versions = VersionNames(settled);
  std::string key =
      fmt::format("{} {} ", static_cast<int>(request.placement()), settled.largest_segment());
  AppendKeyPart(key, request.variant());
  AppendKeyPart(key, request.layout().SerializeAsString());
  for (size_t index = 0; index < sources.size(); ++index) {
    key += sources[index].role == Source::Role::kIndex ? 'i' : 'w';
    AppendKeyPart(key, sources[index].name);
    AppendKeyPart(key, sources[index].component);
    AppendKeyPart(key, versions[index]);
  }
  return key;
}

std::string FamilyKey(const Sources& sources, v1::Resumption settled,
                      const v1::OpenRequest& request) {
  for (v1::FileVersion& version : *settled.mutable_versions()) version.clear_era();
  return ModelKey(sources, settled, request);
}

struct OpenFiles {
  OpenFiles(const Sources& sources, const Model& model, Ticket ticket)
      : ticket(std::move(ticket)), reader(sources, model.storages) {}

  Ticket ticket;  // Ends after the files have closed.
  StorageReader reader;
};

}  // namespace

void CatalogEntry::User::Remember(const std::string& label) {
  std::erase(labels, label);
  if (labels.size() == kMostLabels) labels.erase(labels.begin());
  labels.push_back(label);
}

Catalog::Catalog(Places& places, Quotas& quotas)
    : places_(places),
      quotas_(quotas),
      sweeper_([this](const std::stop_token& stop) { SweepWhenDue(stop); }) {}

StatusOr<std::shared_ptr<Checkpoint>> Catalog::Open(Sources sources, const v1::OpenRequest& request,
                                                    uid_t user, v1::OpenResponse& response,
                                                    absl::FunctionRef<bool()> keep_waiting,
                                                    Ticket files) {
  if (sources.empty()) return ArgumentError("a checkpoint has at least one source");
  // Making a page cannot be preempted, so each step of an attach would wait for a reader.
  places_.pool().MakeWay();
  WEIGHTD_ASSIGN_OR_RETURN(Ticket ticket, quotas_.checkpoints.Take(user));
  v1::Resumption& resume = *response.mutable_resume();
  WriteWatch& watch = places_.write_watch();
  WEIGHTD_ASSIGN_OR_RETURN(resume, SettleSources(sources, request.sources(), watch, keep_waiting));
  if (request.has_resume()) {
    WEIGHTD_RETURN_IF_ERROR(CheckSameVersions(sources, request.resume(), watch));
    // The same bytes may have a new name by now. A client can make up a Resumption, so it keeps the
    // old name only where we know that its user was given that one.
    if (HasOpened(user, ModelKey(sources, request.resume(), request))) resume = request.resume();
  }
  resume.set_largest_segment(
      std::max(kSmallestSegmentLimit, request.has_resume() ? request.resume().largest_segment()
                                                           : places_.largest_segment()));

  Checkpoint::Parts parts{
      .built = request.has_claim(),
      .user = user,
      .label = (request.label().empty() ? sources.front().file->name() : request.label())
                   .substr(0, kLongestLabel),
      .entry = EntryFor(ModelKey(sources, resume, request)),
      .ticket = Ticket(nullptr, [this, ticket](const void*) { SweepSoon(); })};
  CatalogEntry& entry = *parts.entry;
  std::unique_lock building(entry.building, std::defer_lock);
  // The system's clock, since ThreadSanitizer cannot follow a wait by the steady one.
  while (!building.try_lock_until(std::chrono::system_clock::now() + kWaitTick)) {
    if (!keep_waiting()) return InterruptedError("the request was cancelled");
  }
  parts.model = entry.model;
  if (parts.model == nullptr || parts.model->inherited) {
    WEIGHTD_ASSIGN_OR_RETURN(parts.model, BuildModel(sources, resume, request, parts.label, watch));
  }
  if (request.has_resume() && request.resume().manifest_hash() != parts.model->manifest_hash) {
    return VersionError("the restarted daemon lays {} out differently; open it again",
                        Quote(parts.label));
  }
  for (int index = 0; index < resume.versions_size(); ++index) {
    resume.mutable_versions(index)->set_guard(parts.model->guards[index]);
  }
  resume.set_manifest_hash(parts.model->manifest_hash);
  response.set_format(parts.model->format);
  response.set_tensor_count(parts.model->tensor_count);

  MutexLock lock(mutex_);
  if (std::exchange(entry.model, parts.model) != parts.model) {
    entry.family = FamilyKey(sources, resume, request);
    parsed_since_sweep_ = true;
    SweepSoon();
  }
  CatalogEntry::User& state = entry.users[user];
  state.Remember(parts.label);
  parts.storages = state.storages.lock();
  if (parts.storages == nullptr) {
    const auto open = std::make_shared<OpenFiles>(sources, *parts.model, std::move(files));
    parts.storages = {open, &open->reader};
    state.storages = parts.storages;
  }
  return std::make_shared<Checkpoint>(places_, std::move(parts));
}

bool Catalog::HasOpened(uid_t user, const std::string& key) {
  MutexLock lock(mutex_);
  const auto entry = entries_.find(key);
  return entry != entries_.end() && entry->second->users.contains(user);
}

Catalog::EntryPtr Catalog::EntryFor(const std::string& key) {
  MutexLock lock(mutex_);
  EntryPtr& entry = entries_[key];
  if (entry == nullptr) {
    entry = std::make_shared<CatalogEntry>();
    entry->key = key;
    entry->id = fmt::format("{:08x}", static_cast<uint32_t>(std::hash<std::string>()(key)));
  }
  entry->last_opened = Clock::now();
  return entry;
}

}  // namespace weightd
