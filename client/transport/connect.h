// Finding the daemon. With WEIGHTD_SOCKET set, a client waits for that daemon. Without it, a client
// uses the per-user socket and starts a daemon there if none runs. Thread-safe.
#pragma once

#include <memory>

#include "client/transport/session.h"

namespace weightd {

enum class IfNoDaemon {
  kStartOrWait,
  kWaitIfConfigured,  // Waits for the daemon of WEIGHTD_SOCKET, but starts none.
  kFail,
};

inline bool IsSessionLost(const Status& status) {
  return DaemonUnavailableError.Matches(status) || SessionError.Matches(status);
}

// Runs `work` with this process's session. If the daemon goes away meanwhile, it finds the next one
// and runs `work` again.
Status WithSession(absl::FunctionRef<Status(const std::shared_ptr<Session>&)> work,
                   IfNoDaemon if_no_daemon = IfNoDaemon::kStartOrWait);

// The socket that this process would use now.
StatusOr<std::string> DaemonSocketPath();

}  // namespace weightd
