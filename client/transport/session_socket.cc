#include "client/transport/session_socket.h"

#include <sys/socket.h>

#include <array>
#include <tuple>

#include "absl/cleanup/cleanup.h"
#include "common/os/poll.h"

namespace weightd {
namespace {

constexpr std::chrono::milliseconds kTick{40};

Status Silent() { return DaemonUnavailableError("the daemon does not answer"); }
Status Lost() { return DaemonUnavailableError("the daemon closed the session"); }

}  // namespace

StatusOr<SessionSocket::Reply> SessionSocket::Exchange(v1::SessionRequest request,
                                                       std::span<const int> descriptors,
                                                       Deadline deadline) {
  if (!socket_.valid()) return Lost();
  Exchanges& exchanges = *exchanges_;
  const uint64_t posted = posted_;
  {
    MutexLock lock(session_mutex);
    request.set_sequence(++exchanges.sequence);
    exchanges.expected.try_emplace(request.sequence());
  }
  const absl::Cleanup forget = [&] {
    MutexLock lock(session_mutex);
    exchanges.expected.erase(request.sequence());
  };
  WEIGHTD_RETURN_IF_ERROR(Send(request.SerializeAsString(), descriptors, deadline));
  std::optional<Reply> reply;
  while (true) {
    WEIGHTD_ASSIGN_OR_RETURN(reply, Receive(exchanges, request.sequence()));
    if (reply) break;
    if (deadline && std::chrono::steady_clock::now() > *deadline) return Silent();
    WEIGHTD_RETURN_IF_ERROR(CheckInterrupt());
  }
  confirmed_ = posted;
  WEIGHTD_RETURN_IF_ERROR(Status(static_cast<absl::StatusCode>(reply->message.error_code()),
                                 reply->message.error_message()));
  if (reply->descriptors_lost) {
    return SystemError("this process has no free file descriptors; raise its limit (ulimit -n)");
  }
  return *std::move(reply);
}

StatusOr<std::optional<SessionSocket::Reply>> SessionSocket::Receive(Exchanges& exchanges,
                                                                     uint64_t sequence) {
  const std::unique_lock reading(exchanges.reading, std::chrono::system_clock::now() + kTick);
  while (true) {
    if (MutexLock lock(session_mutex); exchanges.expected[sequence]) {
      return std::move(exchanges.expected[sequence]);
    }
    if (!reading || Poll(socket_.get(), POLLIN, kTick) <= 0) return std::nullopt;
    Packet packet;
    const Transfer received = ReceivePacket(socket_.get(), packet);
    if (received == Transfer::kClosed) return Lost();
    if (received == Transfer::kWouldBlock) return std::nullopt;
    Reply reply{.descriptors = std::move(packet.descriptors),
                .descriptors_lost = packet.descriptors_lost};
    if (!reply.message.ParseFromString(packet.bytes)) {
      return VersionError("the program behind the socket is not a weightd daemon");
    }
    MutexLock lock(session_mutex);
    const auto waiting = exchanges.expected.find(reply.message.sequence());
    if (waiting != exchanges.expected.end()) waiting->second = std::move(reply);  // Or it gave up.
  }
}

bool SessionSocket::Post(const v1::SessionRequest& request) {
  unsent_.push_back({request.SerializeAsString()});
  ++posted_;
  return Flush();
}

bool SessionSocket::IsOpen() const { return socket_.valid() && Poll(socket_.get(), 0, {}) <= 0; }

void SessionSocket::BeforeFork(uint64_t next_handle) {
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    return;
  }
  child_socket_ = UniqueFd(ends[0]);
  v1::SessionRequest request;
  request.mutable_fork()->set_next_handle(next_handle);
  unsent_.push_back({request.SerializeAsString(), UniqueFd(ends[1])});
  ++posted_;
  Flush();
}

void SessionSocket::AfterFork(bool in_child) {
  UniqueFd child_socket = std::move(child_socket_);
  if (!in_child) return;
  socket_ = std::move(child_socket);
  unsent_.clear();
  std::ignore = exchanges_.release();
  exchanges_ = std::make_unique<Exchanges>();
}

bool SessionSocket::Flush() {
  for (; !unsent_.empty(); unsent_.pop_front()) {
    const int descriptor = unsent_.front().descriptor.get();
    const StatusOr<Transfer> sent =
        SendPacket(socket_.get(), unsent_.front().bytes, {&descriptor, descriptor < 0 ? 0U : 1U});
    if (sent.ok() && *sent == Transfer::kWouldBlock) return false;
  }
  return true;
}

Status SessionSocket::Send(const std::string& bytes, std::span<const int> descriptors,
                           Deadline deadline) {
  while (true) {
    StatusOr<Transfer> sent = Transfer::kWouldBlock;
    if (MutexLock lock(session_mutex); Flush()) {
      sent = SendPacket(socket_.get(), bytes, descriptors);
    }
    WEIGHTD_RETURN_IF_ERROR(sent.status());
    if (*sent != Transfer::kWouldBlock) return *sent == Transfer::kDone ? OkStatus() : Lost();
    WEIGHTD_ASSIGN_OR_RETURN(const bool ready, WaitFor(socket_.get(), POLLOUT, deadline));
    if (!ready) return Silent();
  }
}

}  // namespace weightd
