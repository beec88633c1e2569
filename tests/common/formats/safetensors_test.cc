#include <sys/stat.h>

#include "tests/common/formats/checkpoints.h"

namespace weightd {
namespace {

using testing::ElementsAre;

std::string Entry(std::string_view name, std::string_view dtype, std::string_view shape,
                  std::string_view offsets) {
  return fmt::format(R"("{}":{{"dtype":"{}","shape":[{}],"data_offsets":[{}]}})", name, dtype,
                     shape, offsets);
}

TEST(Safetensors, ReadsEveryDType) {
  for (const DTypeInfo& type : kDTypes) {
    const std::string header =
        "{" + Entry("a", type.name, "2,4", fmt::format("0,{}", type.bits)) + "}";
    ASSERT_OK_AND_ASSIGN(const Manifest manifest, ReadBytes(Safetensors(header, type.bits)));
    EXPECT_EQ(manifest.entries[0].info.dtype, type.dtype);
    EXPECT_EQ(manifest.entries[0].info.shape, (Dims{2, 4}));
    EXPECT_EQ(manifest.storages[0].range.offset, 8 + header.size());
  }
}

TEST(Safetensors, KeepsHeaderOrderWithScalarsAndEmptyTensors) {
  const std::string header =
      fmt::format("{{{},{},{}}}", Entry("late", "I16", "", "4,6"),
                  Entry("empty", "F32", "0,3", "4,4"), Entry("early", "F32", "1", "0,4"));
  EXPECT_THAT(NamesOf(ReadBytes(Safetensors(header, 6))), ElementsAre("late", "empty", "early"));
}

TEST(Safetensors, TakesFieldsInAnyOrderWithEscapesAndUnknownOnes) {
  const std::string header =
      R"({ "\u00e9" : {"data_offsets":[ 0, 2 ],"more":{"shape":[[]]},"sh\u0061pe":[1],"dtype":"I16"},)"
      R"("__metadata__" : {"k":"}"} })";
  ASSERT_OK_AND_ASSIGN(const Manifest manifest, ReadBytes(Safetensors(header, 2)));
  EXPECT_EQ(manifest.entries.at(0).info.name, "\u00e9");
  EXPECT_EQ(manifest.entries.at(0).info.shape, Dims{1});
  EXPECT_EQ(manifest.metadata_json, R"({"k":"}"})");
}

TEST(Safetensors, TellsNoMetadataFromEmptyMetadata) {
  EXPECT_EQ(ReadBytes(Safetensors("{}", 0))->metadata_json, "");
  EXPECT_EQ(ReadBytes(Safetensors(R"({"__metadata__":null})", 0))->metadata_json, "");
  EXPECT_EQ(ReadBytes(Safetensors(R"({"__metadata__":{}})", 0))->metadata_json, "{}");
}

TEST(Safetensors, AHeaderLengthThatSpellsAPickleOrAPageIsStillSafetensors) {
  for (const size_t length : {0x0280, 0x0480, 0x3c, 0x7b, 0x8b1f}) {
    std::string header = "{" + Entry("a", "U8", "1", "0,1") + "}";
    header.resize(length, ' ');
    EXPECT_THAT(NamesOf(ReadBytes(Safetensors(header, 1))), ElementsAre("a"));
  }
}

TEST(Safetensors, EachMalformationHasItsOwnMessage) {
  const std::string first = Entry("a", "U8", "4", "0,4") + ",";
  std::string ones = "1";
  for (int axis = 0; axis < 32; ++axis) ones += ",1";
  const std::vector<std::tuple<std::string, size_t, std::string>> cases = {
      {first + Entry("b", "U8", "4", "2,6"), 6, R"("a" and "b" overlap)"},
      {first + Entry("b", "U8", "4", "5,9"), 9, "hole of 1 bytes"},
      {first + Entry("a", "U8", "4", "4,8"), 8, "duplicate"},
      {Entry("", "U8", "1", "0,1"), 1, "name is empty"},
      {Entry("\xff", "U8", "1", "0,1"), 1, "UTF-8"},
      {Entry("a", "F128", "1", "0,16"), 16, R"("F128" is unknown)"},
      {Entry("a", "uint8", "1", "0,1"), 1, "is unknown"},
      {Entry("a", "F32", "3", "0,8"), 8, "takes 12 bytes"},
      {Entry("a", "U8", "-1", "0,1"), 1, "other than a count"},
      {Entry("a", "U8", "1.5", "0,1"), 1, "other than a count"},
      {Entry("a", "U8", "1", "0,18446744073709551615"), 1, "other than a count"},
      {Entry("a", "U8", "4294967296,4294967296", "0,0"), 0, "overflows"},
      {Entry("a", "F4", "3", "0,2"), 2, "does not end on a byte"},
      {Entry("a", "U8", "1", "1,0"), 1, "not a start and an end"},
      {Entry("a", "U8", "1", "0"), 1, "not a start and an end"},
      {Entry("a", "U8", ones, "0,1"), 1, "limit of 32 dimensions"},
      {Entry("a", "U8", "1099511627776", "0,1099511627776"), 1, "truncated"},
      {R"("a":7)", 0, R"(no "dtype")"},
      {R"("a":{"dtype":"U8"})", 0, R"(no "shape")"},
      {R"("__metadata__":{"step":1})", 0, "not a string"},
      {R"("__metadata__":[])", 0, "not an object"},
      {first, 4, "valid JSON"},
      {first + Entry("b", "U8", "04", "4,8"), 8, "valid JSON"},
      {Entry("a", "U8", "4", "0,4") + "}{", 4, "valid JSON"},
      {R"("a":{"dtype":"U8","shape":[1],"data_offsets":[0,1],"more":[tru]})", 1, "valid JSON"},
      {R"("a":{"dtype":"U8","shape":[1],"shape":[1],"data_offsets":[0,1]})", 1, "two of"},
      {R"("a":{"dtype":"U8","dtype":"I8","shape":[1],"data_offsets":[0,1]})", 1, "two of"},
      {R"("a":{"dtype":"U8","d\u0074ype":"I8","shape":[1],"data_offsets":[0,1]})", 1, "two of"},
      {R"("__metadata__":nul)", 0, "valid JSON"},
      {R"("a":)" + std::string(5000, '[') + std::string(5000, ']'), 0, "too deep"},
  };
  for (const auto& [entries, data_bytes, words] : cases) {
    const auto manifest = ReadBytes(Safetensors("{" + entries + "}", data_bytes));
    EXPECT_TRUE(FailsWith(manifest, CorruptError, words)) << words;
    EXPECT_TRUE(FailsWith(manifest, CorruptError, "/weights\""));
  }
}

