#include "common/layout/piece_reader.h"

#include <algorithm>
#include <numeric>

#include "common/layout/axes.h"
#include "common/layout/cast.h"
#include "common/layout/piece.h"
#include "common/layout/strided_copy.h"
#include "common/os/scratch.h"

namespace weightd {
namespace {

// One half of a scratch buffer takes the stored elements, and the other their cast.
constexpr uint64_t kStageBytes = Scratch::kBytes / 2;

// A column slice reads through its gaps, since that costs one pass over the source in all. Every
// window of a transposed tensor would make such a pass, so there all but small gaps are skipped.
constexpr uint64_t kLargestSliceGap = 1 * kMiB;
constexpr uint64_t kLargestTransposedGap = 4 * kKiB;

// How a piece's stored elements come into scratch memory: equal runs, one after the other.
struct Gather {
  Axes runs;                 // From each run's place in the storage to its place in scratch.
  int64_t run_elements = 1;  // Gaps included.
  int64_t elements = 1;      // Of all the runs.
  Dims strides;              // The piece's source strides, once it is in scratch.
  bool scattered = false;    // The runs are many and short.
};

Gather PlanGather(const Piece& piece) {
  Dims inner_first(piece.shape.size());
  std::iota(inner_first.rbegin(), inner_first.rend(), 0);
  std::ranges::sort(inner_first, {},
                    [&](int64_t axis) { return std::pair(piece.source_strides[axis], -axis); });
  Gather gather{.strides = piece.source_strides};
  const bool transposed = !std::ranges::is_sorted(inner_first, std::greater());
  const int64_t largest_gap =
      (transposed ? kLargestTransposedGap : kLargestSliceGap) / ElementBytes(piece.source_dtype);
  for (const int64_t axis : inner_first) {
    const int64_t extent = piece.shape[axis];
    const int64_t stride = piece.source_strides[axis];
    const int64_t gap = stride - gather.run_elements;
    if (gather.runs.empty() && (gap <= largest_gap || (transposed && gap < gather.run_elements))) {
      gather.elements = gather.run_elements += (extent - 1) * stride;
    } else {
      gather.runs.insert(gather.runs.begin(), {extent, stride, gather.elements});
      gather.strides[axis] = gather.elements;
      // Capped, because all that matters of a large count is that it does not fit.
      gather.elements = std::min<int64_t>(gather.elements, kStageBytes + 1) *
                        std::min<int64_t>(extent, kStageBytes + 1);
    }
  }
  gather.scattered = transposed && !gather.runs.empty();
  return gather;
}

Status ReadRuns(const Piece& piece, const Gather& gather, const StorageReader& storages,
                MutableBytes stage) {
  const uint64_t size = ElementBytes(piece.source_dtype);
  const Storage& storage = storages.storage(piece.storage);
  // The next window needs the bytes beside these, so they go through the page cache.
  const bool cached = gather.scattered && !storage.inflated_length;
  const File& file = storages.source(storage.range.source).file();
  Status status;
  ForEachPosition(gather.runs, [&](int64_t from, int64_t to) {
    if (!status.ok()) return;
    const uint64_t offset = piece.source_offset + from * size;
    const MutableBytes run = stage.subspan(to * size, gather.run_elements * size);
    status = cached ? file.ReadAt(storage.range.offset + offset, run)
                    : storages.Read(piece.storage, offset, run);
  });
  return status;
}

}  // namespace

Status ReadPiece(Piece piece, const StorageReader& storages, std::byte* out) {
  Simplify(piece);
  const uint64_t target_size = ElementBytes(piece.target_dtype);
  if (IsPlain(piece)) {
    return storages.Read(piece.storage, piece.source_offset, {out, piece.shape[0] * target_size});
  }

  const bool dense =
      piece.shape.size() == 1 && piece.source_strides[0] == 1 && piece.target_strides[0] == 1;
  const uint64_t staged_size = std::max(ElementBytes(piece.source_dtype), dense ? 0 : target_size);
  const Gather gather = PlanGather(piece);
  if (static_cast<uint64_t>(gather.elements) > kStageBytes / staged_size) {
    const size_t widest = WidestSourceAxis(piece);
    const int64_t half = piece.shape[widest] / 2;
    WEIGHTD_RETURN_IF_ERROR(ReadPiece(Narrow(piece, widest, 0, half), storages, out));
    return ReadPiece(Narrow(piece, widest, half, piece.shape[widest] - half), storages,
                     out + half * piece.target_strides[widest] * target_size);
  }

  WEIGHTD_ASSIGN_OR_RETURN(const Scratch scratch, Scratch::Borrow());
  WEIGHTD_RETURN_IF_ERROR(ReadRuns(piece, gather, storages, scratch.bytes()));
  const std::byte* elements = scratch.bytes().data();
  if (piece.source_dtype != piece.target_dtype) {
    std::byte* const cast = dense ? out : scratch.bytes().data() + kStageBytes;
    Cast(piece.source_dtype, elements, piece.target_dtype, cast, gather.elements);
    if (dense) return OkStatus();
    elements = cast;
  }
  StridedCopy(piece.shape, target_size, elements, gather.strides, out, piece.target_strides);
  return OkStatus();
}

}  // namespace weightd
