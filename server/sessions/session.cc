#include "server/sessions/session.h"

#include <algorithm>

#include "absl/cleanup/cleanup.h"
#include "common/ipc/packet.h"

namespace weightd {
namespace {

constexpr size_t kMostHandles = 65536;
constexpr size_t kGivenUpRemembered = 64;

}  // namespace

Session::Session(std::string token, uid_t user, std::string description, Descriptors& descriptors,
                 Closer& closer, std::vector<Ticket> tickets)
    : token_(std::move(token)),
      user_(user),
      holder_(
          std::make_shared<const Holder>(Holder{Holder::Kind::kSession, std::move(description)})),
      descriptors_(descriptors),
      closer_(closer),
      tickets_(std::move(tickets)) {}

Status Session::Offer(uint64_t handle, std::vector<UniqueFd>& descriptors) {
  WEIGHTD_ASSIGN_OR_RETURN(Ticket ticket, descriptors_.Take(user_, descriptors.size()));
  MutexLock lock(mutex_);
  WEIGHTD_ASSIGN_OR_RETURN(Slot* const slot, FreshSlot(handle));
  if (!descriptors.empty()) slot->offered_tickets.push_back(std::move(ticket));
  std::ranges::move(descriptors, std::back_inserter(slot->offered));
  descriptors.clear();
  return OkStatus();
}

Status Session::Fill(uint64_t handle, absl::FunctionRef<StatusOr<Holding>(Offered)> call) {
  Offered offered;
  {
    MutexLock lock(mutex_);
    WEIGHTD_ASSIGN_OR_RETURN(Slot* const slot, FreshSlot(handle));
    slot->begun = true;
    offered.descriptors.swap(slot->offered);
    offered.ticket =
        std::make_shared<std::vector<Ticket>>(std::exchange(slot->offered_tickets, {}));
  }
  StatusOr<Holding> holding = call(std::move(offered));
  MutexLock lock(mutex_);
  if (closed_) return SessionError("the session has ended");
  const auto slot = slots_.find(handle);
  if (slot == slots_.end() || !slot->second.begun) {
    return InterruptedError("the handle was released during the call");
  }
  if (holding.ok()) {
    std::swap(slot->second.holding, *holding);
  } else {
    slots_.erase(slot);
  }
  return holding.status();
}

bool Session::Holds(uint64_t handle) const {
  MutexLock lock(mutex_);
  return slots_.contains(handle);
}

StatusOr<std::shared_ptr<Checkpoint>> Session::FindCheckpoint(uint64_t handle) const {
  MutexLock lock(mutex_);
  return CheckpointAt(handle);
}

StatusOr<std::shared_ptr<Checkpoint>> Session::CheckpointAt(uint64_t handle) const {
  if (auto checkpoint = HoldingOf(handle).checkpoint) return checkpoint;
  return ArgumentError("handle {} of this session is not an open checkpoint", handle);
}

StatusOr<std::shared_ptr<BuiltModels::Claim>> Session::FindClaim(uint64_t handle) const {
  MutexLock lock(mutex_);
  if (auto claim = HoldingOf(handle).claim) return claim;
  return ArgumentError("handle {} of this session is not a claim", handle);
}

Status Session::AcquireResident(const v1::AcquireResident& request, v1::SessionReply& reply) {
  if (static_cast<size_t>(request.segments_size()) > kMostSegmentsInPacket) {
    return ArgumentError("AcquireResident takes at most {} segments; call Acquire",
                         kMostSegmentsInPacket);
  }
  // Held throughout, so that this thread is never the one to close the checkpoint's files.
  MutexLock lock(mutex_);
  WEIGHTD_ASSIGN_OR_RETURN(const auto checkpoint, CheckpointAt(request.checkpoint()));
  WEIGHTD_ASSIGN_OR_RETURN(
      auto leases,
      checkpoint->AcquireResident(
          {request.segments().data(), static_cast<size_t>(request.segments_size())}, holder_));
  if (leases.empty()) return OkStatus();
  WEIGHTD_ASSIGN_OR_RETURN(Slot* const slot, FreshSlot(request.handle()));
  slot->begun = true;
  for (int index = 0; index < request.segments_size(); ++index) {
    reply.add_mapping_bytes(leases[index].footprint());
    slot->holding.leases.emplace(request.segments(index), std::move(leases[index]));
  }
  return OkStatus();
}

Status Session::Fetch(const v1::Fetch& request,
                      absl::FunctionRef<void(std::span<const int>)> send) const {
  if (static_cast<size_t>(request.items_size()) > kMostDescriptorsInPacket) {
    return ArgumentError("fetch at most {} descriptors at a time", kMostDescriptorsInPacket);
  }
  MutexLock lock(mutex_);
  const Holding& holding = HoldingOf(request.handle());
  std::vector<int> descriptors;
  for (const uint32_t item : request.items()) {
    if (const auto lease = holding.leases.find(item); lease != holding.leases.end()) {
      descriptors.push_back(lease->second.memory().descriptor());
    } else if (item < holding.files.size()) {
      descriptors.push_back(holding.files[item].file->descriptor());
    } else {
      return ArgumentError("handle {} of this session has no item {}", request.handle(), item);
    }
  }
  send(descriptors);
  return OkStatus();
}

void Session::Release(const v1::ReleaseRequest& request) {
  Slot ended;
  const absl::Cleanup once_unlocked = [&] { End(std::move(ended)); };
  MutexLock lock(mutex_);
  const auto slot = slots_.find(request.handle());
  if (slot == slots_.end()) {
    if (given_up_.size() == kGivenUpRemembered) given_up_.pop_front();
    given_up_.push_back(request.handle());
    return;
  }
  auto& leases = slot->second.holding.leases;
  for (const uint32_t segment : request.segments()) {
    const auto lease = leases.extract(segment);
    if (!lease.empty() && request.awaited()) lease.mapped().MarkAwaited();
  }
  if (request.segments().empty() || leases.empty()) {
    ended = std::move(slot->second);
    slots_.erase(slot);
  }
}

void Session::ShareWith(Session& child, uint64_t next_handle) const {
  absl::flat_hash_map<uint64_t, Slot> shared;
  {
    MutexLock lock(mutex_);
    for (const auto& [handle, slot] : slots_) {
      if (handle >= next_handle) continue;
      // A claim stays with the process that builds.
      if (slot.holding.checkpoint == nullptr && slot.holding.leases.empty()) continue;
      Slot& copy = shared[handle];
      copy.begun = true;
      copy.holding.checkpoint = slot.holding.checkpoint;
      for (const auto& [segment, lease] : slot.holding.leases) {
        copy.holding.leases.emplace(segment, lease.Share(child.holder_));
      }
    }
  }
  MutexLock lock(child.mutex_);
  child.slots_ = std::move(shared);
}

void Session::Close() {
  absl::flat_hash_map<uint64_t, Slot> ended;
  {
    MutexLock lock(mutex_);
    closed_ = true;
    ended.swap(slots_);
  }
  for (auto& [handle, slot] : ended) End(std::move(slot));
}

void Session::ForEachLease(absl::FunctionRef<void(uint64_t, uint32_t, const Lease&)> visit) const {
  MutexLock lock(mutex_);
  for (const auto& [handle, slot] : slots_) {
    for (const auto& [segment, lease] : slot.holding.leases) visit(handle, segment, lease);
  }
}

void Session::Inherit(uint64_t handle, uint32_t segment, const Lease& lease) {
  MutexLock lock(mutex_);
  Slot& slot = slots_[handle];
  slot.begun = true;
  slot.holding.leases.emplace(segment, lease.Share(holder_));
}

void Session::End(Slot slot) {
  Holding& holding = slot.holding;
  Closer::Owners files;
  if (!slot.offered.empty()) {
    files.push_back(std::make_shared<std::vector<UniqueFd>>(std::move(slot.offered)));
  }
  if (holding.checkpoint != nullptr) files.push_back(holding.checkpoint->files());
  if (holding.claim != nullptr) holding.files = holding.claim->sources();
  for (const Source& source : holding.files) files.push_back(source.file);
  std::ranges::move(slot.offered_tickets, std::back_inserter(files));
  if (holding.files_ticket != nullptr) files.push_back(holding.files_ticket);
  holding = {};
  closer_.Drop(user_, std::move(files));
}

StatusOr<Session::Slot*> Session::FreshSlot(uint64_t handle) {
  if (closed_) return SessionError("the session has ended");
  if (std::ranges::count(given_up_, handle) != 0) {
    return InterruptedError("handle {} was released; use each handle once", handle);
  }
  if (slots_.size() >= kMostHandles) {
    return OutOfMemoryError("a session may hold at most {} handles; release some", kMostHandles);
  }
  Slot& slot = slots_[handle];
  if (slot.begun) return ArgumentError("handle {} is in use; use each handle once", handle);
  return &slot;
}

const Holding& Session::HoldingOf(uint64_t handle) const {
  static const Holding kNothing;
  const auto slot = slots_.find(handle);
  return slot == slots_.end() ? kNothing : slot->second.holding;
}

}  // namespace weightd
