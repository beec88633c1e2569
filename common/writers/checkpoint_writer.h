// Saves a checkpoint as one file or as shards with an index. The caller writes each shard in turn,
// so only that shard's tensors need be at hand, and then commits. Until then the old checkpoint is
// untouched, and destroying the writer leaves nothing behind. Not thread-safe.
#pragma once

#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "common/writers/json_text.h"
#include "common/writers/safetensors_writer.h"
#include "common/writers/shard_plan.h"
#include "common/writers/staging.h"

namespace weightd {

struct SaveOptions {
  std::string pattern = "model{suffix}.safetensors";  // May start with a subfolder.
  int64_t max_shard_bytes = kDefaultShardBytes;
  JsonMembers metadata;          // Goes into a lone file, or else into the index.
  bool remove_stale = true;      // Files of the pattern that the new checkpoint does not replace.
  std::string framework = "pt";  // Whose layout the weights have: the "format" of every file.
};

class CheckpointWriter {
 public:
  // `folder` exists. `names` and `items` each describe every tensor.
  static StatusOr<std::unique_ptr<CheckpointWriter>> Begin(const std::filesystem::path& folder,
                                                           std::vector<std::string> names,
                                                           std::span<const ShardItem> items,
                                                           SaveOptions options);

  CheckpointWriter(std::unique_ptr<Staging> staging, std::vector<std::string> names, ShardPlan plan,
                   SaveOptions options);

  const ShardPlan& plan() const { return plan_; }

  Status WriteShard(size_t shard, std::span<const TensorInfo> tensors, const TensorData& data,
                    const WriteProgress& progress);

  // For another format: `write` fills the empty file at the path that it is given.
  Status WriteShardWith(size_t shard,
                        const std::function<Status(const std::filesystem::path&)>& write);

  Status Commit();

 private:
  StatusOr<OutputFile> CreateShard(size_t shard) const;
  std::string ShardName(size_t shard) const;
  std::string Index(const std::string& subfolder) const;

  const std::unique_ptr<Staging> staging_;
  const std::vector<std::string> names_;
  const ShardPlan plan_;
  const SaveOptions options_;
  const ShardNames file_names_;
  std::string old_shard_;  // New shards are as private as this one, whatever their number.
  size_t written_ = 0;
};

}  // namespace weightd
