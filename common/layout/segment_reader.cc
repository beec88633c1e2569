#include "common/layout/segment_reader.h"

#include <algorithm>
#include <array>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "common/layout/recipe.h"

namespace weightd {
namespace {

// The members that a window of the segment touches.
std::span<const Segment::Member> MembersIn(const Segment& segment, const Plan& plan, uint64_t begin,
                                           uint64_t end) {
  const auto first = std::ranges::partition_point(segment.members, [&](const auto& member) {
    return member.offset + plan.recipes[member.recipe].nbytes <= begin;
  });
  return {first, std::partition_point(first, segment.members.end(),
                                      [&](const auto& member) { return member.offset < end; })};
}

// Gathers ranges that follow each other in a file into one read.
class ReadBatch {
 public:
  ReadBatch(const StorageReader& storages, Preparation& preparation)
      : storages_(storages), preparation_(preparation) {}

  Status Add(uint32_t source, uint64_t offset, MutableBytes out) {
    if (source != source_ || offset < end_ || offset - end_ > skipped_.size()) {
      WEIGHTD_RETURN_IF_ERROR(Flush());
    }
    if (parts_.empty()) {
      source_ = source;
      begin_ = offset;
    } else if (offset > end_) {
      parts_.push_back(std::span(skipped_).first(offset - end_));
    }
    if (!parts_.empty() && std::to_address(parts_.back().end()) == out.data()) {
      parts_.back() = {parts_.back().data(), parts_.back().size() + out.size()};
    } else {
      parts_.push_back(out);
    }
    end_ = offset + out.size();
    return OkStatus();
  }

  Status Flush() {
    if (parts_.empty()) return OkStatus();
    return storages_.source(source_).Read(begin_, std::exchange(parts_, {}), preparation_);
  }

 private:
  const StorageReader& storages_;
  Preparation& preparation_;
  uint32_t source_ = 0;
  uint64_t begin_ = 0;
  uint64_t end_ = 0;
  std::vector<MutableBytes> parts_;
  std::array<std::byte, 4 * kKiB> skipped_{};  // Takes the padding and headers between tensors.
};

}  // namespace

Status ReadSegment(const Segment& segment, const Plan& plan, const StorageReader& storages,
                   uint64_t offset, MutableBytes out, Preparation& preparation) {
  const uint64_t end = offset + out.size();
  ReadBatch batch(storages, preparation);
  absl::flat_hash_set<uint32_t> sources;
  Status status;
  std::vector<MutableBytes> gaps;  // Zeroed last, since the memory may not be ready yet.
  uint64_t filled = 0;
  for (const Segment::Member& member : MembersIn(segment, plan, offset, end)) {
    const Recipe& recipe = plan.recipes[member.recipe];
    const uint64_t begin = std::max(offset, member.offset);
    const MutableBytes part =
        out.subspan(begin - offset, std::min(end, member.offset + recipe.nbytes) - begin);
    if (filled != begin - offset) gaps.emplace_back(out.data() + filled, part.data());
    filled = begin - offset + part.size();
    for (const Piece& piece : recipe.pieces) {
      sources.insert(storages.storage(piece.storage).range.source);
    }
    const std::optional<FileRange> plain = PlainRange(recipe, storages.storages());
    if (plain) {
      status = batch.Add(plain->source, plain->offset + begin - member.offset, part);
    } else if (status = preparation.Finish(); status.ok()) {
      status = ReadRecipe(recipe, storages, begin - member.offset, part);
    }
    if (!status.ok()) break;
  }
  if (status.ok()) status = batch.Flush();
  if (status.ok()) status = preparation.Finish();
  gaps.push_back(out.subspan(filled));
  if (status.ok()) {
    for (const MutableBytes gap : gaps) std::ranges::fill(gap, std::byte{0});
  }
  // A change explains any other failure, so it is reported first.
  for (const uint32_t source : sources) {
    WEIGHTD_RETURN_IF_ERROR(storages.source(source).file().CheckUnchanged());
  }
  return status;
}

uint64_t SourceBytes(const Segment& segment, const Plan& plan, uint64_t offset, uint64_t length) {
  uint64_t total = 0;
  for (const Segment::Member& member : MembersIn(segment, plan, offset, offset + length)) {
    const Recipe& recipe = plan.recipes[member.recipe];
    const auto before = [&](uint64_t position) {
      const __uint128_t made =
          std::clamp(position, member.offset, member.offset + recipe.nbytes) - member.offset;
      return static_cast<uint64_t>(made * SourceBytes(recipe) / recipe.nbytes);
    };
    total += before(offset + length) - before(offset);
  }
  return total;
}

}  // namespace weightd
