#include <malloc.h>
#include <sys/resource.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>

#include "common/base/text.h"
#include "common/base/version.h"
#include "common/config/exit_codes.h"
#include "server/log/log.h"
#include "server/main/command_line.h"
#include "server/main/detach.h"
#include "server/main/sockets.h"
#include "server/metrics/feature_file.h"
#include "server/metrics/http_server.h"
#include "server/rpc/rpc_server.h"
#include "server/sessions/event_loop.h"
#include "server/takeover/takeover.h"

namespace weightd {
namespace {

// Every segment and every session takes a descriptor, and the usual soft limit is 1,024.
void RaiseDescriptorLimit() {
  rlimit limit{};
  if (::getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &limit);
}

// Left to adapt, glibc keeps up to 64 MiB at the top of each thread's heap, where malloc_trim does
// not reach.
void KeepHeapsSmall() {
  ::mallopt(M_TRIM_THRESHOLD, kMiB);
  ::mallopt(M_MMAP_THRESHOLD, 32 * kMiB);
}

// There is nothing to save, and a read on a dead mount could never be joined.
[[noreturn]] void Exit(std::string_view reason) {
  LogInfo("stop", reason);
  std::quick_exit(0);
}

struct Started {
  std::unique_ptr<Sockets> sockets;
  std::vector<std::unique_ptr<Connection>> inherited;
  std::unique_ptr<HttpServer> http;
  std::jthread features;
};

Status StartMonitoring(const Settings& settings, Daemon& daemon, Started& started) {
  if (!settings.http.empty()) {
    WEIGHTD_ASSIGN_OR_RETURN(started.http, HttpServer::Start(settings.http, daemon));
  }
  if (!settings.feature_file.empty()) {
    WEIGHTD_ASSIGN_OR_RETURN(started.features, KeepFeatureFile(settings, daemon.catalog));
  }
  return OkStatus();
}

Status Start(const Settings& settings, Daemon& daemon, Started& started) {
  WEIGHTD_ASSIGN_OR_RETURN(const std::optional<gid_t> group, FindGroup(settings.group));
  WEIGHTD_ASSIGN_OR_RETURN(std::optional<Inheritance> inheritance,
                           settings.takeover ? TakeOver(daemon, settings.socket) : std::nullopt);
  if (!inheritance) {
    WEIGHTD_ASSIGN_OR_RETURN(started.sockets, Sockets::Listen(settings.socket, group));
    return StartMonitoring(settings, daemon, started);
  }
  started.sockets = Sockets::Inherit(settings.socket, std::move(inheritance->own));
  started.inherited = std::move(inheritance->connections);
  LogInfo("takeover", fmt::format("kept {} on the host and {} sessions",
                                  FormatBytes(daemon.places.host().stats().resident_bytes),
                                  started.inherited.size()));
  // The old daemon is gone, so giving up now would leave the workers with none.
  for (const Status& status :
       {started.sockets->SetAccess(group), StartMonitoring(settings, daemon, started)}) {
    if (!status.ok()) LogWarning("takeover", MessageOf(status));
  }
  return OkStatus();
}

Status Serve(const Settings& settings, UniqueFd parent) {
  Daemon daemon(settings);
  Started started;
  WEIGHTD_RETURN_IF_ERROR(Start(settings, daemon, started));
  if (parent.valid()) FinishDetaching(std::move(parent), settings.socket + ".log");
  LogInfo("start",
          fmt::format("weightd {} serves {} with a host budget of {}", Version(),
                      Quote(settings.socket), FormatBytes(daemon.places.host().options().budget)));
  daemon.named.StartPreloading();
  RpcServer rpc(daemon);
  const auto hand_over = [&](int successor, std::span<Connection* const> connections) -> Status {
    WEIGHTD_RETURN_IF_ERROR(
        HandOver(daemon, successor, connections, started.sockets->descriptors()));
    started.http.reset();  // The successor may want the port as soon as it sees us go.
    Exit("another daemon took over");
  };
  const std::string reason =
      RunEventLoop(daemon.sessions, std::move(started.inherited),
                   {.rpc_listener = started.sockets->rpc(),
                    .session_listener = started.sockets->sessions(),
                    .on_rpc_connection = [&](UniqueFd socket) { rpc.Serve(std::move(socket)); },
                    .idle_exit = settings.idle_exit,
                    .may_exit = [&] { return !daemon.catalog.HasPins(); },
                    .hand_over = hand_over});
  started.sockets.reset();
  started.features = {};
  Exit(reason);
}

Status Run(int argc, char** argv) {
  WEIGHTD_ASSIGN_OR_RETURN(const auto settings, ReadDaemonSettings(argc, argv));
  if (!settings) return OkStatus();
  std::signal(SIGPIPE, SIG_IGN);
  // Of two threads that probe one descriptor for writers, the first to end undoes F_SETSIG.
  std::signal(SIGIO, SIG_IGN);
  RaiseDescriptorLimit();
  KeepHeapsSmall();
  ConfigureLog(settings->json_log);
  UniqueFd parent;
  if (settings->detach) {
    WEIGHTD_ASSIGN_OR_RETURN(parent, Detach());
  }
  HoldStopSignals();
  return Serve(*settings, std::move(parent));
}

}  // namespace
}  // namespace weightd

int main(int argc, char** argv) {
  const weightd::Status status = weightd::Run(argc, argv);
  if (status.ok()) return 0;
  fmt::print(stderr, "weightd: {}\n", weightd::MessageOf(status));
  if (weightd::SocketTakenError.Matches(status)) return weightd::kExitSocketTaken;
  return weightd::ArgumentError.Matches(status) ? weightd::kExitUsage : weightd::kExitFailure;
}
