#include "common/formats/json_files.h"

#include <algorithm>
#include <array>
#include <filesystem>
#include <set>

#include "absl/strings/numbers.h"
#include "common/base/text.h"
#include "common/formats/json_document.h"

namespace weightd {
namespace {

// Python's json writes and reads three numbers that JSON lacks. They are parsed as marked strings.
using Spellings = std::array<std::string_view, 3>;
constexpr Spellings kBare = {"NaN", "Infinity", "-Infinity"};
constexpr Spellings kMarked = {R"("\u0000NaN")", R"("\u0000Infinity")", R"("\u0000-Infinity")"};

// Replaces whole tokens, and nothing inside a string.
std::string Respell(std::string_view json, const Spellings& from, const Spellings& to) {
  std::string result;
  while (!json.empty()) {
    const auto* const found =
        std::ranges::find_if(from, [&](std::string_view it) { return json.starts_with(it); });
    if (found != from.end()) {
      result += to[found - from.begin()];
      json.remove_prefix(found->size());
      continue;
    }
    size_t last = 0;
    if (json.front() == '"') {
      for (last = 1; last < json.size() && json[last] != '"';) last += json[last] == '\\' ? 2 : 1;
    }
    const std::string_view token = json.substr(0, last + 1);
    result += token;
    json.remove_prefix(token.size());
  }
  return result;
}

StatusOr<simdjson::dom::object> ParseLikePython(JsonDocument& document, std::string_view json) {
  auto root = document.Parse(simdjson::padded_string(json));
  if (root.ok()) return root;
  return document.Parse(Respell(json, kBare, kMarked));
}

StatusOr<simdjson::dom::object> ReadLikePython(JsonDocument& document, const Region& region) {
  WEIGHTD_RETURN_IF_ERROR(kHeaderBytesLimit.Check(region.size()));
  WEIGHTD_ASSIGN_OR_RETURN(const std::string json,
                           region.file->ReadString(region.range.offset, region.size()));
  return ParseLikePython(document, json);
}

bool StaysInFolder(std::string_view shard) {
  const std::filesystem::path path(shard);
  return path.has_filename() && path.is_relative() && shard.find('\0') == std::string_view::npos &&
         std::find(path.begin(), path.end(), "..") == path.end();
}

StatusOr<ShardIndex> ParseShardIndex(
    const Region& region, absl::FunctionRef<Status(std::string_view, std::string_view)> promised) {
  JsonDocument document;
  WEIGHTD_ASSIGN_OR_RETURN(const auto root, ReadLikePython(document, region));
  simdjson::dom::object weight_map;
  if (root["weight_map"].get(weight_map) != simdjson::SUCCESS || weight_map.size() == 0) {
    return CorruptError(
        "it is JSON with no \"weight_map\" of tensors, so neither weights nor their index; "
        "open the weights file or its folder");
  }
  std::set<std::string_view> shards;
  for (const auto [tensor, value] : weight_map) {
    std::string_view shard;
    if (value.get(shard) != simdjson::SUCCESS) {
      return Damaged("the shard of {} is not a file name", Quote(tensor));
    }
    if (shards.insert(shard).second && !StaysInFolder(shard)) {
      return CorruptError("the shard {} is not a file inside its folder; correct the index",
                          Quote(shard));
    }
    WEIGHTD_RETURN_IF_ERROR(promised(tensor, shard));
  }
  ShardIndex index{.shards = {shards.begin(), shards.end()}};
  if (simdjson::dom::object metadata; root["metadata"].get(metadata) == simdjson::SUCCESS) {
    for (const auto [key, value] : metadata) {
      index.metadata[std::string(key)] = Respell(simdjson::minify(value), kMarked, kBare);
    }
  }
  return index;
}

std::vector<PipelineKey> KeysOf(simdjson::dom::object root) {
  std::vector<PipelineKey> keys;
  for (const auto [name, value] : root) {
    PipelineKey& key = keys.emplace_back(PipelineKey{.name = std::string(name)});
    simdjson::dom::element second;
    if (value.at(1).get(second) != simdjson::SUCCESS) continue;
    key.disabled = second.is_null();
    if (std::string_view text; second.get(text) == simdjson::SUCCESS) key.class_name = text;
  }
  return keys;
}

// The first of `names` that is a count. GGUF's keys have a path in front.
std::optional<int64_t> CountIn(simdjson::dom::object config,
                               std::initializer_list<std::string_view> names) {
  constexpr int64_t kLargest = 1 << 24;  // Products of these must not overflow.
  for (const std::string_view name : names) {
    for (const auto [key, value] : config) {
      if (key.substr(key.find('.') + 1) != name) continue;
      // Configs that were edited or exported also spell 8 as 8.0 or "8".
      const std::string text = value.is_string() ? std::string(value.get_string().value_unsafe())
                                                 : simdjson::minify(value);
      if (double count = 0; absl::SimpleAtod(text, &count) && count >= 1 && count <= kLargest) {
        return static_cast<int64_t>(count);
      }
    }
  }
  return std::nullopt;
}

void FindAttentionHeads(simdjson::dom::object config, const std::string& path,
                        std::vector<AttentionHeads>& found) {
  const auto queries = CountIn(config, {"num_attention_heads", "decoder_attention_heads",
                                        "num_heads", "n_heads", "n_head", "attention.head_count"});
  if (queries) {
    const auto key_values = CountIn(
        config, {"num_key_value_heads", "num_kv_heads", "n_kv_heads", "attention.head_count_kv"});
    const auto size = CountIn(config, {"head_dim", "attention_head_dim", "attention.key_length"});
    const auto width =
        CountIn(config, {"hidden_size", "d_model", "n_embd", "dim", "embedding_length"});
    found.push_back({*queries, key_values.value_or(*queries),
                     size.value_or(width.value_or(0) / *queries), path});
  }
  for (const auto [key, value] : config) {
    if (simdjson::dom::object inner; value.get(inner) == simdjson::SUCCESS) {
      constexpr size_t kLongestPath = 256;
      FindAttentionHeads(
          inner, fmt::format("{}{}.", path, key.substr(0, kLongestPath)).substr(0, kLongestPath),
          found);
    }
  }
}

}  // namespace

StatusOr<ShardIndex> ReadShardIndex(
    const Region& region, absl::FunctionRef<Status(std::string_view, std::string_view)> promised) {
  StatusOr<ShardIndex> index = ParseShardIndex(region, promised);
  if (!index.ok()) return WithContext(index.status(), Quote(region.name));
  return index;
}

StatusOr<ShardIndex> ReadShardIndex(const Region& region) {
  return ReadShardIndex(region, [](std::string_view, std::string_view) { return OkStatus(); });
}

StatusOr<std::vector<PipelineKey>> ReadPipelineIndex(const Region& region) {
  JsonDocument document;
  const auto root = ReadLikePython(document, region);
  if (!root.ok()) return WithContext(root.status(), Quote(region.name));
  return KeysOf(*root);
}

StatusOr<std::vector<PipelineKey>> ParsePipelineIndex(std::string_view json) {
  JsonDocument document;
  const auto root = ParseLikePython(document, json);
  if (!root.ok()) return WithContext(root.status(), kPipelineIndexName);
  return KeysOf(*root);
}

StatusOr<std::vector<AttentionHeads>> ParseAttentionHeads(std::string_view json) {
  JsonDocument document;
  WEIGHTD_ASSIGN_OR_RETURN(const auto root, ParseLikePython(document, json));
  std::vector<AttentionHeads> found;
  FindAttentionHeads(root, "", found);
  return found;
}

}  // namespace weightd
