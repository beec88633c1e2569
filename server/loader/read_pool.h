// The threads that read. Each request has a lane, and lanes take turns task by task, so a small
// load never waits for a large one. While one has work, all the background lanes together get one
// thread. Thread-safe.
#pragma once

#include <chrono>
#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>

#include "common/base/mutex.h"

namespace weightd {

enum class Priority { kForeground, kBackground };

class ReadPool {
 public:
  using Task = std::function<void(size_t index)>;
  using JobId = uint64_t;

  // Belongs to the pool's mutex.
  class Lane {
   public:
    explicit Lane(Priority priority) : priority_(priority) {}

   private:
    friend class ReadPool;
    struct Job {
      JobId id = 0;
      std::shared_ptr<const Task> task;
      size_t next = 0;
      size_t count = 0;
    };

    Priority priority_;
    std::deque<Job> jobs_;  // By id.
    size_t running_ = 0;
    bool slow_ = false;  // Its latest task was.
  };

  // The most threads that one lane runs on, so a read that hangs leaves the rest working.
  struct Width {
    size_t usual;
    size_t when_slow;
  };
  static constexpr std::chrono::milliseconds kSlowTask{10};

  ReadPool(Width width, size_t total_threads);
  // Finishes all that was submitted.
  ~ReadPool();

  // Runs task(0) to task(count - 1), after the lane's earlier tasks have started.
  JobId Submit(const std::shared_ptr<Lane>& lane, size_t count, Task task);

  // Moves a job's remaining tasks to a lane of their own, out from behind reads that may hang.
  void Detach(const std::shared_ptr<Lane>& lane, JobId job);

  // Someone now waits for this lane's work.
  void Promote(Lane& lane);

 private:
  size_t WidthOf(const Lane& lane) const { return lane.slow_ ? width_.when_slow : width_.usual; }
  void Work();
  std::shared_ptr<Lane> NextLane() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Staff() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const Width width_;
  const size_t total_threads_;
  Mutex mutex_;
  std::condition_variable_any has_work_;
  std::deque<std::shared_ptr<Lane>> lanes_ ABSL_GUARDED_BY(mutex_);  // Those with jobs, in turn.
  JobId last_job_ ABSL_GUARDED_BY(mutex_) = 0;
  size_t running_ ABSL_GUARDED_BY(mutex_) = 0;
  size_t running_background_ ABSL_GUARDED_BY(mutex_) = 0;
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  size_t threads_ ABSL_GUARDED_BY(mutex_) = 0;  // Each leaves when it has been idle for a while.
};

}  // namespace weightd
