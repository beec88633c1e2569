#include "server/catalog/prefetcher.h"

namespace weightd {

std::vector<Cache*> Prefetcher::Stop() {
  feeder_ = {};
  MutexLock lock(mutex_);
  return {caches_.begin(), caches_.end()};
}

void Prefetcher::Add(Cache& cache, std::span<const Cache::SourcePtr> sources) {
  MutexLock lock(mutex_);
  for (const Cache::SourcePtr& source : sources) {
    const Target target(&cache, source->facts().id);
    if (queued_.emplace(target, source).second) order_.push_back(target);
  }
  caches_.insert(&cache);
  if (!feeder_.joinable())
    feeder_ = std::jthread([this](const std::stop_token& stop) { Feed(stop); });
  added_.notify_one();
}

void Prefetcher::Skip(Cache& cache, std::span<const SegmentId> ids) {
  MutexLock lock(mutex_);
  for (const SegmentId& id : ids) queued_.erase(Target(&cache, id));
}

void Prefetcher::Feed(const std::stop_token& stop) {
  MutexLock lock(mutex_);
  while (added_.wait(mutex_, stop, [this]() WEIGHTD_LOCKED { return !order_.empty(); }) &&
         !stop.stop_requested()) {
    const auto next = queued_.extract(order_.front());
    order_.pop_front();
    if (next.empty()) continue;
    mutex_.unlock();
    next.key().first->Prefetch(next.mapped(), stop);
    mutex_.lock();
  }
}

}  // namespace weightd
