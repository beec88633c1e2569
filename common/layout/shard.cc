#include "common/layout/shard.h"

#include <re2/re2.h>

#include "absl/container/flat_hash_map.h"
#include "common/base/text.h"

namespace weightd {
namespace {

// Whether `dim` is where the family qkv or gate_up would have joined the parts of this tensor.
bool JoinsParts(const TensorInfo& info, size_t dim) {
  static const LazyRE2 kFused = {R"((?:^|[./])(?:qkv|gate_up)_proj(?:\.(weight|bias))?$)"};
  std::string leaf;
  if (!RE2::PartialMatch(info.name, *kFused, &leaf)) return false;
  // A stack of experts has no leaf, and models differ in which of its last two dimensions joins.
  if (leaf.empty()) return dim + 2 >= info.shape.size();
  return dim + (leaf == "weight" ? 2 : 1) == info.shape.size();
}

Status TakeShare(const v1::Shard& shard, size_t dim, View& view, WorkLimit& limit) {
  Dims ends;
  for (const auto& [seam_dim, index] : view.seams) {
    if (seam_dim == dim) ends.push_back(index);
  }
  if (ends.empty() && shard.world_size() > 1 && JoinsParts(view.info, dim)) {
    return ArgumentError(
        "it is stored fused, so a plain slice would not hold a share of each part; `split` it "
        "with a rule and fuse it again, or `rename` it if its parts are interleaved");
  }
  ends.push_back(view.info.shape[dim]);

  // Each part falls into three: what comes before the share, the share, and what comes after.
  Dims sizes;
  int64_t start = 0;
  for (const int64_t end : ends) {
    const int64_t extent = end - std::exchange(start, end);
    if (extent % shard.world_size() != 0) {
      return ArgumentError("{} of size {} along dimension {} does not divide among {} ranks",
                           ends.size() > 1 ? "a part" : "a tensor", extent, dim,
                           shard.world_size());
    }
    const int64_t share = extent / shard.world_size();
    sizes.insert(sizes.end(), {shard.rank() * share, share, extent - (shard.rank() + 1) * share});
  }
  if (shard.world_size() == 1) return OkStatus();
  WEIGHTD_ASSIGN_OR_RETURN(std::vector<View> parts, Split(view, dim, sizes, limit));
  std::vector<View> shares;
  for (size_t i = 1; i < parts.size(); i += 3) shares.push_back(std::move(parts[i]));
  WEIGHTD_ASSIGN_OR_RETURN(view, Concatenate(shares, dim, limit));
  return OkStatus();
}

}  // namespace

Status ApplyShard(const v1::Shard& shard, ViewSet& set) {
  if (shard.rank() >= shard.world_size()) {
    return ArgumentError("rank {} must be below the world size {}", shard.rank(),
                         shard.world_size());
  }
  if (shard.dims().empty()) return ArgumentError("`dims` must say which tensors to slice, and how");
  absl::flat_hash_map<const View*, size_t> sliced;
  for (const v1::Shard::Dim& wanted : shard.dims()) {
    WEIGHTD_ASSIGN_OR_RETURN(const Pattern pattern,
                             Pattern::Parse(wanted.pattern(), set.wildcard_patterns));
    WEIGHTD_ASSIGN_OR_RETURN(const auto matches, set.Matching(pattern, set.views));
    if (matches.empty()) {
      return ArgumentError(
          "nothing matches {}; a pattern covers a whole name after fusion, as \"...o_proj.weight\" "
          "does",
          Quote(pattern.text()));
    }
    for (const auto& [entry, captures] : matches) {
      auto& [name, view] = *entry;
      const StatusOr<size_t> dim = ResolveDim(wanted.dim(), view.info.shape.size());
      if (!dim.ok()) return WithContext(dim.status(), Quote(name));
      if (const auto [earlier, first] = sliced.try_emplace(&view, *dim); !first) {
        if (earlier->second == *dim) continue;
        return ArgumentError("two patterns slice {}, along dimensions {} and {}", Quote(name),
                             earlier->second, *dim);
      }
      if (const Status status = TakeShare(shard, *dim, view, set.limit); !status.ok()) {
        return WithContext(status, Quote(name));
      }
    }
  }
  return OkStatus();
}

}  // namespace weightd
