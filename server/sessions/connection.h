// The daemon's end of one connection to the descriptor socket, which is one session. It never
// blocks: the event loop calls it when the socket is readable. Not thread-safe.
#pragma once

#include <functional>
#include <memory>

#include "common/ipc/packet.h"
#include "server/sessions/sessions.h"

namespace weightd {

class Connection {
 public:
  // What some requests need of the event loop.
  struct Loop {
    std::function<void(std::unique_ptr<Connection>)> add;  // The connection of a forked child.
    std::function<Status(int successor)> hand_over;        // Returns only if that fails.
  };

  // A session that cannot start is told why in answer to its first request.
  static std::unique_ptr<Connection> Accept(UniqueFd socket, Sessions& sessions);

  Connection(UniqueFd socket, Sessions& sessions, uid_t user, std::string description);
  ~Connection();

  int socket() const { return socket_.get(); }

  // Null if it could not start.
  Session* session() const { return session_.ok() ? session_->get() : nullptr; }

  // From now on it only keeps and ends the leases that it has, and its client reconnects for more.
  void Retire() { retired_ = true; }

  // Serves one request, if there is one.
  Transfer ServeOne(const Loop& loop);

 private:
  Status Serve(const v1::SessionRequest& request, Packet& packet, const Loop& loop);
  Status Fork(const v1::Fork& request, Packet& packet, const Loop& loop);
  void Reply(v1::SessionReply reply, std::span<const int> descriptors = {});

  const UniqueFd socket_;
  Sessions& sessions_;
  const uid_t user_;
  const StatusOr<std::shared_ptr<Session>> session_;
  uint64_t sequence_ = 0;  // Of the request being served.
  bool retired_ = false;
  bool broken_ = false;
};

}  // namespace weightd
