// Tells whether a writer has had a file, for files whose stamps do not. Owns one inotify instance.
// Thread-safe.
//
// An era is a number for a stretch of a file's life in which no writer let go of it. Linux reports
// that before it stops counting the writer, so two looks that each find no writer (ProbeWriters)
// and then the same era have the same bytes.
#pragma once

#include <cstdint>
#include <optional>
#include <set>

#include "common/base/mutex.h"
#include "common/os/file.h"

namespace weightd {

// An era that no other look has.
uint64_t UniqueEra();

class WriteWatch {
 public:
  WriteWatch();

  // Nothing where a watch is not permitted, or the user's watches have run out.
  std::optional<uint64_t> Era(const File& file);

  // Whether a writer has the file or has had it since. False for an era from anywhere else.
  bool WrittenSince(const File& file, uint64_t era);

  // Stamps miss one change: a rewrite with restored times, if a change of links follows it. A guard
  // on the file sees that. It is 0 where none can be set, and lapses after some thousand others.
  uint64_t Guard(const File& file);
  // Whether the stamps have moved from `guarded`, and the guard saw a write.
  bool RewrittenSince(const File& file, const FileIdentity& guarded, uint64_t guard);

  // For a takeover. The descriptor is negative if there is no instance.
  int descriptor() const;
  uint32_t id() const;
  void Inherit(UniqueFd descriptor, uint32_t id);

 private:
  std::optional<uint64_t> Watch(const File& file, uint32_t events);
  bool IsOurs(uint64_t era) const;

  mutable Mutex mutex_;
  UniqueFd inotify_ ABSL_GUARDED_BY(mutex_);
  uint32_t id_ ABSL_GUARDED_BY(mutex_);  // The upper half of each era.
  uint32_t first_id_ ABSL_GUARDED_BY(mutex_);
  std::set<int> guards_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace weightd
