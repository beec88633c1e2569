#include "client/cpp/tensors_container.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "client/cpp/copy_into.h"
#include "client/cpp/loaded_tensors.h"
#include "client/cpp/name_table.h"
#include "common/base/text.h"

namespace weightd {
namespace {

Status CannotServe(const Header& header, const NameTable::Row& row) {
  return CorruptError("{}: the tensor {} cannot be served: {}", Quote(header.label),
                      Quote(row.name), header.unserved[row.index].reason);
}

// `row` is null if the container has just been closed, or the entry has moved to a subset.
Memory Keep(NameTable::Row* row, const LoadedTensors::Hold& hold) {
  if (hold == nullptr) return nullptr;
  if (row != nullptr) row->held = hold;
  return *hold;
}

}  // namespace

TensorsContainer::TensorsContainer(std::shared_ptr<LoadedTensors> loaded,
                                   std::unique_ptr<NameTable> table)
    : header_(loaded->remote().header()),
      gpu_(loaded->place().ordinal()),
      loaded_(std::move(loaded)),
      table_(std::move(table)) {}

TensorsContainer::TensorsContainer(const std::shared_ptr<LoadedTensors>& loaded)
    : TensorsContainer(loaded, std::make_unique<NameTable>(*loaded->remote().header())) {}

TensorsContainer::TensorsContainer(TensorsContainer&&) noexcept = default;
TensorsContainer& TensorsContainer::operator=(TensorsContainer&&) noexcept = default;
TensorsContainer::~TensorsContainer() = default;

std::vector<std::string> TensorsContainer::names() const {
  const std::vector<std::string_view> views = name_views();
  return {views.begin(), views.end()};
}

std::vector<std::string_view> TensorsContainer::name_views() const {
  MutexLock lock(container_mutex);
  return table_->names();
}

size_t TensorsContainer::size() const {
  MutexLock lock(container_mutex);
  return table_->rows().size();
}

bool TensorsContainer::contains(std::string_view name) const {
  MutexLock lock(container_mutex);
  return table_->Find(name) != nullptr;
}

std::optional<TensorInfo> TensorsContainer::entry(std::string_view name) const {
  const StatusOr<uint32_t> index = IndexOf(name);
  if (!index.ok() || header_->tensors[*index].composed) return std::nullopt;
  TensorInfo info = header_->tensors[*index].info;
  info.name = name;
  return info;
}

StatusOr<uint64_t> TensorsContainer::entry_bytes(std::string_view name) const {
  WEIGHTD_ASSIGN_OR_RETURN(const uint32_t index, IndexOf(name));
  return header_->tensors[index].info.nbytes;
}

uint64_t TensorsContainer::total_bytes() const {
  uint64_t total = 0;
  absl::flat_hash_set<std::pair<uint32_t, uint64_t>> counted;
  MutexLock lock(container_mutex);
  for (const NameTable::Row& row : table_->rows()) {
    const Header::Tensor& tensor = header_->tensors[row.index];
    if (tensor.info.nbytes != 0 && counted.emplace(tensor.segment, tensor.offset).second) {
      total += tensor.info.nbytes;
    }
  }
  return total;
}

const std::string& TensorsContainer::format() const { return header_->format; }

std::vector<UnservedEntry> TensorsContainer::unserved() const {
  std::vector<UnservedEntry> entries;
  MutexLock lock(container_mutex);
  for (const NameTable::Row& row : table_->unserved()) {
    entries.push_back(header_->unserved[row.index]);
    entries.back().name = row.name;
  }
  return entries;
}

StatusOr<std::string> TensorsContainer::metadata() const {
  WEIGHTD_ASSIGN_OR_RETURN(const auto loaded, Loaded());
  std::string json;
  WEIGHTD_RETURN_IF_ERROR(loaded->remote().Use([&](const Handle& checkpoint) {
    v1::CheckpointRequest request;
    request.set_checkpoint(checkpoint.id());
    v1::MetadataChunk chunk;
    json.clear();
    return checkpoint.session()->Stream("GetMetadata", request, chunk, [&] {
      json += chunk.json();
      return OkStatus();
    });
  }));
  return json;
}

StatusOr<std::vector<CheckpointFile>> TensorsContainer::files() const {
  WEIGHTD_ASSIGN_OR_RETURN(const auto loaded, Loaded());
  std::vector<CheckpointFile> files;
  for (const auto& [name, range] : header_->files) {
    files.push_back(
        {name, range.offset, range.length, loaded->remote().sources()[range.source].file});
  }
  if (!files.empty()) return files;
  WEIGHTD_ASSIGN_OR_RETURN(const Sources sources, OpenAllFiles(loaded->location()));
  // The path is followed anew, so it must still lead to this container's weights.
  const Source& own = loaded->remote().sources().front();
  if (std::ranges::none_of(sources,
                           [&](const Source& source) { return IsSameFile(source, own); })) {
    return own.file->Changed();
  }
  for (const Source& source : sources) {
    files.push_back({source.name, 0, source.file->size(), source.file});
  }
  return files;
}

StatusOr<Tensor> TensorsContainer::get(std::string_view name) {
  WEIGHTD_ASSIGN_OR_RETURN(const uint32_t index, IndexOf(name));
  WEIGHTD_ASSIGN_OR_RETURN(const auto loaded, Loaded());
  WEIGHTD_ASSIGN_OR_RETURN(const auto holds, loaded->Materialize({&index, 1}));
  MutexLock lock(container_mutex);
  return MakeTensor(index, Keep(loaded_ == nullptr ? nullptr : table_->Find(name), holds.front()));
}

StatusOr<TensorsContainer::NamedTensors> TensorsContainer::load_all(
    const ProgressFunction& progress) {
  WEIGHTD_ASSIGN_OR_RETURN(const auto loaded, Loaded());
  std::vector<std::string_view> names;
  std::vector<uint32_t> indices;
  {
    MutexLock lock(container_mutex);
    for (const NameTable::Row& row : table_->unserved()) {
      if (header_->unserved[row.index].essential) return CannotServe(*header_, row);
    }
    for (const NameTable::Row& row : table_->rows()) {
      names.push_back(row.name);
      indices.push_back(row.index);
    }
  }
  WEIGHTD_ASSIGN_OR_RETURN(const auto holds, loaded->Materialize(indices, progress));
  NamedTensors tensors;
  tensors.reserve(names.size());
  MutexLock lock(container_mutex);
  // Rows only ever leave, when another thread takes a subset.
  const bool same_rows = table_->rows().size() == names.size();
  for (size_t i = 0; i < names.size(); ++i) {
    NameTable::Row* const row = same_rows ? &table_->rows()[i] : table_->Find(names[i]);
    tensors.emplace_back(
        names[i], MakeTensor(indices[i], Keep(loaded_ == nullptr ? nullptr : row, holds[i])));
  }
  return tensors;
}

StatusOr<std::shared_ptr<const Quantization>> TensorsContainer::load_into(std::string_view name,
                                                                          const TensorView& target,
                                                                          const Where& where) {
  WEIGHTD_ASSIGN_OR_RETURN(const uint32_t index, IndexOf(name));
  WEIGHTD_ASSIGN_OR_RETURN(const auto loaded, Loaded());
  const TensorInfo& info = header_->tensors[index].info;
  WEIGHTD_RETURN_IF_ERROR(WithContext(CheckTarget(info, target, where), Quote(name)));
  WEIGHTD_ASSIGN_OR_RETURN(const Memory memory, loaded->Pristine(index));
  WEIGHTD_RETURN_IF_ERROR(CopyInto(MakeTensor(index, memory), target, where.stream));
  WEIGHTD_RETURN_IF_ERROR(loaded->CheckMappedFiles({&index, 1}));
  return info.quantization;
}

Status TensorsContainer::prefetch(std::span<const std::string> names, const Where& where) {
  WEIGHTD_ASSIGN_OR_RETURN(const auto loaded, Loaded());
  WEIGHTD_ASSIGN_OR_RETURN(const Place place,
                           where.device ? Place::Named(*where.device) : loaded->place());
  std::vector<uint32_t> indices;
  for (const std::string& name : names) {
    WEIGHTD_ASSIGN_OR_RETURN(indices.emplace_back(), IndexOf(name));
  }
  return loaded->Prefetch(indices, place);
}

Status TensorsContainer::release(std::string_view name) {
  WEIGHTD_RETURN_IF_ERROR(IndexOf(name).status());
  if (const auto loaded = Loaded(); loaded.ok()) (*loaded)->DropPristine();
  LoadedTensors::Hold dropped;  // Unmapped after the mutex is released.
  MutexLock lock(container_mutex);
  if (NameTable::Row* const row = table_->Find(name)) dropped.swap(row->held);
  return OkStatus();
}

Status TensorsContainer::evict(std::string_view name) {
  WEIGHTD_ASSIGN_OR_RETURN(const uint32_t index, IndexOf(name));
  WEIGHTD_ASSIGN_OR_RETURN(const auto loaded, Loaded());
  WEIGHTD_RETURN_IF_ERROR(release(name));
  return loaded->Evict({&index, 1});
}

Status TensorsContainer::evict_all() {
  WEIGHTD_ASSIGN_OR_RETURN(const auto loaded, Loaded());
  return loaded->Evict(ReleaseAll());
}

Status TensorsContainer::preload(bool pin, const ProgressFunction& progress) {
  WEIGHTD_ASSIGN_OR_RETURN(const auto loaded, Loaded());
  return loaded->Preload(pin, progress);
}

StatusOr<TensorsContainer> TensorsContainer::subset(const Selection& selection) {
  WEIGHTD_ASSIGN_OR_RETURN(auto loaded, Loaded());
  MutexLock lock(container_mutex);
  WEIGHTD_ASSIGN_OR_RETURN(auto table, table_->Select(selection));
  return TensorsContainer(std::move(loaded), std::move(table));
}

void TensorsContainer::close() {
  std::shared_ptr<LoadedTensors> closed;
  {
    MutexLock lock(container_mutex);
    closed.swap(loaded_);
  }
  ReleaseAll();
}

std::vector<uint32_t> TensorsContainer::ReleaseAll() {
  std::vector<uint32_t> indices;
  std::vector<LoadedTensors::Hold> dropped;  // Unmapped after the mutex is released.
  MutexLock lock(container_mutex);
  for (NameTable::Row& row : table_->rows()) {
    indices.push_back(row.index);
    dropped.push_back(std::move(row.held));
  }
  return indices;
}

StatusOr<std::shared_ptr<LoadedTensors>> TensorsContainer::Loaded() const {
  MutexLock lock(container_mutex);
  if (loaded_ != nullptr) return loaded_;
  return ArgumentError("the container of {} is closed; open it again", Quote(header_->label));
}

StatusOr<uint32_t> TensorsContainer::IndexOf(std::string_view name) const {
  MutexLock lock(container_mutex);
  if (const NameTable::Row* const row = table_->Find(name)) return row->index;
  for (const NameTable::Row& row : table_->unserved()) {
    if (row.name == name) return CannotServe(*header_, row);
  }
  return UnknownTensorError("{} has no tensor {} here; names() lists them", Quote(header_->label),
                            Quote(name));
}

Tensor TensorsContainer::MakeTensor(uint32_t index, std::shared_ptr<std::byte> data) const {
  return {{header_, &header_->tensors[index].info}, std::move(data), gpu_};
}

}  // namespace weightd
