#include "server/loader/read_pool.h"

#include <gtest/gtest.h>

#include <latch>
#include <string>
#include <thread>

namespace weightd {
namespace {

auto NewLane(Priority priority = Priority::kForeground) {
  return std::make_shared<ReadPool::Lane>(priority);
}

// The order in which a pool of one thread runs what `submit` gives it, one letter for each task.
template <typename Submit>
std::string Order(Submit submit) {
  std::string order;
  std::latch submitted(1);
  {
    ReadPool pool({1}, 1);
    pool.Submit(NewLane(), 1, [&](size_t) { submitted.wait(); });
    submit(pool, [&](char letter) { return [&order, letter](size_t) { order += letter; }; });
    submitted.count_down();
  }
  return order;
}

TEST(ReadPool, RequestsTakeTurnsAndPrefetchesComeLastInOrder) {
  EXPECT_EQ(Order([](ReadPool& pool, auto task) {
              pool.Submit(NewLane(Priority::kBackground), 2, task('x'));
              pool.Submit(NewLane(Priority::kBackground), 2, task('y'));
              pool.Submit(NewLane(), 4, task('a'));
              pool.Submit(NewLane(), 2, task('b'));
            }),
            "ababaaxxyy");
}

TEST(ReadPool, APromotedPrefetchOvertakesTheOthers) {
  EXPECT_EQ(Order([](ReadPool& pool, auto task) {
              const auto wanted = NewLane(Priority::kBackground);
              pool.Submit(NewLane(Priority::kBackground), 2, task('x'));
              pool.Submit(wanted, 2, task('y'));
              pool.Promote(*wanted);
            }),
            "yyxx");
}

TEST(ReadPool, ADetachedJobRunsThoughItsLaneHangs) {
  std::latch detached_ran(3);
  ReadPool pool({1}, 2);
  const auto lane = NewLane();
  pool.Submit(lane, 2, [&](size_t) { detached_ran.wait(); });
  pool.Detach(lane, pool.Submit(lane, 3, [&](size_t) { detached_ran.count_down(); }));
  detached_ran.wait();
  EXPECT_TRUE(detached_ran.try_wait());
}

TEST(ReadPool, ALaneWidensOnceItsTasksMostlyWait) {
  std::latch together(4);
  ReadPool pool({.usual = 1, .when_waiting = 4}, 8);
  pool.Submit(NewLane(), 5, [&](size_t index) {
    if (index == 0) return std::this_thread::sleep_for(10 * ReadPool::kLongWait);
    together.arrive_and_wait();
  });
  together.wait();
  EXPECT_TRUE(together.try_wait());
}

TEST(ReadPool, ALaneNarrowsWhileThePoolMakesWay) {
  std::atomic<int> running = 0;
  std::atomic<int> overlaps = 0;
  std::latch first_pair(2);
  {
    ReadPool pool({.usual = 2, .when_making_way = 1}, 8);
    pool.Submit(NewLane(), 102, [&](size_t index) {
      pool.MakeWay();
      if (index < 2) return first_pair.arrive_and_wait();
      if (++running > 1) ++overlaps;
      std::this_thread::sleep_for(std::chrono::microseconds(200));
      --running;
    });
  }
  // A thread that is held up for a while rightly widens the lane again.
  EXPECT_LT(overlaps, 50);
}

TEST(ReadPool, ALaneThatHangsLeavesThreadsForTheOthers) {
  std::latch others_ran(2);
  std::atomic<int> finished = 0;
  {
    ReadPool pool({2}, 8);
    pool.Submit(NewLane(), 100, [&](size_t) {
      others_ran.wait();
      ++finished;
    });
    pool.Submit(NewLane(), 1, [&](size_t) { others_ran.count_down(); });
    pool.Submit(NewLane(Priority::kBackground), 1, [&](size_t) { others_ran.count_down(); });
    others_ran.wait();
  }
  EXPECT_EQ(finished, 100);
}

TEST(ReadPool, APrefetchThatHangsDoesNotStopAnother) {
  std::latch other_ran(1);
  std::atomic<int> started = 0;
  ReadPool pool({2}, 16);
  const auto dead_mount = std::make_shared<ReadPool::Team>();
  for (int segment = 0; segment < 8; ++segment) {
    pool.Submit(std::make_shared<ReadPool::Lane>(Priority::kBackground, dead_mount), 4,
                [&](size_t) {
                  ++started;
                  other_ran.wait();
                });
  }
  pool.Submit(NewLane(Priority::kBackground), 1, [&](size_t) {
    EXPECT_EQ(started, 2);
    other_ran.count_down();
  });
  other_ran.wait();
}

TEST(ReadPool, ManyLanesThatHangLeaveThreadsForTheOthers) {
  std::latch other_ran(1);
  std::atomic<int> finished = 0;
  {
    ReadPool pool({8}, 32);
    for (int request = 0; request < 8; ++request) {
      std::atomic<bool> began = false;
      pool.Submit(NewLane(), 8, [&](size_t index) {
        if (index == 0) began = true;
        other_ran.wait();
        ++finished;
      });
      do {
        std::this_thread::sleep_for(std::chrono::milliseconds(10));
      } while (!began);
    }
    pool.Submit(NewLane(), 1, [&](size_t) { other_ran.count_down(); });
  }
  EXPECT_EQ(finished, 64);
}

}  // namespace
}  // namespace weightd
