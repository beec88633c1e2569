#include "server/catalog/places.h"

#include <algorithm>

#include "common/base/parallel.h"
#include "common/cuda/device.h"
#include "common/os/memory_limit.h"
#include "server/memory/cuda_memory.h"
#include "server/memory/host_memory.h"

namespace weightd {
namespace {

// Threads beyond the processors only push each other's buffers out of the processor's cache, until
// the storage is slow enough to need many requests in flight.
ReadPool::Width ThreadsForOneLoad() {
  const size_t processors = ProcessorCount();
  return {.usual = std::clamp<size_t>(processors, 2, 32),
          .when_waiting = std::clamp<size_t>(processors, 8, 32),
          .when_making_way = std::clamp<size_t>(processors - 1, 1, 32)};
}

// Threads start only when they are needed, so this mostly says how many reads may hang.
constexpr size_t kMostReadThreads = 1024;

}  // namespace

Places::Places(const Settings& settings)
    : settings_(settings), pool_(ThreadsForOneLoad(), kMostReadThreads) {
  const uint64_t budget = settings.host_budget.value_or(MemoryLimit() / 4 * 3);
  const uint64_t smallest = std::min(budget, settings.gpu_budget.value_or(budget));
  largest_segment_ = std::min(smallest / 8, kGiB);
  host_ = std::make_unique<Cache>(
      Cache::Options{.place = "host",
                     .budget_flag = "--host-budget",
                     .budget = budget,
                     .make_room = [this] { return descriptors_.MakeRoom(); },
                     .lease_wait = settings.lease_wait},
      CreateHostBackend(), pool_);
}

StatusOr<Cache*> Places::Find(const std::string& gpu) {
  if (gpu.empty()) return host_.get();
  const auto known = [this](const std::string& uuid) -> Cache* {
    MutexLock lock(mutex_);
    const auto found = gpus_.find(uuid);
    return found == gpus_.end() ? nullptr : found->second.get();
  };
  if (Cache* const cache = known(gpu)) return cache;

  MutexLock adding(adding_);
  WEIGHTD_ASSIGN_OR_RETURN(const auto device, cuda::Device::ByUuid(gpu));
  if (Cache* const cache = known(device->uuid())) return cache;
  WEIGHTD_ASSIGN_OR_RETURN(auto backend, CreateCudaBackend(device));
  auto cache = std::make_unique<Cache>(
      Cache::Options{.place = device->uuid(),
                     .budget_flag = "--gpu-budget",
                     .budget = settings_.gpu_budget.value_or(device->total_bytes() / 10 * 9),
                     .make_room = [this] { return descriptors_.MakeRoom(); },
                     .lease_wait = settings_.lease_wait,
                     .idle_expiry = settings_.gpu_idle},
      std::move(backend), pool_);
  MutexLock lock(mutex_);
  return gpus_.emplace(device->uuid(), std::move(cache)).first->second.get();
}

std::vector<Cache*> Places::All() {
  std::vector<Cache*> caches = {host_.get()};
  MutexLock lock(mutex_);
  for (const auto& [uuid, cache] : gpus_) caches.push_back(cache.get());
  return caches;
}

uint64_t Places::DomainOf(const Cache& cache, uid_t user) const {
  return &cache == host_.get() || settings_.share_gpu_between_users ? 0 : uint64_t{user} + 1;
}

}  // namespace weightd
