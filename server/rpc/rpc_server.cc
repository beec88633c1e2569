#include "server/rpc/rpc_server.h"

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <grpcpp/server_posix.h>

#include "absl/synchronization/mutex.h"
#include "common/ipc/packet.h"
#include "common/ipc/socket_options.h"
#include "common/ipc/wire.h"
#include "server/log/log.h"
#include "server/rpc/thread_counter.h"
#include "weightd/v1/weightd.grpc.pb.h"

namespace weightd {
namespace {

using Context = grpc::ServerContext;

std::span<const uint32_t> SegmentsOf(const auto& request) {
  return {request.segments().data(), static_cast<size_t>(request.segments_size())};
}

// Each call runs on a thread of its own, so one that waits holds up no other.
class Service final : public v1::Weightd::Service {
 public:
  explicit Service(Daemon& daemon) : daemon_(daemon) {}

  grpc::Status Open(Context* context, const v1::OpenRequest* request,
                    v1::OpenResponse* response) override {
    return Fill(*context, request->handle(), [&](const Call& call) -> StatusOr<Holding> {
      WEIGHTD_ASSIGN_OR_RETURN(Sources sources,
                               FromWire(request->sources(), std::move(call.offered.descriptors)));
      WEIGHTD_ASSIGN_OR_RETURN(
          auto checkpoint,
          daemon_.catalog.Open(std::move(sources), *request, call.session.user(), *response,
                               call.wanted, std::move(call.offered.ticket)));
      if (request->has_claim()) {
        WEIGHTD_ASSIGN_OR_RETURN(const auto claim, call.session.FindClaim(request->claim()));
        WEIGHTD_RETURN_IF_ERROR(claim->Publish(*checkpoint, *response));
      }
      const std::vector<v1::ManifestPage>& pages = checkpoint->model().pages;
      if (pages.size() == 1) *response->mutable_manifest() = pages.front();
      return Holding{.checkpoint = std::move(checkpoint)};
    });
  }

  grpc::Status ListManifest(Context* context, const v1::CheckpointRequest* request,
                            grpc::ServerWriter<v1::ManifestPage>* writer) override {
    return WithCheckpoint(*context, request->checkpoint(), [&](Checkpoint& checkpoint) {
      for (const v1::ManifestPage& page : checkpoint.model().pages) {
        const bool last = &page == &checkpoint.model().pages.back();
        // The last message then travels in one write with the status.
        writer->Write(page, last ? grpc::WriteOptions().set_last_message() : grpc::WriteOptions());
      }
      return OkStatus();
    });
  }

  grpc::Status GetMetadata(Context* context, const v1::CheckpointRequest* request,
                           grpc::ServerWriter<v1::MetadataChunk>* writer) override {
    return WithCheckpoint(*context, request->checkpoint(), [&](Checkpoint& checkpoint) {
      const std::string& json = checkpoint.model().metadata_json;
      v1::MetadataChunk chunk;
      for (size_t offset = 0; offset < json.size(); offset += kMiB) {
        chunk.set_json(json.substr(offset, kMiB));
        writer->Write(chunk);
      }
      return OkStatus();
    });
  }

  grpc::Status Acquire(Context* context, const v1::AcquireRequest* request,
                       grpc::ServerWriter<v1::AcquireEvent>* writer) override {
    v1::AcquireEvent result;
    const auto status =
        Fill(*context, request->handle(), [&](const Call& call) -> StatusOr<Holding> {
          WEIGHTD_ASSIGN_OR_RETURN(const auto checkpoint,
                                   call.session.FindCheckpoint(request->checkpoint()));
          WEIGHTD_ASSIGN_OR_RETURN(Cache* const cache, daemon_.places.Find(request->gpu()));
          const auto report = [&](Progress progress) {
            v1::AcquireEvent event;
            event.set_ready_bytes(progress.ready_bytes);
            event.set_total_bytes(progress.total_bytes);
            return call.wanted() && writer->Write(event);
          };
          WEIGHTD_ASSIGN_OR_RETURN(auto leases, checkpoint->Acquire(SegmentsOf(*request), *cache,
                                                                    call.session.holder(), report));
          Holding holding;
          for (int index = 0; index < request->segments_size(); ++index) {
            result.add_mapping_bytes(leases[index].footprint());
            result.set_total_bytes(result.total_bytes() + leases[index].footprint());
            holding.leases.emplace(request->segments(index), std::move(leases[index]));
          }
          result.set_ready_bytes(result.total_bytes());
          return holding;
        });
    if (status.ok()) writer->WriteLast(result, {});
    return status;
  }

