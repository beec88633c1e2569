// The built tensors reach the daemon as a safetensors file in memory, and are then loaded like any
// other checkpoint. Its metadata maps each alias to the name that is stored.
#include "client/cpp/cached.h"

#include <fcntl.h>

#include <map>
#include <nlohmann/json.hpp>

#include "client/cpp/loaded_tensors.h"
#include "client/transport/connect.h"
#include "common/formats/all_files.h"
#include "common/ipc/wire.h"
#include "common/os/sealed_file.h"
#include "common/writers/safetensors_writer.h"
#include "common/writers/view_content.h"

namespace weightd {
namespace {

using NamedTensors = TensorsContainer::NamedTensors;

constexpr const char* kFileName = "the built tensors";

Status Write(int fd, std::span<const NamedView> views) {
  std::vector<TensorInfo> tensors;
  std::vector<Content> contents;
  std::map<std::tuple<const std::byte*, DType, Dims>, std::string> stored;
  nlohmann::json aliases = nlohmann::json::object();
  for (const auto& [name, view] : views) {
    WEIGHTD_ASSIGN_OR_RETURN(Content content, ContentOfView(name, view));
    if (view.data == nullptr && content.size != 0) {
      return ArgumentError("the tensor {} has no memory", Quote(name));
    }
    const auto [first, is_new] =
        stored.emplace(std::tuple(view.data, view.dtype, view.shape), name);
    if (!is_new) {
      aliases[name] = first->second;
      continue;
    }
    tensors.push_back({name, view.dtype, view.shape, content.size});
    contents.push_back(std::move(content));
  }
  return WriteSafetensors(OutputFile(UniqueFd(::fcntl(fd, F_DUPFD_CLOEXEC, 0)), kFileName), tensors,
                          aliases.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace),
                          DataOf(std::move(contents)), [](auto...) { return CheckInterrupt(); });
}

StatusOr<Sources> BuildInMemory(absl::FunctionRef<Status(StoreTensors)> build) {
  UniqueFd fd;
  WEIGHTD_RETURN_IF_ERROR(build([&](std::span<const NamedView> views) -> Status {
    // Only now, or the children that the build forks would keep its memory.
    WEIGHTD_ASSIGN_OR_RETURN(fd, CreateSealableFile("weightd-build"));
    return Write(fd.get(), views);
  }));
  if (!fd.valid()) return ArgumentError("the build stored no tensors; call its argument once");
  ::fcntl(fd.get(), F_SETFL, 0);  // The writer may have left O_DIRECT on.
  WEIGHTD_RETURN_IF_ERROR(SealFile(fd.get()));
  WEIGHTD_ASSIGN_OR_RETURN(auto file, File::Adopt(std::move(fd), kFileName));
  return Sources{{.name = kFileName, .file = std::move(file)}};
}

// A build may read anything below a folder, and not only the checkpoint at its top.
StatusOr<Sources> OpenInput(const Location& location) {
  std::error_code reported_by_open;
  if (location.is_name || !std::filesystem::is_directory(location.label, reported_by_open)) {
    return OpenAllFiles(location);
  }
  return OpenTree(location.label);
}

StatusOr<Sources> OpenInputs(std::span<const std::string> sources) {
  Sources inputs;
  for (const std::string& source : sources) {
    WEIGHTD_ASSIGN_OR_RETURN(Sources files, OpenInput(Locate(source)));
    std::ranges::move(files, std::back_inserter(inputs));
  }
  return inputs;
}

// Which file each path leads to, whatever has been written to it.
auto RoutesOf(const Sources& inputs) {
  std::vector<std::tuple<std::string, uint64_t, uint64_t>> routes;
  for (const Source& input : inputs) {
    routes.emplace_back(input.name, input.file->identity().device, input.file->identity().inode);
  }
  return routes;
}

StatusOr<NamedTensors> LoadWithAliases(TensorsContainer container) {
  WEIGHTD_ASSIGN_OR_RETURN(NamedTensors tensors, container.load_all());
  WEIGHTD_ASSIGN_OR_RETURN(const std::string metadata, container.metadata());
  const nlohmann::json aliases = nlohmann::json::parse(metadata.empty() ? "{}" : metadata);
  for (const auto& [alias, name] : aliases.items()) {
    WEIGHTD_ASSIGN_OR_RETURN(Tensor tensor, container.get(name.get<std::string>()));
    tensors.emplace_back(alias, std::move(tensor));
  }
  return tensors;
}

}  // namespace

StatusOr<NamedTensors> cached(const std::string& key, std::span<const std::string> sources,
                              absl::FunctionRef<Status(StoreTensors)> build,
                              const std::string& device) {
  WEIGHTD_ASSIGN_OR_RETURN(const Place place, Place::Named(device));
  v1::ClaimRequest request;
  request.set_key(key);
  request.set_gpu(place.uuid());
  const std::string label = "cached:" + key;

  NamedTensors tensors;
  WEIGHTD_RETURN_IF_ERROR(WithSession([&](const std::shared_ptr<Session>& session) -> Status {
    WEIGHTD_ASSIGN_OR_RETURN(Sources inputs, OpenInputs(sources));
    // While this handle is a claim, the other workers wait.
    WEIGHTD_ASSIGN_OR_RETURN(const auto handle, OfferSources(session, inputs));
    request.clear_sources();
    ToWire(inputs, *request.mutable_sources());
    request.set_handle(handle->id());
    ReportWriters(inputs, *request.mutable_sources());
    const auto routes = RoutesOf(std::exchange(inputs, {}));
    v1::ClaimResponse response;
    WEIGHTD_RETURN_IF_ERROR(session->Call("Claim", request, response));
    std::unique_ptr<RemoteCheckpoint> remote;
    if (response.has_found()) {
      WEIGHTD_ASSIGN_OR_RETURN(remote, RemoteCheckpoint::Adopt(handle, response.found(), label));
    } else {
      WEIGHTD_ASSIGN_OR_RETURN(Sources built, BuildInMemory(build));
      // The build went by paths, which a moved link or a renamed folder may have led elsewhere. The
      // daemon sees to changes within the files themselves.
      WEIGHTD_ASSIGN_OR_RETURN(inputs, OpenInputs(sources));
      if (RoutesOf(inputs) != routes) {
        return ChangedError("the sources were replaced during the build; try again");
      }
      v1::OpenRequest open;
      open.set_label(label);
      open.set_claim(handle->id());
      WEIGHTD_ASSIGN_OR_RETURN(remote, RemoteCheckpoint::Open(session, std::move(built), open));
    }
    WEIGHTD_ASSIGN_OR_RETURN(tensors,
                             LoadWithAliases(TensorsContainer(std::make_shared<LoadedTensors>(
                                 std::move(remote), Location{label}, place, false))));
    return OkStatus();
  }));
  return tensors;
}

}  // namespace weightd
