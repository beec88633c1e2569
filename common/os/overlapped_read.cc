#include "common/os/overlapped_read.h"

#include <linux/aio_abi.h>
#include <linux/magic.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <cerrno>

namespace weightd {
namespace {

// Linux's own AIO, which the default container profiles allow, unlike io_uring. One read at a time.
class AioContext {
 public:
  AioContext() { ::syscall(SYS_io_setup, 1, &context_); }
  ~AioContext() { Destroy(); }
  AioContext(const AioContext&) = delete;
  AioContext& operator=(const AioContext&) = delete;

  // Fails too where the context was refused.
  bool Start(int fd, uint64_t offset, MutableBytes out) const {
    iocb request{.aio_lio_opcode = IOCB_CMD_PREAD,
                 .aio_fildes = static_cast<uint32_t>(fd),
                 .aio_buf = reinterpret_cast<uintptr_t>(out.data()),
                 .aio_nbytes = out.size(),
                 .aio_offset = static_cast<int64_t>(offset)};
    iocb* requests = &request;
    return ::syscall(SYS_io_submit, context_, 1, &requests) == 1;
  }

  ssize_t Wait() {
    io_event event{};
    if (TEMP_FAILURE_RETRY(::syscall(SYS_io_getevents, context_, 1, 1, &event, nullptr)) == 1) {
      return event.res;
    }
    Destroy();  // Which waits, so that the read cannot land in a buffer that has moved on.
    return -1;
  }

 private:
  void Destroy() {
    if (context_ != 0) ::syscall(SYS_io_destroy, context_);
    context_ = 0;
  }

  aio_context_t context_ = 0;
};

// A process cannot exit before its AIO has ended, which on a dead network mount is never.
bool IsOnLocalDisk(int fd) {
  struct statfs system{};
  return ::fstatfs(fd, &system) == 0 &&
         (system.f_type == EXT4_SUPER_MAGIC || system.f_type == XFS_SUPER_MAGIC ||
          system.f_type == BTRFS_SUPER_MAGIC);
}

}  // namespace

ssize_t ReadOverlapped(int fd, uint64_t offset, MutableBytes out, Preparation& preparation) {
  if (preparation.pending() && IsOnLocalDisk(fd)) {
    thread_local AioContext context;
    if (context.Start(fd, offset, out)) {
      preparation.Finish().IgnoreError();
      return context.Wait();
    }
  }
  return TEMP_FAILURE_RETRY(::pread(fd, out.data(), out.size(), static_cast<off_t>(offset)));
}

}  // namespace weightd
