#include "server/sessions/sessions.h"

#include <sys/random.h>

#include <cerrno>
#include <fstream>

#include "absl/strings/escaping.h"

namespace weightd {

namespace {

// In a user namespace, Linux reports every user that is not mapped into it as this one.
std::optional<uid_t> StandInForUnmappedUsers() {
  uint64_t inside = 0;
  uint64_t outside = 0;
  uint64_t count = 0;
  std::ifstream map("/proc/self/uid_map");
  if (!map || (map >> inside >> outside >> count && count == UINT32_MAX)) return std::nullopt;
  uid_t overflow = 65534;
  std::ifstream("/proc/sys/kernel/overflowuid") >> overflow;
  return overflow;
}

}  // namespace

StatusOr<std::shared_ptr<Session>> Sessions::Start(uid_t user, std::string description) {
  static const std::optional<uid_t> kUnmapped = StandInForUnmappedUsers();
  if (user == kUnmapped) {
    return PermissionError(
        "the daemon's user namespace does not map this user, so it cannot tell it from others; map "
        "the user there, or run the daemon outside a user namespace");
  }
  WEIGHTD_ASSIGN_OR_RETURN(Ticket ticket, quotas_.sessions.Take(user));
  WEIGHTD_ASSIGN_OR_RETURN(Ticket socket, descriptors_.Take(user));
  std::string secret(16, '\0');
  if (::getentropy(secret.data(), secret.size()) != 0) return ErrnoError(errno, "making a token");
  auto session = std::make_shared<Session>(absl::BytesToHexString(secret), user,
                                           std::move(description), descriptors_, closer_,
                                           std::vector{std::move(ticket), std::move(socket)});
  MutexLock lock(mutex_);
  by_token_.emplace(session->token(), session);
  return session;
}

void Sessions::End(Session& session) {
  session.Close();
  MutexLock lock(mutex_);
  by_token_.erase(session.token());
}

StatusOr<std::shared_ptr<Session>> Sessions::Find(const std::string& token) const {
  MutexLock lock(mutex_);
  if (const auto found = by_token_.find(token); found != by_token_.end()) return found->second;
  return SessionError(
      "no session has this token; send Hello on the descriptor socket, keep that socket open, and "
      "pass its token as the metadata weightd-session");
}

std::vector<std::shared_ptr<Session>> Sessions::All() const {
  MutexLock lock(mutex_);
  std::vector<std::shared_ptr<Session>> sessions;
  for (const auto& [token, session] : by_token_) sessions.push_back(session);
  return sessions;
}

}  // namespace weightd
