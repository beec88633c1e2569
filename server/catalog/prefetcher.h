// One checkpoint's queue of segments to load ahead. A thread feeds them to their caches as room
// appears. Thread-safe.
#pragma once

#include <condition_variable>
#include <deque>
#include <span>
#include <thread>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "server/cache/cache.h"

namespace weightd {

class Prefetcher {
 public:
  void Add(Cache& cache, std::span<const Cache::SourcePtr> sources);

  // Takes segments off the queue, since a request has overtaken it.
  void Skip(Cache& cache, std::span<const SegmentId> ids);

  // Loads nothing more, and returns the caches that it was ever asked about.
  std::vector<Cache*> Stop();

 private:
  using Target = std::pair<Cache*, SegmentId>;

  void Feed(const std::stop_token& stop);

  Mutex mutex_;
  std::condition_variable_any added_;
  std::deque<Target> order_ ABSL_GUARDED_BY(mutex_);
  absl::flat_hash_map<Target, Cache::SourcePtr> queued_ ABSL_GUARDED_BY(mutex_);
  absl::flat_hash_set<Cache*> caches_ ABSL_GUARDED_BY(mutex_);
  std::jthread feeder_;
};

}  // namespace weightd
