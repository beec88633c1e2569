#include "common/formats/manifest_builder.h"

#include <algorithm>
#include <filesystem>

#include "absl/container/flat_hash_set.h"
#include "common/base/text.h"
#include "common/formats/json_files.h"
#include "common/formats/limits.h"
#include "common/formats/weights_choice.h"

namespace weightd {
namespace {

std::string PrefixOf(const std::string& component) {
  return component.empty() ? "" : component + "/";
}

template <typename T>
void Append(std::vector<T>& all, std::vector<T> more) {
  if (all.empty()) {
    all = std::move(more);
  } else {
    std::ranges::move(more, std::back_inserter(all));
  }
}

}  // namespace

Status ManifestBuilder::AddWeights(const std::string& name, const Region& region,
                                   Contents contents) {
  WEIGHTD_RETURN_IF_ERROR(kTensorsLimit.Check(manifest_.entries.size() + contents.entries.size() +
                                              manifest_.unserved.size() +
                                              contents.unserved.size()));
  Component& component = components_[name];
  if (!component.number) {
    component.number = manifest_.components.size();
    manifest_.components.push_back(name);
  }
  const std::string prefix = PrefixOf(name);
  const auto complete_name = [&](std::string& tensor) {
    if (!prefix.empty()) tensor.insert(0, prefix);
    return kTextBytesLimit.Check(text_bytes_ += tensor.size());
  };
  for (ManifestEntry& entry : contents.entries) {
    WEIGHTD_RETURN_IF_ERROR(complete_name(entry.info.name));
    entry.component = *component.number;
    entry.storage += manifest_.storages.size();
    if (entry.alias_of) *entry.alias_of += manifest_.entries.size();
  }
  for (UnservedEntry& entry : contents.unserved) WEIGHTD_RETURN_IF_ERROR(complete_name(entry.name));
  if (contents.split) {
    component.parts.push_back({region.name, *contents.split, contents.entries.size()});
  }
  if (contents.metadata) {
    if (!component.metadata) component.metadata.emplace();
    // Shards mostly repeat one another's metadata; the first to have a key keeps it.
    for (auto& [key, value] : *contents.metadata) {
      const uint64_t bytes = key.size() + value.size();
      if (component.metadata->try_emplace(key, std::move(value)).second) {
        WEIGHTD_RETURN_IF_ERROR(kTextBytesLimit.Check(text_bytes_ += bytes));
      }
    }
  }
  Append(manifest_.storages, std::move(contents.storages));
  Append(manifest_.entries, std::move(contents.entries));
  Append(manifest_.unserved, std::move(contents.unserved));
  return OkStatus();
}

void ManifestBuilder::AddIndex(const std::string& component, const Region& region) {
  components_[component].indexes.push_back(region);
}

Status ManifestBuilder::CheckParts(const std::vector<Part>& parts) {
  const Part& first = parts.front();
  uint64_t tensors = 0;
  for (uint64_t number = 0; number < first.split.count; ++number) {
    if (number >= parts.size() || parts[number].split.number != number) {
      const auto name = ShardName::Parse(std::filesystem::path(first.name).filename().native());
      return FileNotFoundError(
          "{} is incomplete: part {} of {} is missing; put it beside the others, named {}",
          Quote(first.name), number + 1, first.split.count,
          name ? Quote(name->Sibling(number + 1)) : "like them in the form X-00001-of-00002.gguf");
    }
    tensors += parts[number].tensors;
  }
  if (tensors != first.split.tensors.value_or(tensors) ||
      std::ranges::any_of(parts, [&](const Part& it) { return it.split.count != parts.size(); })) {
    return Damaged("{}: its parts disagree on the number of parts or tensors", Quote(first.name));
  }
  return OkStatus();
}

Status ManifestBuilder::ApplyIndexes() {
  absl::flat_hash_set<std::string_view> present;
  for (auto& [name, component] : components_) {
    for (const Region& region : component.indexes) {
      if (present.empty()) {
        present.reserve(manifest_.entries.size());
        for (const ManifestEntry& entry : manifest_.entries) present.insert(entry.info.name);
        for (const UnservedEntry& entry : manifest_.unserved) present.insert(entry.name);
      }
      const std::string prefix = PrefixOf(name);
      std::string full_name;
      const auto check = [&](std::string_view tensor, std::string_view shard) {
        if (present.contains(full_name.assign(prefix).append(tensor))) return OkStatus();
        return Damaged("it promises the tensor {}, which is missing from the shard {}",
                       Quote(tensor), Quote(shard));
      };
      WEIGHTD_ASSIGN_OR_RETURN(ShardIndex index, ReadShardIndex(region, check));
      if (component.metadata) index.metadata.merge(*component.metadata);
      if (!index.metadata.empty()) component.metadata = std::move(index.metadata);
    }
  }
  return OkStatus();
}

StatusOr<Manifest> ManifestBuilder::Finish() && {
  WEIGHTD_RETURN_IF_ERROR(ApplyIndexes());
  if (manifest_.components.empty()) manifest_.components.emplace_back();
  manifest_.component_metadata.resize(manifest_.components.size());
  Metadata by_component;
  for (auto& [name, component] : components_) {
    if (!component.parts.empty()) WEIGHTD_RETURN_IF_ERROR(CheckParts(component.parts));
    if (!component.metadata || !component.number) continue;
    by_component[name] = JsonObject(*component.metadata);
    manifest_.component_metadata[*component.number] = *std::move(component.metadata);
  }
  if (!by_component.empty()) {
    const bool is_pipeline = components_.size() > 1 || !components_.contains("");
    manifest_.metadata_json = is_pipeline ? JsonObject(by_component) : std::move(by_component[""]);
  }
  return std::move(manifest_);
}

}  // namespace weightd
