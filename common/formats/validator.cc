#include "common/formats/validator.h"

#include <simdjson.h>

#include <algorithm>
#include <numeric>
#include <tuple>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "common/base/text.h"
#include "common/formats/contents.h"
#include "common/formats/inflater.h"
#include "common/formats/limits.h"

namespace weightd {
namespace {

bool Within(uint64_t offset, uint64_t length, uint64_t size) {
  return offset <= size && length <= size - offset;
}

Status CheckRange(const FileRange& range, const Sources& sources) {
  if (range.source < sources.size() &&
      Within(range.offset, range.length, sources[range.source].file->size())) {
    return OkStatus();
  }
  return Damaged("it is truncated: {} bytes at {} lie outside it", range.length, range.offset);
}

Status CheckName(std::string_view name) {
  if (name.empty()) return CorruptError("its name is empty; save it under a name");
  // The vector code is slow to start, for text as short as a name.
  const bool ascii = std::ranges::all_of(name, [](unsigned char c) { return c < 0x80; });
  if (!ascii && !simdjson::validate_utf8(std::to_address(name.begin()), name.size())) {
    return CorruptError("its name is not UTF-8; save it under another name");
  }
  return OkStatus();
}

// From the first element to the end of the last.
std::optional<uint64_t> SpannedBytes(const ManifestEntry& entry) {
  const TensorInfo& info = entry.info;
  if (entry.strides.empty()) return info.nbytes;
  if (entry.strides.size() != info.shape.size() || InfoOf(info.dtype).bits < 8) return std::nullopt;
  if (info.nbytes == 0) return 0;
  std::optional<uint64_t> elements = 1;
  for (size_t axis = 0; axis < info.shape.size() && elements; ++axis) {
    if (entry.strides[axis] < 0) return std::nullopt;
    const auto reach = CheckedMultiply(info.shape[axis] - 1, entry.strides[axis]);
    elements = reach ? CheckedAdd(*elements, *reach) : std::nullopt;
  }
  return elements ? CheckedMultiply(*elements, ElementBytes(info.dtype)) : std::nullopt;
}

auto ViewOf(const ManifestEntry& entry) {
  return std::tie(entry.component, entry.storage, entry.offset, entry.strides, entry.info.dtype,
                  entry.info.shape);
}

Status CheckEntry(const Manifest& manifest, size_t index) {
  const ManifestEntry& entry = manifest.entries[index];
  const TensorInfo& info = entry.info;
  WEIGHTD_RETURN_IF_ERROR(CheckName(info.name));
  WEIGHTD_RETURN_IF_ERROR(kRankLimit.Check(info.shape.size()));
  if (DenseBytes(info.dtype, info.shape) != info.nbytes) {
    return Damaged("its shape {} does not take {} bytes", FormatDims(info.shape), info.nbytes);
  }
  if (entry.component >= manifest.components.size() || entry.storage >= manifest.storages.size()) {
    return Damaged("it has no storage or no component");
  }
  const Storage& storage = manifest.storages[entry.storage];
  const uint64_t available = storage.inflated_length.value_or(storage.range.length);
  const std::optional<uint64_t> spanned = SpannedBytes(entry);
  if (!spanned) return Damaged("its strides {} are not valid", FormatDims(entry.strides));
  if (!Within(entry.offset, *spanned, available)) {
    return Damaged("it needs {} bytes at offset {} of a storage that has {}", *spanned,
                   entry.offset, available);
  }
  if (entry.alias_of && (*entry.alias_of >= index || manifest.entries[*entry.alias_of].alias_of ||
                         ViewOf(manifest.entries[*entry.alias_of]) != ViewOf(entry))) {
    return Damaged("it differs from the tensor that it is an alias of");
  }
  return OkStatus();
}

struct ByName {
  size_t operator()(const ManifestEntry* entry) const {
    return absl::Hash<std::string>()(entry->info.name);
  }
  bool operator()(const ManifestEntry* a, const ManifestEntry* b) const {
    return a->info.name == b->info.name;
  }
};

Limit ExpansionLimitOf(const Sources& sources) {
  uint64_t file_bytes = 0;
  for (const Source& source : sources) file_bytes += source.file->size();
  return ExpandedBytesLimit(file_bytes);
}

// A view of a deflated storage that does not follow the one before is inflated again from a mark.
// The entries have been checked.
Status CheckInflatingWork(const Manifest& manifest, const Sources& sources) {
  const Limit limit = ExpansionLimitOf(sources);
  absl::flat_hash_map<uint32_t, uint64_t> ends;
  uint64_t work = 0;
  for (const ManifestEntry& entry : manifest.entries) {
    if (entry.alias_of || !manifest.storages[entry.storage].inflated_length) continue;
    uint64_t& end = ends[entry.storage];
    const uint64_t mark = entry.offset - entry.offset % Inflater::kMarkSpacing;
    const uint64_t start = end <= entry.offset ? std::max(end, mark) : mark;
    end = entry.offset + SpannedBytes(entry).value_or(0);
    WEIGHTD_RETURN_IF_ERROR(limit.Check(work += end - start));
  }
  return OkStatus();
}

Status CheckTotals(const Manifest& manifest, const Sources& sources) {
  WEIGHTD_RETURN_IF_ERROR(kTensorsLimit.Check(manifest.entries.size() + manifest.unserved.size()));
  const Limit limit = ExpansionLimitOf(sources);
  uint64_t inflated = 0;
  for (const Storage& storage : manifest.storages) {
    WEIGHTD_RETURN_IF_ERROR(CheckRange(storage.range, sources));
    WEIGHTD_RETURN_IF_ERROR(limit.Check(storage.inflated_length.value_or(0)));
    WEIGHTD_RETURN_IF_ERROR(limit.Check(inflated += storage.inflated_length.value_or(0)));
  }
  uint64_t served = 0;
  for (const ManifestEntry& entry : manifest.entries) {
    if (!entry.alias_of) WEIGHTD_RETURN_IF_ERROR(limit.Check(served += entry.info.nbytes));
  }
  for (const ArchivedFile& file : manifest.files) {
    WEIGHTD_RETURN_IF_ERROR(CheckRange(file.range, sources));
    WEIGHTD_RETURN_IF_ERROR(WithContext(CheckName(file.name), Quote(file.name)));
  }
  for (const UnservedEntry& entry : manifest.unserved) {
    WEIGHTD_RETURN_IF_ERROR(InTensor(CheckName(entry.name), entry.name));
  }
  return OkStatus();
}

}  // namespace

Status ValidateManifest(const Manifest& manifest, const Sources& sources) {
  WEIGHTD_RETURN_IF_ERROR(
      WithContext(CheckTotals(manifest, sources), Quote(sources.front().file->name())));
  const auto file_of = [&](const ManifestEntry& entry) {
    const bool known = entry.storage < manifest.storages.size();
    return Quote(sources[known ? manifest.storages[entry.storage].range.source : 0].file->name());
  };
  absl::flat_hash_set<const ManifestEntry*, ByName, ByName> named;
  named.reserve(manifest.entries.size());
  for (size_t index = 0; index < manifest.entries.size(); ++index) {
    const ManifestEntry& entry = manifest.entries[index];
    Status status = CheckEntry(manifest, index);
    if (const auto [first, fresh] = named.insert(&entry); !fresh) {
      status = CorruptError("its name is a duplicate of one in {}; save each under its own name",
                            file_of(**first));
    }
    if (!status.ok()) return WithContext(InTensor(status, entry.info.name), file_of(entry));
  }
  return WithContext(CheckInflatingWork(manifest, sources), Quote(sources.front().file->name()));
}

Status SetDenseBytes(TensorInfo& info) {
  const std::optional<uint64_t> nbytes = DenseBytes(info.dtype, info.shape);
  if (!nbytes) {
    return Damaged("its shape {} of {} overflows, is negative or does not end on a byte",
                   FormatDims(info.shape), InfoOf(info.dtype).name);
  }
  info.nbytes = *nbytes;
  return OkStatus();
}

StatusOr<uint64_t> CheckPacked(std::span<const ManifestEntry> entries, uint64_t alignment) {
  const auto place = [](const ManifestEntry* entry) {
    return std::tuple(entry->offset, entry->info.nbytes, entry);
  };
  std::vector<const ManifestEntry*> order(entries.size());
  std::iota(order.begin(), order.end(), entries.data());
  if (!std::ranges::is_sorted(order, {}, place)) std::ranges::sort(order, {}, place);
  uint64_t end = 0;
  const ManifestEntry* previous = nullptr;
  for (const ManifestEntry* entry : order) {
    const uint64_t offset = entry->offset;
    const uint64_t nbytes = entry->info.nbytes;
    if (offset < end) {
      return Damaged("the tensors {} and {} overlap", Quote(previous->info.name),
                     Quote(entry->info.name));
    }
    if (offset - end >= alignment || !CheckedAdd(offset, nbytes)) {
      return Damaged("it has a hole of {} bytes before the tensor {}", offset - end,
                     Quote(entry->info.name));
    }
    end = offset + nbytes;
    previous = entry;
  }
  return end;
}

Status InTensor(const Status& status, std::string_view name) {
  return status.ok() ? status : WithContext(status, "tensor " + Quote(name));
}

}  // namespace weightd
