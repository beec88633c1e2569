#include "common/writers/staging.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <random>

#include "common/base/text.h"
#include "common/os/folder.h"

namespace weightd {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kStagingPrefix = ".weightd-partial-";
constexpr std::string_view kLockName = ".weightd-lock";

// What the old file's group could do must not pass to another group.
void KeepGroup(int fd, const struct stat& old) {
  struct stat made{};
  if (::fstat(fd, &made) != 0 || made.st_gid == old.st_gid) return;
  if (::fchown(fd, static_cast<uid_t>(-1), old.st_gid) == 0) return;
  const mode_t as_others = (made.st_mode & S_IRWXO) << 3;
  ::fchmod(fd, made.st_mode & (S_IRWXU | as_others | S_IRWXO));
}

}  // namespace

StatusOr<std::unique_ptr<Staging>> Staging::Begin(const fs::path& folder) {
  // Absolute, since the caller's code runs between the steps and may change directory.
  std::error_code error;
  const fs::path absolute = fs::absolute(folder.empty() ? "." : folder, error);
  if (error) return ErrnoError(error.value(), Quote(folder.native()));
  WEIGHTD_ASSIGN_OR_RETURN(const LockFile lock, LockFile::Acquire(absolute / kLockName));
  WEIGHTD_ASSIGN_OR_RETURN(const std::vector<std::string> names, ListNames(absolute));
  for (const std::string& name : names) {
    if (name.starts_with(kStagingPrefix) && LockFile::IsFree(absolute / name / kLockName)) {
      Discard(absolute / name);
    }
  }
  const fs::path path = absolute / UniqueName(kStagingPrefix);
  if (::mkdir(path.c_str(), 0777) != 0) {
    return ErrnoError(errno, "writing in " + Quote(absolute.native()));
  }
  StatusOr<LockFile> in_use = LockFile::Acquire(path / kLockName);
  if (!in_use.ok()) {
    Discard(path);
    return in_use.status();
  }
  return std::make_unique<Staging>(absolute, path, *std::move(in_use));
}

Staging::Staging(fs::path folder, fs::path path, LockFile in_use)
    : folder_(std::move(folder)), path_(std::move(path)), in_use_(std::move(in_use)) {}

Staging::~Staging() {
  in_use_.reset();  // NFS cannot remove a folder while a file in it is open.
  Discard(path_);
}

StatusOr<OutputFile> Staging::Create(const std::string& name,
                                     const std::string& predecessor) const {
  const fs::path target = folder_ / name;
  struct stat old{};
  bool replaces = ::stat(target.c_str(), &old) == 0;
  if (replaces && !S_ISREG(old.st_mode)) {
    return ArgumentError("{} exists and is not a regular file; write somewhere else",
                         Quote(target.native()));
  }
  if (!replaces && !predecessor.empty())
    replaces = ::stat((folder_ / predecessor).c_str(), &old) == 0;
  const fs::path staged = path_ / name;
  if (name.find('/') != std::string::npos) {
    WEIGHTD_RETURN_IF_ERROR(CreateFolders(staged.parent_path()));
  }
  const mode_t mode = replaces ? (old.st_mode & 0666) | 0600 : 0666;
  UniqueFd fd(::open(staged.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode));
  if (!fd.valid()) return ErrnoError(errno, "writing " + Quote(target.native()));
  if (replaces) KeepGroup(fd.get(), old);
  return OutputFile(std::move(fd), target);
}

Status Staging::Write(const std::string& name, const Content& content,
                      const WriteProgress& progress) const {
  WEIGHTD_ASSIGN_OR_RETURN(OutputFile file, Create(name));
  WEIGHTD_RETURN_IF_ERROR(file.Append(content, progress));
  return file.Finish();
}

StatusOr<LockFile> Staging::LockFolder() const { return LockFile::Acquire(folder_ / kLockName); }

Status Staging::Publish(const std::string& name) const {
  WEIGHTD_RETURN_IF_ERROR(Rename(path_ / name, folder_ / name));
  return Sync(folder_);
}

Status Staging::Detach(const fs::path& new_path) {
  in_use_.reset();
  WEIGHTD_RETURN_IF_ERROR(Sync(path_));
  return Rename(path_, new_path);
}

Status Rename(const fs::path& from, const fs::path& to) {
  if (std::rename(from.c_str(), to.c_str()) == 0) return OkStatus();
  return ErrnoError(errno, "putting " + Quote(to.native()) + " in place");
}

Status Sync(const fs::path& file_or_folder) {
  const UniqueFd fd(::open(file_or_folder.c_str(), O_RDONLY | O_CLOEXEC));
  // EINVAL is from a file system that has nothing to sync, as some have for folders.
  if (fd.valid() && (::fsync(fd.get()) == 0 || errno == EINVAL)) return OkStatus();
  return ErrnoError(errno, "syncing " + Quote(file_or_folder.native()));
}

Status CreateFolders(const fs::path& folder) {
  std::error_code error;
  if (folder.empty() || fs::is_directory(folder, error)) return OkStatus();
  const fs::path parent = folder.parent_path();
  WEIGHTD_RETURN_IF_ERROR(CreateFolders(parent));
  fs::create_directory(folder, error);
  if (error) return ErrnoError(error.value(), "making the folder " + Quote(folder.native()));
  return Sync(parent.empty() ? "." : parent);
}

void Discard(const fs::path& path) {
  std::error_code ignored;
  fs::remove_all(path, ignored);
}

std::string UniqueName(std::string_view prefix) {
  std::random_device random;
  return fmt::format("{}{:08x}{:08x}", prefix, random(), random());
}

}  // namespace weightd
