#include "client/cpp/locate.h"

#include <filesystem>
#include <numeric>

#include "client/transport/connect.h"
#include "common/base/text.h"
#include "common/config/settings.h"
#include "common/formats/all_files.h"
#include "common/formats/resolve.h"
#include "common/ipc/wire.h"

namespace weightd {
namespace {

namespace fs = std::filesystem;

StatusOr<Sources> OpenNamed(v1::FindModelRequest request) {
  Sources sources;
  const auto fetch = [&](const std::shared_ptr<Session>& session) -> Status {
    const Handle handle(session);
    request.set_handle(handle.id());
    v1::FindModelResponse response;
    WEIGHTD_RETURN_IF_ERROR(session->Call("FindModel", request, response));
    std::vector<uint32_t> items(response.sources_size());
    std::iota(items.begin(), items.end(), 0);
    std::vector<UniqueFd> descriptors;
    WEIGHTD_RETURN_IF_ERROR(handle.Fetch(items, [&](std::vector<UniqueFd> batch) {
      std::ranges::move(batch, std::back_inserter(descriptors));
      return OkStatus();
    }));
    WEIGHTD_ASSIGN_OR_RETURN(sources, FromWire(response.sources(), std::move(descriptors)));
    return OkStatus();
  };
  const Status status = WithSession(fetch);
  if (DaemonUnavailableError.Matches(status)) {
    return WithContext(status, fmt::format("there is no file {}, and the daemon cannot be asked "
                                           "whether it is a model's name",
                                           Quote(request.name())));
  }
  WEIGHTD_RETURN_IF_ERROR(status);
  return sources;
}

}  // namespace

Location Locate(const std::string& path_or_name) {
  std::error_code error;
  if (CouldBeModelName(path_or_name) &&
      fs::symlink_status(path_or_name, error).type() == fs::file_type::not_found) {
    return {.label = path_or_name, .is_name = true};
  }
  // Not lexically_normal(): "link/.." is not the folder that holds the link.
  fs::path label;
  for (const fs::path& part : fs::absolute(path_or_name, error)) {
    if (!part.empty() && part != ".") label /= part;
  }
  return {.label = error ? path_or_name : label.native()};
}

StatusOr<Sources> OpenWeights(const Location& location, const std::string& variant) {
  if (!location.is_name) return ResolveCheckpoint(location.label, variant);
  v1::FindModelRequest request;
  request.set_name(location.label);
  request.set_variant(variant);
  return OpenNamed(request);
}

bool IsSameFile(const Source& first, const Source& second) {
  const FileIdentity& identity = first.file->identity();
  return identity.device == second.file->identity().device &&
         identity.inode == second.file->identity().inode;
}

StatusOr<Sources> OpenAllFiles(const Location& location) {
  if (!location.is_name) return OpenAllFiles(fs::path(location.label));
  v1::FindModelRequest request;
  request.set_name(location.label);
  request.set_all_files(true);
  return OpenNamed(request);
}

}  // namespace weightd
