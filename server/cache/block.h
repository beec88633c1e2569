// One allocation in a cache, and what is known about it. Guarded by that cache's mutex.
#pragma once

#include <chrono>
#include <cstdint>
#include <deque>
#include <list>
#include <memory>
#include <optional>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "server/loader/load.h"

namespace weightd {

using Clock = std::chrono::steady_clock;

// On whose behalf a lease is held.
struct Holder {
  enum class Kind { kSession, kDaemon };

  Kind kind = Kind::kDaemon;
  std::string description;  // "pid 4242 (uid 1000)".
};

struct Block {
  enum class Standing {
    kHeld,     // Leased or loading. Never evicted.
    kAwaited,  // Prefetched and not yet used. Evicted last, and never for another prefetch.
    kIdle,
    kGone,
  };

  // Constant.
  uint64_t policy_id = 0;
  uint64_t nbytes = 0;
  uint64_t footprint = 0;
  uint64_t domain = 0;
  size_t origin = 0;
  std::string label;

  // It is loading while `load` is set, and then resident (`memory`), failed (`error`) or found to
  // equal another block (`twin`), which takes over its leases.
  std::shared_ptr<Load> load;
  std::unique_ptr<SegmentMemory> memory;
  Status error;
  std::shared_ptr<Block> twin;

  std::deque<SegmentId> ids;              // Every segment known to have these bytes.
  std::optional<SegmentId> abandoned_id;  // What it was to be, until its load has stopped.
  uint64_t fingerprint = 0;
  absl::flat_hash_map<std::shared_ptr<const Holder>, uint32_t> lease_counts;
  uint32_t sessions = 0;  // The holders of that kind.
  bool awaited = false;

  Standing standing = Standing::kGone;
  Clock::time_point unheld_since;
  std::list<Block*>::iterator unheld_position;
};

}  // namespace weightd
