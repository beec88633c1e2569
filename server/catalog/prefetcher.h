// One checkpoint's queue of segments to load ahead. While it has any, a thread feeds them to
// their caches as room appears. Thread-safe.
#pragma once

#include <deque>
#include <optional>
#include <span>
#include <thread>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "server/cache/cache.h"

namespace weightd {

class Prefetcher {
 public:
  ~Prefetcher() { Stop(); }

  const std::shared_ptr<ReadPool::Team>& team() const { return team_; }

  void Add(Cache& cache, std::span<const Cache::SourcePtr> sources);

  // Takes segments off the queue, since a request has overtaken it.
  void Skip(Cache& cache, std::span<const SegmentId> ids);

  // Loads nothing more, and returns the caches that it was ever asked about.
  std::vector<Cache*> Stop();

 private:
  using Target = std::pair<Cache*, SegmentId>;

  void Feed();

  const std::shared_ptr<ReadPool::Team> team_ = std::make_shared<ReadPool::Team>();
  Mutex mutex_;
  std::optional<Target> feeding_ ABSL_GUARDED_BY(mutex_);
  std::stop_source stop_feeding_ ABSL_GUARDED_BY(mutex_){std::nostopstate};
  bool has_feeder_ ABSL_GUARDED_BY(mutex_) = false;
  std::deque<Target> order_ ABSL_GUARDED_BY(mutex_);
  absl::flat_hash_map<Target, Cache::SourcePtr> queued_ ABSL_GUARDED_BY(mutex_);
  absl::flat_hash_set<Cache*> caches_ ABSL_GUARDED_BY(mutex_);
  std::jthread feeder_;
};

}  // namespace weightd
