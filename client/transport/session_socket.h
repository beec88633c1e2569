// The client's end of the descriptor socket. Thread-safe, and safe across fork: the child of a
// session that holds something gets a session of its own, which holds the same.
#pragma once

#include <atomic>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "client/transport/fork_locks.h"
#include "client/transport/wait.h"
#include "common/ipc/packet.h"
#include "weightd/v1/session.pb.h"

namespace weightd {

class SessionSocket {
 public:
  struct Reply {
    v1::SessionReply message;
    std::vector<UniqueFd> descriptors;
    bool descriptors_lost = false;
  };

  explicit SessionSocket(UniqueFd socket) : socket_(std::move(socket)) {}

  // Sends a request, after all that were posted, and waits for its reply.
  StatusOr<Reply> Exchange(v1::SessionRequest request, std::span<const int> descriptors = {},
                           Deadline deadline = {});

  // Queues a request that has no reply, and gives the result of Flush.
  bool Post(const v1::SessionRequest& request) ABSL_EXCLUSIVE_LOCKS_REQUIRED(session_mutex);

  // Sends what the socket has room for. True once nothing is left.
  bool Flush() ABSL_EXCLUSIVE_LOCKS_REQUIRED(session_mutex);

  // Whether something posted may not have taken effect yet.
  bool has_unconfirmed() const { return posted_ != confirmed_; }
  bool IsOpen() const;
  // Once no other thread can use it.
  void Close() ABSL_EXCLUSIVE_LOCKS_REQUIRED(session_mutex) { socket_ = UniqueFd(); }

  // Around a fork. Without BeforeFork, the child gets no session.
  void BeforeFork(uint64_t next_handle) ABSL_EXCLUSIVE_LOCKS_REQUIRED(session_mutex);
  void AfterFork(bool in_child) ABSL_EXCLUSIVE_LOCKS_REQUIRED(session_mutex);

 private:
  struct Exchanges {
    // Held by the one thread that reads replies for all. Never while a signal handler runs, since
    // that may wait for another exchange.
    std::timed_mutex reading;
    uint64_t sequence ABSL_GUARDED_BY(session_mutex) = 0;
    size_t unanswered ABSL_GUARDED_BY(session_mutex) = 0;  // Also where the caller has given up.
    std::map<uint64_t, std::optional<Reply>> expected ABSL_GUARDED_BY(session_mutex);
  };
  struct Unsent {
    std::string bytes;
    UniqueFd descriptor;
  };

  Status Send(const std::string& bytes, std::span<const int> descriptors, Deadline deadline);
  // Asked under `session_mutex`, and not again once it has held.
  using Condition = absl::FunctionRef<bool()>;
  // Reads replies, for every thread, until `done`.
  Status ReadUntil(Exchanges& exchanges, Deadline deadline, Condition done);
  StatusOr<bool> ReadUntilPause(Exchanges& exchanges, Condition done);

  UniqueFd socket_;  // Changes only in a child, while it has one thread.
  // A child leaks its parent's, which another thread may have been using.
  std::unique_ptr<Exchanges> exchanges_ = std::make_unique<Exchanges>();
  std::atomic<uint64_t> posted_ = 0;
  std::atomic<uint64_t> confirmed_ = 0;
  std::deque<Unsent> unsent_ ABSL_GUARDED_BY(session_mutex);
  UniqueFd child_socket_ ABSL_GUARDED_BY(session_mutex);
};

}  // namespace weightd
