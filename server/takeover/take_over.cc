#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>

#include "common/ipc/socket_options.h"
#include "server/takeover/channel.h"
#include "server/takeover/takeover.h"
#include "weightd/v1/takeover.pb.h"

namespace weightd {
namespace {

StatusOr<std::vector<UniqueFd>> ReceiveDescriptors(int socket) {
  WEIGHTD_ASSIGN_OR_RETURN(Packet packet, takeover::Receive(socket));
  v1::SessionReply reply;
  if (reply.ParseFromString(packet.bytes) && !packet.descriptors.empty()) {
    return std::move(packet.descriptors);
  }
  return SystemError("the running daemon refused: {}", reply.error_message());
}

// The other descriptors go to `descriptors`.
StatusOr<v1::Handover> ReceiveAll(int socket, std::vector<UniqueFd>& descriptors) {
  const std::optional<ucred> peer = PeerOf(socket);
  // Whoever hands segments over decides what their bytes are.
  if (!peer || (peer->uid != 0 && peer->uid != ::geteuid())) {
    return PermissionError("the running daemon is another user's; run as that user");
  }
  v1::SessionRequest request;
  request.mutable_takeover();
  WEIGHTD_RETURN_IF_ERROR(takeover::Send(socket, request.SerializeAsString()));
  WEIGHTD_ASSIGN_OR_RETURN(const std::vector<UniqueFd> state, ReceiveDescriptors(socket));
  v1::Handover handover;
  if (::lseek(state[0].get(), 0, SEEK_SET) != 0 ||
      !handover.ParseFromFileDescriptor(state[0].get())) {
    return VersionError("the running daemon's state cannot be read; stop it and start afresh");
  }
  const size_t count = kOwnDescriptors + handover.blocks_size() + handover.sessions_size() +
                       (handover.has_write_watch() ? 1 : 0);
  while (descriptors.size() < count) {
    WEIGHTD_ASSIGN_OR_RETURN(std::vector<UniqueFd> batch, ReceiveDescriptors(socket));
    std::ranges::move(batch, std::back_inserter(descriptors));
  }
  return handover;
}

StatusOr<Lease> Inherit(Places& places, const v1::HandedBlock& block, UniqueFd descriptor) {
  WEIGHTD_ASSIGN_OR_RETURN(Cache* const cache, places.Find(block.gpu()));
  std::vector<SegmentId> ids;
  for (const std::string& description : block.descriptions()) {
    ids.push_back(SegmentId::Describe(description));
    ids.back().domain = block.domain();
  }
  return cache->Adopt({.id = ids.at(0), .nbytes = block.nbytes(), .label = block.label()}, ids,
                      std::move(descriptor), block.footprint());
}

StatusOr<Inheritance> Inherit(Daemon& daemon, const v1::Handover& handover,
                              std::vector<UniqueFd> descriptors) {
  Inheritance inheritance;
  auto next = descriptors.begin();
  for (UniqueFd& own : inheritance.own) own = std::move(*next++);
  std::vector<Lease> blocks;
  for (const v1::HandedBlock& block : handover.blocks()) {
    WEIGHTD_ASSIGN_OR_RETURN(Lease lease, Inherit(daemon.places, block, std::move(*next++)));
    blocks.push_back(std::move(lease));
  }
  for (const v1::HandedSession& handed : handover.sessions()) {
    auto connection = std::make_unique<Connection>(std::move(*next++), daemon.sessions,
                                                   handed.user(), handed.description());
    Session* const session = connection->session();
    if (session == nullptr) return OutOfMemoryError("there are too many sessions to take over");
    connection->Retire();
    for (const v1::HandedLease& lease : handed.leases()) {
      session->Inherit(lease.handle(), lease.segment(), blocks.at(lease.block()));
    }
    inheritance.connections.push_back(std::move(connection));
  }
  if (handover.has_write_watch()) {
    daemon.places.write_watch().Inherit(std::move(*next), handover.write_watch());
  }
  WEIGHTD_RETURN_IF_ERROR(daemon.catalog.Inherit(handover));
  daemon.built.Inherit(handover, daemon.catalog);
  blocks.clear();
  for (Cache* cache : daemon.places.All()) cache->TrimToBudget();
  return inheritance;
}

}  // namespace

StatusOr<std::optional<Inheritance>> TakeOver(Daemon& daemon, const std::string& socket) {
  WEIGHTD_ASSIGN_OR_RETURN(const UniqueFd running,
                           ConnectIfListening(DescriptorSocketPath(socket), SOCK_SEQPACKET));
  if (!running.valid()) return std::nullopt;
  std::vector<UniqueFd> descriptors;
  WEIGHTD_ASSIGN_OR_RETURN(const v1::Handover handover, ReceiveAll(running.get(), descriptors));
  WEIGHTD_ASSIGN_OR_RETURN(Inheritance inheritance,
                           Inherit(daemon, handover, std::move(descriptors)));
  WEIGHTD_RETURN_IF_ERROR(takeover::Send(running.get(), "done"));
  // It says nothing more unless it has given up on us, and so is still serving.
  const Status exited = takeover::Receive(running.get()).status();
  if (DaemonUnavailableError.Matches(exited)) return inheritance;
  return SystemError("the running daemon did not exit");
}

}  // namespace weightd
