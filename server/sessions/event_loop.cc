#include "server/sessions/event_loop.h"

#include <sys/socket.h>

#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/signal_set.hpp>
#include <boost/asio/steady_timer.hpp>
#include <cerrno>
#include <csignal>
#include <deque>

#include "server/log/log.h"

namespace weightd {
namespace {

namespace asio = boost::asio;
using ErrorCode = boost::system::error_code;

void MaskStopSignals(int how) {
  sigset_t signals;
  ::sigemptyset(&signals);
  ::sigaddset(&signals, SIGTERM);
  ::sigaddset(&signals, SIGINT);
  ::pthread_sigmask(how, &signals, nullptr);
}

// Waits on a descriptor that something else owns.
class Watch {
 public:
  Watch(asio::io_context& io, int descriptor) : descriptor_(io, descriptor) {}
  ~Watch() { descriptor_.release(); }

  template <typename Handler>
  void WhenReadable(const Handler& handler) {
    descriptor_.async_wait(asio::posix::descriptor_base::wait_read,
                           [handler](const ErrorCode& error) {
                             if (!error) handler();
                           });
  }
  int descriptor() { return descriptor_.native_handle(); }

 private:
  asio::posix::stream_descriptor descriptor_;
};

class EventLoop {
 public:
  EventLoop(Sessions& sessions, const EventLoopOptions& options)
      : sessions_(sessions), options_(options) {}

  std::string Run(std::vector<std::unique_ptr<Connection>> inherited) {
    asio::signal_set signals(io_, SIGTERM, SIGINT);
    signals.async_wait([this](const ErrorCode&, int signal) {
      Stop(signal == SIGTERM ? "received SIGTERM" : "received SIGINT");
    });
    Listener rpc{{io_, options_.rpc_listener}, asio::steady_timer(io_), options_.on_rpc_connection};
    Listener session{
        {io_, options_.session_listener}, asio::steady_timer(io_), [this](UniqueFd socket) {
          if (auto accepted = Connection::Accept(std::move(socket), sessions_)) {
            Add(std::move(accepted));
          }
        }};
    Accept(rpc);
    Accept(session);
    ArmIdleExit();
    for (auto& connection : inherited) Add(std::move(connection));
    MaskStopSignals(SIG_UNBLOCK);
    io_.run();
    MaskStopSignals(SIG_BLOCK);
    return stop_reason_;
  }

 private:
  struct Listener {
    Watch watch;
    asio::steady_timer pause;
    std::function<void(UniqueFd)> on_connection;
  };
  struct Client {
    Client(asio::io_context& io, std::unique_ptr<Connection> accepted)
        : connection(std::move(accepted)), watch(io, connection->socket()) {}

    std::unique_ptr<Connection> connection;
    Watch watch;
  };

  void Accept(Listener& listener) {
    const auto again = [this, &listener](auto&&...) { Accept(listener); };
    UniqueFd socket(
        ::accept4(listener.watch.descriptor(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
    if (socket.valid()) {
      listener.on_connection(std::move(socket));
      asio::post(io_, again);
    } else if (errno == EAGAIN) {
      listener.watch.WhenReadable(again);
    } else {
      // Out of descriptors, the socket stays readable, so waiting for that would spin.
      LogWarning("refusal", MessageOf(ErrnoError(errno, "accepting a connection")));
      listener.pause.expires_after(std::chrono::milliseconds(100));
      listener.pause.async_wait(again);
    }
  }

  void Add(std::unique_ptr<Connection> connection) {
    clients_.insert(connection.get());
    idle_timer_.cancel();
    const auto client = std::make_shared<Client>(io_, std::move(connection));
    if (client->connection->session() == nullptr) DismissSoon(client);
    ServeLater(client);
  }

  // A refused client has a moment to ask and be told why. No quota counts it, so few may wait.
  void DismissSoon(const std::weak_ptr<Client>& client) {
    constexpr size_t kMostWaiting = 8;
    if (dismissals_.size() == kMostWaiting) dismissals_.pop_front();  // Which runs its handler.
    dismissals_.emplace_back(io_, std::chrono::seconds(2)).async_wait([client](const ErrorCode&) {
      if (const auto silent = client.lock()) ::shutdown(silent->connection->socket(), SHUT_RD);
    });
  }

  // One request a turn, so that a flood from one client delays no other.
  void ServeLater(const std::shared_ptr<Client>& client) {
    asio::post(io_, [this, client] { Serve(client); });
  }

  void Serve(const std::shared_ptr<Client>& client) {
    switch (client->connection->ServeOne(for_connections_)) {
      case Transfer::kDone:
        return ServeLater(client);
      case Transfer::kWouldBlock:
        return client->watch.WhenReadable([this, client] { Serve(client); });
      case Transfer::kClosed:
        clients_.erase(client->connection.get());
        if (clients_.empty()) ArmIdleExit();
    }
  }

  void ArmIdleExit() {
    if (options_.idle_exit.count() == 0) return;
    idle_timer_.expires_after(options_.idle_exit);
    idle_timer_.async_wait([this](const ErrorCode& error) {
      if (!error && clients_.empty() && options_.may_exit()) Stop("no client is left");
    });
  }

  void Stop(std::string_view reason) {
    stop_reason_ = reason;
    io_.stop();
  }

  Sessions& sessions_;
  const EventLoopOptions& options_;
  asio::io_context io_{1};
  asio::steady_timer idle_timer_{io_};
  std::deque<asio::steady_timer> dismissals_;
  absl::flat_hash_set<Connection*> clients_;
  const Connection::Loop for_connections_{
      .add = [this](auto child) { Add(std::move(child)); },
      .hand_over =
          [this](int successor) {
            return options_.hand_over(successor, std::vector(clients_.begin(), clients_.end()));
          }};
  std::string stop_reason_;
};

}  // namespace

void HoldStopSignals() { MaskStopSignals(SIG_BLOCK); }

std::string RunEventLoop(Sessions& sessions, std::vector<std::unique_ptr<Connection>> inherited,
                         const EventLoopOptions& options) {
  return EventLoop(sessions, options).Run(std::move(inherited));
}

}  // namespace weightd
