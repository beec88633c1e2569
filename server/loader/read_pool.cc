#include "server/loader/read_pool.h"

#include <algorithm>
#include <system_error>
#include <thread>

#include "common/os/scratch.h"

namespace weightd {

ReadPool::ReadPool(Width width, size_t total_threads)
    : width_(width), total_threads_(total_threads) {}

ReadPool::~ReadPool() {
  MutexLock lock(mutex_);
  stopping_ = true;
  has_work_.notify_all();
  while (threads_ != 0) has_work_.wait(mutex_);
}

ReadPool::JobId ReadPool::Submit(const std::shared_ptr<Lane>& lane, size_t count, Task task) {
  MutexLock lock(mutex_);
  if (lane->jobs_.empty()) lanes_.push_back(lane);
  lane->jobs_.push_back(
      {.id = ++last_job_, .task = std::make_shared<const Task>(std::move(task)), .count = count});
  Staff();
  return last_job_;
}

void ReadPool::Detach(const std::shared_ptr<Lane>& lane, JobId job) {
  MutexLock lock(mutex_);
  const auto found = std::ranges::lower_bound(lane->jobs_, job, {}, &Lane::Job::id);
  if (found == lane->jobs_.end() || found->id != job) return;
  lanes_.push_back(std::make_shared<Lane>(Priority::kForeground));
  lanes_.back()->jobs_.push_back(std::move(*found));
  lane->jobs_.erase(found);
  if (lane->jobs_.empty()) std::erase(lanes_, lane);
  Staff();
}

void ReadPool::Promote(Lane& lane) {
  MutexLock lock(mutex_);
  lane.priority_ = Priority::kForeground;
  Staff();
}

// Wakes or starts one thread. It does the same once it has a task, until the work is spread.
void ReadPool::Staff() {
  if (running_ < threads_) return stopping_ ? has_work_.notify_all() : has_work_.notify_one();
  if (threads_ == total_threads_) return;
  try {
    std::thread([this] { Work(); }).detach();
    ++threads_;
  } catch (const std::system_error&) {
    return;  // At the limit on threads, the work waits for those there are, or the next request.
  }
}

std::shared_ptr<ReadPool::Lane> ReadPool::NextLane() {
  const auto foreground = [](const auto& lane) { return lane->priority_ == Priority::kForeground; };
  auto found = std::ranges::find_if(lanes_, [&](const auto& lane) {
    return foreground(lane) && lane->running_ < WidthOf(*lane);
  });
  if (found != lanes_.end()) {
    std::shared_ptr<Lane> lane = *found;
    std::rotate(found, found + 1, lanes_.end());
    return lane;
  }
  // Background lanes go in order, since what was prefetched first is needed first.
  found = std::ranges::find_if_not(lanes_, foreground);
  if (found == lanes_.end()) return nullptr;
  const size_t width = running_ > running_background_ ? 1 : WidthOf(**found);
  return running_background_ < width ? *found : nullptr;
}

void ReadPool::Work() {
  constexpr std::chrono::seconds kLongestIdle{1};
  MutexLock lock(mutex_);
  bool idle_too_long = false;
  while (true) {
    const std::shared_ptr<Lane> lane = NextLane();
    if (lane == nullptr) {
      if (idle_too_long || (stopping_ && lanes_.empty())) break;
      idle_too_long = has_work_.wait_for(mutex_, kLongestIdle) == std::cv_status::timeout;
      continue;
    }
    idle_too_long = false;
    Lane::Job& job = lane->jobs_.front();
    std::shared_ptr<const Task> task = job.task;
    const size_t index = job.next++;
    if (job.next == job.count) lane->jobs_.pop_front();
    if (lane->jobs_.empty()) std::erase(lanes_, lane);
    const size_t background = lane->priority_ == Priority::kBackground ? 1 : 0;
    ++lane->running_;
    ++running_;
    running_background_ += background;
    if (!lanes_.empty()) Staff();

    mutex_.unlock();
    const auto start = std::chrono::steady_clock::now();
    (*task)(index);
    const bool slow = std::chrono::steady_clock::now() - start > kSlowTask;
    task.reset();
    mutex_.lock();

    lane->slow_ = slow;
    --lane->running_;
    --running_;
    running_background_ -= background;
  }
  if (--threads_ == 0) Scratch::Trim();
  if (stopping_) has_work_.notify_all();
}

}  // namespace weightd
