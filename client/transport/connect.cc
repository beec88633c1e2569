#include "client/transport/connect.h"

#include <algorithm>
#include <utility>

#include "client/transport/launcher.h"
#include "common/base/text.h"
#include "common/config/settings.h"
#include "common/config/user_socket.h"

namespace weightd {
namespace {

using std::chrono::milliseconds;
using std::chrono::steady_clock;

struct Current {
  std::shared_ptr<Session> session;
  std::string setting;  // The value of WEIGHTD_SOCKET that led to it.
};

// Never destroyed, since other threads may still be in a call when the process exits.
Current& CurrentSession() ABSL_EXCLUSIVE_LOCKS_REQUIRED(session_mutex) {
  static auto& current = *new Current();
  return current;
}

StatusOr<Settings> ClientSettings() { return ParseSettings(ReadEnvironment(Setting::kClient)); }

StatusOr<std::string> PathFor(const Settings& settings) {
  return settings.socket.empty() ? UserSocketPath() : settings.socket;
}

// Null where no daemon is there, or it is on its way out.
StatusOr<std::shared_ptr<Session>> TryConnect(const std::string& path, Deadline deadline) {
  const StatusOr<std::shared_ptr<Session>> opened = Session::Open(path);
  if (PermissionError.Matches(opened.status())) {
    return PermissionError("{}; run as the daemon's user, or join the group of its --group",
                           MessageOf(opened.status()));
  }
  WEIGHTD_ASSIGN_OR_RETURN(auto session, opened);
  if (session == nullptr) return nullptr;
  const Status greeted = session->Greet(deadline);
  if (IsSessionLost(greeted)) return nullptr;
  WEIGHTD_RETURN_IF_ERROR(greeted);
  return session;
}

StatusOr<std::shared_ptr<Session>> Connect(const Settings& settings, const std::string& path,
                                           IfNoDaemon if_no_daemon) {
  constexpr std::chrono::seconds kShortestGreeting{1};
  const bool per_user = settings.socket.empty();
  const bool waits = if_no_daemon == IfNoDaemon::kStartOrWait ||
                     (if_no_daemon == IfNoDaemon::kWaitIfConfigured && !per_user);
  const auto deadline =
      steady_clock::now() +
      (if_no_daemon == IfNoDaemon::kFail ? milliseconds(0) : settings.connect_timeout);
  bool started = false;
  for (milliseconds pause{1};; pause = std::min(2 * pause, milliseconds(50))) {
    WEIGHTD_ASSIGN_OR_RETURN(
        auto session,
        TryConnect(path, std::max(deadline, steady_clock::now() + kShortestGreeting)));
    if (session != nullptr) return session;
    if (!waits) {
      return DaemonUnavailableError("no daemon is running on {}; loading a model starts one",
                                    Quote(path));
    }
    if (per_user && !started) {
      WEIGHTD_ASSIGN_OR_RETURN(started, StartUserDaemon(path));
      if (started) continue;
    }
    if (steady_clock::now() >= deadline) {
      return DaemonUnavailableError(
          "no daemon answered on {} within {:g} s (WEIGHTD_CONNECT_TIMEOUT); start weightd there, "
          "or correct WEIGHTD_SOCKET",
          Quote(path), std::chrono::duration<double>(settings.connect_timeout).count());
    }
    WEIGHTD_RETURN_IF_ERROR(Sleep(pause));
  }
}

StatusOr<std::shared_ptr<Session>> FindSession(IfNoDaemon if_no_daemon) {
  WEIGHTD_ASSIGN_OR_RETURN(const Settings settings, ClientSettings());
  const auto usable = [&]() WEIGHTD_LOCKED {
    const Current& current = CurrentSession();
    return current.session != nullptr && current.setting == settings.socket &&
           current.session->IsUsable();
  };
  if (MutexLock lock(session_mutex); usable()) return CurrentSession().session;

  WEIGHTD_ASSIGN_OR_RETURN(const std::string path, PathFor(settings));
  // Whichever session loses is destroyed after the mutex is released.
  WEIGHTD_ASSIGN_OR_RETURN(auto session, Connect(settings, path, if_no_daemon));
  std::shared_ptr<Session> replaced;
  {
    MutexLock lock(session_mutex);
    if (usable()) return CurrentSession().session;
    replaced = std::exchange(CurrentSession().session, session);
    CurrentSession().setting = settings.socket;
  }
  // Its tensors may keep it alive for long.
  if (replaced != nullptr && !replaced->IsUsable()) replaced->Retire();
  return session;
}

}  // namespace

Status WithSession(absl::FunctionRef<Status(const std::shared_ptr<Session>&)> work,
                   IfNoDaemon if_no_daemon) {
  constexpr int kTries = 3;
  for (int tries = 1;; ++tries) {
    WEIGHTD_ASSIGN_OR_RETURN(const auto session, FindSession(if_no_daemon));
    Status status = work(session);
    if (!IsSessionLost(status)) return status;
    session->Retire();
    if (tries == kTries) return DaemonUnavailableError("{}; see its log", MessageOf(status));
  }
}

StatusOr<std::string> DaemonSocketPath() {
  WEIGHTD_ASSIGN_OR_RETURN(const Settings settings, ClientSettings());
  return PathFor(settings);
}

}  // namespace weightd