  grpc::Status Release(Context* context, const v1::ReleaseRequest* request, v1::Empty*) override {
    return WithSession(*context, [&](Session& session) {
      session.Release(*request);
      return OkStatus();
    });
  }

  grpc::Status Prefetch(Context* context, const v1::SegmentsRequest* request, v1::Empty*) override {
    return WithCheckpoint(*context, request->checkpoint(), [&](Checkpoint& checkpoint) -> Status {
      WEIGHTD_ASSIGN_OR_RETURN(Cache* const cache, daemon_.places.Find(request->gpu()));
      return checkpoint.Prefetch(SegmentsOf(*request), *cache);
    });
  }

  grpc::Status Evict(Context* context, const v1::SegmentsRequest* request,
                     v1::EvictResponse* response) override {
    return WithCheckpoint(*context, request->checkpoint(), [&](Checkpoint& checkpoint) -> Status {
      WEIGHTD_ASSIGN_OR_RETURN(*response, checkpoint.Evict(SegmentsOf(*request)));
      return OkStatus();
    });
  }

  grpc::Status FindModel(Context* context, const v1::FindModelRequest* request,
                         v1::FindModelResponse* response) override {
    return Fill(*context, request->handle(), [&](const Call& call) -> StatusOr<Holding> {
      WEIGHTD_ASSIGN_OR_RETURN(Sources files, daemon_.named.Find(*request));
      ToWire(files, *response->mutable_sources());
      WEIGHTD_ASSIGN_OR_RETURN(
          Ticket ticket, daemon_.places.descriptors().Take(call.session.user(), files.size()));
      return Holding{.files = std::move(files), .files_ticket = std::move(ticket)};
    });
  }

  grpc::Status Claim(Context* context, const v1::ClaimRequest* request,
                     v1::ClaimResponse* response) override {
    return Fill(*context, request->handle(), [&](const Call& call) -> StatusOr<Holding> {
      WEIGHTD_ASSIGN_OR_RETURN(Sources sources,
                               FromWire(request->sources(), std::move(call.offered.descriptors)));
      WEIGHTD_ASSIGN_OR_RETURN(
          auto outcome, daemon_.built.FindOrClaim(std::move(sources), *request, call.session.user(),
                                                  call.session.holder(), *response, call.wanted));
      if (outcome.claim == nullptr) return Holding{.checkpoint = std::move(outcome.found)};
      return Holding{.claim = std::move(outcome.claim),
                     .files_ticket = std::move(call.offered.ticket)};
    });
  }

  grpc::Status Pin(Context* context, const v1::PinRequest* request, v1::Empty*) override {
    return WithCheckpoint(*context, request->checkpoint(), [&](Checkpoint& checkpoint) -> Status {
      WEIGHTD_ASSIGN_OR_RETURN(Cache* const cache, daemon_.places.Find(request->gpu()));
      return daemon_.catalog.Pin(checkpoint, *cache,
                                 [&](Progress) { return !context->IsCancelled(); });
    });
  }

  grpc::Status Unpin(Context* context, const v1::ModelRequest* request, v1::Empty*) override {
    return WithSession(*context, [&](Session& session) {
      return daemon_.catalog.Unpin(request->model(), session.user());
    });
  }

  grpc::Status EvictModel(Context* context, const v1::ModelRequest* request,
                          v1::EvictResponse* response) override {
    return WithSession(*context, [&](Session& session) -> Status {
      WEIGHTD_ASSIGN_OR_RETURN(*response, daemon_.catalog.Evict(request->model(), session.user()));
      return OkStatus();
    });
  }

