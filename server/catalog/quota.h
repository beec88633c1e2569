// How much of the daemon each user may take, so that no user starves another. Thread-safe.
#pragma once

#include <sys/types.h>

#include <atomic>
#include <memory>
#include <string_view>

#include "absl/container/flat_hash_map.h"
#include "common/base/mutex.h"
#include "common/base/status.h"

namespace weightd {

// Gives its share back when the last copy is destroyed. The quota outlives it.
using Ticket = std::shared_ptr<const void>;

class Quota {
 public:
  Quota(std::string_view what, size_t limit) : what_(what), limit_(limit) {}

  StatusOr<Ticket> Take(uid_t user, size_t count = 1);

  // Of all users.
  size_t total() const { return total_; }

 private:
  const std::string_view what_;
  const size_t limit_;
  std::atomic<size_t> total_ = 0;
  Mutex mutex_;
  absl::flat_hash_map<uid_t, size_t> taken_ ABSL_GUARDED_BY(mutex_);
};

struct Quotas {
  Quota sessions{"sessions", 4096};
  Quota calls{"calls in progress", 2048};
  // Also those of reflection, which need no session. Larger, so that a call meets `calls` first.
  Quota threads{"threads of the daemon", 2560};
  Quota checkpoints{"open checkpoints", 8192};
};

}  // namespace weightd
