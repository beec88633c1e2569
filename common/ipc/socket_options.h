// What Linux knows of a socket. Each gives nothing for a descriptor that is no socket.
#pragma once

#include <sys/socket.h>

#include <optional>

namespace weightd {

template <typename Value>
std::optional<Value> SocketOption(int socket, int option) {
  Value value{};
  socklen_t size = sizeof value;
  if (::getsockopt(socket, SOL_SOCKET, option, &value, &size) != 0) return std::nullopt;
  return value;
}

// The process that connected, listened or made the pair, as it was then.
inline std::optional<ucred> PeerOf(int socket) { return SocketOption<ucred>(socket, SO_PEERCRED); }

}  // namespace weightd
