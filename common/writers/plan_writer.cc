#include "common/writers/plan_writer.h"

#include <algorithm>

#include "common/base/text.h"
#include "common/layout/segment_reader.h"

namespace weightd {
namespace {

// A shard's data is a segment without gaps, so neighbours in the source come in one read.
TensorData DataOfRecipes(std::vector<uint32_t> recipes, const Plan& plan,
                         const StorageReader& storages) {
  return [recipes = std::move(recipes), &plan, &storages](const std::vector<TensorSlot>& slots,
                                                          uint64_t size) {
    Segment segment{.nbytes = size};
    for (const TensorSlot& slot : slots) {
      segment.members.push_back({recipes[slot.tensor], slot.offset});
    }
    return Content{size, [segment, &plan, &storages](uint64_t offset, MutableBytes out) {
                     Preparation none;
                     return ReadSegment(segment, plan, storages, offset, out, none);
                   }};
  };
}

}  // namespace

StatusOr<std::vector<TensorsToSave>> SplitByComponent(const Plan& plan,
                                                      const std::vector<std::string>& components) {
  std::vector<PlannedTensor> local = plan.tensors;
  std::vector<const PlannedTensor*> kept(plan.recipes.size());
  for (PlannedTensor& tensor : local) {
    const std::string& component = components[plan.recipes[tensor.recipe].component];
    const std::string prefix = component.empty() ? "" : component + "/";
    if (!tensor.info.name.starts_with(prefix)) {
      return ArgumentError("the layout moves {} out of its component; keep the prefix {}",
                           Quote(tensor.info.name), Quote(prefix));
    }
    tensor.info.name.erase(0, prefix.size());
    WEIGHTD_RETURN_IF_ERROR(CheckFitsSafetensors(tensor.info));
    const PlannedTensor*& first = kept[tensor.recipe];
    if (first == nullptr) first = &tensor;
  }
  std::vector<TensorsToSave> split(components.size());
  for (const PlannedTensor& tensor : local) {
    TensorsToSave& saved = split[plan.recipes[tensor.recipe].component];
    if (kept[tensor.recipe] == &tensor) {
      saved.nbytes += tensor.info.nbytes;
      saved.tensors.push_back(tensor);
    } else {
      saved.dropped[tensor.info.name] = kept[tensor.recipe]->info.name;
    }
  }
  return split;
}

StatusOr<std::unique_ptr<CheckpointWriter>> StagePlannedTensors(
    const TensorsToSave& saved, const Plan& plan, const StorageReader& storages,
    const std::filesystem::path& folder, SaveOptions options, JobProgress& progress) {
  std::vector<std::string> names;
  std::vector<ShardItem> items;
  for (const PlannedTensor& tensor : saved.tensors) {
    names.push_back(tensor.info.name);
    items.push_back({.nbytes = static_cast<int64_t>(tensor.info.nbytes)});
  }
  JsonMembers& metadata = options.metadata;
  std::erase_if(metadata, [&](const auto& member) { return saved.dropped.contains(member.first); });
  for (const auto& [alias, kept] : saved.dropped) metadata.emplace_back(alias, JsonString(kept));
  WEIGHTD_ASSIGN_OR_RETURN(
      auto writer, CheckpointWriter::Begin(folder, std::move(names), items, std::move(options)));

  for (size_t shard = 0; shard < writer->plan().shards.size(); ++shard) {
    std::vector<TensorInfo> tensors;
    std::vector<uint32_t> recipes;
    uint64_t nbytes = 0;
    for (const size_t index : writer->plan().shards[shard]) {
      tensors.push_back(saved.tensors[index].info);
      recipes.push_back(saved.tensors[index].recipe);
      nbytes += tensors.back().nbytes;
    }
    WEIGHTD_RETURN_IF_ERROR(writer->WriteShard(
        shard, tensors, DataOfRecipes(std::move(recipes), plan, storages), progress.Next(nbytes)));
  }
  return writer;
}

}  // namespace weightd
