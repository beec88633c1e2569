// This process's session with one daemon, over both sockets. Thread-safe, and safe across fork.
#pragma once

#include <atomic>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "client/transport/grpc_channel.h"
#include "client/transport/session_socket.h"

namespace weightd {

class Session {
 public:
  // Null where nothing listens at `path`.
  static StatusOr<std::shared_ptr<Session>> Open(const std::string& path);
  ~Session();

  Status Greet(Deadline deadline = {});

  // Whether new work should come here.
  bool IsUsable() const;
  void Retire();

  // Sees the effect of every earlier release.
  Status Call(std::string_view method, const google::protobuf::MessageLite& request,
              google::protobuf::MessageLite& response);
  // Calls `on_message` each time it has parsed a message into `response`.
  Status Stream(std::string_view method, const google::protobuf::MessageLite& request,
                google::protobuf::MessageLite& response, absl::FunctionRef<Status()> on_message);

 private:
  friend class Handle;

  Session(std::string path, UniqueFd socket);

  StatusOr<std::string> Token();
  // Null where nothing listens.
  StatusOr<std::unique_ptr<GrpcChannel>> Connect() const;
  StatusOr<std::unique_ptr<GrpcChannel>> TakeChannel();
  // Waits only a moment for a daemon that has stopped reading.
  void Post(const v1::SessionRequest& request);
  static bool FlushAll() ABSL_EXCLUSIVE_LOCKS_REQUIRED(session_mutex);
  static bool FlushAllWithin(std::chrono::milliseconds patience);
  static void FinishPosting(std::chrono::milliseconds patience);
  static void BeforeFork();
  static void AfterFork(bool in_child);
  static const int kForkHandlers;

  const std::string path_;
  const uid_t user_;
  SessionSocket socket_;
  std::atomic<bool> retired_ = false;
  std::atomic<uint64_t> next_handle_ = 1;
  std::atomic<uint64_t> live_handles_ = 0;
  std::string token_ ABSL_GUARDED_BY(session_mutex);  // Empty until it has greeted.
  std::vector<std::unique_ptr<GrpcChannel>> idle_channels_ ABSL_GUARDED_BY(session_mutex);
};

// Names something that a session holds at the daemon, and releases it when destroyed.
class Handle {
 public:
  explicit Handle(std::shared_ptr<Session> session);
  ~Handle();
  Handle(const Handle&) = delete;
  Handle& operator=(const Handle&) = delete;

  uint64_t id() const { return id_; }
  const std::shared_ptr<Session>& session() const { return session_; }

  Status Offer(std::span<const int> descriptors) const;

  struct Leased {
    std::vector<uint64_t> sizes;        // How many bytes to map of each segment.
    std::vector<UniqueFd> descriptors;  // Of the first few, or none.
  };
  // Leases host segments if all are resident. Otherwise it returns nothing, and the handle stays
  // unused.
  StatusOr<Leased> AcquireResident(const Handle& checkpoint,
                                   std::span<const uint32_t> segments) const;

  // Passes the items' descriptors to `use` in batches, so that few are open at a time.
  Status Fetch(std::span<const uint32_t> items,
               absl::FunctionRef<Status(std::vector<UniqueFd>)> use) const;

  void ReleaseSegment(uint32_t segment, bool awaited) const;

 private:
  const std::shared_ptr<Session> session_;
  const uint64_t id_;
};

}  // namespace weightd
