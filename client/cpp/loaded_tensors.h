// The tensors of one open checkpoint, by their position in its header, shared by a container and
// its subsets. It remembers what is mapped, but keeps nothing mapped for them. Thread-safe.
#pragma once

#include <atomic>
#include <memory>
#include <span>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "client/cpp/attach.h"
#include "client/cpp/locate.h"
#include "client/cpp/remote_checkpoint.h"

namespace weightd {

class LoadedTensors {
 public:
  // While one lives, every name of its tensor gives that memory, in every container.
  using Hold = std::shared_ptr<const Memory>;

  LoadedTensors(std::unique_ptr<RemoteCheckpoint> remote, Location location, Place place,
                bool writable);

  RemoteCheckpoint& remote() const { return *remote_; }
  const Location& location() const { return location_; }
  const Place& place() const { return attach_.place; }

  // Null for an empty tensor. What is mapped already costs no call.
  StatusOr<std::vector<Hold>> Materialize(std::span<const uint32_t> tensors,
                                          const ProgressFunction& progress = {});

  // A tensor as stored, in a mapping that no caller can have written to. During a run of calls for
  // one segment, that stays mapped until its last tensor, or until anything else is mapped.
  StatusOr<Memory> Pristine(uint32_t tensor);
  void DropPristine();

  // A mapping that is here already shows whatever has been written to its file since.
  Status CheckMappedFiles(std::span<const uint32_t> tensors) const;

  // Only a hint, so it fails only when interrupted.
  Status Prefetch(std::span<const uint32_t> tensors, const Place& where);

  // Frees what nobody holds. The next Materialize maps afresh those that have no Hold.
  Status Evict(std::span<const uint32_t> tensors);

  // Makes the whole checkpoint resident without mapping it.
  Status Preload(bool pin, const ProgressFunction& progress);

 private:
  struct Given {
    std::weak_ptr<std::byte> memory;
    std::weak_ptr<const Memory> hold;
  };

  const Header& header() const { return *remote_->header(); }
  // Of the tensors, each once, in the order first needed.
  std::vector<uint32_t> SegmentsOf(std::span<const uint32_t> tensors) const;
  std::vector<uint32_t> WithoutInPlace(std::span<const uint32_t> segments) const;
  void ForgetAwaited(uint32_t tensor) ABSL_EXCLUSIVE_LOCKS_REQUIRED(container_mutex);
  StatusOr<std::vector<Memory>> Map(std::span<const uint32_t> segments,
                                    const AttachOptions& options, const ProgressFunction& progress);
  Status CallWithSegments(std::string_view method, std::span<const uint32_t> segments,
                          const Place& place, google::protobuf::MessageLite& response,
                          IfNoDaemon if_no_daemon = IfNoDaemon::kStartOrWait);

  const std::unique_ptr<RemoteCheckpoint> remote_;
  const Location location_;
  // For each segment, the tensors that were prefetched and have not been asked for since.
  const std::shared_ptr<std::vector<std::atomic<uint32_t>>> awaited_counts_;
  const AttachOptions attach_;
  std::vector<bool> awaited_ ABSL_GUARDED_BY(container_mutex);
  std::vector<std::weak_ptr<std::byte>> segments_ ABSL_GUARDED_BY(container_mutex);
  std::optional<uint32_t> pristine_segment_ ABSL_GUARDED_BY(container_mutex);
  Memory pristine_ ABSL_GUARDED_BY(container_mutex);
  // Apart from the segments, since a tensor keeps its memory when a neighbour is evicted. By
  // segment and offset, which tied names share.
  absl::flat_hash_map<std::pair<uint32_t, uint64_t>, Given> given_ ABSL_GUARDED_BY(container_mutex);
};

}  // namespace weightd
