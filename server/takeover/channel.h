// Blocking packets between two daemons, with a time limit.
#pragma once

#include <span>
#include <string_view>

#include "common/ipc/packet.h"
#include "common/os/poll.h"

namespace weightd::takeover {

inline Status WaitFor(int socket, short events) {
  if (TEMP_FAILURE_RETRY(Poll(socket, events, std::chrono::seconds(30))) == 1) return OkStatus();
  return SystemError("the other daemon does not answer");
}

inline Status Send(int socket, std::string_view bytes, std::span<const int> descriptors = {}) {
  WEIGHTD_RETURN_IF_ERROR(WaitFor(socket, POLLOUT));
  WEIGHTD_ASSIGN_OR_RETURN(const Transfer sent, SendPacket(socket, bytes, descriptors));
  return sent == Transfer::kDone ? OkStatus() : DaemonUnavailableError("the other daemon is gone");
}

// DaemonUnavailableError once the other side has closed the connection.
inline StatusOr<Packet> Receive(int socket) {
  WEIGHTD_RETURN_IF_ERROR(WaitFor(socket, POLLIN));
  Packet packet;
  if (ReceivePacket(socket, packet) != Transfer::kDone) {
    return DaemonUnavailableError("the other daemon is gone");
  }
  if (packet.descriptors_lost) return SystemError("the limit on open files is too low");
  return packet;
}

}  // namespace weightd::takeover
