#include "common/layout/segments.h"

#include <random>

#include "common/layout/planner.h"
#include "common/layout/segment_reader.h"
#include "tests/support/status_matchers.h"
#include "tests/support/temp_folder.h"

namespace weightd {
namespace {

// Byte tensors in one file, `gap` bytes apart.
Manifest ManifestOf(const std::vector<uint64_t>& sizes, uint64_t gap = 0) {
  Manifest manifest{.components = {""}};
  uint64_t offset = 0;
  for (const uint64_t size : sizes) {
    const TensorInfo info{
        std::to_string(manifest.entries.size()), DType::kU8, {static_cast<int64_t>(size)}, size};
    manifest.entries.push_back({.info = info, .offset = offset});
    offset += size + gap;
  }
  manifest.storages.push_back({.range = {.length = offset}});
  return manifest;
}

std::vector<size_t> MemberCounts(const Manifest& manifest, const PackingOptions& options) {
  std::vector<size_t> counts;
  for (const Segment& segment : PackSegments(*MakePlan(manifest, {}), manifest.storages, options)) {
    counts.push_back(segment.members.size());
  }
  return counts;
}

TEST(PackSegments, AHugeModelNeedsFewSegments) {
  const Manifest manifest = ManifestOf(std::vector<uint64_t>(22400, 32 * kMiB));
  EXPECT_EQ(MemberCounts(manifest, {.largest_segment = kGiB}), std::vector<size_t>(700, 32));
}

TEST(PackSegments, SmallTensorsStayWithALargeNeighbour) {
  const Manifest manifest = ManifestOf({4 * kKiB, 20 * kMiB, 4 * kKiB, 0, 20 * kMiB, 20 * kMiB});
  EXPECT_THAT(MemberCounts(manifest, {.largest_segment = kGiB}), testing::ElementsAre(3, 1, 1));
}

TEST(PackSegments, ASegmentGrowsToEndOnAHugePage) {
  const Manifest manifest = ManifestOf({15 * kMiB, 4 * kMiB, 3 * kMiB, 4 * kMiB});
  EXPECT_THAT(MemberCounts(manifest, {.largest_segment = kGiB}), testing::ElementsAre(3, 1));
  EXPECT_THAT(MemberCounts(manifest, {.largest_segment = 16 * kMiB}), testing::ElementsAre(1, 3));
}

TEST(PackSegments, AComponentPacksAlikeWhateverIsBesideIt) {
  Manifest manifest = ManifestOf({kMiB, kMiB, 64 * kGiB});
  manifest.components.emplace_back("other");
  manifest.entries[2].component = 1;
  EXPECT_THAT(MemberCounts(manifest, {.largest_segment = kGiB}), testing::ElementsAre(2, 1));
}

TEST(PackSegments, OnlyMisalignedTensorsLeaveAMappedFile) {
  Manifest manifest = ManifestOf({3, 4, 1, 4});
  for (const int index : {1, 3}) {
    manifest.entries[index].info.dtype = DType::kF32;
    manifest.entries[index].info.shape = {1};
  }
  const std::vector<Segment> segments = PackSegments(*MakePlan(manifest, {}), manifest.storages,
                                                     {.largest_segment = kGiB, .in_place = true});
  ASSERT_EQ(segments.size(), 2);
  EXPECT_FALSE(segments[0].in_place);
  EXPECT_EQ(segments[0].nbytes, 4);
  EXPECT_EQ(segments[1].members.back().offset, 8);
}

TEST(SegmentKey, DiffersWithTheFileAndTheRange) {
  const auto key = [](const Manifest& manifest, const std::string& version) {
    const Plan plan = *MakePlan(manifest, {});
    return SegmentKey(PackSegments(plan, manifest.storages, {kGiB}).front(), plan,
                      manifest.storages, std::vector{version});
  };
  EXPECT_EQ(key(ManifestOf({8, 8}), "a"), key(ManifestOf({8, 8}), "a"));
  EXPECT_NE(key(ManifestOf({8, 8}), "a"), key(ManifestOf({8, 8}), "b"));
  EXPECT_NE(key(ManifestOf({8, 8}), "a"), key(ManifestOf({8, 8}, 1), "a"));
  EXPECT_NE(key(ManifestOf({8, 8}), "a"), key(ManifestOf({16}), "a"));
}

class ReadSegmentWithGap : public testing::TestWithParam<uint64_t> {};

TEST_P(ReadSegmentWithGap, AnyWindowsGiveTheTensorsWithZerosBetween) {
  std::mt19937 random(GetParam());
  std::vector<uint64_t> sizes(60);
  for (uint64_t& size : sizes) size = random() % 4 == 0 ? 256 : 1 + random() % 900;
  const Manifest manifest = ManifestOf(sizes, GetParam());
  std::string stored(manifest.storages[0].range.length, '\0');
  for (char& byte : stored) byte = static_cast<char>(1 + random() % 255);
  const TempFolder folder;
  ASSERT_OK_AND_ASSIGN(const auto file, File::Open(folder.Write("file", stored)));
  const StorageReader storages({{.file = file}}, manifest.storages);
  ASSERT_OK_AND_ASSIGN(const Plan plan, MakePlan(manifest, {}));
  const Segment segment = PackSegments(plan, manifest.storages, {kGiB}).front();

  std::string expected;
  uint64_t payload = 0;
  for (const ManifestEntry& entry : manifest.entries) {
    expected += stored.substr(entry.offset, entry.info.nbytes);
    expected.resize(AlignUp(expected.size(), kTensorAlignment));
    payload += entry.info.nbytes;
  }
  expected.resize(expected.size() + 4096);
  std::string read(expected.size(), 'x');
  for (uint64_t offset = 0; offset < read.size();) {
    const uint64_t length = std::min(256 * (1 + random() % 12), read.size() - offset);
    const MutableBytes window = std::as_writable_bytes(std::span(read)).subspan(offset, length);
    // Whatever was written too early is lost.
    const auto scribble = [&] {
      std::ranges::fill(window, std::byte{0xEE});
      return OkStatus();
    };
    Preparation preparation(scribble);
    ASSERT_OK(ReadSegment(segment, plan, storages, offset, window, preparation));
    ASSERT_FALSE(preparation.pending());
    payload -= SourceBytes(segment, plan, offset, length);
    offset += length;
  }
  EXPECT_TRUE(read == expected);
  EXPECT_EQ(payload, 0);
}

INSTANTIATE_TEST_SUITE_P(Gaps, ReadSegmentWithGap, testing::Values(0, 3, 4096, 4097));

}  // namespace
}  // namespace weightd
