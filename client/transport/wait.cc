#include "client/transport/wait.h"

#include <algorithm>
#include <atomic>

#include "common/os/poll.h"

namespace weightd {
namespace {

using std::chrono::milliseconds;
using std::chrono::steady_clock;

std::atomic<bool (*)()> interrupt_check = nullptr;

}  // namespace

void SetInterruptCheck(bool (*interrupted)()) { interrupt_check = interrupted; }

Status CheckInterrupt() {
  bool (*const interrupted)() = interrupt_check;
  return interrupted != nullptr && interrupted() ? InterruptedError("interrupted") : OkStatus();
}

StatusOr<bool> WaitFor(int fd, short events, Deadline deadline) {
  // A signal may go to another thread, or come just before poll(2), so look regularly too.
  constexpr milliseconds kTick{40};
  while (true) {
    const milliseconds left =
        deadline ? std::chrono::ceil<milliseconds>(*deadline - steady_clock::now()) : kTick;
    if (Poll(fd, events, std::clamp(left, milliseconds(0), kTick)) > 0) return true;
    WEIGHTD_RETURN_IF_ERROR(CheckInterrupt());
    if (deadline && steady_clock::now() >= *deadline) return false;
  }
}

Status Sleep(milliseconds duration) {
  return WaitFor(-1, 0, steady_clock::now() + duration).status();
}

}  // namespace weightd
