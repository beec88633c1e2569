#include "common/os/file.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <cerrno>
#include <chrono>
#include <thread>

#include "common/base/text.h"

namespace weightd {
namespace {

int64_t Nanoseconds(const timespec& time) {
  // Unsigned, because a stamp past the year 2262 may wrap but must not be undefined.
  return static_cast<int64_t>(static_cast<uint64_t>(time.tv_sec) * 1'000'000'000 + time.tv_nsec);
}

const char* KindOf(mode_t mode) {
  if (S_ISDIR(mode)) return "a folder";
  if (S_ISFIFO(mode)) return "a FIFO";
  if (S_ISSOCK(mode)) return "a socket";
  return S_ISCHR(mode) || S_ISBLK(mode) ? "a device" : "a special file";
}

StatusOr<FileIdentity> IdentityOf(const struct stat& stats, const std::string& name) {
  if (!S_ISREG(stats.st_mode)) {
    return ArgumentError("{} is {}, not a regular file; save the checkpoint to a file first",
                         Quote(name), KindOf(stats.st_mode));
  }
  return FileIdentity{.device = stats.st_dev,
                      .inode = stats.st_ino,
                      .size = static_cast<uint64_t>(stats.st_size),
                      .modified_ns = Nanoseconds(stats.st_mtim),
                      .changed_ns = Nanoseconds(stats.st_ctim),
                      .links = stats.st_nlink};
}

StatusOr<FileIdentity> IdentityOf(int fd, const std::string& name) {
  struct stat stats{};
  if (::fstat(fd, &stats) != 0) return ErrnoError(errno, Quote(name));
  return IdentityOf(stats, name);
}

}  // namespace

bool FileIdentity::SameBytesAs(const FileIdentity& later) const {
  return device == later.device && inode == later.inode && size == later.size &&
         modified_ns == later.modified_ns &&
         (changed_ns == later.changed_ns || links != later.links);
}

File::File(UniqueFd fd, std::string name, const FileIdentity& identity)
    : fd_(std::move(fd)),
      name_(std::move(name)),
      identity_(identity),
      accepted_changed_ns_(identity.changed_ns),
      accepted_links_(identity.links) {}

StatusOr<FileIdentity> IdentityAt(const std::filesystem::path& path) {
  const std::string& name = path.native();
  if (name.find('\0') != std::string::npos) {
    return ArgumentError("{} is not a path: it holds a NUL byte", Quote(name));
  }
  struct stat stats{};
  if (::stat(name.c_str(), &stats) != 0) return ErrnoError(errno, Quote(name));
  return IdentityOf(stats, name);
}

StatusOr<std::shared_ptr<const File>> File::Open(const std::filesystem::path& path) {
  WEIGHTD_RETURN_IF_ERROR(IdentityAt(path).status());
  const std::string& name = path.native();
  UniqueFd fd(::open(name.c_str(), O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK));
  if (!fd.valid()) return ErrnoError(errno, Quote(name));
  WEIGHTD_ASSIGN_OR_RETURN(const FileIdentity identity, IdentityOf(fd.get(), name));
  return std::make_shared<const File>(std::move(fd), name, identity);
}

StatusOr<std::shared_ptr<const File>> File::Adopt(UniqueFd fd, std::string name) {
  WEIGHTD_ASSIGN_OR_RETURN(const FileIdentity identity, IdentityOf(fd.get(), name));
  if (char first = 0; TEMP_FAILURE_RETRY(::pread(fd.get(), &first, 1, 0)) < 0) {
    if (errno != EBADF) return ErrnoError(errno, Quote(name));
    return PermissionError("{}: the descriptor cannot be read; open the file with O_RDONLY",
                           Quote(name));
  }
  return std::make_shared<const File>(std::move(fd), std::move(name), identity);
}

StatusOr<std::shared_ptr<const File>> File::Refresh() const {
  UniqueFd copy(::fcntl(fd_.get(), F_DUPFD_CLOEXEC, 0));
  if (!copy.valid()) return ErrnoError(errno, Quote(name_));
  return Adopt(std::move(copy), name_);
}

UniqueFd File::Reopen(int flags) const {
  return UniqueFd(
      ::open(fmt::format("/proc/self/fd/{}", fd_.get()).c_str(), O_RDONLY | O_CLOEXEC | flags));
}

Status File::ReadAt(uint64_t offset, MutableBytes out) const {
  while (!out.empty()) {
    const ssize_t count =
        TEMP_FAILURE_RETRY(::pread(fd_.get(), out.data(), out.size(), static_cast<off_t>(offset)));
    if (count < 0) return ErrnoError(errno, "reading " + Quote(name_));
    if (count == 0 && offset < size()) return Changed();
    if (count == 0) {
      return CorruptError("{} is truncated: it has {} bytes, and {} are needed; download it again",
                          Quote(name_), size(), offset + out.size());
    }
    offset += count;
    out = out.subspan(count);
  }
  return OkStatus();
}

StatusOr<std::string> File::ReadString(uint64_t offset, uint64_t length) const {
  std::string text(length, '\0');
  WEIGHTD_RETURN_IF_ERROR(ReadAt(offset, std::as_writable_bytes(std::span(text))));
  return text;
}

StatusOr<FileIdentity> File::CurrentIdentity() const { return IdentityOf(fd_.get(), name_); }

Status File::CheckUnchanged() const {
  const auto accepted = [this] {
    FileIdentity identity = identity_;
    identity.links = accepted_links_;
    identity.changed_ns = accepted_changed_ns_;
    return identity;
  };
  WEIGHTD_ASSIGN_OR_RETURN(FileIdentity now, CurrentIdentity());
  if (now == accepted()) return OkStatus();
  // Linux moves ctime and the link count one after the other, so look again once both have moved.
  std::this_thread::sleep_for(std::chrono::milliseconds(2));
  WEIGHTD_ASSIGN_OR_RETURN(now, CurrentIdentity());
  if (!accepted().SameBytesAs(now)) return Changed();
  accepted_changed_ns_ = now.changed_ns;
  accepted_links_ = now.links;
  return OkStatus();
}

Status File::Changed() const {
  return ChangedError("{} changed after it was opened; open it again once it is fully written",
                      Quote(name_));
}

}  // namespace weightd
