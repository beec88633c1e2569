// The live sessions, by token. Thread-safe.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "server/sessions/session.h"

namespace weightd {

class Sessions {
 public:
  Sessions(Quotas& quotas, Descriptors& descriptors) : quotas_(quotas), descriptors_(descriptors) {}

  StatusOr<std::shared_ptr<Session>> Start(uid_t user, std::string description);
  void End(Session& session);

  StatusOr<std::shared_ptr<Session>> Find(const std::string& token) const;
  std::vector<std::shared_ptr<Session>> All() const;

  Closer& closer() { return closer_; }

 private:
  Quotas& quotas_;
  Descriptors& descriptors_;
  Closer closer_;
  mutable Mutex mutex_;
  absl::flat_hash_map<std::string, std::shared_ptr<Session>> by_token_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace weightd
