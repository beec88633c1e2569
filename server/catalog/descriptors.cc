#include "server/catalog/descriptors.h"

#include <unistd.h>

#include <algorithm>

#include "common/ipc/socket_options.h"

namespace weightd {
namespace {

// For the daemon's own, a packet's before they are counted, refused connections and direct reads.
size_t Reserve(size_t limit) { return std::min(32 + limit / 8, limit / 2); }

std::optional<uint64_t> CookieOf(int socket) { return SocketOption<uint64_t>(socket, SO_COOKIE); }

}  // namespace

Descriptors::Descriptors(std::function<std::vector<Cache*>()> caches)
    : caches_(std::move(caches)),
      limit_(static_cast<size_t>(::sysconf(_SC_OPEN_MAX))),
      capacity_(limit_ - Reserve(limit_)) {}

StatusOr<Ticket> Descriptors::Take(uid_t user, size_t count) {
  WEIGHTD_ASSIGN_OR_RETURN(Ticket ticket, TakeFrom(of_users_, user, count));
  WEIGHTD_RETURN_IF_ERROR(MakeRoom());
  return ticket;
}

Status Descriptors::TakeUntilClosed(uid_t user, int socket) {
  WEIGHTD_ASSIGN_OR_RETURN(Ticket connection, TakeFrom(connections_, user, 1));
  WEIGHTD_ASSIGN_OR_RETURN(Ticket descriptor, Take(user));
  MutexLock lock(mutex_);
  watched_[socket] = {CookieOf(socket), std::move(descriptor), std::move(connection)};
  return OkStatus();
}

Status Descriptors::MakeRoom() {
  if (Excess() == 0) return OkStatus();
  MutexLock evicting(evicting_);
  ForgetClosed();
  size_t excess = Excess();
  for (Cache* cache : caches_()) excess -= cache->EvictForDescriptors(excess);
  if (excess == 0) return OkStatus();
  return OutOfMemoryError(
      "all of the daemon's {} file descriptors are in use; release something, or raise its hard "
      "limit (ulimit -Hn)",
      limit_);
}

StatusOr<Ticket> Descriptors::TakeFrom(Quota& quota, uid_t user, size_t count) {
  if (StatusOr<Ticket> ticket = quota.Take(user, count); ticket.ok()) return ticket;
  ForgetClosed();
  return quota.Take(user, count);
}

size_t Descriptors::Excess() const {
  size_t used = of_users_.total();
  for (const Cache* cache : caches_()) used += cache->stats().segments;
  return used - std::min(used, capacity_);
}

void Descriptors::ForgetClosed() {
  MutexLock lock(mutex_);
  absl::erase_if(watched_,
                 [](const auto& entry) { return CookieOf(entry.first) != entry.second.cookie; });
}

}  // namespace weightd
