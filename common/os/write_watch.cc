#include "common/os/write_watch.h"

#include <sys/inotify.h>

#include <random>

#include "common/base/text.h"
#include "common/os/settle.h"

namespace weightd {

uint64_t UniqueEra() {
  std::random_device random;
  return std::uniform_int_distribution<uint64_t>(1)(random);
}

WriteWatch::WriteWatch()
    : inotify_(::inotify_init1(IN_CLOEXEC | IN_NONBLOCK)),
      id_(UniqueEra() >> 33 | 1),
      first_id_(id_) {}

std::optional<uint64_t> WriteWatch::Era(const File& file) {
  const std::string path = fmt::format("/proc/self/fd/{}", file.descriptor());
  MutexLock lock(mutex_);
  for (inotify_event event{}; ::read(inotify_.get(), &event, sizeof event) > 0;) {
    // An event was lost, so a watch may have outlived its era.
    if ((event.mask & IN_Q_OVERFLOW) != 0) ++id_;
  }
  // A file keeps its watch's number until the first event, and the next watch gets a new one.
  // Without IN_MASK_ADD, Linux would clear the mask for a moment.
  const int watch =
      ::inotify_add_watch(inotify_.get(), path.c_str(), IN_CLOSE_WRITE | IN_ONESHOT | IN_MASK_ADD);
  if (watch < 0) return std::nullopt;
  return uint64_t{id_} << 32 | watch;
}

bool WriteWatch::WrittenSince(const File& file, uint64_t era) {
  if (MutexLock lock(mutex_); era >> 32 < first_id_ || era >> 32 > id_) return false;
  return ProbeWriters(file.descriptor()) == Writers::kSome || Era(file) != era;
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
