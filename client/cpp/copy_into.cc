#include "client/cpp/copy_into.h"

#include <algorithm>
#include <cstring>

#include "client/cpp/place.h"
#include "common/base/bytes.h"
#include "common/base/parallel.h"
#include "common/cuda/copy.h"
#include "common/layout/strided_copy.h"

namespace weightd {
namespace {

Status CopyOnHost(const std::byte* source, uint64_t nbytes, const TensorView& target) {
  if (!HasDenseStrides(target.shape, target.strides)) {
    StridedCopy(target.shape, ElementBytes(target.dtype), source, DenseStrides(target.shape),
                target.data, target.strides);
    return OkStatus();
  }
  constexpr uint64_t kChunk = 4 * kMiB;
  constexpr size_t kMostThreads = 8;
  return ParallelFor(AlignUp(nbytes, kChunk) / kChunk, std::min(ProcessorCount(), kMostThreads),
                     [&](size_t chunk) {
                       const uint64_t at = chunk * kChunk;
                       std::memmove(target.data + at, source + at, std::min(kChunk, nbytes - at));
                       return OkStatus();
                     });
}

}  // namespace

Status CheckTarget(const TensorInfo& info, const TensorView& target, const Where& where) {
  if (target.dtype != info.dtype || target.shape != info.shape) {
    return ArgumentError("it is {} {}, but the target is {} {}", InfoOf(info.dtype).name,
                         FormatDims(info.shape), InfoOf(target.dtype).name,
                         FormatDims(target.shape));
  }
  if (target.data == nullptr && info.nbytes != 0) return ArgumentError("the target has no memory");
  if (where.device) {
    WEIGHTD_ASSIGN_OR_RETURN(const Place place, Place::Named(*where.device));
    if (place.ordinal() != target.gpu) return ArgumentError("the target is on another device");
  }
  if (info.nbytes == 0 || HasDenseStrides(target.shape, target.strides)) return OkStatus();
  for (size_t axis = 0; axis < target.strides.size(); ++axis) {
    if (target.strides[axis] == 0 && target.shape[axis] > 1) {
      return ArgumentError("the target is a broadcast view, whose elements share memory");
    }
  }
  if (target.gpu || InfoOf(info.dtype).bits < 8) {
    return ArgumentError("a target on a GPU, or of a packed dtype, must be contiguous");
  }
  return OkStatus();
}

Status CopyInto(const Tensor& source, const TensorView& target, std::optional<uintptr_t> stream) {
  const uint64_t nbytes = source.nbytes();
  if (nbytes == 0) return OkStatus();
  if (!source.gpu() && !target.gpu) return CopyOnHost(source.data(), nbytes, target);
  const auto copy = [&](int gpu, std::byte* to, const std::byte* from, auto on) -> Status {
    WEIGHTD_ASSIGN_OR_RETURN(const auto device, cuda::Device::ByOrdinal(gpu));
    return cuda::Copy(device, to, from, nbytes, on);
  };
  if (!source.gpu() || source.gpu() == target.gpu ||
      (!target.gpu && HasDenseStrides(target.shape, target.strides))) {
    return copy(target.gpu ? *target.gpu : *source.gpu(), target.data, source.data(), stream);
  }
  // Shared memory is mapped for its own GPU alone, and the driver copies only dense ranges.
  const auto staged = std::make_unique_for_overwrite<std::byte[]>(nbytes);
  WEIGHTD_RETURN_IF_ERROR(copy(*source.gpu(), staged.get(), source.data(), std::nullopt));
  return target.gpu ? copy(*target.gpu, target.data, staged.get(), stream)
                    : CopyOnHost(staged.get(), nbytes, target);
}

}  // namespace weightd
