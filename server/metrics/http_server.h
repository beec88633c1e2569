// /healthz, /readyz and /metrics, on a thread of their own. No weights, names or paths go this way.
#pragma once

#include <memory>
#include <string>

#include "server/sessions/daemon.h"

namespace weightd {

struct HostAndPort {
  std::string host;
  std::string port;
};

// Takes HOST:PORT, with an IPv6 host in brackets.
StatusOr<HostAndPort> ParseHttpAddress(const std::string& address);

class HttpServer {
 public:
  static StatusOr<std::unique_ptr<HttpServer>> Start(const std::string& address, Daemon& daemon);

  virtual ~HttpServer() = default;
};

}  // namespace weightd
