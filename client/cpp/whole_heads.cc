#include "client/cpp/whole_heads.h"

#include <algorithm>
#include <array>
#include <filesystem>
#include <map>

#include "absl/container/flat_hash_set.h"
#include "common/base/text.h"
#include "common/formats/json_files.h"
#include "common/formats/limits.h"
#include "common/layout/pattern.h"

namespace weightd {
namespace {

namespace fs = std::filesystem;

// A module of attention, and how many times its output holds each sort of head.
struct Projection {
  std::string_view module;
  int64_t queries = 0;
  int64_t key_values = 0;
};
// As transformers, GGUF, Meta and Mistral, and diffusers name them.
constexpr auto kProjections = std::to_array<Projection>({
    {"q_proj", 1, 0},   {"k_proj", 0, 1},   {"v_proj", 0, 1},
    {"kv_proj", 0, 2},  {"qkv_proj", 1, 2}, {"query_key_value", 1, 2},
    {"query", 1, 0},    {"key", 0, 1},      {"value", 0, 1},
    {"attn_q", 1, 0},   {"attn_k", 0, 1},   {"attn_v", 0, 1},
    {"attn_qkv", 1, 2}, {"wq", 1, 0},       {"wk", 0, 1},
    {"wv", 0, 1},       {"to_q", 1, 0},     {"to_k", 0, 1},
    {"to_v", 0, 1},
});

enum class Modality : uint8_t { kText, kVision, kAudio };

// Of a tensor's name, or of a config's keys.
Modality ModalityOf(std::string_view path) {
  const auto has = [path](std::string_view word) {
    return path.find(word) != std::string_view::npos;
  };
  if (has("vision") || has("visual")) return Modality::kVision;
  return has("audio") ? Modality::kAudio : Modality::kText;
}

// A tensor of a projection whose output is sliced.
struct Sliced {
  std::string_view name;
  const Projection& projection;
  int64_t share = 0;
};

// By the prefix of the component that they describe.
using Configs = std::map<std::string, std::vector<AttentionHeads>>;

const Projection* ProjectionOf(std::string_view name) {
  std::string_view module = name.substr(0, name.rfind('.'));
  module.remove_prefix(module.find_last_of("./") + 1);
  const auto* const found = std::ranges::find(kProjections, module, &Projection::module);
  return found == kProjections.end() ? nullptr : found;
}

StatusOr<std::vector<Sliced>> FindSliced(const v1::Shard& shard, const Header& header) {
  std::vector<Sliced> sliced;
  WorkLimit limit(header.tensors.size());
  size_t wildcard_patterns = 0;
  std::vector<const Header::Tensor*> candidates;
  for (const Header::Tensor& tensor : header.tensors) {
    if (ProjectionOf(tensor.name) != nullptr) candidates.push_back(&tensor);
  }
  for (const v1::Shard::Dim& wanted : shard.dims()) {
    WEIGHTD_ASSIGN_OR_RETURN(const Pattern pattern,
                             Pattern::Parse(wanted.pattern(), wildcard_patterns));
    for (const Header::Tensor* tensor : candidates) {
      WEIGHTD_ASSIGN_OR_RETURN(const auto captures, pattern.Match(tensor->name, limit));
      if (!captures) continue;
      const Dims& shape = tensor->info.shape;
      const size_t dim = wanted.dim() < 0 ? shape.size() + wanted.dim() : wanted.dim();
      const bool is_input = tensor->name.ends_with(".weight") && dim + 1 == shape.size();
      if (!is_input) sliced.push_back({tensor->name, *ProjectionOf(tensor->name), shape.at(dim)});
    }
  }
  return sliced;
}

// The files that may be configs, each under its name in the checkpoint.
StatusOr<std::vector<CheckpointFile>> FindConfigs(const LoadedTensors& loaded,
                                                  const TensorsContainer& container) {
  if (loaded.location().is_name || container.format() == "dduf") return container.files();
  std::vector<CheckpointFile> files;
  absl::flat_hash_set<std::string> components;
  for (const Source& source : loaded.remote().sources()) {
    if (!components.insert(source.component).second) continue;
    for (const std::string_view name : kModelConfigNames) {
      const auto file = File::Open(fs::path(source.file->name()).replace_filename(name));
      if (FileNotFoundError.Matches(file.status())) continue;
      WEIGHTD_RETURN_IF_ERROR(file.status());
      files.push_back({fs::path(source.component) / name, 0, (*file)->size(), *file});
    }
  }
  return files;
}

StatusOr<std::vector<AttentionHeads>> ReadHeads(const CheckpointFile& config) {
  WEIGHTD_RETURN_IF_ERROR(kHeaderBytesLimit.Check(config.length));
  WEIGHTD_ASSIGN_OR_RETURN(const std::string json, config.Read());
  return ParseAttentionHeads(json);
}

StatusOr<Configs> ReadConfigs(const LoadedTensors& loaded, const TensorsContainer& container) {
  Configs configs;
  if (container.format() == "gguf") {
    WEIGHTD_ASSIGN_OR_RETURN(const std::string json, container.metadata());
    WEIGHTD_ASSIGN_OR_RETURN(configs[""], ParseAttentionHeads(json.empty() ? "{}" : json));
    return configs;
  }
  WEIGHTD_ASSIGN_OR_RETURN(const auto files, FindConfigs(loaded, container));
  for (const CheckpointFile& file : files) {
    const size_t leaf = file.filename.rfind('/') + 1;
    if (std::ranges::count(kModelConfigNames, file.filename.substr(leaf)) == 0) continue;
    const auto found = ReadHeads(file);
    if (!found.ok()) return WithContext(found.status(), Quote(file.filename));
    std::ranges::copy(*found, std::back_inserter(configs[file.filename.substr(0, leaf)]));
  }
  return configs;
}

// Heads that do not add up to the tensor's size are another part of the model's.
Status CheckDivides(const Sliced& sliced, const AttentionHeads& heads, int64_t world_size) {
  const int64_t queries = sliced.projection.queries;
  const int64_t key_values = sliced.projection.key_values;
  if ((queries * heads.queries + key_values * heads.key_values) * heads.size !=
      sliced.share * world_size) {
    return OkStatus();
  }
  // There is a whole number of query heads to each key-value head.
  const int64_t count = key_values > 0 ? heads.key_values : heads.queries;
  if (count % world_size == 0) return OkStatus();
  return ArgumentError(
      "{} has {} {} heads, which do not divide among {} ranks; choose a world size that divides "
      "{}, or leave the tensor out of `dims` so that each rank has it whole",
      Quote(sliced.name), count, key_values > 0 ? "key-value" : "query", world_size, count);
}

// The modalities that both the config and the tensors' names show.
absl::flat_hash_set<Modality> ToldApart(const std::vector<AttentionHeads>& described,
                                        std::string_view prefix, const Header& header) {
  absl::flat_hash_set<Modality> named;
  for (const Header::Tensor& tensor : header.tensors) {
    if (tensor.name.starts_with(prefix) && ProjectionOf(tensor.name) != nullptr) {
      named.insert(ModalityOf(tensor.name.substr(prefix.size())));
    }
  }
  absl::flat_hash_set<Modality> both;
  for (const AttentionHeads& heads : described) {
    if (named.contains(ModalityOf(heads.path))) both.insert(ModalityOf(heads.path));
  }
  return both;
}

Status Check(const v1::Shard& shard, const LoadedTensors& loaded,
             const TensorsContainer& container) {
  WEIGHTD_ASSIGN_OR_RETURN(const auto tensors, FindSliced(shard, *loaded.remote().header()));
  if (tensors.empty()) return OkStatus();
  WEIGHTD_ASSIGN_OR_RETURN(const Configs configs, ReadConfigs(loaded, container));
  for (const auto& [prefix, described] : configs) {
    const auto apart = ToldApart(described, prefix, *loaded.remote().header());
    for (const Sliced& sliced : tensors) {
      if (!sliced.name.starts_with(prefix)) continue;
      const Modality own = ModalityOf(sliced.name.substr(prefix.size()));
      for (const AttentionHeads& heads : described) {
        const Modality theirs = ModalityOf(heads.path);
        if (own != theirs && apart.contains(own) && apart.contains(theirs)) continue;
        WEIGHTD_RETURN_IF_ERROR(CheckDivides(sliced, heads, shard.world_size()));
      }
    }
  }
  return OkStatus();
}

}  // namespace

Status CheckWholeHeads(const v1::Shard& shard, const LoadedTensors& loaded,
                       const TensorsContainer& container) {
  if (shard.world_size() <= 1) return OkStatus();
  return WithContext(Check(shard, loaded, container), Quote(loaded.location().label) + ": shard");
}

}  // namespace weightd
