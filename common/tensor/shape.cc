#include "common/tensor/shape.h"

#include <algorithm>

#include "absl/strings/str_join.h"

namespace weightd {

Dims DenseStrides(const Dims& shape) {
  Dims strides(shape.size());
  int64_t stride = 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    strides[axis] = stride;
    stride *= std::max<int64_t>(shape[axis], 1);
  }
  return strides;
}

bool HasDenseStrides(const Dims& shape, const Dims& strides) {
  const Dims dense = DenseStrides(shape);
  for (size_t axis = 0; axis < strides.size(); ++axis) {
    // The stride of a dimension with one element means nothing.
    if (shape[axis] > 1 && strides[axis] != dense[axis]) return false;
  }
  return true;
}

std::string FormatDims(const Dims& dims) { return "[" + absl::StrJoin(dims, ", ") + "]"; }

}  // namespace weightd
