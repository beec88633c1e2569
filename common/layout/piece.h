// The geometry of pieces. A piece here is never empty, and its target is a part of a dense tensor,
// so each target axis fits inside one step of the axis before it.
#pragma once

#include <cstddef>
#include <cstdint>

#include "absl/functional/function_ref.h"
#include "common/layout/plan.h"

namespace weightd {

// `nbytes` bytes that stay as they are.
inline Piece PlainPiece(uint32_t storage, uint64_t source_offset, uint64_t target_offset,
                        uint64_t nbytes) {
  return {.storage = storage,
          .source_offset = source_offset,
          .target_offset = target_offset,
          .shape = {static_cast<int64_t>(nbytes)},
          .source_strides = {1},
          .target_strides = {1}};
}

inline bool IsPlain(const Piece& piece) {
  return piece.source_dtype == piece.target_dtype && piece.shape.size() == 1 &&
         piece.source_strides[0] == 1 && piece.target_strides[0] == 1;
}

// Gives the piece its simplest axes, so that pieces that do the same are equal.
void Simplify(Piece& piece);

// The part of a piece from index `first` of an axis, `count` steps long.
Piece Narrow(Piece piece, size_t axis, int64_t first, int64_t count);

// The elements from the first to the last that the axes from `axis` on reach with `strides`.
int64_t Span(const Dims& shape, const Dims& strides, size_t axis = 0);

int64_t ElementCount(const Dims& shape);

// The axis that reaches farthest in the source. Cutting it leaves parts that are close together.
size_t WidestSourceAxis(const Piece& piece);

// Emits the parts of a simplified piece that fill target bytes [begin, end), both whole elements.
void Clip(const Piece& piece, uint64_t begin, uint64_t end, absl::FunctionRef<void(Piece)> emit);

}  // namespace weightd
