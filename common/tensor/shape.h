#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>

#include "absl/container/inlined_vector.h"
#include "common/tensor/dtype.h"

namespace weightd {

// A shape, or strides counted in elements. The outermost dimension comes first.
using Dims = absl::InlinedVector<int64_t, 2>;

// The bytes of a dense tensor. Nothing if a dimension is negative, the size overflows, or packed
// elements do not end on a byte.
inline std::optional<uint64_t> DenseBytes(DType dtype, const Dims& shape) {
  // An empty tensor has strides too, so its other dimensions must not overflow either.
  int64_t bits = InfoOf(dtype).bits;
  bool empty = false;
  for (const int64_t extent : shape) {
    empty |= extent == 0;
    if (extent < 0 || __builtin_mul_overflow(bits, std::max<int64_t>(extent, 1), &bits)) {
      return std::nullopt;
    }
  }
  if (empty) return 0;
  if (bits % 8 != 0) return std::nullopt;
  return bits / 8;
}

// Row-major strides, for a shape that DenseBytes accepts.
Dims DenseStrides(const Dims& shape);

// Whether `strides`, which may be empty, lay the elements out as DenseStrides does.
bool HasDenseStrides(const Dims& shape, const Dims& strides);

// "[2, 3]".
std::string FormatDims(const Dims& dims);

}  // namespace weightd
