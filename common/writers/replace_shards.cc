#include "common/writers/replace_shards.h"

#include <unistd.h>

#include <cerrno>
#include <set>

#include "common/base/text.h"
#include "common/os/folder.h"
#include "common/writers/piecewise_crc.h"

namespace weightd {
namespace {

namespace fs = std::filesystem;

constexpr const char* kInterimIndex = ".interim-index";

// The same in every save of one pattern, so that a later one can tell which leftovers are its own.
std::string InterimPrefix(const ShardNames& names) {
  return fmt::format(".weightd-shards-{:08x}-", Crc32(std::as_bytes(std::span(names.pattern()))));
}

Status StageText(const Staging& staging, const std::string& name, const std::string& text) {
  return staging.Write(name, ContentOf(std::as_bytes(std::span(text))), nullptr);
}

Status PlaceShard(const fs::path& interim, const fs::path& folder, const std::string& name) {
  const fs::path link = interim / ".link";
  if (::link((interim / name).c_str(), link.c_str()) == 0) return Rename(link, folder / name);
  const Status set_aside = Rename(folder / name, interim / (".old-" + name));
  if (!FileNotFoundError.Matches(set_aside)) WEIGHTD_RETURN_IF_ERROR(set_aside);
  return Rename(interim / name, folder / name);
}

Status Remove(const fs::path& file) {
  if (::unlink(file.c_str()) == 0 || errno == ENOENT || errno == EISDIR) return OkStatus();
  return ErrnoError(errno, "removing the stale " + Quote(file.native()));
}

// The steps after the interim index. Each sync keeps a power cut from reordering them.
Status Settle(const fs::path& interim, const fs::path& folder, const Replacement& replacement,
              const std::set<std::string>& stale) {
  const std::string index = replacement.names.Index();
  WEIGHTD_RETURN_IF_ERROR(Sync(folder));
  for (size_t i = 0; i < replacement.shard_count; ++i) {
    WEIGHTD_RETURN_IF_ERROR(
        PlaceShard(interim, folder, replacement.names.Shard(i, replacement.shard_count)));
  }
  WEIGHTD_RETURN_IF_ERROR(Sync(folder));
  WEIGHTD_RETURN_IF_ERROR(Rename(interim / index, folder / index));
  WEIGHTD_RETURN_IF_ERROR(Sync(folder));
  for (const std::string& name : stale) {
    if (name != index) WEIGHTD_RETURN_IF_ERROR(Remove(folder / name));
  }
  if (replacement.shard_count == 1) {
    WEIGHTD_RETURN_IF_ERROR(Sync(folder));
    WEIGHTD_RETURN_IF_ERROR(Remove(folder / index));
  }
  return Sync(folder);
}

Status ReplaceThroughIndex(Staging& staging, const Replacement& replacement,
                           const std::set<std::string>& stale) {
  const fs::path& folder = staging.folder();
  const std::string index = replacement.names.Index();
  const std::string hidden = UniqueName(InterimPrefix(replacement.names));
  const fs::path interim = folder / hidden;
  WEIGHTD_RETURN_IF_ERROR(StageText(staging, index, replacement.index("")));
  WEIGHTD_RETURN_IF_ERROR(StageText(staging, kInterimIndex, replacement.index(hidden + "/")));
  WEIGHTD_RETURN_IF_ERROR(staging.Detach(interim));

  Status status = Sync(folder);
  if (status.ok()) status = Rename(interim / kInterimIndex, folder / index);
  if (status.ok()) {
    WEIGHTD_RETURN_IF_ERROR(WithContext(
        Settle(interim, folder, replacement, stale),
        fmt::format("the new checkpoint is written, but needs {} until it is saved again",
                    Quote(interim.native()))));
  }
  Discard(interim);
  return status;
}

}  // namespace

Status ReplaceShards(Staging& staging, const Replacement& replacement) {
  const auto& [names, count, index, remove_stale] = replacement;
  WEIGHTD_ASSIGN_OR_RETURN(const LockFile lock, staging.LockFolder());
  std::vector<std::string> present;
  if (remove_stale) {
    WEIGHTD_ASSIGN_OR_RETURN(present, ListNames(staging.folder()));
  }
  std::set<std::string> stale;
  for (const std::string& name : present) {
    if (names.Matches(name)) stale.insert(name);
  }
  for (size_t i = 0; i < count; ++i) stale.erase(names.Shard(i, count));

  if (count == 0) {
    if (stale.empty()) return OkStatus();
    return ArgumentError("there is no tensor to save, so {} stays; remove it if that is intended",
                         Quote((staging.folder() / *stale.begin()).native()));
  }
  WEIGHTD_RETURN_IF_ERROR(count == 1 && stale.empty()
                              ? staging.Publish(names.Shard(0, 1))
                              : ReplaceThroughIndex(staging, replacement, stale));
  const std::string leftover = InterimPrefix(names);
  for (const std::string& name : present) {
    if (name.starts_with(leftover)) Discard(staging.folder() / name);
  }
  return OkStatus();
}

}  // namespace weightd
