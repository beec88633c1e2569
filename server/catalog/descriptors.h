// The daemon's file descriptors, which connections, users' files and segments share. Idle segments
// give way to the rest, and a reserve stays free, so that a refusal can always be told.
// Thread-safe.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "server/cache/cache.h"
#include "server/catalog/quota.h"

namespace weightd {

class Descriptors {
 public:
  explicit Descriptors(std::function<std::vector<Cache*>()> caches);

  // How many this process may have open.
  size_t limit() const { return limit_; }

  StatusOr<Ticket> Take(uid_t user, size_t count = 1);

  // For a gRPC connection, which grpc++ closes without a word: it counts until then.
  Status TakeUntilClosed(uid_t user, int socket);

  // Evicts idle segments until all fits, counting the segments that have begun to load.
  Status MakeRoom();

 private:
  struct Watched {
    std::optional<uint64_t> cookie;  // Linux gives no two sockets the same.
    Ticket descriptor;
    Ticket connection;
  };

  StatusOr<Ticket> TakeFrom(Quota& quota, uid_t user, size_t count);
  size_t Excess() const;
  void ForgetClosed();

  const std::function<std::vector<Cache*>()> caches_;
  const size_t limit_;
  const size_t capacity_;  // All but the reserve.
  Quota of_users_{"files and connections open at the daemon", capacity_ / 8 * 7};
  Quota connections_{"gRPC connections", 8192};
  Mutex evicting_;  // Or two threads would each evict the same excess.
  Mutex mutex_;
  absl::flat_hash_map<int, Watched> watched_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace weightd
