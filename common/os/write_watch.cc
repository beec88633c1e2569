#include "common/os/write_watch.h"

#include <sys/inotify.h>

#include <random>

#include "common/base/text.h"
#include "common/os/settle.h"

namespace weightd {
namespace {

// Half of the fewest watches that Linux gives a user.
constexpr int kMostGuards = 4096;

int NumberOf(uint64_t era) { return static_cast<int>(static_cast<uint32_t>(era)); }

}  // namespace

uint64_t UniqueEra() {
  std::random_device random;
  return std::uniform_int_distribution<uint64_t>(1)(random);
}

WriteWatch::WriteWatch()
    : inotify_(::inotify_init1(IN_CLOEXEC | IN_NONBLOCK)),
      id_(UniqueEra() >> 33 | 1),
      first_id_(id_) {}

std::optional<uint64_t> WriteWatch::Era(const File& file) { return Watch(file, IN_CLOSE_WRITE); }

bool WriteWatch::WrittenSince(const File& file, uint64_t era) {
  return IsOurs(era) && (ProbeWriters(file.descriptor()) == Writers::kSome || Era(file) != era);
}

uint64_t WriteWatch::Guard(const File& file) {
  const std::optional<uint64_t> guard = Watch(file, IN_MODIFY);
  if (!guard) return 0;
  MutexLock lock(mutex_);
  guards_.insert(NumberOf(*guard));
  if (guards_.size() > kMostGuards) {
    ::inotify_rm_watch(inotify_.get(), guards_.extract(guards_.begin()).value());
  }
  return *guard;
}

bool WriteWatch::RewrittenSince(const File& file, const FileIdentity& guarded, uint64_t guard) {
  if (!IsOurs(guard) || file.CurrentIdentity().value_or(guarded) == guarded) return false;
  // Linux numbers watches in order, so one that lapsed is far behind its successor.
  const int later = NumberOf(Guard(file)) - NumberOf(guard);
  return later > 0 && later < kMostGuards;
}

std::optional<uint64_t> WriteWatch::Watch(const File& file, uint32_t events) {
  // A file keeps its watch's number until the first event, and the next watch gets a new one.
  // Without IN_MASK_ADD, Linux would clear the mask for a moment. It can wait for a dead mount.
  const int watch =
      ::inotify_add_watch(descriptor(), fmt::format("/proc/self/fd/{}", file.descriptor()).c_str(),
                          events | IN_ONESHOT | IN_MASK_ADD);
  if (watch < 0) return std::nullopt;
  MutexLock lock(mutex_);
  for (inotify_event event{}; ::read(inotify_.get(), &event, sizeof event) > 0;) {
    // An event was lost, so a watch may have outlived its era.
    if ((event.mask & IN_Q_OVERFLOW) != 0) ++id_;
  }
  return uint64_t{id_} << 32 | watch;
}

bool WriteWatch::IsOurs(uint64_t era) const {
  MutexLock lock(mutex_);
  return era >> 32 >= first_id_ && era >> 32 <= id_;
}

int WriteWatch::descriptor() const {
  MutexLock lock(mutex_);
  return inotify_.get();
}

uint32_t WriteWatch::id() const {
  MutexLock lock(mutex_);
  return id_;
}

void WriteWatch::Inherit(UniqueFd descriptor, uint32_t id) {
  MutexLock lock(mutex_);
  inotify_ = std::move(descriptor);
  first_id_ = id_ = id;
}

}  // namespace weightd
