// Closes users' files on other threads, since close(2) waits for a FUSE or network file system, for
// ever if that is dead. It has no thread while it is idle. Thread-safe.
#pragma once

#include <sys/types.h>

#include <memory>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "server/loader/read_pool.h"

namespace weightd {

class Closer {
 public:
  // Whatever keeps files open.
  using Owners = std::vector<std::shared_ptr<const void>>;

  // Lets go of `owners` in their order, and returns at once.
  void Drop(uid_t user, Owners owners);

 private:
  // How many closes may hang before a user's, or everyone's, other files stay open.
  static constexpr size_t kThreadsOfUser = 32;
  static constexpr size_t kThreads = 256;

  Mutex mutex_;
  absl::flat_hash_map<uid_t, std::shared_ptr<ReadPool::Lane>> lanes_ ABSL_GUARDED_BY(mutex_);
  ReadPool pool_{{kThreadsOfUser}, kThreads};
};

}  // namespace weightd
