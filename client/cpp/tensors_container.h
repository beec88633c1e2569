// The tensors of one checkpoint, by name. Opening reads only headers; tensors are loaded by the
// daemon, once for the whole machine, when they are first asked for.
//
// Thread-safe, and a forked child may go on using it. Errors are of the kinds in status.h.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "client/cpp/checkpoint_file.h"
#include "client/cpp/options.h"
#include "client/cpp/tensor.h"
#include "common/base/status.h"
#include "common/tensor/manifest.h"
#include "common/tensor/tensor_view.h"

namespace weightd {

class LoadedTensors;
class NameTable;
struct Header;

struct Selection {
  // Exactly one of the two. `regex` is an RE2 pattern that must match the whole name.
  std::optional<std::string> prefix;
  std::optional<std::string> regex;
  // Serve names without the prefix, or as the pattern's first capture group.
  bool strip = true;
  // Leave the entries in the parent too.
  bool return_clone = false;
};

class TensorsContainer {
 public:
  using NamedTensors = std::vector<std::pair<std::string, Tensor>>;

  // Takes a file, a folder, or a name from the daemon's configuration.
  static StatusOr<TensorsContainer> open(const std::string& path_or_name,
                                         const OpenOptions& options = {});

  // Serves all of a checkpoint's names. For use inside the library.
  explicit TensorsContainer(const std::shared_ptr<LoadedTensors>& loaded);
  TensorsContainer(TensorsContainer&&) noexcept;
  TensorsContainer& operator=(TensorsContainer&&) noexcept;
  ~TensorsContainer();

  // These read only the header, and work after close() too.
  std::vector<std::string> names() const;            // In header order.
  std::vector<std::string_view> name_views() const;  // The same, valid as long as the container.
  std::vector<std::string> keys() const { return names(); }
  size_t size() const;
  bool contains(std::string_view name) const;
  // Nothing for an unknown name, or one that is composed of several stored tensors.
  std::optional<TensorInfo> entry(std::string_view name) const;
  StatusOr<uint64_t> entry_bytes(std::string_view name) const;
  uint64_t total_bytes() const;  // Tied tensors count once.
  const std::string& format() const;
  // What the checkpoint holds but weightd cannot serve.
  std::vector<UnservedEntry> unserved() const;

  // A JSON object, or empty where the checkpoint has none.
  StatusOr<std::string> metadata() const;
  StatusOr<std::vector<CheckpointFile>> files() const;

  // The container keeps a handle on what it gives out, so asking again gives the same memory.
  StatusOr<Tensor> get(std::string_view name);
  // Fails if an essential tensor cannot be served.
  StatusOr<NamedTensors> load_all(const ProgressFunction& progress = {});

  // Copies into a tensor of the same shape and dtype, and gives the entry's quantisation or null.
  StatusOr<std::shared_ptr<const Quantization>> load_into(std::string_view name,
                                                          const TensorView& target,
                                                          const Where& where = {});

  // Returns at once. The daemon loads in this order, behind every get; an error surfaces at get.
  Status prefetch(std::span<const std::string> names, const Where& where = {});

  // Drops the container's own handle. Tensors that were handed out stay valid.
  Status release(std::string_view name);
  // Releases, and frees at once what nobody else holds or pins.
  Status evict(std::string_view name);
  Status evict_all();

  // Makes the whole checkpoint resident, without mapping it. A pin keeps it so, beyond this
  // process.
  Status preload(bool pin = false, const ProgressFunction& progress = {});

  // Moves the selected entries to a new container, or shares them with it. Reads no data. On an
  // error this container is unchanged.
  StatusOr<TensorsContainer> subset(const Selection& selection);

  // Releases everything and closes the files.
  void close();

 private:
  TensorsContainer(std::shared_ptr<LoadedTensors> loaded, std::unique_ptr<NameTable> table);

  StatusOr<std::shared_ptr<LoadedTensors>> Loaded() const;
  StatusOr<uint32_t> IndexOf(std::string_view name) const;
  // Returns the header positions of all that it serves.
  std::vector<uint32_t> ReleaseAll();
  Tensor MakeTensor(uint32_t index, std::shared_ptr<std::byte> data) const;

  std::shared_ptr<const Header> header_;
  std::optional<int> gpu_;
  // Both under the client's container mutex.
  std::shared_ptr<LoadedTensors> loaded_;  // Null once closed.
  std::unique_ptr<NameTable> table_;
};

}  // namespace weightd
