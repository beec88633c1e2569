#include "client/cpp/loaded_tensors.h"

#include <algorithm>
#include <numeric>

#include "absl/container/flat_hash_set.h"

namespace weightd {

LoadedTensors::LoadedTensors(std::unique_ptr<RemoteCheckpoint> remote, Location location,
                             Place place, bool writable)
    : remote_(std::move(remote)),
      location_(std::move(location)),
      awaited_counts_(
          std::make_shared<std::vector<std::atomic<uint32_t>>>(header().segments.size())),
      attach_{.place = std::move(place),
              .private_copy = writable,
              .is_awaited =
                  [weak = std::weak_ptr(awaited_counts_)](uint32_t segment) {
                    const auto counts = weak.lock();
                    return counts != nullptr && (*counts)[segment] != 0;
                  }},
      awaited_(header().tensors.size()),
      segments_(header().segments.size()) {}

StatusOr<std::vector<LoadedTensors::Hold>> LoadedTensors::Materialize(
    std::span<const uint32_t> tensors, const ProgressFunction& progress) {
  WEIGHTD_RETURN_IF_ERROR(CheckMappedFiles(tensors));
  std::vector<Hold> result(tensors.size());
  std::vector<uint32_t> unmapped;
  // Fills in what is mapped, and lists the tensors that are not.
  const auto collect = [&]() WEIGHTD_LOCKED {
    given_.reserve(tensors.size());
    unmapped.clear();
    for (size_t i = 0; i < tensors.size(); ++i) {
      const Header::Tensor& tensor = header().tensors[tensors[i]];
      if (result[i] != nullptr || tensor.info.nbytes == 0) continue;
      ForgetAwaited(tensors[i]);
      Given& given = given_[{tensor.segment, tensor.offset}];
      result[i] = given.hold.lock();
      if (result[i] != nullptr) continue;
      Memory memory = given.memory.lock();
      if (memory == nullptr) {
        const Memory segment = segments_[tensor.segment].lock();
        if (segment == nullptr) {
          unmapped.push_back(tensors[i]);
          continue;
        }
        given.memory = memory = Memory(segment, segment.get() + tensor.offset);
      }
      given.hold = result[i] = std::make_shared<const Memory>(std::move(memory));
    }
  };
  {
    MutexLock lock(container_mutex);
    collect();
  }
  if (unmapped.empty()) return result;

  const std::vector<uint32_t> missing = SegmentsOf(unmapped);
  WEIGHTD_ASSIGN_OR_RETURN(std::vector<Memory> mapped, Map(missing, attach_, progress));
  std::vector<Memory> winners;
  MutexLock lock(container_mutex);
  for (size_t i = 0; i < missing.size(); ++i) {
    // Where another thread was quicker, its mapping is the one that everyone gets.
    winners.push_back(segments_[missing[i]].lock());
    if (winners.back() == nullptr) segments_[missing[i]] = mapped[i];
  }
  collect();
  return result;
}

StatusOr<std::vector<Memory>> LoadedTensors::Map(std::span<const uint32_t> segments,
                                                 const AttachOptions& options,
                                                 const ProgressFunction& progress) {
  DropPristine();
  const std::vector<uint32_t> leased = WithoutInPlace(segments);
  std::vector<Memory> attached;
  const auto attach = [&](std::span<const uint32_t> batch) {
    return remote_->Use([&](const Handle& checkpoint) -> Status {
      WEIGHTD_ASSIGN_OR_RETURN(auto more, AttachSegments(checkpoint, batch, options, progress));
      std::ranges::move(more, std::back_inserter(attached));
      return OkStatus();
    });
  };
  const Status at_once = leased.empty() ? OkStatus() : attach(leased);
  if (OutOfMemoryError.Matches(at_once) && options.private_copy && place().gpu != nullptr) {
    // The GPU has no room for the shared copy beside the private one, so it passes through in
    // parts.
    v1::EvictResponse response;
    WEIGHTD_RETURN_IF_ERROR(CallWithSegments("Evict", leased, place(), response));
    for (const uint32_t& segment : leased) {
      WEIGHTD_RETURN_IF_ERROR(attach({&segment, 1}));
      WEIGHTD_RETURN_IF_ERROR(CallWithSegments("Evict", {&segment, 1}, place(), response));
    }
  } else {
    WEIGHTD_RETURN_IF_ERROR(at_once);
  }
  if (!leased.empty()) WEIGHTD_RETURN_IF_ERROR(remote_->CheckNoWriterCame());
  std::vector<Memory> mapped;
  auto next_attached = attached.begin();
  for (const uint32_t segment : segments) {
    const std::optional<FileRange>& range = header().segments[segment].in_place;
    WEIGHTD_ASSIGN_OR_RETURN(mapped.emplace_back(),
                             range ? MapInPlace(*remote_->sources()[range->source].file, *range)
                                   : std::move(*next_attached++));
  }
  return mapped;
}

StatusOr<Memory> LoadedTensors::Pristine(uint32_t index) {
  const Header::Tensor& tensor = header().tensors[index];
  if (tensor.info.nbytes == 0) return nullptr;
  WEIGHTD_RETURN_IF_ERROR(CheckMappedFiles({&index, 1}));
  Memory segment;
  bool in_a_run = false;
  {
    MutexLock lock(container_mutex);
    ForgetAwaited(index);
    in_a_run = pristine_segment_ == tensor.segment;
    if (in_a_run) segment = pristine_;
  }
  if (segment == nullptr) {
    const AttachOptions shared{.place = place(), .is_awaited = attach_.is_awaited};
    WEIGHTD_ASSIGN_OR_RETURN(const std::vector<Memory> mapped,
                             Map({&tensor.segment, 1}, shared, {}));
    segment = mapped.front();
  }
  const bool is_last =
      tensor.offset + tensor.info.nbytes == header().segments[tensor.segment].nbytes;
  Memory kept = in_a_run && !is_last ? segment : nullptr;
  MutexLock lock(container_mutex);
  pristine_segment_ = tensor.segment;
  pristine_.swap(kept);
  return Memory(segment, segment.get() + tensor.offset);
}

void LoadedTensors::DropPristine() {
  Memory dropped;  // Unmapped after the mutex is released.
  MutexLock lock(container_mutex);
  pristine_.swap(dropped);
}

Status LoadedTensors::Prefetch(std::span<const uint32_t> tensors, const Place& where) {
  std::vector<uint32_t> segments = SegmentsOf(tensors);
  if (where.gpu == place().gpu) {
    MutexLock lock(container_mutex);
    for (const uint32_t index : tensors) {
      const Header::Tensor& tensor = header().tensors[index];
      if (tensor.info.nbytes == 0 || awaited_[index]) continue;
      awaited_[index] = true;
      ++(*awaited_counts_)[tensor.segment];
    }
    // What is mapped is marked as awaited when its lease ends.
    std::erase_if(segments, [this](uint32_t segment)
                                WEIGHTD_LOCKED { return !segments_[segment].expired(); });
  }
  v1::Empty response;
  const Status status = CallWithSegments("Prefetch", segments, where, response, IfNoDaemon::kFail);
  return InterruptedError.Matches(status) ? status : OkStatus();
}

Status LoadedTensors::Evict(std::span<const uint32_t> tensors) {
  DropPristine();
  const std::vector<uint32_t> segments = SegmentsOf(tensors);
  {
    MutexLock lock(container_mutex);
    for (const uint32_t index : tensors) {
      ForgetAwaited(index);
      const Header::Tensor& tensor = header().tensors[index];
      if (tensor.info.nbytes == 0) continue;
      const auto given = given_.find({tensor.segment, tensor.offset});
      if (given != given_.end() && given->second.hold.expired()) given_.erase(given);
    }
    for (const uint32_t segment : segments) segments_[segment].reset();
  }
  v1::EvictResponse response;
  if (segments.empty()) return OkStatus();
  const Status status =
      CallWithSegments("Evict", WithoutInPlace(segments), place(), response, IfNoDaemon::kFail);
  return IsSessionLost(status) ? OkStatus() : status;  // The cache went with the daemon.
}

Status LoadedTensors::Preload(bool pin, const ProgressFunction& progress) {
  std::vector<uint32_t> segments(header().segments.size());
  std::iota(segments.begin(), segments.end(), 0);
  return remote_->Use([&](const Handle& checkpoint) -> Status {
    const Handle leases(checkpoint.session());
    WEIGHTD_RETURN_IF_ERROR(
        AcquireSegments(leases, checkpoint, WithoutInPlace(segments), place(), progress).status());
    if (!pin) return OkStatus();
    v1::PinRequest request;
    request.set_checkpoint(checkpoint.id());
    request.set_gpu(place().uuid());
    v1::Empty response;
    return checkpoint.session()->Call("Pin", request, response);
  });
}

Status LoadedTensors::CheckMappedFiles(std::span<const uint32_t> tensors) const {
  std::optional<uint32_t> checked;
  for (const uint32_t index : tensors) {
    const Header::Tensor& tensor = header().tensors[index];
    if (tensor.info.nbytes == 0) continue;
    const std::optional<FileRange>& range = header().segments[tensor.segment].in_place;
    if (!range || std::exchange(checked, range->source) == range->source) continue;
    WEIGHTD_RETURN_IF_ERROR(remote_->sources()[range->source].file->CheckUnchanged());
  }
  return OkStatus();
}

void LoadedTensors::ForgetAwaited(uint32_t tensor) {
  if (!awaited_[tensor]) return;
  awaited_[tensor] = false;
  --(*awaited_counts_)[header().tensors[tensor].segment];
}

std::vector<uint32_t> LoadedTensors::SegmentsOf(std::span<const uint32_t> tensors) const {
  std::vector<uint32_t> segments;
  absl::flat_hash_set<uint32_t> seen;
  for (const uint32_t index : tensors) {
    const Header::Tensor& tensor = header().tensors[index];
    if (tensor.info.nbytes != 0 && seen.insert(tensor.segment).second) {
      segments.push_back(tensor.segment);
    }
  }
  return segments;
}

std::vector<uint32_t> LoadedTensors::WithoutInPlace(std::span<const uint32_t> segments) const {
  std::vector<uint32_t> loaded;
  std::ranges::copy_if(segments, std::back_inserter(loaded),
                       [this](uint32_t segment) { return !header().segments[segment].in_place; });
  return loaded;
}

Status LoadedTensors::CallWithSegments(std::string_view method, std::span<const uint32_t> segments,
                                       const Place& place, google::protobuf::MessageLite& response,
                                       IfNoDaemon if_no_daemon) {
  v1::SegmentsRequest request;
  request.mutable_segments()->Assign(segments.begin(), segments.end());
  request.set_gpu(place.uuid());
  const auto call = [&](const Handle& checkpoint) {
    request.set_checkpoint(checkpoint.id());
    return checkpoint.session()->Call(method, request, response);
  };
  return remote_->Use(call, if_no_daemon);
}

}  // namespace weightd
