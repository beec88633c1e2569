#include "server/catalog/model.h"

#include <xxhash.h>

#include <tuple>

#include "absl/container/flat_hash_map.h"
#include "common/base/parallel.h"
#include "common/base/text.h"
#include "common/formats/read_manifest.h"
#include "common/ipc/wire.h"
#include "common/layout/planner.h"
#include "common/layout/recipe.h"
#include "server/catalog/versions.h"

namespace weightd {
namespace {

// The reload cost of what a worker built. Losing one of its 64 or so segments runs the whole build
// again, which reads and then transforms.
constexpr double kBuildCost = 128;

// Hands out room on manifest pages, and starts a new one when the last is full.
class Pager {
 public:
  explicit Pager(std::vector<v1::ManifestPage>& pages) : pages_(pages) {}

  v1::ManifestPage& PageFor(size_t text_bytes, size_t numbers = 0) {
    // Small, so that the client reads one while the next is encoded, in memory that both reuse.
    constexpr size_t kPageBytes = 256 * kKiB;
    constexpr size_t kEntryOverhead = 32;
    if (pages_.empty() || used_ > kPageBytes) {
      pages_.emplace_back();
      used_ = 0;
    }
    used_ += text_bytes + numbers * sizeof(uint64_t) + kEntryOverhead;
    return pages_.back();
  }

 private:
  std::vector<v1::ManifestPage>& pages_;
  size_t used_ = 0;
};

// The rest of a quantisation follows from its scheme and the shape.
std::tuple<DType, absl::Span<const int64_t>, std::string_view, bool> KindOf(
    const PlannedTensor& tensor) {
  const TensorInfo& info = tensor.info;
  return {info.dtype, absl::MakeConstSpan(info.shape),
          info.quantization ? std::string_view(info.quantization->scheme) : "", tensor.composed};
}

void Paginate(const Manifest& manifest, Model& model) {
  Pager pager(model.pages);
  std::vector<std::pair<uint32_t, uint64_t>> places(model.plan.recipes.size());
  for (uint32_t index = 0; index < model.segments.size(); ++index) {
    const Segment& segment = model.segments[index];
    for (const Segment::Member& member : segment.members) {
      places[member.recipe] = {index, member.offset};
    }
    v1::Segment& wire = *pager.PageFor(0).add_segments();
    wire.set_nbytes(segment.nbytes);
    if (segment.in_place) ToWire(*segment.in_place, *wire.mutable_in_place());
  }
  absl::flat_hash_map<decltype(KindOf({})), uint32_t> kinds;
  auto kind = kinds.end();
  for (const PlannedTensor& tensor : model.plan.tensors) {
    bool is_new = false;
    if (kind == kinds.end() || kind->first != KindOf(tensor)) {
      std::tie(kind, is_new) = kinds.try_emplace(KindOf(tensor), kinds.size());
    }
    if (is_new) {
      v1::TensorKind& wire = *pager.PageFor(0, 2 * tensor.info.shape.size()).add_kinds();
      ToWire(tensor.info, wire);
      wire.set_composed(tensor.composed);
    }
    v1::Tensors& columns = *pager.PageFor(tensor.info.name.size()).mutable_tensors();
    *columns.mutable_names() += tensor.info.name;
    columns.add_name_lengths(tensor.info.name.size());
    columns.add_kinds(kind->second);
    columns.add_segments(places[tensor.recipe].first);
    columns.add_offsets(places[tensor.recipe].second);
  }
  for (const ArchivedFile& file : manifest.files) {
    v1::ArchivedFile& wire = *pager.PageFor(file.name.size()).add_files();
    wire.set_name(file.name);
    ToWire(file.range, *wire.mutable_range());
  }
  for (const UnservedEntry& entry : manifest.unserved) {
    v1::UnservedTensor& wire =
        *pager.PageFor(entry.name.size() + entry.reason.size()).add_unserved();
    wire.set_name(entry.name);
    wire.set_reason(entry.reason);
    wire.set_essential(entry.essential);
  }
}

uint64_t HashOf(std::vector<v1::ManifestPage>& pages) {
  uint64_t hash = 0;
  const auto add = [&hash](const auto&... arrays) {
    ((hash = XXH3_64bits_withSeed(arrays.data(), arrays.size() * sizeof *arrays.data(), hash)),
     ...);
  };
  for (v1::ManifestPage& page : pages) {
    // The columns are hashed as they lie, which is much quicker than encoding them.
    v1::Tensors columns;
    columns.Swap(page.mutable_tensors());
    add(page.SerializeAsString(), columns.names(), columns.name_lengths(), columns.kinds(),
        columns.segments(), columns.offsets());
    columns.Swap(page.mutable_tensors());
  }
  return hash;
}

// What must be read for each byte, and half as much again where it must also be transformed.
double ReloadCost(const Segment& segment, const Model& model) {
  double cost = 0;
  double made = 0;
  for (const Segment::Member& member : segment.members) {
    const Recipe& recipe = model.plan.recipes[member.recipe];
    const auto nbytes = static_cast<double>(recipe.nbytes);
    made += nbytes;
    cost += static_cast<double>(SourceBytes(recipe));
    if (!PlainRange(recipe, model.storages)) cost += nbytes / 2;
  }
  return cost / made;
}

void DescribeSegments(std::span<const std::string> versions, bool built, Model& model) {
  for (const Segment& segment : model.segments) {
    model.segment_ids.push_back(
        SegmentId::Describe(SegmentKey(segment, model.plan, model.storages, versions)));
    model.origin = absl::HashOf(model.origin, model.segment_ids.back());
    model.reload_costs.push_back(built ? kBuildCost : ReloadCost(segment, model));
  }
}

}  // namespace

StatusOr<std::shared_ptr<const Model>> BuildModel(const Sources& sources,
                                                  const v1::Resumption& settled,
                                                  const v1::OpenRequest& request,
                                                  const std::string& label, WriteWatch& watch) {
  auto model = std::make_shared<Model>();
  for (const v1::FileVersion& version : settled.versions()) {
    const File& file = *sources[model->eras.size()].file;
    model->eras.push_back(version.era());
    model->guards.push_back(version.era() == 0 ? watch.Guard(file) : 0);
  }
  WEIGHTD_ASSIGN_OR_RETURN(Manifest manifest, ReadManifest(sources, request.variant()));
  model->format = manifest.format;
  model->metadata_json = std::move(manifest.metadata_json);
  model->storages = std::move(manifest.storages);
  StatusOr<Plan> plan = MakePlan({.entries = std::move(manifest.entries)}, request.layout());
  if (!plan.ok()) return WithContext(plan.status(), Quote(label));
  model->plan = *std::move(plan);
  model->segments = PackSegments(model->plan, model->storages,
                                 {.largest_segment = settled.largest_segment(),
                                  .in_place = request.placement() == v1::PLACEMENT_MAPPED});
  RunBoth(
      model->plan.tensors.size(),
      [&] {
        Paginate(manifest, *model);
        model->manifest_hash = HashOf(model->pages);
      },
      [&] { DescribeSegments(VersionNames(settled), request.has_claim(), *model); });
  model->tensor_count = std::exchange(model->plan.tensors, {}).size();
  return model;
}

}  // namespace weightd
