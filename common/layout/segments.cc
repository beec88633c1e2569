#include "common/layout/segments.h"

#include <algorithm>
#include <tuple>

#include "common/base/bytes.h"
#include "common/layout/recipe.h"
#include "common/os/fault_in.h"
#include "common/os/mapping.h"

namespace weightd {
namespace {

constexpr uint64_t kSegmentsInComponent = 64;
constexpr uint64_t kSmallestTarget = 16 * kMiB;

struct Candidate {
  uint32_t component = 0;
  bool in_place = false;
  uint32_t source = 0;
  uint64_t position = 0;  // Where its first piece starts in the source.
  uint32_t recipe = 0;

  auto operator<=>(const Candidate&) const = default;
};

// The recipes in the order that reads the files front to back.
std::vector<Candidate> InFileOrder(const Plan& plan, std::span<const Storage> storages,
                                   bool allow_in_place) {
  std::vector<uint64_t> alignments(plan.recipes.size(), 1);
  for (const PlannedTensor& tensor : plan.tensors) {
    uint64_t& alignment = alignments[tensor.recipe];
    alignment = std::max(alignment, ElementBytes(tensor.info.dtype));
  }
  std::vector<Candidate> candidates;
  ReserveToFill(candidates, plan.recipes.size());
  for (uint32_t index = 0; index < plan.recipes.size(); ++index) {
    const Recipe& recipe = plan.recipes[index];
    if (recipe.nbytes == 0) continue;
    const Piece& first = recipe.pieces.front();
    const Storage& storage = storages[first.storage];
    const uint64_t position =
        storage.range.offset + (storage.inflated_length ? 0 : first.source_offset);
    const bool in_place = allow_in_place && position % alignments[index] == 0 &&
                          PlainRange(recipe, storages).has_value();
    candidates.push_back({recipe.component, in_place, storage.range.source, position, index});
  }
  if (!std::ranges::is_sorted(candidates)) std::ranges::sort(candidates);
  return candidates;
}

// Where `next` would lie in `segment`, if it can lie there at all.
std::optional<uint64_t> OffsetIn(const Segment& segment, const Candidate& next) {
  if (segment.in_place.has_value() != next.in_place) return std::nullopt;
  if (!next.in_place) return AlignUp(segment.nbytes, kTensorAlignment);
  // Overlapping views get mappings of their own, so that a write to one never shows in the other.
  const FileRange& range = *segment.in_place;
  if (next.source != range.source || next.position < range.offset + range.length) {
    return std::nullopt;
  }
  return next.position - range.offset;
}

// Whether a tensor of `nbytes` should start the next segment.
bool ShouldEnd(const Segment& segment, uint64_t nbytes, uint64_t target, uint64_t largest) {
  const uint64_t grown = AlignUp(segment.nbytes, kTensorAlignment) + nbytes;
  if (grown <= target) return false;
  // A norm or a bias stays with its large neighbour and takes no segment of its own.
  const uint64_t small = target / kSegmentsInComponent;
  const uint64_t last_bytes = segment.nbytes - segment.members.back().offset;
  if (segment.nbytes <= small || (nbytes <= small && last_bytes > small)) return false;
  // Mapping a tail of small pages costs more than all the huge ones, so go on to a better end.
  constexpr uint64_t kCheapTail = 128 * kKiB;
  const bool ends_well =
      NearlyFillsHugePages(segment.nbytes) || segment.nbytes % kHugePageBytes <= kCheapTail;
  return ends_well || grown > std::min(2 * target, largest);
}

void Append(std::string& key, uint64_t number) {
  key.append(reinterpret_cast<const char*>(&number), sizeof number);
}

void AppendBox(std::string& key, const Piece& piece) {
  Append(key, piece.target_offset);
  key += {static_cast<char>(piece.source_dtype), static_cast<char>(piece.target_dtype)};
  Append(key, piece.shape.size());
  for (const Dims* dims : {&piece.shape, &piece.source_strides, &piece.target_strides}) {
    for (const int64_t value : *dims) Append(key, value);
  }
}

}  // namespace

std::vector<Segment> PackSegments(const Plan& plan, std::span<const Storage> storages,
                                  const PackingOptions& options) {
  std::vector<uint64_t> component_bytes;
  for (const Recipe& recipe : plan.recipes) {
    component_bytes.resize(std::max<size_t>(component_bytes.size(), recipe.component + 1));
    component_bytes[recipe.component] += recipe.nbytes;
  }
  std::vector<Segment> segments;
  std::optional<uint32_t> component;
  for (const Candidate& next : InFileOrder(plan, storages, options.in_place)) {
    const uint64_t target =
        std::min(std::max(component_bytes[next.component] / kSegmentsInComponent, kSmallestTarget),
                 options.largest_segment);
    const uint64_t nbytes = plan.recipes[next.recipe].nbytes;
    std::optional<uint64_t> offset;
    if (component == next.component) offset = OffsetIn(segments.back(), next);
    if (!offset || ShouldEnd(segments.back(), nbytes, target, options.largest_segment)) {
      segments.emplace_back();
      if (next.in_place) segments.back().in_place = FileRange{next.source, next.position};
      component = next.component;
      offset = 0;
    }
    Segment& segment = segments.back();
    segment.members.push_back({next.recipe, *offset});
    segment.nbytes = *offset + nbytes;
    if (segment.in_place) segment.in_place->length = segment.nbytes;
  }
  return segments;
}

std::string SegmentKey(const Segment& segment, const Plan& plan, std::span<const Storage> storages,
                       std::span<const std::string> source_versions) {
  // Each record starts with a letter that fixes its length, so no two descriptions read the same.
  std::string key;
  key.reserve(20 * segment.members.size());
  std::optional<uint32_t> source;
  for (const Segment::Member& member : segment.members) {
    const Recipe& recipe = plan.recipes[member.recipe];
    key += 'T';
    Append(key, recipe.nbytes);
    for (const Piece& piece : recipe.pieces) {
      const Storage& storage = storages[piece.storage];
      if (std::exchange(source, storage.range.source) != storage.range.source) {
        key += 'F';
        Append(key, source_versions[*source].size());
        key += source_versions[*source];
      }
      if (storage.inflated_length) {
        key += 'Z';
        Append(key, storage.range.offset);
      }
      const bool plain = PlainRange(recipe, storages).has_value();
      key += plain ? 'P' : 'B';
      Append(key, storage.range.offset + piece.source_offset);
      if (!plain) AppendBox(key, piece);
    }
  }
  return key;
}

}  // namespace weightd
