#include "server/sessions/connection.h"

#include <sys/socket.h>

#include <algorithm>

#include "absl/cleanup/cleanup.h"
#include "common/base/version.h"
#include "common/ipc/socket_options.h"
#include "server/log/log.h"

namespace weightd {
namespace {

v1::SessionReply ErrorReply(const Status& status) {
  v1::SessionReply reply;
  reply.set_error_code(status.raw_code());
  reply.set_error_message(std::string(MessageOf(status)));
  return reply;
}

v1::Fetch FetchAfter(const v1::AcquireResident& request, const v1::SessionReply& leased) {
  const auto count =
      std::min<ptrdiff_t>({request.fetch(), leased.mapping_bytes_size(), kMostDescriptorsInPacket});
  v1::Fetch fetch;
  fetch.set_handle(request.handle());
  fetch.mutable_items()->Assign(request.segments().begin(), request.segments().begin() + count);
  return fetch;
}

}  // namespace

std::unique_ptr<Connection> Connection::Accept(UniqueFd socket, Sessions& sessions) {
  const std::optional<ucred> peer = PeerOf(socket.get());
  if (!peer) return nullptr;
  // Linux gives 0 for a process outside our PID namespace.
  std::string description = peer->pid == 0
                                ? fmt::format("a container's process (uid {})", peer->uid)
                                : fmt::format("pid {} (uid {})", peer->pid, peer->uid);
  return std::make_unique<Connection>(std::move(socket), sessions, peer->uid,
                                      std::move(description));
}

Connection::Connection(UniqueFd socket, Sessions& sessions, uid_t user, std::string description)
    : socket_(std::move(socket)),
      sessions_(sessions),
      user_(user),
      session_(sessions.Start(user, std::move(description))) {
  // Descriptors in unread replies count against the daemon's limit, so only a few replies may wait.
  const int buffer_bytes = 8192;
  ::setsockopt(socket_.get(), SOL_SOCKET, SO_SNDBUF, &buffer_bytes, sizeof buffer_bytes);
}

Connection::~Connection() {
  if (session_.ok()) sessions_.End(**session_);
}

Transfer Connection::ServeOne(const Loop& loop) {
  Packet packet;
  const absl::Cleanup close_unused = [&] {
    if (packet.descriptors.empty()) return;
    Closer::Owners unused(1,
                          std::make_shared<std::vector<UniqueFd>>(std::move(packet.descriptors)));
    sessions_.closer().Drop(user_, std::move(unused));
  };
  const Transfer received = ReceivePacket(socket_.get(), packet);
  if (received != Transfer::kDone) return received;
  v1::SessionRequest request;
  if (packet.too_long || !request.ParseFromString(packet.bytes)) request.Clear();
  sequence_ = request.sequence();
  if (const Status status = Serve(request, packet, loop); !status.ok()) {
    if (!SessionError.Matches(status)) LogWarning("refusal", MessageOf(status));
    Reply(ErrorReply(status));
  }
  return broken_ || !session_.ok() ? Transfer::kClosed : Transfer::kDone;
}

Status Connection::Serve(const v1::SessionRequest& request, Packet& packet, const Loop& loop) {
  WEIGHTD_ASSIGN_OR_RETURN(const auto session, StatusOr(session_));
  if (packet.descriptors_lost) {
    return OutOfMemoryError(
        "the daemon has no free file descriptors; raise its limit, or offer fewer in a packet");
  }
  if (retired_ && !request.has_release() && !request.has_fork()) {
    return SessionError("the daemon was replaced; start a new session");
  }
  v1::SessionReply reply;
  const auto reply_with = [&](std::span<const int> descriptors) { Reply(reply, descriptors); };
  switch (request.request_case()) {
    case v1::SessionRequest::kHello:
      if (request.hello().protocol() != v1::PROTOCOL_VERSION) {
        return VersionError(
            "the client speaks protocol version {}, but the daemon (weightd {}) speaks {}; install "
            "the same release on both sides and restart the daemon",
            request.hello().protocol(), Version(), static_cast<int>(v1::PROTOCOL_VERSION));
      }
      reply.set_token(session->token());
      Reply(reply);
      return OkStatus();
    case v1::SessionRequest::kOffer:
      WEIGHTD_RETURN_IF_ERROR(session->Offer(request.offer().handle(), packet.descriptors));
      Reply(reply);
      return OkStatus();
    case v1::SessionRequest::kAcquireResident:
      WEIGHTD_RETURN_IF_ERROR(session->AcquireResident(request.acquire_resident(), reply));
      return session->Fetch(FetchAfter(request.acquire_resident(), reply), reply_with);
    case v1::SessionRequest::kFetch:
      return session->Fetch(request.fetch(), reply_with);
    case v1::SessionRequest::kRelease:
      session->Release(request.release());
      return OkStatus();
    case v1::SessionRequest::kFork:
      return Fork(request.fork(), packet, loop);
    case v1::SessionRequest::kTakeover:
      if (session->user() == 0 || session->user() == ::geteuid()) return loop.hand_over(socket());
      return PermissionError("only root and the daemon's own user may take over");
    case v1::SessionRequest::REQUEST_NOT_SET:
      break;
  }
  return ArgumentError("the packet is not a SessionRequest of weightd/v1/session.proto");
}

Status Connection::Fork(const v1::Fork& request, Packet& packet, const Loop& loop) {
  const int end = packet.descriptors.size() == 1 ? packet.descriptors[0].get() : -1;
  const std::optional<ucred> maker = PeerOf(end);
  if (!maker || SocketOption<int>(end, SO_TYPE) != SOCK_SEQPACKET ||
      SocketOption<int>(end, SO_DOMAIN) != AF_UNIX) {
    return ArgumentError("Fork takes one end of a new SOCK_SEQPACKET socket pair");
  }
  const Session& parent = **session_;
  auto child = std::make_unique<Connection>(
      std::move(packet.descriptors[0]), sessions_, parent.user(),
      fmt::format("a child of pid {} (uid {})", maker->pid, parent.user()));
  packet.descriptors.clear();
  if (child->session_.ok()) parent.ShareWith(**child->session_, request.next_handle());
  child->retired_ = retired_;
  loop.add(std::move(child));
  return OkStatus();
}

void Connection::Reply(v1::SessionReply reply, std::span<const int> descriptors) {
  reply.set_sequence(sequence_);
  const StatusOr<Transfer> sent = SendPacket(socket_.get(), reply.SerializeAsString(), descriptors);
  if (!sent.ok() && !descriptors.empty()) return Reply(ErrorReply(sent.status()));
  // A client that does not read its replies is not waited for.
  broken_ = !sent.ok() || *sent != Transfer::kDone;
}

}  // namespace weightd
