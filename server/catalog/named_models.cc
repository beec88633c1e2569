#include "server/catalog/named_models.h"

#include <unistd.h>

#include "common/base/text.h"
#include "common/cuda/device.h"
#include "common/formats/all_files.h"
#include "common/formats/resolve.h"
#include "server/log/log.h"

namespace weightd {
namespace {

std::vector<FileIdentity> IdentitiesOf(const Sources& sources) {
  std::vector<FileIdentity> identities;
  for (const Source& source : sources) identities.push_back(source.file->identity());
  return identities;
}

StatusOr<Cache*> CacheFor(Places& places, std::optional<int> gpu) {
  if (!gpu) return &places.host();
  WEIGHTD_ASSIGN_OR_RETURN(const auto device, cuda::Device::ByOrdinal(*gpu));
  return places.Find(device->uuid());
}

}  // namespace

NamedModels::NamedModels(const Settings& settings, Catalog& catalog, Places& places)
    : settings_(settings), catalog_(catalog), places_(places) {
  for (const auto* models : {&settings_.pins, &settings_.preloads}) {
    for (const ModelOnDevice& model : *models) warmers_.try_emplace(model.name);
  }
  never_warmed_ = warmers_.size();
}

void NamedModels::StartPreloading() {
  for (auto& named : warmers_) {
    named.second.thread = std::jthread(
        [this, &named](const std::stop_token& stop) { KeepWarm(named.first, named.second, stop); });
  }
}

StatusOr<Sources> NamedModels::Find(const v1::FindModelRequest& request) {
  const auto model = settings_.models.find(request.name());
  if (model == settings_.models.end()) {
    return FileNotFoundError("{} is no file, no folder and no model that the daemon has a name for",
                             Quote(request.name()));
  }
  if (request.all_files()) return OpenAllFiles(model->second);
  if (request.variant().find_first_of(std::string_view("/\0", 2)) != std::string::npos) {
    return ArgumentError("{} is not a variant, such as fp16", Quote(request.variant()));
  }
  WEIGHTD_ASSIGN_OR_RETURN(Sources sources, ResolveCheckpoint(model->second, request.variant()));
  MutexLock lock(mutex_);
  const auto warmer = warmers_.find(request.name());
  if (request.variant().empty() && warmer != warmers_.end() &&
      warmer->second.warmed != IdentitiesOf(sources)) {
    warmer->second.stale = true;
    became_stale_.notify_all();
  }
  return sources;
}

void NamedModels::KeepWarm(const std::string& name, Warmer& warmer, const std::stop_token& stop) {
  // A volume may be mounted late, or a budget freed, so what failed is tried again.
  constexpr std::chrono::seconds kRetryAfter{5};
  bool has_succeeded = false;
  for (Status previous; !stop.stop_requested();) {
    const Status status = Warm(name, warmer, stop);
    if (std::exchange(previous, status) != status && !status.ok()) {
      LogWarning("preload", MessageOf(WithContext(status, Quote(name))));
    }
    if (status.ok() && !std::exchange(has_succeeded, true)) --never_warmed_;
    MutexLock lock(mutex_);
    const auto retry = status.ok() ? Clock::time_point::max() : Clock::now() + kRetryAfter;
    became_stale_.wait_until(mutex_, stop, retry, [&] { return warmer.stale; });
    warmer.stale = false;
  }
}

Status NamedModels::Warm(const std::string& name, Warmer& warmer, const std::stop_token& stop) {
  WEIGHTD_ASSIGN_OR_RETURN(Sources sources, ResolveCheckpoint(settings_.models.at(name), ""));
  {
    MutexLock lock(mutex_);
    warmer.warmed = IdentitiesOf(sources);
  }
  const auto running = [&](auto...) { return !stop.stop_requested(); };
  v1::OpenRequest request;
  request.set_label(name);
  v1::OpenResponse response;
  WEIGHTD_ASSIGN_OR_RETURN(const auto checkpoint, catalog_.Open(std::move(sources), request,
                                                                ::geteuid(), response, running));
  // The old version goes first, or a budget that fits one version could never take the next.
  const auto previous = std::exchange(warmer.pinned, checkpoint->entry()).lock();
  if (previous != nullptr && previous != checkpoint->entry())
    catalog_.DropConfiguredPins(*previous);

  for (const ModelOnDevice& pin : settings_.pins) {
    if (pin.name != name) continue;
    WEIGHTD_ASSIGN_OR_RETURN(Cache* const cache, CacheFor(places_, pin.gpu));
    WEIGHTD_RETURN_IF_ERROR(catalog_.Pin(*checkpoint, *cache, running, /*configured=*/true));
  }
  const auto holder = std::make_shared<const Holder>(Holder{.description = "a preload"});
  for (const ModelOnDevice& preload : settings_.preloads) {
    if (preload.name != name) continue;
    WEIGHTD_ASSIGN_OR_RETURN(Cache* const cache, CacheFor(places_, preload.gpu));
    WEIGHTD_RETURN_IF_ERROR(
        checkpoint->Acquire(checkpoint->LoadedSegments(), *cache, holder, running).status());
  }
  return OkStatus();
}

}  // namespace weightd
