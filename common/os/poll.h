#pragma once

#include <poll.h>

#include <chrono>

namespace weightd {

// poll(2) of one descriptor: 1 once it is ready, 0 after `timeout`, and -1 after a signal.
inline int Poll(int fd, short events, std::chrono::milliseconds timeout) {
  pollfd watched{.fd = fd, .events = events};
  return ::poll(&watched, 1, static_cast<int>(timeout.count()));
}

}  // namespace weightd
