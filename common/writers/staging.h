// A hidden folder, inside the one being written to, where new files wait until they are whole and
// synced. It goes with the object; one left by a killed process goes with the next save there.
// Not thread-safe, but any number may work in one folder.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "common/writers/lock_file.h"
#include "common/writers/output_file.h"

namespace weightd {

class Staging {
 public:
  // `folder` exists; an empty path is the working directory.
  static StatusOr<std::unique_ptr<Staging>> Begin(const std::filesystem::path& folder);

  Staging(std::filesystem::path folder, std::filesystem::path path, LockFile in_use);
  ~Staging();

  const std::filesystem::path& folder() const { return folder_; }
  const std::filesystem::path& path() const { return path_; }

  // Makes an empty file, and the folders above it. It is as private as the file it will replace
  // or, where there is none, as the file `predecessor`.
  StatusOr<OutputFile> Create(const std::string& name, const std::string& predecessor = "") const;
  Status Write(const std::string& name, const Content& content,
               const WriteProgress& progress) const;

  // Held by whoever changes the folder in more than one step.
  StatusOr<LockFile> LockFolder() const;

  // Moves a staged file or folder into place, in one step that survives a power cut.
  Status Publish(const std::string& name) const;

  // Takes the staged files out of this object's care, under another name in the folder.
  Status Detach(const std::filesystem::path& new_path);

 private:
  const std::filesystem::path folder_;
  const std::filesystem::path path_;
  std::optional<LockFile> in_use_;
};

// The steps of a replacement, with their errors as statuses.
Status Rename(const std::filesystem::path& from, const std::filesystem::path& to);
Status Sync(const std::filesystem::path& file_or_folder);
Status CreateFolders(const std::filesystem::path& folder);

// Removes a hidden folder, as far as it can: the next save tries again.
void Discard(const std::filesystem::path& path);

// A name that starts with `prefix` and that nobody else picks.
std::string UniqueName(std::string_view prefix);

}  // namespace weightd
