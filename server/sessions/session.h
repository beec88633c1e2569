// All that one client process holds, by handle. Thread-safe.
#pragma once

#include <sys/types.h>

#include <deque>
#include <memory>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "server/catalog/built_models.h"
#include "server/sessions/closer.h"

namespace weightd {

// What a call leaves under its handle.
struct Holding {
  std::shared_ptr<Checkpoint> checkpoint;
  std::shared_ptr<BuiltModels::Claim> claim;
  absl::flat_hash_map<uint32_t, Lease> leases;  // By segment.
  Sources files;
  Ticket files_ticket;
};

// The descriptors that came for a handle, and what counts them against their user.
struct Offered {
  std::vector<UniqueFd> descriptors;
  Ticket ticket;
};

class Session {
 public:
  Session(std::string token, uid_t user, std::string description, Descriptors& descriptors,
          Closer& closer, std::vector<Ticket> tickets);

  const std::string& token() const { return token_; }
  uid_t user() const { return user_; }
  const std::shared_ptr<const Holder>& holder() const { return holder_; }

  // Leaves `descriptors` to the caller if it refuses them.
  Status Offer(uint64_t handle, std::vector<UniqueFd>& descriptors);

  // Runs the call that fills `handle`, and gives it the offered descriptors. Its result is dropped
  // if the handle is released meanwhile.
  Status Fill(uint64_t handle, absl::FunctionRef<StatusOr<Holding>(Offered)> call);
  bool Holds(uint64_t handle) const;

  StatusOr<std::shared_ptr<Checkpoint>> FindCheckpoint(uint64_t handle) const;
  StatusOr<std::shared_ptr<BuiltModels::Claim>> FindClaim(uint64_t handle) const;

  Status AcquireResident(const v1::AcquireResident& request, v1::SessionReply& reply);

  // The descriptors are open only during `send`.
  Status Fetch(const v1::Fetch& request, absl::FunctionRef<void(std::span<const int>)> send) const;

  // Like Close, it ends leases and claims at once, and waits for no file to close.
  void Release(const v1::ReleaseRequest& request);

  // Gives a new session the same checkpoints and leases, of the handles below `next_handle`.
  void ShareWith(Session& child, uint64_t next_handle) const;

  // Releases everything, for good.
  void Close();

  void ForEachLease(
      absl::FunctionRef<void(uint64_t handle, uint32_t segment, const Lease&)> visit) const;
  // Holds the segment of `lease` as this session did at an earlier daemon.
  void Inherit(uint64_t handle, uint32_t segment, const Lease& lease);

 private:
  struct Slot {
    std::vector<UniqueFd> offered;
    std::vector<Ticket> offered_tickets;
    bool begun = false;
    Holding holding;
  };

  void End(Slot slot) ABSL_LOCKS_EXCLUDED(mutex_);

  // A slot that no call has begun to fill.
  StatusOr<Slot*> FreshSlot(uint64_t handle) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  StatusOr<std::shared_ptr<Checkpoint>> CheckpointAt(uint64_t handle) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  const Holding& HoldingOf(uint64_t handle) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const std::string token_;
  const uid_t user_;
  const std::shared_ptr<const Holder> holder_;
  Descriptors& descriptors_;
  Closer& closer_;
  const std::vector<Ticket> tickets_;
  mutable Mutex mutex_;
  absl::flat_hash_map<uint64_t, Slot> slots_ ABSL_GUARDED_BY(mutex_);
  // The latest handles that were released before their call arrived, over the other socket.
  std::deque<uint64_t> given_up_ ABSL_GUARDED_BY(mutex_);
  bool closed_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace weightd
