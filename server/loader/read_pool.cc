#include "server/loader/read_pool.h"

#include <algorithm>
#include <ctime>
#include <system_error>
#include <thread>

#include "common/os/scratch.h"

namespace weightd {
namespace {

using Clock = std::chrono::steady_clock;

std::chrono::nanoseconds ThreadTime() {
  timespec time{};
  ::clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

// Longer than taking turns at a processor would explain.
bool MostlyWaits(const auto& task) {
  const auto [start, worked] = std::pair(Clock::now(), ThreadTime());
  task();
  const auto took = Clock::now() - start;
  return took > ReadPool::kLongWait && took > 8 * (ThreadTime() - worked);
}

}  // namespace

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
  if (lane->priority_ == Priority::kBackground) lane->team_->is_prefetch_ = true;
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

void ReadPool::MakeWay() {
  MutexLock lock(mutex_);
  if (running_ != 0) making_way_until_ = Clock::now() + kMakingWay;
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

size_t ReadPool::WidthOf(const Lane& lane) const {
  // So many threads are busy only when they hang. The rest must last for many more requests.
  if (running_ > total_threads_ / 2) return 1;
  if (lane.team_->waits_) return width_.when_waiting;
  return Clock::now() < making_way_until_ ? width_.when_making_way : width_.usual;
}

ReadPool::Lanes::iterator ReadPool::NextLane() {
  const auto foreground = [](const auto& lane) { return lane->priority_ == Priority::kForeground; };
  auto found = std::ranges::find_if(lanes_, [&](const auto& lane) WEIGHTD_LOCKED {
    return foreground(lane) && lane->running_ < WidthOf(*lane);
  });
  if (found != lanes_.end()) return found;
  const auto hangs = [long_ago = Clock::now() - kHung](const Team& team) {
    return team.running_ != 0 && team.moved_ < long_ago;
  };
  // Background lanes go in order, since what was prefetched first is needed first.
  found = std::ranges::find_if(
      lanes_, [&](const auto& lane) { return !foreground(lane) && !hangs(*lane->team_); });
  if (found == lanes_.end()) return found;
  size_t requests = 0;
  size_t prefetches = 0;
  for (const Team* team : busy_teams_) {
    if (!hangs(*team)) (team->is_prefetch_ ? prefetches : requests) += team->running_;
  }
  return prefetches < (requests != 0 ? 1 : WidthOf(**found)) ? found : lanes_.end();
}

void ReadPool::Work() {
  constexpr std::chrono::seconds kLongestIdle{1};
  MutexLock lock(mutex_);
  bool idle_too_long = false;
  while (true) {
    if (const auto next = NextLane(); next != lanes_.end()) {
      RunNextTask(next);
      idle_too_long = false;
      continue;
    }
    // While work waits, one thread stays to see whether what it waits for hangs.
    const bool on_watch = !lanes_.empty() && threads_ == running_ + 1;
    if ((idle_too_long && !on_watch) || (stopping_ && lanes_.empty())) break;
    idle_too_long = has_work_.wait_for(mutex_, kLongestIdle) == std::cv_status::timeout;
  }
  if (--threads_ == 0) Scratch::Trim();
  if (stopping_) has_work_.notify_all();
}

void ReadPool::RunNextTask(const Lanes::iterator& next) {
  // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): its place in `lanes_` may go.
  const std::shared_ptr<Lane> lane = *next;
  Team& team = *lane->team_;
  if (lane->priority_ == Priority::kForeground) std::rotate(next, next + 1, lanes_.end());
  Lane::Job& job = lane->jobs_.front();
  std::shared_ptr<const Task> task = job.task;
  const size_t index = job.next++;
  if (job.next == job.count) lane->jobs_.pop_front();
  if (lane->jobs_.empty()) std::erase(lanes_, lane);
  ++lane->running_;
  ++running_;
  if (team.running_++ == 0) busy_teams_.push_back(&team);
  team.moved_ = Clock::now();
  if (running_ == threads_ ? !lanes_.empty() : NextLane() != lanes_.end()) Staff();

  mutex_.unlock();
  const bool waited = MostlyWaits([&] { (*task)(index); });
  task.reset();
  mutex_.lock();

  team.waits_ = waited;
  team.moved_ = Clock::now();
  if (--team.running_ == 0) std::erase(busy_teams_, &team);
  --lane->running_;
  --running_;
}

}  // namespace weightd
