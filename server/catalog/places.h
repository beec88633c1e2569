// The caches of the host and of each GPU, and the threads that fill them. A GPU is not touched
// until a request names it. Thread-safe.
#pragma once

#include <sys/types.h>

#include <atomic>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "common/config/settings.h"
#include "common/os/write_watch.h"
#include "server/cache/cache.h"
#include "server/catalog/descriptors.h"

namespace weightd {

class Places {
 public:
  explicit Places(const Settings& settings);

  Cache& host() { return *host_; }
  // `gpu` is a UUID, or empty for the host.
  StatusOr<Cache*> Find(const std::string& gpu);
  std::string GpuOf(const Cache& cache) const {
    return &cache == host_.get() ? "" : cache.options().place;
  }
  // The host first.
  std::vector<Cache*> All();

  // An importer can map GPU memory writable, so each user has its own unless the operator opts in.
  uint64_t DomainOf(const Cache& cache, uid_t user) const;

  // Small enough that several fit the smallest budget.
  uint64_t largest_segment() const { return largest_segment_; }

  Descriptors& descriptors() { return descriptors_; }
  ReadPool& pool() { return pool_; }
  WriteWatch& write_watch() { return write_watch_; }
  std::atomic<uint64_t>& source_bytes_read() { return source_bytes_read_; }

 private:
  const Settings settings_;
  uint64_t largest_segment_ = 0;
  std::atomic<uint64_t> source_bytes_read_ = 0;
  WriteWatch write_watch_;
  Descriptors descriptors_{[this] { return All(); }};
  std::unique_ptr<Cache> host_;
  Mutex adding_;  // Held while a GPU starts, which is slow.
  Mutex mutex_;
  std::map<std::string, std::unique_ptr<Cache>> gpus_ ABSL_GUARDED_BY(mutex_);
  ReadPool pool_;
};

}  // namespace weightd
