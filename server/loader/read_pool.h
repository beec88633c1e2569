// The threads that read. Each request has a lane, and lanes take turns task by task, so a small
// load never waits for a large one. Prefetches together get one lane's threads, or one thread while
// a request has work. Reads that hang count towards neither. Thread-safe.
#pragma once

#include <chrono>
#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <vector>

#include "common/base/mutex.h"

namespace weightd {

enum class Priority { kForeground, kBackground };

class ReadPool {
 public:
  using Task = std::function<void(size_t index)>;
  using JobId = uint64_t;

  // Lanes that read the same storage, so that what one learns of it holds for all. Like a lane, it
  // belongs to the pool's mutex.
  class Team {
    friend class ReadPool;
    bool is_prefetch_ = false;  // Also once a lane is promoted.
    bool waits_ = false;        // Its latest task mostly did.
    size_t running_ = 0;
    std::chrono::steady_clock::time_point moved_;  // When a task last began or ended.
  };

  class Lane {
   public:
    explicit Lane(Priority priority, std::shared_ptr<Team> team = std::make_shared<Team>())
        : priority_(priority), team_(std::move(team)) {}

   private:
    friend class ReadPool;
    struct Job {
      JobId id = 0;
      std::shared_ptr<const Task> task;
      size_t next = 0;
      size_t count = 0;
    };

    Priority priority_;
    const std::shared_ptr<Team> team_;
    std::deque<Job> jobs_;  // By id.
    size_t running_ = 0;
  };

  // The most threads that one lane runs on, so a read that hangs leaves the rest working.
  struct Width {
    size_t usual;
    size_t when_waiting = usual;  // For slow storage.
    size_t when_making_way = usual;
  };
  static constexpr std::chrono::milliseconds kLongWait{5};
  static constexpr std::chrono::milliseconds kMakingWay{20};
  static constexpr std::chrono::milliseconds kHung{500};

  ReadPool(Width width, size_t total_threads);
  // Finishes all that was submitted.
  ~ReadPool();

  // Runs task(0) to task(count - 1), after the lane's earlier tasks have started.
  JobId Submit(const std::shared_ptr<Lane>& lane, size_t count, Task task);

  // Moves a job's remaining tasks to a lane of their own, out from behind reads that may hang.
  void Detach(const std::shared_ptr<Lane>& lane, JobId job);

  // Someone now waits for this lane's work.
  void Promote(Lane& lane);

  // Short work elsewhere needs a processor for the next moment.
  void MakeWay();

 private:
  using Lanes = std::deque<std::shared_ptr<Lane>>;

  size_t WidthOf(const Lane& lane) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Work();
  void RunNextTask(const Lanes::iterator& next) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  Lanes::iterator NextLane() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Staff() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const Width width_;
  const size_t total_threads_;
  Mutex mutex_;
  std::condition_variable_any has_work_;
  Lanes lanes_ ABSL_GUARDED_BY(mutex_);  // Those with jobs, in turn.
  std::chrono::steady_clock::time_point making_way_until_ ABSL_GUARDED_BY(mutex_);
  JobId last_job_ ABSL_GUARDED_BY(mutex_) = 0;
  size_t running_ ABSL_GUARDED_BY(mutex_) = 0;
  std::vector<const Team*> busy_teams_ ABSL_GUARDED_BY(mutex_);
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  size_t threads_ ABSL_GUARDED_BY(mutex_) = 0;  // Each leaves when it has been idle for a while.
};

}  // namespace weightd
