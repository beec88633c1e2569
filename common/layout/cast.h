#pragma once

#include <cstddef>
#include <span>

#include "common/tensor/dtype.h"

namespace weightd {

// Whether casts take and give this dtype: float16, bfloat16, float32 and float64.
bool IsCastable(DType dtype);

// Casts among the dtypes of at most 32 bits, with one instruction set.
using CastKernel = void (*)(DType from, const std::byte* source, DType to, std::byte* target,
                            size_t count);

// Those that this processor runs, the fastest first.
std::span<const CastKernel> CastKernels();

// Converts `count` elements between two different castable dtypes, bit for bit as torch does.
// Neither side needs to be aligned.
void Cast(DType from, const std::byte* source, DType to, std::byte* target, size_t count,
          CastKernel kernel = CastKernels().front());

}  // namespace weightd
