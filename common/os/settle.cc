#include "common/os/settle.h"

#include <fcntl.h>
#include <linux/fiemap.h>
#include <linux/fs.h>
#include <linux/magic.h>
#include <sys/ioctl.h>
#include <sys/vfs.h>

#include <cerrno>
#include <chrono>
#include <csignal>
#include <limits>
#include <thread>

#include "common/base/text.h"
#include "common/os/sealed_file.h"

namespace weightd {
namespace {

using std::chrono::nanoseconds;
using Clock = std::chrono::steady_clock;

constexpr std::chrono::seconds kQuiet{1};
constexpr std::chrono::seconds kLongestWait{10};

// 0 if it cannot be told.
uint32_t FileSystemOf(const File& file) {
  struct statfs system{};
  return ::fstatfs(file.descriptor(), &system) == 0 ? system.f_type : 0;
}

// Such a file system refuses leases for reasons of its own, and has writers elsewhere.
bool IsRemote(uint32_t system) {
  return system == NFS_SUPER_MAGIC || system == CIFS_SUPER_MAGIC || system == SMB2_SUPER_MAGIC;
}

// Only a file system that writes pages back needs to learn that one is dirty, and stamps it then.
WriteTrace WriteTraceOn(uint32_t system, const File& file) {
  if (system == TMPFS_MAGIC || system == RAMFS_MAGIC || system == HUGETLBFS_MAGIC) {
    // Linux does not count a memfd's maker as a writer.
    return file.identity().links == 0 ? WriteTrace::kNothing : WriteTrace::kClose;
  }
  if (system != OVERLAYFS_SUPER_MAGIC) return WriteTrace::kStamp;
  // An overlay hides what lies below, but only a disk has extents. A mapping holds the file below,
  // so the overlay's own file may be closed before the last write.
  fiemap extents{.fm_length = 1};
  return ::ioctl(file.descriptor(), FS_IOC_FIEMAP, &extents) == 0 ? WriteTrace::kStamp
                                                                  : WriteTrace::kNothing;
}

// A writer may go on changing bytes under the stamp that it got long ago.
void EndStampedWrites(const File& file) {
  // Waits for the lock that a write() in progress holds. Past the end it fails, and moves nothing.
  ::lseek(file.descriptor(), std::numeric_limits<off_t>::max(), SEEK_DATA);
  // Writing a page back protects it again, so that the next write through a mapping is stamped.
  ::fdatasync(file.descriptor());
}

// By the coarse clock that Linux stamps files with.
nanoseconds Age(const FileIdentity& identity) {
  timespec now{};
  ::clock_gettime(CLOCK_REALTIME_COARSE, &now);
  return std::chrono::seconds(now.tv_sec) + nanoseconds(now.tv_nsec - identity.changed_ns);
}

}  // namespace

// Linux grants a read lease only while nobody has the file open, or mapped, for writing.
Writers ProbeWriters(int fd) {
  // A writer that arrives during the lease raises a signal. SIGURG is ignored; SIGIO would kill.
  if (::fcntl(fd, F_SETSIG, SIGURG) != 0) return Writers::kUnknown;
  if (::fcntl(fd, F_SETLEASE, F_RDLCK) != 0) {
    return errno == EAGAIN ? Writers::kSome : Writers::kUnknown;
  }
  ::fcntl(fd, F_SETLEASE, F_UNLCK);
  return Writers::kNone;
}

WriteTrace WriteTraceOf(const File& file) { return WriteTraceOn(FileSystemOf(file), file); }

StatusOr<SettledFile> Settle(std::shared_ptr<const File> file,
                             absl::FunctionRef<bool()> keep_waiting, Writers reported) {
  if (IsSealed(file->descriptor())) return SettledFile{.file = std::move(file)};
  const uint32_t system = FileSystemOf(*file);
  if (IsRemote(system)) reported = Writers::kUnknown;
  const Clock::time_point start = Clock::now();
  Clock::time_point last_change = start;
  while (true) {
    const Writers writers = IsRemote(system) ? Writers::kUnknown : ProbeWriters(file->descriptor());
    WEIGHTD_ASSIGN_OR_RETURN(const FileIdentity now, file->CurrentIdentity());
    if (now != file->identity()) {
      WEIGHTD_ASSIGN_OR_RETURN(file, file->Refresh());
      last_change = Clock::now();
    } else {
      // With no writer, it is enough that the next write would get a later stamp.
      const bool fine_stamps = nanoseconds(now.changed_ns) % kQuiet != nanoseconds(0);
      const nanoseconds needed = writers == Writers::kNone && fine_stamps ? nanoseconds(0) : kQuiet;
      // The second test is for stamps from a clock that runs ahead of ours.
      if (Age(now) > needed || Clock::now() - last_change > kQuiet) {
        SettledFile settled{.file = file,
                            .writers = writers == Writers::kUnknown ? reported : writers,
                            .trace = WriteTraceOn(system, *file)};
        if (settled.writers == Writers::kSome) EndStampedWrites(*file);
        return settled;
      }
    }
    if (Clock::now() - start > kLongestWait) {
      return ChangedError("{} is still being written; open it once it is complete",
                          Quote(file->name()));
    }
    if (!keep_waiting()) return InterruptedError("the request was cancelled");
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

}  // namespace weightd
