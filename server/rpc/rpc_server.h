// grpc++, with health and reflection, on connections that the event loop accepts. Thread-safe.
#pragma once

#include <memory>

#include "server/sessions/daemon.h"

namespace grpc {
class Server;
class Service;
}  // namespace grpc

namespace weightd {

class RpcServer {
 public:
  // One in a process.
  explicit RpcServer(Daemon& daemon);
  ~RpcServer();

  // Takes a connected, non-blocking socket, and closes it if its user is past a limit.
  void Serve(UniqueFd connection);

 private:
  Descriptors& descriptors_;
  std::unique_ptr<grpc::Service> service_;
  std::unique_ptr<grpc::Server> server_;
};

}  // namespace weightd
