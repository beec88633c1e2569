// Packets with descriptors on Unix sockets. No call blocks; the caller waits for the socket.
#pragma once

#include <sys/un.h>

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/status.h"
#include "common/os/unique_fd.h"

namespace weightd {

inline constexpr size_t kLargestPacket = 65536;
inline constexpr size_t kMostDescriptorsInPacket = 253;  // Linux's SCM_MAX_FD.
inline constexpr size_t kMostSegmentsInPacket = 1024;

inline constexpr std::string_view kSessionMetadataKey = "weightd-session";

inline std::string DescriptorSocketPath(const std::string& socket) { return socket + ".fd"; }

// ArgumentError where the path does not fit.
StatusOr<sockaddr_un> SocketAddress(const std::string& path);

// A non-blocking connection of the given type, or no descriptor where nothing listens.
StatusOr<UniqueFd> ConnectIfListening(const std::string& path, int type);

struct Packet {
  std::string bytes;
  std::vector<UniqueFd> descriptors;
  bool too_long = false;
  bool descriptors_lost = false;  // This process had no room for them all.
};

enum class Transfer { kDone, kWouldBlock, kClosed };

StatusOr<Transfer> SendPacket(int socket, std::string_view bytes, std::span<const int> descriptors);
Transfer ReceivePacket(int socket, Packet& packet);

}  // namespace weightd
