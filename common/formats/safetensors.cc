#include "common/formats/safetensors.h"

#include <array>
#include <bitset>
#include <cstring>

#include "common/base/text.h"
#include "common/formats/json_document.h"
#include "common/formats/validator.h"
#include "common/os/fault_in.h"

namespace weightd {
namespace {

namespace json = simdjson::ondemand;
using simdjson::SUCCESS;

enum Field : uint8_t { kDType, kShape, kOffsets, kOther };
constexpr std::array<std::string_view, kOther> kKeys = {"dtype", "shape", "data_offsets"};

// Walks a header without building its tree, which would take most of the time and memory. That
// checks only what it reads, so it notes whether it passed over anything.
class HeaderReader {
 public:
  explicit HeaderReader(size_t name_room) : name_room_(name_room) {}

  Status Read(const simdjson::padded_string& bytes, Contents& contents);
  bool skipped() const { return skipped_; }

 private:
  Status ReadEntry(json::value value, ManifestEntry& entry);
  Status ReadDType(json::value value, DType& dtype);

  const size_t name_room_;
  bool skipped_ = false;
  DType latest_dtype_ = DType::kU8;
};

Status Malformed() { return Damaged("it does not hold a valid JSON object in UTF-8"); }

Status ReadCounts(json::value value, std::string_view key, Dims& counts) {
  json::array array;
  if (value.get(array) != SUCCESS) return Damaged("its \"{}\" is not a list", key);
  for (auto item : array) {
    int64_t count = 0;
    if (item.get(count) != SUCCESS || count < 0) {
      return Damaged("its \"{}\" holds something other than a count below 2^63", key);
    }
    if (counts.size() == kRankLimit.most) return kRankLimit.Exceeded();
    counts.push_back(count);
  }
  return OkStatus();
}

Status SetRange(ManifestEntry& entry, const Dims& range) {
  if (range.size() != 2 || range[0] > range[1]) {
    return Damaged("its data_offsets {} are not a start and an end", FormatDims(range));
  }
  WEIGHTD_RETURN_IF_ERROR(SetDenseBytes(entry.info));
  entry.offset = range[0];
  if (entry.info.nbytes != range[1] - entry.offset) {
    return Damaged("its shape {} of {} takes {} bytes, but its data_offsets span {}",
                   FormatDims(entry.info.shape), InfoOf(entry.info.dtype).name, entry.info.nbytes,
                   range[1] - range[0]);
  }
  return OkStatus();
}

simdjson::error_code Identify(json::field& field, Field& which) {
  // Nearly every key is spelt without escapes, and so needs no copy.
  const json::raw_json_string raw = field.key();
  const auto is = [&](Field known) { return raw.unsafe_is_equal(kKeys[which = known]); };
  if (is(kDType) || is(kShape) || is(kOffsets)) return SUCCESS;
  std::string_view key;
  const simdjson::error_code error = field.unescaped_key().get(key);
  which = static_cast<Field>(std::ranges::find(kKeys, key) - kKeys.begin());
  return error;
}

// Copies only a name that has escapes. simdjson has seen that a quote closes it.
simdjson::error_code NameOf(json::field& field, std::string_view& name) {
  const char* const raw = field.key().raw();
  name = {raw, std::strcspn(raw, "\"\\")};
  return raw[name.size()] == '"' ? SUCCESS : field.unescaped_key().get(name);
}

Status HeaderReader::ReadDType(json::value value, DType& dtype) {
  std::string_view name;
  if (value.get(name) != SUCCESS) return Damaged("its \"dtype\" is not a string");
  if (name != InfoOf(latest_dtype_).name) {
    const std::optional<DType> named = DTypeNamed(name);
    if (!named || InfoOf(*named).name != name) {
      return CorruptError("its dtype {} is unknown; save it with a dtype of safetensors 0.8",
                          Quote(name));
    }
    latest_dtype_ = *named;
  }
  dtype = latest_dtype_;
  return OkStatus();
}

Status HeaderReader::ReadEntry(json::value value, ManifestEntry& entry) {
  json::object fields;
  if (value.get(fields) != SUCCESS) return Damaged("it has no \"dtype\"");
  std::bitset<kKeys.size()> seen;
  Dims range;
  for (auto result : fields) {
    json::field field;
    Field which = kOther;
    if (std::move(result).get(field) != SUCCESS || Identify(field, which) != SUCCESS) {
      return Malformed();
    }
    if (which == kOther) {
      skipped_ = true;
      continue;
    }
    if (seen[which]) return Damaged("it has two of \"{}\"", kKeys[which]);
    seen[which] = true;
    WEIGHTD_RETURN_IF_ERROR(
        which == kDType
            ? ReadDType(field.value(), entry.info.dtype)
            : ReadCounts(field.value(), kKeys[which], which == kShape ? entry.info.shape : range));
  }
  for (const Field needed : {kDType, kShape, kOffsets}) {
    if (!seen[needed]) return Damaged("it has no \"{}\"", kKeys[needed]);
  }
  return SetRange(entry, range);
}

StatusOr<Metadata> ReadMetadata(json::value value) {
  json::object object;
  std::string_view text;
  if (value.get(object) != SUCCESS || object.raw_json().get(text) != SUCCESS) {
    return Damaged("its __metadata__ is not an object");
  }
  JsonDocument document;
  WEIGHTD_ASSIGN_OR_RETURN(const simdjson::dom::object fields,
                           document.Parse(simdjson::padded_string(text)));
  WEIGHTD_RETURN_IF_ERROR(kMetadataKeysLimit.Check(fields.size()));
  Metadata metadata;
  for (const auto [key, item] : fields) {
    if (!item.is_string()) return Damaged("its metadata {} is not a string", Quote(key));
    metadata[std::string(key)] = simdjson::minify(item);
  }
  return metadata;
}

Status HeaderReader::Read(const simdjson::padded_string& bytes, Contents& contents) {
  WEIGHTD_ASSIGN_OR_RETURN(const std::string_view text, JsonText(bytes));
  json::parser parser;
  json::document document;
  json::object header;
  if (parser.iterate(text, text.size() + simdjson::SIMDJSON_PADDING).get(document) != SUCCESS ||
      document.get(header) != SUCCESS) {
    return Malformed();
  }
  // Room that is never used is never touched.
  constexpr size_t kShortestEntry = 48;
  constexpr size_t kUsualEntry = 112;
  contents.entries.reserve(std::min(text.size() / kShortestEntry, kTensorsLimit.most));
  ReserveToFill(contents.entries, std::min(text.size() / kUsualEntry, kTensorsLimit.most));
  for (auto result : header) {
    json::field field;
    std::string_view name;
    if (std::move(result).get(field) != SUCCESS || NameOf(field, name) != SUCCESS) {
      return Malformed();
    }
    if (name != "__metadata__") {
      ManifestEntry& entry = contents.entries.emplace_back();
      entry.info.name.reserve(name.size() + name_room_);
      entry.info.name = name;
      WEIGHTD_RETURN_IF_ERROR(InTensor(ReadEntry(field.value(), entry), name));
    } else if (bool is_null = false; field.value().is_null().get(is_null) != SUCCESS || !is_null) {
      WEIGHTD_ASSIGN_OR_RETURN(contents.metadata, ReadMetadata(field.value()));
    }
  }
  skipped_ |= document.current_location().error() != simdjson::OUT_OF_BOUNDS;
  return OkStatus();
}

}  // namespace

StatusOr<Contents> ReadSafetensors(const Region& region, size_t name_room) {
  uint64_t header_bytes = 0;
  if (region.size() < sizeof header_bytes) return region.Truncated(sizeof header_bytes);
  WEIGHTD_RETURN_IF_ERROR(region.ReadAt(0, std::as_writable_bytes(std::span(&header_bytes, 1))));
  WEIGHTD_RETURN_IF_ERROR(kHeaderBytesLimit.Check(header_bytes));
  const uint64_t data_start = sizeof header_bytes + header_bytes;
  if (region.size() < data_start) return region.Truncated(data_start);

  simdjson::padded_string bytes(header_bytes);
  FaultIn(bytes.data(), header_bytes);
  WEIGHTD_RETURN_IF_ERROR(region.ReadAt(
      sizeof header_bytes, std::as_writable_bytes(std::span(bytes.data(), header_bytes))));
  Contents contents;
  HeaderReader reader(name_room);
  const Status read = reader.Read(bytes, contents);
  // Bad JSON explains any other error.
  if (!read.ok() || reader.skipped()) WEIGHTD_RETURN_IF_ERROR(JsonDocument().Parse(bytes).status());
  WEIGHTD_RETURN_IF_ERROR(read);

  WEIGHTD_ASSIGN_OR_RETURN(const uint64_t data_bytes, CheckPacked(contents.entries, 1));
  const uint64_t expected = data_start + data_bytes;
  if (region.size() < expected) return region.Truncated(expected);
  if (region.size() > expected) return region.Overlong(expected);
  contents.storages.push_back({.range = region.Part(data_start, data_bytes)});
  return contents;
}

}  // namespace weightd
