#include "common/layout/piece.h"

#include <algorithm>
#include <numeric>

#include "common/layout/axes.h"

namespace weightd {
namespace {

void ClipFrom(size_t axis, const Piece& piece, uint64_t begin, uint64_t end,
              absl::FunctionRef<void(Piece)> emit) {
  const uint64_t size = ElementBytes(piece.target_dtype);
  const uint64_t start = piece.target_offset;
  const uint64_t stop = start + Span(piece.shape, piece.target_strides, axis) * size;
  if (stop <= begin || start >= end) return;
  if (start >= begin && stop <= end) return emit(piece);

  const uint64_t step = piece.target_strides[axis] * size;
  const uint64_t inner = Span(piece.shape, piece.target_strides, axis + 1) * size;
  int64_t first = begin > start ? (begin - start) / step : 0;
  const int64_t last = std::min<int64_t>(piece.shape[axis] - 1, (end - 1 - start) / step);
  if (start + first * step < begin) {
    ClipFrom(axis + 1, Narrow(piece, axis, first++, 1), begin, end, emit);
  }
  if (first > last) return;
  const bool last_is_cut = start + last * step + inner > end;
  const int64_t whole = last - first + (last_is_cut ? 0 : 1);
  if (whole > 0) emit(Narrow(piece, axis, first, whole));
  if (last_is_cut) ClipFrom(axis + 1, Narrow(piece, axis, last, 1), begin, end, emit);
}

}  // namespace

void Simplify(Piece& piece) {
  const Axes axes = SimplestAxes(piece.shape, piece.source_strides, piece.target_strides);
  piece.shape.resize(axes.size());
  piece.source_strides.resize(axes.size());
  piece.target_strides.resize(axes.size());
  for (size_t i = 0; i < axes.size(); ++i) {
    piece.shape[i] = axes[i].extent;
    piece.source_strides[i] = axes[i].source_stride;
    piece.target_strides[i] = axes[i].target_stride;
  }
}

Piece Narrow(Piece piece, size_t axis, int64_t first, int64_t count) {
  piece.source_offset += first * piece.source_strides[axis] * ElementBytes(piece.source_dtype);
  piece.target_offset += first * piece.target_strides[axis] * ElementBytes(piece.target_dtype);
  piece.shape[axis] = count;
  return piece;
}

int64_t Span(const Dims& shape, const Dims& strides, size_t axis) {
  int64_t span = 1;
  for (; axis < shape.size(); ++axis) span += (shape[axis] - 1) * strides[axis];
  return span;
}

int64_t ElementCount(const Dims& shape) {
  return std::reduce(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
}

size_t WidestSourceAxis(const Piece& piece) {
  const auto reach = [&](size_t i) { return (piece.shape[i] - 1) * piece.source_strides[i]; };
  size_t widest = 0;
  for (size_t axis = 1; axis < piece.shape.size(); ++axis) {
    if (reach(axis) > reach(widest)) widest = axis;
  }
  return widest;
}

void Clip(const Piece& piece, uint64_t begin, uint64_t end, absl::FunctionRef<void(Piece)> emit) {
  if (begin < end) ClipFrom(0, piece, begin, end, emit);
}

}  // namespace weightd
