#include "common/base/parallel.h"

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <atomic>
#include <exception>
#include <latch>
#include <thread>
#include <vector>

#include "common/base/mutex.h"

namespace weightd {
namespace {

// A scheduler that packs threads queues a new one behind its creator, for longer than short work
// takes. This moves it to another processor, and leaves it free to come back.
void SendElsewhere(std::jthread& thread) {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return;
  cpu_set_t others = allowed;
  CPU_CLR(sched_getcpu(), &others);
  for (const cpu_set_t& processors : {others, allowed}) {
    pthread_setaffinity_np(thread.native_handle(), sizeof processors, &processors);
  }
}

}  // namespace

size_t ProcessorCount() {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return CPU_SETSIZE;
  return CPU_COUNT(&allowed);
}

Status ParallelFor(size_t count, size_t threads, absl::FunctionRef<Status(size_t)> task) {
  std::atomic<size_t> next = 0;
  Mutex mutex;
  Status first_error;
  std::exception_ptr thrown;
  const auto work = [&] {
    for (size_t index = next++; index < count; index = next++) {
      if (Status status = task(index); !status.ok()) {
        next = count;
        MutexLock lock(mutex);
        first_error.Update(status);
      }
    }
  };
  // Placing a thread that has ended would move the caller.
  std::latch placed(1);
  const auto help = [&] {
    try {
      work();
    } catch (const std::bad_alloc&) {
      MutexLock lock(mutex);
      thrown = std::current_exception();
    }
    placed.wait();
  };
  {
    std::vector<std::jthread> helpers;
    for (size_t i = 1; i < std::min(count, threads); ++i) {
      try {
        SendElsewhere(helpers.emplace_back(help));
      } catch (const std::exception&) {
        break;  // At the limit on threads, fewer do the work.
      }
    }
    placed.count_down();
    work();
  }
  if (thrown) std::rethrow_exception(thrown);
  return first_error;
}

void RunBoth(size_t items, absl::FunctionRef<void()> first, absl::FunctionRef<void()> second) {
  constexpr size_t kItemsWorthAThread = 4096;
  ParallelFor(2, items < kItemsWorthAThread ? 1 : 2, [&](size_t index) {
    index == 0 ? first() : second();
    return OkStatus();
  }).IgnoreError();
}

}  // namespace weightd
