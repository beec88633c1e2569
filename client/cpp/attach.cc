#include "client/cpp/attach.h"

#include <sys/mman.h>

#include <algorithm>
#include <numeric>

#include "common/base/parallel.h"
#include "common/cuda/copy.h"
#include "common/cuda/imported_memory.h"
#include "common/cuda/private_memory.h"
#include "common/os/mapping.h"
#include "weightd/v1/weightd.pb.h"

namespace weightd {
namespace {

// The leases of one Acquire.
struct Batch {
  Batch(std::shared_ptr<Session> session, std::function<bool(uint32_t)> is_awaited)
      : handle(std::move(session)), is_awaited(std::move(is_awaited)) {}

  const Handle handle;
  const std::function<bool(uint32_t)> is_awaited;
};

// Unmaps, and only then ends the lease, so that the budget counts all that is mapped.
Memory WithLease(Memory memory, const std::shared_ptr<const Batch>& batch, uint32_t segment) {
  std::byte* const data = memory.get();
  return {data, [memory = std::move(memory), batch = batch, segment](std::byte*) mutable {
            memory.reset();
            batch->handle.ReleaseSegment(segment, batch->is_awaited(segment));
            batch.reset();  // A weak pointer can keep this deleter itself alive.
          }};
}

Memory AsMemory(Mapping mapping) {
  const auto owner = std::make_shared<Mapping>(std::move(mapping));
  return {owner, owner->bytes().data()};
}

StatusOr<std::vector<Memory>> MapDescriptors(std::span<const UniqueFd> descriptors,
                                             std::span<const uint64_t> sizes, const Place& place) {
  if (place.gpu != nullptr) {
    std::vector<cuda::SharedHandle> handles(descriptors.size());
    for (size_t i = 0; i < handles.size(); ++i) handles[i] = {descriptors[i].get(), sizes[i]};
    return cuda::ImportReadOnly(place.gpu, handles);
  }
  WEIGHTD_ASSIGN_OR_RETURN(auto mappings,
                           Mapping::CreateEach(descriptors, sizes, Mapping::Access::kCopyOnWrite));
  std::vector<Memory> mapped;
  mapped.reserve(mappings.size());
  for (Mapping& mapping : mappings) mapped.push_back(AsMemory(std::move(mapping)));
  return mapped;
}

// Fills the page tables, which is cheaper in bulk than by faults, and is most of an attach.
void Populate(std::span<const Memory> segments, std::span<const uint64_t> sizes) {
  constexpr uint64_t kBytesWorthAThread = 256 * kMiB;
  constexpr size_t kMostThreads = 8;
  const uint64_t worthwhile =
      std::accumulate(sizes.begin(), sizes.end(), uint64_t{0}) / kBytesWorthAThread;
  const size_t threads =
      worthwhile < 2 ? 1 : std::min({worthwhile, ProcessorCount(), kMostThreads});
  ParallelFor(segments.size(), threads, [&](size_t i) {
    ::madvise(segments[i].get(), sizes[i], MADV_POPULATE_READ);
    return OkStatus();
  }).IgnoreError();
}

}  // namespace

StatusOr<Handle::Leased> AcquireSegments(const Handle& leases, const Handle& checkpoint,
                                         std::span<const uint32_t> segments, const Place& place,
                                         const ProgressFunction& progress) {
  if (place.gpu == nullptr) {
    WEIGHTD_ASSIGN_OR_RETURN(auto leased, leases.AcquireResident(checkpoint, segments));
    if (const auto& sizes = leased.sizes; !sizes.empty()) {
      const uint64_t total = std::accumulate(sizes.begin(), sizes.end(), uint64_t{0});
      if (progress) progress(total, total);
      return leased;
    }
  }
  v1::AcquireRequest request;
  request.set_handle(leases.id());
  request.set_checkpoint(checkpoint.id());
  request.mutable_segments()->Assign(segments.begin(), segments.end());
  request.set_gpu(place.uuid());
  v1::AcquireEvent event;
  WEIGHTD_RETURN_IF_ERROR(checkpoint.session()->Stream("Acquire", request, event, [&] {
    if (progress) progress(event.ready_bytes(), event.total_bytes());
    return OkStatus();
  }));
  return Handle::Leased{.sizes = {event.mapping_bytes().begin(), event.mapping_bytes().end()}};
}

StatusOr<std::vector<Memory>> AttachSegments(const Handle& checkpoint,
                                             std::span<const uint32_t> segments,
                                             const AttachOptions& options,
                                             const ProgressFunction& progress) {
  const auto batch = std::make_shared<const Batch>(checkpoint.session(), options.is_awaited);
  const Place& place = options.place;
  WEIGHTD_ASSIGN_OR_RETURN(Handle::Leased leased,
                           AcquireSegments(batch->handle, checkpoint, segments, place, progress));
  const std::span<const uint64_t> sizes = leased.sizes;
  std::vector<Memory> attached;
  const auto map = [&](const std::vector<UniqueFd>& descriptors) -> Status {
    WEIGHTD_ASSIGN_OR_RETURN(
        auto mapped,
        MapDescriptors(descriptors, sizes.subspan(attached.size(), descriptors.size()), place));
    for (Memory& memory : mapped) {
      attached.push_back(WithLease(std::move(memory), batch, segments[attached.size()]));
    }
    return OkStatus();
  };
  if (!leased.descriptors.empty())
    WEIGHTD_RETURN_IF_ERROR(map(std::exchange(leased.descriptors, {})));
  WEIGHTD_RETURN_IF_ERROR(batch->handle.Fetch(segments.subspan(attached.size()), map));
  if (place.gpu == nullptr) Populate(attached, sizes);
  if (!options.private_copy || place.gpu == nullptr) return attached;

  for (size_t i = 0; i < attached.size(); ++i) {
    WEIGHTD_ASSIGN_OR_RETURN(Memory copy, cuda::AllocatePrivate(place.gpu, sizes[i]));
    WEIGHTD_RETURN_IF_ERROR(
        cuda::Copy(place.gpu, copy.get(), attached[i].get(), sizes[i], cuda::kDefaultStream));
    attached[i] = std::move(copy);
  }
  return attached;
}

StatusOr<Memory> MapInPlace(const File& file, const FileRange& range) {
  WEIGHTD_RETURN_IF_ERROR(file.CheckUnchanged());
  // Not populated: the file may be larger than the memory, and on small pages faults are quicker.
  WEIGHTD_ASSIGN_OR_RETURN(Mapping mapping,
                           Mapping::Create(file.descriptor(), range.offset, range.length,
                                           Mapping::Access::kCopyOnWrite));
  mapping.Advise(MADV_HUGEPAGE);
  return AsMemory(std::move(mapping));
}

}  // namespace weightd
