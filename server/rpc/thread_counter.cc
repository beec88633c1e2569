#include "server/rpc/thread_counter.h"

#include <grpcpp/server.h>
#include <grpcpp/server_context.h>

#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "common/ipc/socket_options.h"
#include "server/log/log.h"

namespace weightd {
namespace {

class ThreadCounter final : public grpc::Server::GlobalCallbacks {
 public:
  explicit ThreadCounter(Quota& threads) : threads_(threads) {}

  void PreSynchronousRequest(grpc::ServerContext* context) override {
    int socket = -1;
    const bool known = absl::SimpleAtoi(absl::StripPrefix(context->peer(), "fd:"), &socket);
    const std::optional<ucred> peer = PeerOf(known ? socket : -1);
    // Calls whose connection has gone share the quota of a user that does not exist.
    StatusOr<Ticket> ticket = threads_.Take(peer ? peer->uid : static_cast<uid_t>(-1));
    if (ticket.ok()) {
      Held() = *std::move(ticket);
      return;
    }
    LogWarning("refusal", MessageOf(ticket.status()));
    context->TryCancel();
  }
  void PostSynchronousRequest(grpc::ServerContext*) override { Held().reset(); }

 private:
  static Ticket& Held() {
    thread_local Ticket ticket;
    return ticket;
  }

  Quota& threads_;
};

}  // namespace

void CountCallThreads(Quota& threads) {
  // Never deleted here: grpc++ keeps it in a shared_ptr, whatever its header says.
  grpc::Server::SetGlobalCallbacks(new ThreadCounter(threads));
}

}  // namespace weightd
