#include <fcntl.h>

#include <algorithm>

#include "client/cpp/loaded_tensors.h"
#include "client/cpp/tensors_container.h"
#include "client/cpp/whole_heads.h"
#include "client/transport/connect.h"
#include "common/os/mapping.h"

namespace weightd {
namespace {

// Some file systems refuse mmap. Their files are served sealed, by plain reads.
bool CanMap(const Source& source) {
  return Mapping::Create(source.file->descriptor(), 0, 1, Mapping::Access::kCopyOnWrite).ok();
}

}  // namespace

StatusOr<TensorsContainer> TensorsContainer::open(const std::string& path_or_name,
                                                  const OpenOptions& options) {
  WEIGHTD_ASSIGN_OR_RETURN(Place place, Place::Named(options.device));
  Location location = Locate(path_or_name);
  WEIGHTD_ASSIGN_OR_RETURN(const Sources sources, OpenWeights(location, options.variant));
  v1::OpenRequest request;
  request.set_label(location.label);
  request.set_variant(options.variant);
  *request.mutable_layout() = options.layout;
  if (options.placement == Placement::kMapped && place.gpu == nullptr &&
      std::ranges::all_of(sources, CanMap)) {
    request.set_placement(v1::PLACEMENT_MAPPED);
    // Read-ahead from the header would run on before the faults, and fill the page cache with
    // smaller pages than they ask for. This advice does not affect mappings.
    for (const Source& source : sources) {
      ::posix_fadvise(source.file->descriptor(), 0, 0, POSIX_FADV_RANDOM);
    }
  }
  std::unique_ptr<RemoteCheckpoint> remote;
  WEIGHTD_RETURN_IF_ERROR(WithSession([&](const std::shared_ptr<Session>& session) -> Status {
    WEIGHTD_ASSIGN_OR_RETURN(remote, RemoteCheckpoint::Open(session, sources, request));
    return OkStatus();
  }));
  const auto loaded = std::make_shared<LoadedTensors>(std::move(remote), std::move(location),
                                                      std::move(place), options.writable);
  TensorsContainer container(loaded);
  WEIGHTD_RETURN_IF_ERROR(CheckWholeHeads(options.layout.shard(), *loaded, container));
  return container;
}

}  // namespace weightd
