#include "common/formats/torch.h"

#include <algorithm>

#include "common/base/text.h"
#include "common/formats/inflater.h"
#include "common/formats/state_dict.h"
#include "common/formats/torch_tensor.h"
#include "common/formats/unpickler.h"

namespace weightd {
namespace {

constexpr std::string_view kPickleName = "data.pkl";
constexpr int64_t kLegacyVersion = 1001;

const ZipEntry* FindPickle(const std::vector<ZipEntry>& entries) {
  const auto found = std::ranges::find_if(entries, [](const ZipEntry& entry) {
    return std::string_view(entry.name).substr(entry.name.find('/') + 1) == kPickleName;
  });
  return found == entries.end() ? nullptr : &*found;
}

Cursor OpenMember(const File& file, const Storage& storage, Inflater& inflater) {
  return {storage.inflated_length.value_or(storage.range.length),
          [&](uint64_t offset, MutableBytes out) {
            return storage.inflated_length ? inflater.Read(file, storage, offset, out)
                                           : file.ReadAt(storage.range.offset + offset, out);
          }};
}

// Each storage is its number of elements and then its bytes, in the order of `keys`.
StatusOr<TorchStorages> LocateLegacyStorages(const Region& region, uint64_t start, PickleValue keys,
                                             std::span<const PickleValue> ids) {
  absl::flat_hash_map<std::string_view, TorchStorage> declared;
  for (const PickleValue id : ids) {
    WEIGHTD_ASSIGN_OR_RETURN(const std::optional<TorchStorage> storage, ReadStorageId(id));
    if (storage) declared.emplace(storage->key, *storage);
  }
  TorchStorages storages;
  uint64_t end = start;
  for (const PickleValue key : keys.items()) {
    const auto found = declared.find(key.text());
    if (found == declared.end() || storages.contains(key.text())) {
      return Damaged("it lists the storage {} twice or without using it", Quote(key.text()));
    }
    const uint64_t nbytes = found->second.nbytes;
    const std::optional<uint64_t> next = CheckedAdd(end + sizeof(uint64_t), nbytes);
    if (!next) return Damaged("the sizes of its storages overflow");
    storages[key.text()].range = region.Part(*next - nbytes, nbytes);
    end = *next;
  }
  if (region.size() < end) return region.Truncated(end);
  if (region.size() > end) return region.Overlong(end);
  for (const PickleValue key : keys.items()) {
    const FileRange& range = storages[key.text()].range;
    uint64_t count = 0;
    WEIGHTD_RETURN_IF_ERROR(region.file->ReadAt(range.offset - sizeof count,
                                                std::as_writable_bytes(std::span(&count, 1))));
    if (count != range.length / declared[key.text()].element_bytes) {
      return Damaged("its storage {} is not of the size that its pickle says", Quote(key.text()));
    }
  }
  return storages;
}

}  // namespace

bool IsTorchZip(const std::vector<ZipEntry>& entries) { return FindPickle(entries) != nullptr; }

StatusOr<Contents> ReadTorchZip(const Region& region, const std::vector<ZipEntry>& entries) {
  const ZipEntry* const pickle = FindPickle(entries);
  if (pickle == nullptr) {
    return CorruptError("it is a zip archive with no data.pkl; open it by itself, or unpack it");
  }
  const std::string root = pickle->name.substr(0, pickle->name.size() - kPickleName.size());
  constexpr std::string_view kDataFolder = "data/";
  Inflater inflater;
  TorchStorages storages(entries.size());
  for (const ZipEntry& entry : entries) {
    if (!entry.name.starts_with(root)) continue;
    const std::string_view name = std::string_view(entry.name).substr(root.size());
    if (name.starts_with(kDataFolder)) storages[name.substr(kDataFolder.size())] = entry.storage;
    if (name == "constants.pkl") {
      return CorruptError(
          "it is a TorchScript archive, a program and not a state dict; export one with "
          "torch.save(torch.jit.load(path).state_dict(), new_path), in a release of torch that has "
          "torch.jit.load");
    }
    if (name == "byteorder" && OpenMember(*region.file, entry.storage, inflater).Take(3) != "lit") {
      return CorruptError("it is not little-endian; load it with torch here and save it again");
    }
  }
  Cursor cursor = OpenMember(*region.file, pickle->storage, inflater);
  Unpickler unpickler(cursor);
  WEIGHTD_ASSIGN_OR_RETURN(const PickleValue saved, unpickler.Load());
  return FlattenStateDict(saved, storages);
}

StatusOr<Contents> ReadLegacyTorch(const Region& region) {
  Cursor cursor(region);
  Unpickler unpickler(cursor);
  WEIGHTD_RETURN_IF_ERROR(unpickler.Load().status());  // The magic number.
  WEIGHTD_ASSIGN_OR_RETURN(const PickleValue version, unpickler.Load());
  if (version.integer() != kLegacyVersion) return Damaged("its torch format version is unknown");
  // What saved it. The storages are little-endian in any case.
  WEIGHTD_RETURN_IF_ERROR(unpickler.Load().status());
  WEIGHTD_ASSIGN_OR_RETURN(const PickleValue saved, unpickler.Load());
  WEIGHTD_ASSIGN_OR_RETURN(const PickleValue keys, unpickler.Load());
  WEIGHTD_ASSIGN_OR_RETURN(
      const TorchStorages storages,
      LocateLegacyStorages(region, cursor.position(), keys, unpickler.persistent_ids()));
  return FlattenStateDict(saved, storages);
}

}  // namespace weightd