  grpc::Status ListResident(Context* context, const v1::Empty*,
                            v1::ListResidentResponse* response) override {
    return WithSession(*context, [&](Session& session) {
      *response = daemon_.catalog.List(session.user());
      return OkStatus();
    });
  }

  grpc::Status GetStats(Context* context, const v1::Empty*, v1::Stats* response) override {
    return WithSession(*context, [&](Session&) {
      *response = daemon_.Stats();
      return OkStatus();
    });
  }

 private:
  // A call that fills a handle.
  struct Call {
    Session& session;
    Offered& offered;
    absl::FunctionRef<bool()> wanted;
  };

  grpc::Status WithSession(const Context& context, absl::FunctionRef<Status(Session&)> serve) {
    const auto& metadata = context.client_metadata();
    const auto token = metadata.find({kSessionMetadataKey.data(), kSessionMetadataKey.size()});
    const auto session = daemon_.sessions.Find(
        token == metadata.end() ? "" : std::string(token->second.data(), token->second.size()));
    const StatusOr<Ticket> turn =
        session.ok() ? daemon_.quotas.calls.Take((*session)->user()) : session.status();
    const Status status = turn.ok() ? serve(**session) : turn.status();
    if (!status.ok() && !InterruptedError.Matches(status)) {
      LogWarning(
          "refusal",
          fmt::format("{}: {}", session.ok() ? (*session)->holder()->description : "a client",
                      MessageOf(status)));
    }
    return {static_cast<grpc::StatusCode>(status.raw_code()), std::string(MessageOf(status))};
  }

  grpc::Status WithCheckpoint(const Context& context, uint64_t handle,
                              absl::FunctionRef<Status(Checkpoint&)> serve) {
    return WithSession(context, [&](Session& session) -> Status {
      WEIGHTD_ASSIGN_OR_RETURN(const auto checkpoint, session.FindCheckpoint(handle));
      return serve(*checkpoint);
    });
  }

  grpc::Status Fill(const Context& context, uint64_t handle,
                    absl::FunctionRef<StatusOr<Holding>(const Call&)> serve) {
    return WithSession(context, [&](Session& session) {
      const auto wanted = [&] { return !context.IsCancelled() && session.Holds(handle); };
      return session.Fill(handle,
                          [&](Offered offered) { return serve({session, offered, wanted}); });
    });
  }

  Daemon& daemon_;
};

}  // namespace

RpcServer::RpcServer(Daemon& daemon)
    : descriptors_(daemon.places.descriptors()), service_(std::make_unique<Service>(daemon)) {
  // Debian builds abseil with its deadlock detector on, which takes one global lock at every lock
  // of gRPC's.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  CountCallThreads(daemon.quotas.threads);
  grpc::EnableDefaultHealthCheckService(true);
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  grpc::ServerBuilder builder;
  // Probing the bandwidth of a Unix socket only adds pings to every attach.
  builder.AddChannelArgument(GRPC_ARG_HTTP2_BDP_PROBE, 0);
  builder.AddChannelArgument(GRPC_ARG_MAX_CONCURRENT_STREAMS, 16);
  builder.SetMaxReceiveMessageSize(32 * kMiB);  // A layout may name every tensor.
  builder.RegisterService(service_.get());
  server_ = builder.BuildAndStart();
  server_->GetHealthCheckService()->SetServingStatus(v1::Weightd::service_full_name(), true);
}

RpcServer::~RpcServer() = default;

void RpcServer::Serve(UniqueFd connection) {
  const std::optional<ucred> peer = PeerOf(connection.get());
  if (!peer) return;
  if (const Status status = descriptors_.TakeUntilClosed(peer->uid, connection.get());
      !status.ok()) {
    return LogWarning("refusal",
                      fmt::format("a connection of uid {}: {}", peer->uid, MessageOf(status)));
  }
  grpc::AddInsecureChannelFromFd(server_.get(), connection.Release());
}

}  // namespace weightd
