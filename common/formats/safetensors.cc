#include "common/formats/safetensors.h"

#include "common/base/text.h"
#include "common/formats/json_document.h"
#include "common/formats/validator.h"

namespace weightd {
namespace {

namespace json = simdjson::ondemand;
using simdjson::SUCCESS;

// Walks a header without building its tree, which would take most of the time and memory. That
// checks only what it reads, so it notes whether it passed over anything.
class HeaderReader {
 public:
  Status Read(const simdjson::padded_string& bytes, Contents& contents);
  bool skipped() const { return skipped_; }

 private:
  Status ReadEntry(json::value value, ManifestEntry& entry);

  bool skipped_ = false;
};

Status Malformed() { return Damaged("it does not hold a valid JSON object in UTF-8"); }

Status ReadCounts(json::value value, std::string_view key, std::optional<Dims>& counts) {
  json::array array;
  if (value.get(array) != SUCCESS) return Damaged("its \"{}\" is not a list", key);
  if (counts) return Damaged("it has two of \"{}\"", key);
  counts.emplace();
  for (auto item : array) {
    int64_t count = 0;
    if (item.get(count) != SUCCESS || count < 0) {
      return Damaged("its \"{}\" holds something other than a count below 2^63", key);
    }
    if (counts->size() == kRankLimit.most) return kRankLimit.Exceeded();
    counts->push_back(count);
  }
  return OkStatus();
}

Status Describe(ManifestEntry& entry, std::string_view dtype_name, Dims shape, const Dims& range) {
  const std::optional<DType> dtype = DTypeNamed(dtype_name);
  if (!dtype || InfoOf(*dtype).name != dtype_name) {
    return CorruptError("its dtype {} is unknown; save it with a dtype of safetensors 0.8",
                        Quote(dtype_name));
  }
  entry.info.dtype = *dtype;
  entry.info.shape = std::move(shape);
  if (range.size() != 2 || range[0] > range[1]) {
    return Damaged("its data_offsets {} are not a start and an end", FormatDims(range));
  }
  WEIGHTD_RETURN_IF_ERROR(SetDenseBytes(entry.info));
  entry.offset = range[0];
  if (entry.info.nbytes != range[1] - entry.offset) {
    return Damaged("its shape {} of {} takes {} bytes, but its data_offsets span {}",
                   FormatDims(entry.info.shape), dtype_name, entry.info.nbytes,
                   range[1] - range[0]);
  }
  return OkStatus();
}

Status HeaderReader::ReadEntry(json::value value, ManifestEntry& entry) {
  json::object fields;
  if (value.get(fields) != SUCCESS) return Damaged("it has no \"dtype\"");
  std::optional<std::string_view> dtype;
  std::optional<Dims> shape;
  std::optional<Dims> range;
  for (auto result : fields) {
    json::field field;
    std::string_view key;
    if (std::move(result).get(field) != SUCCESS || field.unescaped_key().get(key) != SUCCESS) {
      return Malformed();
    }
    if (key == "shape" || key == "data_offsets") {
      WEIGHTD_RETURN_IF_ERROR(ReadCounts(field.value(), key, key == "shape" ? shape : range));
    } else if (key != "dtype") {
      skipped_ = true;
    } else if (dtype || field.value().get(dtype.emplace()) != SUCCESS) {
      return Damaged("its \"dtype\" is not one string");
    }
  }
  if (!dtype || !shape || !range) {
    return Damaged("it has no \"{}\"", !dtype ? "dtype" : (!shape ? "shape" : "data_offsets"));
  }
  return Describe(entry, *dtype, *std::move(shape), *range);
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
  contents.entries.reserve(std::min(text.size() / kShortestEntry, kTensorsLimit.most));
  for (auto result : header) {
    json::field field;
    std::string_view name;
    if (std::move(result).get(field) != SUCCESS || field.unescaped_key().get(name) != SUCCESS) {
      return Malformed();
    }
    if (name != "__metadata__") {
      ManifestEntry& entry = contents.entries.emplace_back();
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

StatusOr<Contents> ReadSafetensors(const Region& region) {
  uint64_t header_bytes = 0;
  if (region.size() < sizeof header_bytes) return region.Truncated(sizeof header_bytes);
  WEIGHTD_RETURN_IF_ERROR(region.ReadAt(0, std::as_writable_bytes(std::span(&header_bytes, 1))));
  WEIGHTD_RETURN_IF_ERROR(kHeaderBytesLimit.Check(header_bytes));
  const uint64_t data_start = sizeof header_bytes + header_bytes;
  if (region.size() < data_start) return region.Truncated(data_start);

  simdjson::padded_string bytes(header_bytes);
  WEIGHTD_RETURN_IF_ERROR(region.ReadAt(
      sizeof header_bytes, std::as_writable_bytes(std::span(bytes.data(), header_bytes))));
  Contents contents;
  HeaderReader reader;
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
