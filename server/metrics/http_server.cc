#include "server/metrics/http_server.h"

#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/empty_body.hpp>
#include <boost/beast/http/read.hpp>
#include <boost/beast/http/string_body.hpp>
#include <boost/beast/http/write.hpp>
#include <deque>
#include <thread>

#include "absl/strings/numbers.h"
#include "common/base/text.h"
#include "server/log/log.h"
#include "server/metrics/metrics.h"

namespace weightd {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using asio::ip::tcp;
using ErrorCode = boost::system::error_code;
using Request = http::request<http::empty_body>;
using Response = http::response<http::string_body>;

Response Answer(const Request& request, Daemon& daemon) {
  Response response(http::status::ok, request.version(), "ok\n");
  response.set(http::field::content_type, "text/plain; version=0.0.4; charset=utf-8");
  const auto fail = [&](http::status status, const char* text) {
    response.result(status);
    response.body() = text;
  };
  const auto path = request.target().substr(0, request.target().find('?'));
  if (request.method() != http::verb::get) {
    response.set(http::field::allow, "GET");
    fail(http::status::method_not_allowed, "");
  } else if (path == "/metrics") {
    response.body() = RenderMetrics(daemon);
  } else if (path == "/readyz") {
    if (!daemon.named.ready()) fail(http::status::service_unavailable, "preloading\n");
  } else if (path != "/healthz") {
    fail(http::status::not_found, "try /healthz, /readyz or /metrics\n");
  }
  response.keep_alive(false);
  response.prepare_payload();
  return response;
}

// One request and its response.
struct Exchange {
  tcp::socket socket;
  boost::beast::flat_buffer buffer;
  Request request;
  Response response;
};

class Server final : public HttpServer {
 public:
  Server(const std::string& host, const std::string& port, Daemon& daemon)
      : daemon_(daemon),
        acceptor_(io_, *tcp::resolver(io_).resolve(host, port, tcp::resolver::passive).begin()) {
    LogInfo("start", fmt::format("HTTP is on port {}", acceptor_.local_endpoint().port()));
    Accept();
    thread_ = std::jthread([this] { io_.run(); });
  }
  ~Server() override { io_.stop(); }

 private:
  void Accept() {
    acceptor_.async_accept([this](const ErrorCode& error, tcp::socket socket) {
      if (!error) Serve(std::make_shared<Exchange>(Exchange{std::move(socket)}));
      // Out of descriptors, accepting again at once would spin.
      pause_.expires_after(std::chrono::milliseconds(error ? 100 : 0));
      pause_.async_wait([this](const ErrorCode&) { Accept(); });
    });
  }

  void Serve(const std::shared_ptr<Exchange>& exchange) {
    // Slow peers give way to new ones, so they cost few descriptors and starve no probe.
    constexpr size_t kMostConnections = 32;
    recent_.emplace_back(exchange);
    if (recent_.size() > kMostConnections) {
      if (const auto oldest = recent_.front().lock()) oldest->socket = tcp::socket(io_);
      recent_.pop_front();
    }
    http::async_read(exchange->socket, exchange->buffer, exchange->request,
                     [this, exchange](const ErrorCode& error, size_t) {
                       if (error) return;
                       exchange->response = Answer(exchange->request, daemon_);
                       http::async_write(exchange->socket, exchange->response,
                                         [exchange](const ErrorCode&, size_t) {});
                     });
  }

  Daemon& daemon_;
  asio::io_context io_{1};
  tcp::acceptor acceptor_;
  asio::steady_timer pause_{io_};
  std::deque<std::weak_ptr<Exchange>> recent_;
  std::jthread thread_;
};

}  // namespace

StatusOr<HostAndPort> ParseHttpAddress(const std::string& address) {
  const size_t colon = address.rfind(':');
  uint32_t port = 0;
  if (colon == std::string::npos || !absl::SimpleAtoi(address.substr(colon + 1), &port) ||
      port > UINT16_MAX) {
    return ArgumentError("http: {} is not HOST:PORT", Quote(address));
  }
  std::string host = address.substr(0, colon);
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  return HostAndPort{std::move(host), std::to_string(port)};
}

StatusOr<std::unique_ptr<HttpServer>> HttpServer::Start(const std::string& address,
                                                        Daemon& daemon) {
  WEIGHTD_ASSIGN_OR_RETURN(const HostAndPort parsed, ParseHttpAddress(address));
  try {
    return std::make_unique<Server>(parsed.host, parsed.port, daemon);
  } catch (const boost::system::system_error& error) {
    return SystemError("--http {}: {}", Quote(address), error.code().message());
  }
}

}  // namespace weightd
