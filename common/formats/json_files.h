// The JSON files that describe a checkpoint: its indexes and its config. Errors name the file,
// where there is one.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "common/formats/contents.h"

namespace weightd {

inline constexpr std::string_view kPipelineIndexName = "model_index.json";
inline constexpr std::array<std::string_view, 2> kModelConfigNames = {"config.json", "params.json"};

struct ShardIndex {
  std::vector<std::string> shards;  // Sorted, and relative to the index's folder.
  Metadata metadata;
};

// `promised` sees each tensor with its shard, and may stop the reading with an error.
StatusOr<ShardIndex> ReadShardIndex(
    const Region& region,
    absl::FunctionRef<Status(std::string_view tensor, std::string_view shard)> promised);
StatusOr<ShardIndex> ReadShardIndex(const Region& region);

// A key of a pipeline's model_index.json.
struct PipelineKey {
  std::string name;
  std::string class_name;  // Where the value is [library, class].
  bool disabled = false;   // Where it is [null, null].
};

StatusOr<std::vector<PipelineKey>> ReadPipelineIndex(const Region& region);
StatusOr<std::vector<PipelineKey>> ParsePipelineIndex(std::string_view json);

struct AttentionHeads {
  int64_t queries = 0;
  int64_t key_values = 0;
  int64_t size = 0;  // Of one head.
  std::string path;  // The keys that lead to them, such as "vision_config.".
};

// One for each model, such as a text and a vision model, in a config or in GGUF's metadata.
StatusOr<std::vector<AttentionHeads>> ParseAttentionHeads(std::string_view json);

}  // namespace weightd
