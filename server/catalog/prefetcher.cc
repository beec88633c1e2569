#include "server/catalog/prefetcher.h"

namespace weightd {

std::vector<Cache*> Prefetcher::Stop() {
  std::jthread feeder;  // Joined after the mutex is released.
  MutexLock lock(mutex_);
  feeder.swap(feeder_);
  order_.clear();
  stop_feeding_.request_stop();
  return {caches_.begin(), caches_.end()};
}

void Prefetcher::Add(Cache& cache, std::span<const Cache::SourcePtr> sources) {
  MutexLock lock(mutex_);
  for (const Cache::SourcePtr& source : sources) {
    const Target target(&cache, source->facts().id);
    if (queued_.emplace(target, source).second) order_.push_back(target);
  }
  caches_.insert(&cache);
  if (has_feeder_) return;
  feeder_ = std::jthread([this] { Feed(); });
  has_feeder_ = true;
}

void Prefetcher::Skip(Cache& cache, std::span<const SegmentId> ids) {
  MutexLock lock(mutex_);
  for (const SegmentId& id : ids) {
    const Target target(&cache, id);
    queued_.erase(target);
    if (feeding_ == target) stop_feeding_.request_stop();
  }
}

void Prefetcher::Feed() {
  MutexLock lock(mutex_);
  while (!order_.empty()) {
    const auto next = queued_.extract(order_.front());
    order_.pop_front();
    if (next.empty()) continue;
    feeding_ = next.key();
    stop_feeding_ = {};
    const std::stop_token stop = stop_feeding_.get_token();
    mutex_.unlock();
    next.key().first->Prefetch(next.mapped(), team_, stop);
    mutex_.lock();
  }
  feeding_.reset();
  has_feeder_ = false;
}

}  // namespace weightd
