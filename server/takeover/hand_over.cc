#include <algorithm>
#include <cerrno>

#include "common/os/sealed_file.h"
#include "server/takeover/channel.h"
#include "server/takeover/takeover.h"
#include "weightd/v1/takeover.pb.h"

namespace weightd {
namespace {

Status SendAll(int successor, const v1::Handover& handover, std::span<const int> descriptors) {
  WEIGHTD_ASSIGN_OR_RETURN(const UniqueFd state, CreateSealableFile("weightd-handover"));
  if (!handover.SerializeToFileDescriptor(state.get())) return ErrnoError(errno, "the handover");
  v1::SessionReply reply;
  reply.set_sequence(1);  // An empty packet would read as the end of the connection.
  const std::string packet = reply.SerializeAsString();
  WEIGHTD_RETURN_IF_ERROR(takeover::Send(successor, packet, std::array{state.get()}));
  while (!descriptors.empty()) {
    const auto batch = descriptors.first(std::min(descriptors.size(), kMostDescriptorsInPacket));
    WEIGHTD_RETURN_IF_ERROR(takeover::Send(successor, packet, batch));
    descriptors = descriptors.subspan(batch.size());
  }
  return OkStatus();
}

}  // namespace

Status HandOver(Daemon& daemon, int successor, std::span<Connection* const> connections,
                const std::array<int, kOwnDescriptors>& own) {
  std::unique_lock pins = daemon.catalog.FreezePins();
  v1::Handover handover;
  std::vector<int> descriptors(own.begin(), own.end());
  std::vector<Lease> held;  // Keeps the descriptors open.
  absl::flat_hash_map<const SegmentMemory*, uint32_t> positions;
  for (Cache* cache : daemon.places.All()) {
    for (Cache::Resident& block : cache->HoldAll()) {
      v1::HandedBlock& handed = *handover.add_blocks();
      handed.set_gpu(daemon.places.GpuOf(*cache));
      handed.set_nbytes(block.nbytes);
      handed.set_footprint(block.lease.footprint());
      handed.set_domain(block.domain);
      handed.set_label(block.label);
      for (const SegmentId& id : block.ids) handed.add_descriptions(*id.description);
      positions[&block.lease.memory()] = held.size();
      descriptors.push_back(block.lease.memory().descriptor());
      held.push_back(std::move(block.lease));
    }
  }
  for (const Connection* connection : connections) {
    const Session* const session = connection->session();
    if (session == nullptr) continue;
    v1::HandedSession handed;
    session->ForEachLease([&](uint64_t handle, uint32_t segment, const Lease& lease) {
      // A segment that became resident just now cannot have been fetched.
      const auto position = positions.find(&lease.memory());
      if (position == positions.end()) return;
      v1::HandedLease& handed_lease = *handed.add_leases();
      handed_lease.set_handle(handle);
      handed_lease.set_segment(segment);
      handed_lease.set_block(position->second);
    });
    if (handed.leases().empty()) continue;
    handed.set_user(session->user());
    handed.set_description(session->holder()->description);
    *handover.add_sessions() = std::move(handed);
    descriptors.push_back(connection->socket());
  }
  if (const WriteWatch& watch = daemon.places.write_watch(); watch.descriptor() >= 0) {
    handover.set_write_watch(watch.id());
    descriptors.push_back(watch.descriptor());
  }
  daemon.catalog.HandOver(handover);
  daemon.built.HandOver(handover);
  WEIGHTD_RETURN_IF_ERROR(SendAll(successor, handover, descriptors));
  WEIGHTD_RETURN_IF_ERROR(takeover::Receive(successor).status());
  pins.release();  // Until this daemon exits.
  return OkStatus();
}

}  // namespace weightd