TEST(Safetensors, RefusesAnOversizedHeaderBeforeReadingIt) {
  EXPECT_TRUE(FailsWith(ReadBytes(LittleEndian<uint64_t>(100'000'001) + "{}"), CorruptError,
                        "limit of 100000000 bytes"));
  EXPECT_TRUE(FailsWith(ReadBytes(LittleEndian(UINT64_MAX) + "{}"), CorruptError, "limit"));
}

TEST(Safetensors, RefusesTooManyTensorsOrValuesBeforeParsingThem) {
  std::string header = "{";
  for (int count = 0; count < 1'000'002; ++count) header += R"("name":{},)";
  EXPECT_TRUE(FailsWith(ReadBytes(Safetensors(header, 0)), CorruptError, "1000000 tensors"));
  header = "{" + std::string(8'000'000, ',');
  EXPECT_TRUE(FailsWith(ReadBytes(Safetensors(header, 0)), CorruptError, "8000000 values"));
}

TEST(Signature, SaysWhatAnotherKindOfFileIs) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"", "empty"},
      {"\xEF\xBB\xBFversion https://git-lfs.github.com/spec/v1\r\n", "git lfs pull"},
      {"\n<!DOCTYPE html>", "web page"},
      {R"({"error":"Repository not found"})", "JSON"},
      {"\x89HDF\r\n\x1a\n", "HDF5"},
      {std::string(4096, '\0'), "unfinished download"},
      {std::string(257, 'a') + "ustar", "tar archive"},
      {"\x80\x02}q.......", "pickle"},
      {"Entry not found", "not a safetensors, DDUF, torch or GGUF file"},
  };
  for (const auto& [bytes, words] : cases) {
    EXPECT_TRUE(FailsWith(ReadBytes(bytes), CorruptError, words)) << words;
  }
}

TEST(ReadManifest, RefusesAFifoAndADevice) {
  const TempFolder folder;
  ASSERT_EQ(::mkfifo((folder.path() / "model.safetensors").c_str(), 0600), 0);
  EXPECT_TRUE(FailsWith(ReadPath(folder.path()), ArgumentError, "a FIFO"));
  EXPECT_TRUE(FailsWith(ReadPath("/dev/null"), ArgumentError, "a device"));
}

TEST(ReadManifest, AFileThatShrankSinceItWasOpenedHasChanged) {
  const TempFolder folder;
  ASSERT_OK_AND_ASSIGN(const Sources sources,
                       ResolveCheckpoint(folder.Write("w", OneTensor("a")), ""));
  folder.Write("w", "garbage!!");
  EXPECT_TRUE(FailsWith(ReadManifest(sources, ""), ChangedError, "changed"));
}

TEST(ReadManifest, DoesNotTrustTheListOfSources) {
  const TempFolder folder;
  ASSERT_OK_AND_ASSIGN(Sources sources, ResolveCheckpoint(folder.Write("w", OneTensor("a")), ""));
  EXPECT_TRUE(FailsWith(ReadManifest({}, ""), ArgumentError, "at least one file"));
  EXPECT_TRUE(FailsWith(ReadManifest({sources[0], sources[0]}, ""), CorruptError, "duplicate"));
  sources[0].component = "\xff";
  EXPECT_TRUE(FailsWith(ReadManifest(sources, ""), CorruptError, "not UTF-8"));
  sources[0].role = Source::Role::kIndex;
  EXPECT_TRUE(FailsWith(ReadManifest(sources, ""), CorruptError, "valid JSON"));
}

}  // namespace
}  // namespace weightd
