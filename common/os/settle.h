// Linux stamps a file before a write copies, and a mapped writer only once a page, so bytes can
// change under one identity. A file is settled when that can no longer happen.
#pragma once

#include <memory>

#include "absl/functional/function_ref.h"
#include "common/os/file.h"

namespace weightd {

enum class Writers { kUnknown, kNone, kSome };

// Whether anybody has the file open, or mapped, for writing. Only its owner and a process with
// CAP_LEASE can tell. On a network file system the answer means nothing. Of two probes of one open
// file description, the first to end resets the other's signal to SIGIO.
Writers ProbeWriters(int fd);

// What a write through a shared mapping leaves behind.
enum class WriteTrace {
  kStamp,
  kClose,  // Only that a writer came and went: see write_watch.h.
  kNothing,
};

WriteTrace WriteTraceOf(const File& file);

struct SettledFile {
  std::shared_ptr<const File> file;  // The version that it settled on.
  Writers writers = Writers::kNone;  // Any that remain have been quiet for a second.
  WriteTrace trace = WriteTrace::kStamp;
};

// Returns at once for a file that was closed a few milliseconds ago or earlier. Gives ChangedError
// for one that keeps changing, and InterruptedError once `keep_waiting` says no. `reported` is from
// another process's probe, and counts where ours is not permitted.
StatusOr<SettledFile> Settle(std::shared_ptr<const File> file,
                             absl::FunctionRef<bool()> keep_waiting,
                             Writers reported = Writers::kUnknown);

}  // namespace weightd
