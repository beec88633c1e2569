#include "client/cpp/remote_checkpoint.h"

#include <random>

#include "common/os/fault_in.h"
#include "common/os/settle.h"

namespace weightd {
namespace {

StatusOr<std::shared_ptr<const Handle>> OpenAt(const std::shared_ptr<Session>& session,
                                               const Sources& sources, v1::OpenRequest request,
                                               v1::OpenResponse& response) {
  WEIGHTD_ASSIGN_OR_RETURN(auto handle, OfferSources(session, sources));
  request.set_handle(handle->id());
  ToWire(sources, *request.mutable_sources());
  // By the time of a resumption, a forked child may share the descriptors.
  if (!request.has_resume()) ReportWriters(sources, *request.mutable_sources());
  WEIGHTD_RETURN_IF_ERROR(session->Call("Open", request, response));
  return handle;
}

Status AddPage(const v1::ManifestPage& page, Header& header) {
  for (const v1::Segment& segment : page.segments()) {
    header.segments.push_back({.nbytes = segment.nbytes()});
    if (segment.has_in_place()) header.segments.back().in_place = FromWire(segment.in_place());
  }
  for (const v1::TensorKind& kind : page.kinds()) {
    WEIGHTD_ASSIGN_OR_RETURN(TensorInfo info, FromWire(kind));
    header.kinds.push_back({std::move(info), kind.composed()});
  }
  const v1::Tensors& columns = page.tensors();
  std::string_view names = header.names.emplace_back(columns.names());
  for (int i = 0; i < columns.kinds_size(); ++i) {
    const Header::Kind& kind = header.kinds.at(columns.kinds(i));
    header.tensors.push_back({names.substr(0, columns.name_lengths(i)), kind.info,
                              columns.segments(i), kind.composed, columns.offsets(i)});
    names.remove_prefix(header.tensors.back().name.size());
  }
  for (const v1::ArchivedFile& file : page.files()) {
    header.files.push_back({file.name(), FromWire(file.range())});
  }
  for (const v1::UnservedTensor& tensor : page.unserved()) {
    header.unserved.push_back({tensor.name(), tensor.reason(), tensor.essential()});
  }
  return OkStatus();
}

Status AddAllPages(const Handle& checkpoint, Header& header) {
  v1::CheckpointRequest request;
  request.set_checkpoint(checkpoint.id());
  v1::ManifestPage page;
  return checkpoint.session()->Stream("ListManifest", request, page,
                                      [&] { return AddPage(page, header); });
}

// The daemon waits for a file to settle, so it may have opened a later version than we did.
Status MoveToSettledVersions(Sources& sources, const v1::Resumption& settled) {
  for (int index = 0; index < settled.versions_size(); ++index) {
    std::shared_ptr<const File>& file = sources.at(index).file;
    const FileIdentity version = FromWire(settled.versions(index));
    if (file->identity() == version) continue;
    WEIGHTD_ASSIGN_OR_RETURN(file, file->Refresh());
    if (!version.SameBytesAs(file->identity())) return file->Changed();
  }
  return OkStatus();
}

}  // namespace

StatusOr<std::shared_ptr<const Handle>> OfferSources(const std::shared_ptr<Session>& session,
                                                     const Sources& sources) {
  // Ranks that start together each offer every shard. The daemon soon keeps only one set, so a
  // large offer that is refused is worth repeating.
  constexpr size_t kManyFiles = 32;
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(3);
  std::vector<int> descriptors;
  for (const Source& source : sources) descriptors.push_back(source.file->descriptor());
  while (true) {
    auto handle = std::make_shared<const Handle>(session);
    Status offered = handle->Offer(descriptors);
    if (offered.ok()) return handle;
    if (!OutOfMemoryError.Matches(offered) || sources.size() <= kManyFiles ||
        std::chrono::steady_clock::now() > deadline) {
      return offered;
    }
    handle.reset();
    WEIGHTD_RETURN_IF_ERROR(Sleep(std::chrono::milliseconds(20 + std::random_device()() % 80)));
  }
}

void ReportWriters(const Sources& sources, WireSources& described) {
  for (int index = 0; index < described.size(); ++index) {
    const Writers writers = ProbeWriters(sources[index].file->descriptor());
    if (writers == Writers::kUnknown) continue;
    described[index].set_open_for_writing(writers == Writers::kSome);
  }
}

StatusOr<std::unique_ptr<RemoteCheckpoint>> RemoteCheckpoint::Open(
    const std::shared_ptr<Session>& session, Sources sources, v1::OpenRequest request) {
  v1::OpenResponse response;
  WEIGHTD_ASSIGN_OR_RETURN(auto handle, OpenAt(session, sources, request, response));
  WEIGHTD_RETURN_IF_ERROR(MoveToSettledVersions(sources, response.resume()));
  WEIGHTD_ASSIGN_OR_RETURN(auto checkpoint, Adopt(std::move(handle), response, request.label()));
  *request.mutable_resume() = response.resume();
  request.clear_claim();
  checkpoint->sources_ = std::move(sources);
  checkpoint->request_ = std::move(request);
  return checkpoint;
}

StatusOr<std::unique_ptr<RemoteCheckpoint>> RemoteCheckpoint::Adopt(
    std::shared_ptr<const Handle> handle, const v1::OpenResponse& opened,
    const std::string& label) {
  auto header = std::make_shared<Header>(Header{.label = label, .format = opened.format()});
  ReserveToFill(header->tensors, opened.tensor_count());
  WEIGHTD_RETURN_IF_ERROR(opened.has_manifest() ? AddPage(opened.manifest(), *header)
                                                : AddAllPages(*handle, *header));
  auto checkpoint = std::make_unique<RemoteCheckpoint>();
  checkpoint->header_ = std::move(header);
  MutexLock lock(container_mutex);
  checkpoint->handle_ = std::move(handle);
  return checkpoint;
}

Status RemoteCheckpoint::CheckNoWriterCame() const {
  for (int index = 0; index < request_.resume().versions_size(); ++index) {
    const v1::FileVersion& version = request_.resume().versions(index);
    const File& file = *sources_.at(index).file;
    if (version.era() == 0 || version.has_writer()) continue;
    // Threads and forked children probe too.
    const UniqueFd own = file.Reopen();
    if (ProbeWriters(own.valid() ? own.get() : file.descriptor()) == Writers::kSome) {
      return file.Changed();
    }
  }
  return OkStatus();
}

Status RemoteCheckpoint::Use(Work work, IfNoDaemon if_no_daemon) {
  std::shared_ptr<const Handle> handle;
  {
    MutexLock lock(container_mutex);
    handle = handle_;
  }
  if (handle->session()->IsUsable()) {
    const Status status = work(*handle);
    if (!IsSessionLost(status)) return status;
    handle->session()->Retire();
  }
  if (sources_.empty()) return DaemonUnavailableError("the daemon that held the tensors is gone");
  const auto reopen_and_work = [&](const std::shared_ptr<Session>& session) -> Status {
    for (const Source& source : sources_) WEIGHTD_RETURN_IF_ERROR(source.file->CheckUnchanged());
    v1::OpenResponse response;
    WEIGHTD_ASSIGN_OR_RETURN(const auto reopened, OpenAt(session, sources_, request_, response));
    {
      MutexLock lock(container_mutex);
      handle = std::exchange(handle_, reopened);
    }
    return work(*reopened);
  };
  return WithSession(reopen_and_work, if_no_daemon);
}

}  // namespace weightd
