#include "server/policy/eviction_policy.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <random>
#include <set>

#include "common/base/bytes.h"

namespace weightd {
namespace {

// A cache with room for 100 segments of one size.
class PolicyInCache : public testing::Test {
 protected:
  static constexpr uint64_t kRoom = 100;

  // Holds a segment, and tells whether that took a load.
  bool Hold(uint64_t id, double reload_cost = 1) {
    if (resident_.contains(id)) {
      policy_.Hold(id);
      return false;
    }
    if (resident_.size() == kRoom) Remove(policy_.Victim().value());
    resident_.insert(id);
    policy_.Add(id, kGiB, reload_cost);
    return true;
  }

  void Remove(uint64_t id) {
    policy_.Remove(id);
    resident_.erase(id);
  }

  // Uses `count` segments in turn, and counts the loads.
  int Stream(uint64_t first, uint64_t count, double reload_cost = 1) {
    int loads = 0;
    for (uint64_t id = first; id < first + count; ++id) {
      loads += Hold(id, reload_cost);
      policy_.Release(id);
    }
    return loads;
  }

  EvictionPolicy policy_{kRoom * kGiB};
  std::set<uint64_t> resident_;
};

TEST_F(PolicyInCache, AScanLeavesWhatWasUsedTwice) {
  Stream(0, 45);
  Stream(0, 45);
  Stream(1000, 4 * kRoom);
  EXPECT_EQ(Stream(0, 45), 0);
}

TEST_F(PolicyInCache, HoldingASegmentForEachOfItsTensorsIsOneUse) {
  Stream(0, 45);
  Stream(0, 45);
  for (uint64_t id = 1000; id < 1000 + 4 * kRoom; ++id) {
    for (int tensor = 0; tensor < 50; ++tensor) Stream(id, 1);
  }
  EXPECT_EQ(Stream(0, 45), 0);
}

TEST_F(PolicyInCache, ALoopReloadsLittleMoreThanItsExcess) {
  Stream(0, 110);
  for (int round = 0; round < 30; ++round) EXPECT_LE(Stream(0, 110), 11) << round;
}

TEST_F(PolicyInCache, WhatIsCostlyToReloadStays) {
  Stream(0, 60, 4);
  Stream(60, 60);
  for (int round = 0; round < 30; ++round) {
    EXPECT_EQ(Stream(0, 60, 4), 0) << round;
    Stream(60, 60);
  }
}

TEST_F(PolicyInCache, ANewWorkingSetReplacesOneThatWasPopular) {
  for (int round = 0; round < 100; ++round) Stream(0, 90);
  for (int round = 0; round < 3; ++round) Stream(1000, 90);
  EXPECT_EQ(Stream(1000, 90), 0);
}

TEST_F(PolicyInCache, EvictionsOnRequestDoNotUseUpTheResistanceToScans) {
  for (int round = 0; round < 5; ++round) {
    Stream(0, 45);
    for (uint64_t id = 0; id < 45; ++id) Remove(id);
  }
  Stream(0, 45);
  Stream(1000, 4 * kRoom);
  EXPECT_EQ(Stream(0, 45), 0);
}

TEST_F(PolicyInCache, HistoryIsBounded) {
  Stream(0, 3 * EvictionPolicy::kHistory);
  EXPECT_LE(policy_.remembered(), EvictionPolicy::kHistory + kRoom);
}

TEST(EvictionPolicy, NamesAnIdleSegmentWheneverThereIsOne) {
  enum class State { kHeld, kIdle };
  for (const uint64_t budget : {uint64_t{0}, 10 * kGiB, UINT64_MAX}) {
    std::mt19937_64 random(budget);
    EvictionPolicy policy(budget);
    std::map<uint64_t, State> resident;
    const auto remove = [&](uint64_t id) {
      policy.Remove(id);
      resident.erase(id);
    };
    for (int step = 0; step < 30'000; ++step) {
      const uint64_t id = random() % 12;
      if (!resident.contains(id)) {
        // Segments may be empty, and may come back with another size or cost.
        policy.Add(id, (id + (random() % 8 == 0)) % 4 * kGiB, 1 + random() % 3);
        resident[id] = State::kHeld;
      } else if (random() % 8 == 0) {
        remove(id);
      } else if (resident[id] == State::kIdle) {
        policy.Hold(id);
        resident[id] = State::kHeld;
      } else {
        policy.Release(id);
        resident[id] = State::kIdle;
      }

      const std::optional<uint64_t> victim = policy.Victim();
      const auto is_idle = [](const auto& entry) { return entry.second == State::kIdle; };
      ASSERT_EQ(victim.has_value(), std::ranges::any_of(resident, is_idle)) << step;
      if (!victim) continue;
      ASSERT_EQ(resident.at(*victim), State::kIdle) << step;
      if (random() % 4 == 0) remove(*victim);
    }
  }
}

}  // namespace
}  // namespace weightd
