// One version of a regular file, open for reading. Reads never map the file, so one that shrinks
// gives an error and not SIGBUS. Thread-safe.
#pragma once

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>

#include "common/base/bytes.h"
#include "common/base/status.h"
#include "common/os/unique_fd.h"

namespace weightd {

// What tells one version of a file from every other. Paths and headers cannot: a fine-tune has
// the header of its base.
struct FileIdentity {
  uint64_t device = 0;
  uint64_t inode = 0;
  uint64_t size = 0;
  int64_t modified_ns = 0;
  int64_t changed_ns = 0;
  uint64_t links = 0;

  bool operator==(const FileIdentity&) const = default;

  // Whether a file that was `*this` and is now `later` has kept its bytes. Deleting it or renaming
  // over it moves ctime together with the link count; ctime alone may be a copy with preserved
  // times.
  bool SameBytesAs(const FileIdentity& later) const;
};

// Of the regular file that `path` leads to now.
StatusOr<FileIdentity> IdentityAt(const std::filesystem::path& path);

class File {
 public:
  // Refuses anything but a regular file, without blocking on a FIFO or opening a device.
  static StatusOr<std::shared_ptr<const File>> Open(const std::filesystem::path& path);

  // Takes a descriptor from someone else, and proves it with a read: an O_PATH descriptor needs no
  // permission, yet reports O_RDONLY. `name` is only for messages.
  static StatusOr<std::shared_ptr<const File>> Adopt(UniqueFd fd, std::string name);

  // The same descriptor as the version that the file is now.
  StatusOr<std::shared_ptr<const File>> Refresh() const;

  // The same inode under an open file description of its own, since flags, leases and their signals
  // belong to that. Not valid where /proc or the permission is missing.
  UniqueFd Reopen(int flags = 0) const;

  const std::string& name() const { return name_; }
  int descriptor() const { return fd_.get(); }
  const FileIdentity& identity() const { return identity_; }
  uint64_t size() const { return identity_.size; }

  // Fills all of `out`, through the page cache. Tensor data goes through PayloadReader instead.
  Status ReadAt(uint64_t offset, MutableBytes out) const;
  StatusOr<std::string> ReadString(uint64_t offset, uint64_t length) const;

  StatusOr<FileIdentity> CurrentIdentity() const;

  // Bytes read before an OK from this call are of the version that was opened.
  Status CheckUnchanged() const;
  Status Changed() const;

  File(UniqueFd fd, std::string name, const FileIdentity& identity);

 private:
  const UniqueFd fd_;
  const std::string name_;
  const FileIdentity identity_;
  // The stamps last found harmless. Atomics, since a mutex could be held across a fork.
  mutable std::atomic<int64_t> accepted_changed_ns_;
  mutable std::atomic<uint64_t> accepted_links_;
};

}  // namespace weightd
