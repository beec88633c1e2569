// Preloaded into the daemon. A fault is on while a file of its name is in the folder $FAULTS. Reads
// fail only on files with "faulty" in their path, and mostly only past their first page.
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <string>

namespace {

bool IsOn(const char* fault) {
  return ::access((std::string(std::getenv("FAULTS")) + "/" + fault).c_str(), F_OK) == 0;
}

bool IsFaulty(int fd) {
  std::string path(4096, '\0');
  const std::string link = "/proc/self/fd/" + std::to_string(fd);
  return ::readlink(link.c_str(), path.data(), path.size()) > 0 &&
         path.find("faulty") != std::string::npos;
}

int Fail(int error) {
  errno = error;
  return -1;
}

}  // namespace

extern "C" {

ssize_t preadv(int fd, const iovec* parts, int count, off_t offset) {
  while (IsOn("hang-at-header") && IsFaulty(fd)) ::usleep(10'000);
  // The daemon's proof that it may read is one byte.
  while (IsOn("hang-in-header") && parts->iov_len > 1 && IsFaulty(fd)) ::usleep(10'000);
  if (offset + parts->iov_len > 4096 && IsFaulty(fd)) {
    while (IsOn("hang")) ::usleep(10'000);
    if (IsOn("read-error")) return Fail(EIO);
    if (IsOn("short-read")) {
      return ::syscall(SYS_pread64, fd, parts->iov_base, (parts->iov_len + 2) / 3, offset);
    }
  }
  return ::syscall(SYS_preadv, fd, parts, count, offset, 0);
}

ssize_t pread(int fd, void* buffer, size_t size, off_t offset) {
  const iovec part{buffer, size};
  return preadv(fd, &part, 1, offset);
}

void* mmap(void* address, size_t size, int protection, int flags, int fd, off_t offset) noexcept {
  const bool fails = IsOn(fd < 0 ? "anonymous-mmap" : (IsFaulty(fd) ? "no-file-mmap" : "mmap"));
  return reinterpret_cast<void*>(
      fails ? Fail(ENODEV) : ::syscall(SYS_mmap, address, size, protection, flags, fd, offset));
}

int close(int fd) {
  while (IsFaulty(fd) && IsOn("close-hangs")) ::usleep(10'000);
  return static_cast<int>(::syscall(SYS_close, fd));
}

int fallocate(int fd, int mode, off_t offset, off_t length) {
  return IsOn("no-pages") ? Fail(ENOSPC)
                          : static_cast<int>(::syscall(SYS_fallocate, fd, mode, offset, length));
}

ssize_t pwrite(int fd, const void* data, size_t size, off_t offset) {
  return IsOn("no-small-pages") ? Fail(ENOSPC) : ::syscall(SYS_pwrite64, fd, data, size, offset);
}

int memfd_create(const char* name, unsigned flags) noexcept {
  return IsOn("memfd") ? Fail(ENOMEM) : static_cast<int>(::syscall(SYS_memfd_create, name, flags));
}
}
