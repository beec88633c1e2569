#include "client/transport/session_socket.h"

#include <sys/socket.h>

#include <array>
#include <tuple>

#include "absl/cleanup/cleanup.h"
#include "common/base/parallel.h"
#include "common/os/poll.h"

namespace weightd {
namespace {

constexpr std::chrono::milliseconds kTick{40};

// The daemon ends a session whose replies outgrow a small buffer. There are two, so that a signal
// handler can make a request while its thread waits to send one.
constexpr size_t kMostUnanswered = 2;

Status Silent() { return DaemonUnavailableError("the daemon does not answer"); }
Status Lost() { return DaemonUnavailableError("the daemon closed the session"); }

// A reply takes less time than waking from a sleep, unless the daemon needs our processor.
const std::chrono::microseconds kAwake{ProcessorCount() > 1 ? 50 : 0};

bool AwaitReply(int socket) {
  const auto until = std::chrono::steady_clock::now() + kAwake;
  while (std::chrono::steady_clock::now() < until) {
    if (const int ready = Poll(socket, POLLIN, {})) return ready > 0;
  }
  return Poll(socket, POLLIN, kTick) > 0;
}

}  // namespace

StatusOr<SessionSocket::Reply> SessionSocket::Exchange(v1::SessionRequest request,
                                                       std::span<const int> descriptors,
                                                       Deadline deadline) {
  if (!socket_.valid()) return Lost();
  Exchanges& exchanges = *exchanges_;
  const uint64_t posted = posted_;
  WEIGHTD_RETURN_IF_ERROR(ReadUntil(exchanges, deadline, [&]() WEIGHTD_LOCKED {
    if (exchanges.unanswered == kMostUnanswered) return false;
    ++exchanges.unanswered;
    request.set_sequence(++exchanges.sequence);
    exchanges.expected.try_emplace(request.sequence());
    return true;
  }));
  const Status sent = Send(request.SerializeAsString(), descriptors, deadline);
  const absl::Cleanup forget = [&] {
    MutexLock lock(session_mutex);
    exchanges.expected.erase(request.sequence());
    if (!sent.ok()) --exchanges.unanswered;
  };
  WEIGHTD_RETURN_IF_ERROR(sent);
  std::optional<Reply> reply;
  WEIGHTD_RETURN_IF_ERROR(ReadUntil(exchanges, deadline, [&]() WEIGHTD_LOCKED {
    reply.swap(exchanges.expected[request.sequence()]);
    return reply.has_value();
  }));
  confirmed_ = posted;
  WEIGHTD_RETURN_IF_ERROR(Status(static_cast<absl::StatusCode>(reply->message.error_code()),
                                 reply->message.error_message()));
  if (reply->descriptors_lost) {
    return SystemError("this process has no free file descriptors; raise its limit (ulimit -n)");
  }
  return *std::move(reply);
}

Status SessionSocket::ReadUntil(Exchanges& exchanges, Deadline deadline, Condition done) {
  if (MutexLock lock(session_mutex); done()) return OkStatus();
  while (true) {
    WEIGHTD_ASSIGN_OR_RETURN(const bool is_done, ReadUntilPause(exchanges, done));
    if (is_done) return OkStatus();
    if (deadline && std::chrono::steady_clock::now() > *deadline) return Silent();
    WEIGHTD_RETURN_IF_ERROR(CheckInterrupt());
  }
}

StatusOr<bool> SessionSocket::ReadUntilPause(Exchanges& exchanges, Condition done) {
  const std::unique_lock reading(exchanges.reading, std::chrono::system_clock::now() + kTick);
  while (true) {
    if (MutexLock lock(session_mutex); done()) return true;
    if (!reading || !AwaitReply(socket_.get())) return false;
    Packet packet;
    const Transfer received = ReceivePacket(socket_.get(), packet);
    if (received == Transfer::kClosed) return Lost();
    if (received == Transfer::kWouldBlock) return false;
    Reply reply{.descriptors = std::move(packet.descriptors),
                .descriptors_lost = packet.descriptors_lost};
    if (!reply.message.ParseFromString(packet.bytes)) {
      return VersionError("the program behind the socket is not a weightd daemon");
    }
    MutexLock lock(session_mutex);
    if (reply.message.sequence() != 0) --exchanges.unanswered;  // Else it refuses what was posted.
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
