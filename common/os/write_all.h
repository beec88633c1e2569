#pragma once

#include <unistd.h>

#include <cerrno>
#include <cstdint>

#include "common/base/bytes.h"

namespace weightd {

// Returns 0 or an errno.
inline int WriteAll(int fd, uint64_t offset, Bytes bytes) {
  while (!bytes.empty()) {
    const ssize_t count =
        TEMP_FAILURE_RETRY(::pwrite(fd, bytes.data(), bytes.size(), static_cast<off_t>(offset)));
    if (count <= 0) return count == 0 ? EIO : errno;
    offset += count;
    bytes = bytes.subspan(count);
  }
  return 0;
}

}  // namespace weightd
