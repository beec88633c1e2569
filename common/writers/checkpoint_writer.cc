#include "common/writers/checkpoint_writer.h"

#include <algorithm>

#include "common/base/text.h"
#include "common/os/folder.h"
#include "common/writers/replace_shards.h"

namespace weightd {
namespace {

namespace fs = std::filesystem;

// Up to and with the last "/".
std::string SubfolderOf(const std::string& pattern) {
  return pattern.substr(0, pattern.rfind('/') + 1);
}

Status CheckPattern(const std::string& pattern, size_t shard_count) {
  if (pattern.empty() || pattern.ends_with('/') || pattern.find('\0') != std::string::npos ||
      SubfolderOf(pattern).find("{suffix}") != std::string::npos || !IsUtf8(pattern)) {
    return ArgumentError("{} is no pattern for file names; write it as model{{suffix}}.safetensors",
                         Quote(pattern));
  }
  if (shard_count > 1 && pattern.find("{suffix}") == std::string::npos) {
    return ArgumentError("the pattern {} gives all {} shards one name; put {{suffix}} in it",
                         Quote(pattern), shard_count);
  }
  return OkStatus();
}

Status CheckUtf8(const std::string& name) {
  if (IsUtf8(name)) return OkStatus();
  return ArgumentError("the name {} is not UTF-8, which JSON needs; rename it", Quote(name));
}

}  // namespace

StatusOr<std::unique_ptr<CheckpointWriter>> CheckpointWriter::Begin(
    const fs::path& folder, std::vector<std::string> names, std::span<const ShardItem> items,
    SaveOptions options) {
  for (const std::string& name : names) WEIGHTD_RETURN_IF_ERROR(CheckUtf8(name));
  for (const auto& member : options.metadata) WEIGHTD_RETURN_IF_ERROR(CheckUtf8(member.first));
  ShardPlan plan = PlanShards(items, options.max_shard_bytes);
  WEIGHTD_RETURN_IF_ERROR(CheckPattern(options.pattern, plan.shards.size()));
  WEIGHTD_ASSIGN_OR_RETURN(auto staging, Staging::Begin(folder / SubfolderOf(options.pattern)));
  auto writer = std::make_unique<CheckpointWriter>(std::move(staging), std::move(names),
                                                   std::move(plan), std::move(options));
  WEIGHTD_ASSIGN_OR_RETURN(const auto present, ListNames(writer->staging_->folder()));
  const ShardNames& own = writer->file_names_;
  const auto old = std::ranges::find_if(
      present, [&](const std::string& name) { return own.Matches(name) && name != own.Index(); });
  if (old != present.end()) writer->old_shard_ = *old;
  return writer;
}

CheckpointWriter::CheckpointWriter(std::unique_ptr<Staging> staging, std::vector<std::string> names,
                                   ShardPlan plan, SaveOptions options)
    : staging_(std::move(staging)),
      names_(std::move(names)),
      plan_(std::move(plan)),
      options_(std::move(options)),
      file_names_(fs::path(options_.pattern).filename()) {}

Status CheckpointWriter::WriteShard(size_t shard, std::span<const TensorInfo> tensors,
                                    const TensorData& data, const WriteProgress& progress) {
  const std::string metadata = ShardMetadataJson(
      options_.framework, plan_.shards.size() == 1 ? options_.metadata : JsonMembers());
  WEIGHTD_ASSIGN_OR_RETURN(OutputFile file, CreateShard(shard));
  WEIGHTD_RETURN_IF_ERROR(WriteSafetensors(std::move(file), tensors, metadata, data, progress));
  ++written_;
  return OkStatus();
}

Status CheckpointWriter::WriteShardWith(size_t shard,
                                        const std::function<Status(const fs::path&)>& write) {
  const std::string name = ShardName(shard);
  WEIGHTD_RETURN_IF_ERROR(CreateShard(shard).status());
  WEIGHTD_RETURN_IF_ERROR(write(staging_->path() / name));
  WEIGHTD_RETURN_IF_ERROR(Sync(staging_->path() / name));
  ++written_;
  return OkStatus();
}

Status CheckpointWriter::Commit() {
  if (written_ != plan_.shards.size()) {
    return ArgumentError("{} of the {} shards for {} are written; write them all first", written_,
                         plan_.shards.size(), Quote(staging_->folder().native()));
  }
  const auto index = [this](const std::string& subfolder) { return Index(subfolder); };
  return ReplaceShards(*staging_, {file_names_, written_, index, options_.remove_stale});
}

StatusOr<OutputFile> CheckpointWriter::CreateShard(size_t shard) const {
  if (shard < plan_.shards.size()) return staging_->Create(ShardName(shard), old_shard_);
  return ArgumentError("there is no shard {} among {}; count from 0", shard, plan_.shards.size());
}

std::string CheckpointWriter::ShardName(size_t shard) const {
  return file_names_.Shard(shard, plan_.shards.size());
}

std::string CheckpointWriter::Index(const std::string& subfolder) const {
  JsonMembers weight_map;
  for (size_t shard = 0; shard < plan_.shards.size(); ++shard) {
    const std::string file =
        AsciiJsonString(SubfolderOf(options_.pattern) + subfolder + ShardName(shard));
    for (const size_t tensor : plan_.shards[shard]) weight_map.emplace_back(names_[tensor], file);
  }
  return IndexJson(plan_.total_bytes, options_.metadata, weight_map);
}

}  // namespace weightd
