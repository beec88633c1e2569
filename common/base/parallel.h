#pragma once

#include <cstddef>

#include "absl/functional/function_ref.h"
#include "common/base/status.h"

namespace weightd {

// The processors that this process may run on.
size_t ProcessorCount();

// Runs task(0) to task(count - 1) on up to `threads` threads, the caller's included, and stops at
// the first error. No thread outlives the call, so a process may fork afterwards.
Status ParallelFor(size_t count, size_t threads, absl::FunctionRef<Status(size_t)> task);

// Runs two independent passes over `items` small items, side by side if there are enough to pay for
// a thread.
void RunBoth(size_t items, absl::FunctionRef<void()> first, absl::FunctionRef<void()> second);

}  // namespace weightd
