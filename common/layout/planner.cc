#include "common/layout/planner.h"

#include <algorithm>
#include <tuple>

#include "absl/container/flat_hash_map.h"
#include "common/base/parallel.h"
#include "common/base/text.h"
#include "common/layout/bands.h"
#include "common/layout/dtype_choice.h"
#include "common/layout/piece.h"
#include "common/layout/shard.h"
#include "common/layout/transforms.h"
#include "common/os/fault_in.h"

namespace weightd {
namespace {

// Every window that is read of a tensor looks at each of its pieces.
constexpr size_t kMaxPieces = 65'536;

// Bytes that stay as they are become plain copies, joined where they can be. So whatever rules led
// to a stored tensor's bytes, they have its recipe and share its memory.
Recipe MakeRecipe(std::vector<Piece> pieces, uint64_t nbytes, uint32_t component) {
  Recipe recipe{.nbytes = nbytes, .component = component};
  std::ranges::sort(pieces, {}, &Piece::target_offset);
  for (Piece& piece : pieces) {
    if (IsPlain(piece)) {
      piece = PlainPiece(piece.storage, piece.source_offset, piece.target_offset,
                         piece.shape[0] * ElementBytes(piece.source_dtype));
      Piece* const last = recipe.pieces.empty() ? nullptr : &recipe.pieces.back();
      if (last != nullptr && IsPlain(*last) && last->storage == piece.storage &&
          last->source_offset + last->shape[0] == piece.source_offset &&
          last->target_offset + last->shape[0] == piece.target_offset) {
        last->shape[0] += piece.shape[0];
        continue;
      }
    }
    recipe.pieces.push_back(std::move(piece));
  }
  recipe.bands = Bands::MakeIfNeeded(recipe);
  return recipe;
}

std::vector<Recipe> StoredRecipes(std::span<const ManifestEntry> entries) {
  std::vector<Recipe> recipes;
  ReserveToFill(recipes, entries.size());
  for (const ManifestEntry& entry : entries) {
    if (entry.alias_of) continue;
    const uint64_t nbytes = entry.info.nbytes;
    if (!entry.strides.empty()) {
      recipes.push_back(MakeRecipe(StoredPieces(entry), nbytes, entry.component));
      continue;
    }
    // What MakeRecipe would give, without its allocations: this is nearly every tensor.
    Recipe& recipe = recipes.emplace_back();
    recipe.nbytes = nbytes;
    recipe.component = entry.component;
    if (nbytes != 0) recipe.pieces.push_back(PlainPiece(entry.storage, entry.offset, 0, nbytes));
  }
  return recipes;
}

// Takes the entries' names, and changes nothing that StoredRecipes reads.
std::vector<PlannedTensor> StoredTensors(std::span<ManifestEntry> entries) {
  std::vector<PlannedTensor> tensors;
  ReserveToFill(tensors, entries.size());
  uint32_t recipes = 0;
  for (ManifestEntry& entry : entries) {
    std::string name = std::exchange(entry.info.name, {});
    PlannedTensor& tensor = tensors.emplace_back();
    tensor.info = entry.info;
    tensor.info.name = std::move(name);
    tensor.recipe = entry.alias_of ? tensors[*entry.alias_of].recipe : recipes++;
  }
  return tensors;
}

Plan IdentityPlan(std::span<ManifestEntry> entries) {
  Plan plan;
  RunBoth(
      entries.size(), [&] { plan.recipes = StoredRecipes(entries); },
      [&] { plan.tensors = StoredTensors(entries); });
  return plan;
}

ViewSet StoredViews(const Manifest& manifest) {
  const std::vector<ManifestEntry>& entries = manifest.entries;
  std::vector<bool> tied(entries.size());
  for (const ManifestEntry& entry : entries) {
    if (entry.alias_of) tied[*entry.alias_of] = true;
  }
  const std::vector<bool> quantization_state = FindQuantizationState(manifest);
  ViewSet set{.limit = WorkLimit(entries.size())};
  set.views.reserve(entries.size());
  for (uint32_t i = 0; i < entries.size(); ++i) {
    const ManifestEntry& stored = entries[entries[i].alias_of.value_or(i)];
    set.views[entries[i].info.name] = {.info = entries[i].info,
                                       .pieces = StoredPieces(stored),
                                       .position = {i},
                                       .component = stored.component,
                                       .tied_to = tied[i] ? i : entries[i].alias_of,
                                       .keeps_dtype = quantization_state[i]};
  }
  return set;
}

// Equal for tied tensors that the layout treated alike.
auto TieKey(const View& view, const Recipe& recipe) {
  std::vector<std::tuple<uint32_t, uint64_t, uint64_t, Dims, Dims, Dims>> pieces;
  for (const Piece& piece : recipe.pieces) {
    pieces.emplace_back(piece.storage, piece.source_offset, piece.target_offset, piece.shape,
                        piece.source_strides, piece.target_strides);
  }
  return std::tuple(*view.tied_to, view.info.dtype, std::move(pieces));
}

StatusOr<Plan> PlanOf(ViewSet set) {
  std::vector<View*> ordered;
  for (auto& [name, view] : set.views) ordered.push_back(&view);
  std::ranges::sort(ordered, {}, [](const View* view) -> const Dims& { return view->position; });

  Plan plan;
  absl::flat_hash_map<decltype(TieKey({}, {})), uint32_t> tied_recipes;
  for (View* view : ordered) {
    Recipe recipe = MakeRecipe(std::move(view->pieces), view->info.nbytes, view->component);
    if (recipe.pieces.size() > kMaxPieces) {
      return ArgumentError("{} would be made of more than {} parts; build it with weightd.cached",
                           Quote(view->info.name), kMaxPieces);
    }
    auto index = static_cast<uint32_t>(plan.recipes.size());
    if (view->tied_to) index = tied_recipes.try_emplace(TieKey(*view, recipe), index).first->second;
    if (index == plan.recipes.size()) plan.recipes.push_back(std::move(recipe));
    plan.tensors.push_back({std::move(view->info), index, view->composed});
  }
  return plan;
}

}  // namespace

StatusOr<Plan> MakePlan(Manifest manifest, const v1::Layout& layout) {
  if (layout.ByteSizeLong() == 0) return IdentityPlan(manifest.entries);
  ViewSet set = StoredViews(manifest);
  WEIGHTD_RETURN_IF_ERROR(ApplyTransforms(layout, set));
  if (layout.has_shard()) {
    WEIGHTD_RETURN_IF_ERROR(WithContext(ApplyShard(layout.shard(), set), "shard"));
  }
  WEIGHTD_RETURN_IF_ERROR(WithContext(ApplyCasts(layout, set), "dtype"));
  return PlanOf(std::move(set));
}

}  // namespace weightd
