#pragma once

#include <sys/types.h>

#include <cstdint>

#include "common/base/bytes.h"
#include "common/os/preparation.h"

namespace weightd {

// pread(2) from a descriptor with O_DIRECT, negative on failure. Where it can, it finishes
// `preparation` while the device works. The caller finishes it otherwise, and takes its result.
ssize_t ReadOverlapped(int fd, uint64_t offset, MutableBytes out, Preparation& preparation);

}  // namespace weightd
