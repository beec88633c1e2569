#include "client/transport/session.h"

#include <pthread.h>
#include <sys/socket.h>

#include <algorithm>
#include <system_error>
#include <thread>

#include "common/ipc/packet.h"

namespace weightd {
namespace {

// Descriptors in a packet. Past 64, Linux grows the process's table, which stalls one with threads
// for milliseconds. And the daemon receives them before it can make room for them.
constexpr size_t kBatch = 32;

// Each takes a descriptor here and at the daemon, long after the threads that needed it.
constexpr size_t kMostIdleChannels = 4;

// Never destroyed, since tensors may outlive static destructors.
std::vector<Session*>& LiveSessions() ABSL_EXCLUSIVE_LOCKS_REQUIRED(session_mutex) {
  static auto& sessions = *new std::vector<Session*>();
  return sessions;
}

// Whether a thread waits to send what a stalled daemon had no room for.
bool posting_later ABSL_GUARDED_BY(session_mutex) = false;

}  // namespace

// Registered at load: a registration on first use could race with another thread's fork.
const int Session::kForkHandlers =
    ::pthread_atfork(BeforeFork, [] { AfterFork(false); }, [] { AfterFork(true); });

StatusOr<std::shared_ptr<Session>> Session::Open(const std::string& path) {
  // A child that inherited an unlisted socket would keep our leases after we are gone.
  MutexLock lock(session_mutex);
  WEIGHTD_ASSIGN_OR_RETURN(UniqueFd socket,
                           ConnectIfListening(DescriptorSocketPath(path), SOCK_SEQPACKET));
  if (!socket.valid()) return nullptr;
  std::shared_ptr<Session> session(new Session(path, std::move(socket)));
  LiveSessions().push_back(session.get());
  // The daemon sets this connection up while we greet it on the other.
  if (auto channel = session->Connect(); channel.ok() && *channel != nullptr) {
    session->idle_channels_.push_back(*std::move(channel));
  }
  return session;
}

Session::Session(std::string path, UniqueFd socket)
    : path_(std::move(path)), user_(::geteuid()), socket_(std::move(socket)) {}

Session::~Session() {
  MutexLock lock(session_mutex);
  std::erase(LiveSessions(), this);
  socket_.Close();
  idle_channels_.clear();
}

void Session::Retire() {
  MutexLock lock(session_mutex);
  retired_ = true;
  idle_channels_.clear();
}

Status Session::Greet(Deadline deadline) {
  v1::SessionRequest request;
  request.mutable_hello()->set_protocol(v1::PROTOCOL_VERSION);
  WEIGHTD_ASSIGN_OR_RETURN(const auto reply, socket_.Exchange(request, {}, deadline));
  MutexLock lock(session_mutex);
  token_ = reply.message.token();
  return OkStatus();
}

bool Session::IsUsable() const { return !retired_ && user_ == ::geteuid() && socket_.IsOpen(); }

Status Session::Call(std::string_view method, const google::protobuf::MessageLite& request,
                     google::protobuf::MessageLite& response) {
  WEIGHTD_RETURN_IF_ERROR(Token().status());
  if (socket_.has_unconfirmed()) WEIGHTD_RETURN_IF_ERROR(Greet());
  return Stream(method, request, response, OkStatus);
}

Status Session::Stream(std::string_view method, const google::protobuf::MessageLite& request,
                       google::protobuf::MessageLite& response,
                       absl::FunctionRef<Status()> on_message) {
  WEIGHTD_ASSIGN_OR_RETURN(const std::string token, Token());
  WEIGHTD_ASSIGN_OR_RETURN(std::unique_ptr<GrpcChannel> channel, TakeChannel());
  const Status status =
      channel->Call(method, token, request.SerializeAsString(), [&](std::string_view message) {
        if (response.ParseFromArray(message.data(), static_cast<int>(message.size()))) {
          return on_message();
        }
        return VersionError("the daemon's answer to {} cannot be read", method);
      });
  MutexLock lock(session_mutex);
  if (channel->reusable() && !retired_ && idle_channels_.size() < kMostIdleChannels) {
    idle_channels_.push_back(std::move(channel));
  }
  return status;
}

StatusOr<std::string> Session::Token() {
  if (MutexLock lock(session_mutex); !token_.empty()) return token_;
  // A forked child, whose parent may never have got its request through.
  WEIGHTD_RETURN_IF_ERROR(Greet(std::chrono::steady_clock::now() + std::chrono::seconds(10)));
  MutexLock lock(session_mutex);
  return token_;
}

StatusOr<std::unique_ptr<GrpcChannel>> Session::Connect() const {
  WEIGHTD_ASSIGN_OR_RETURN(UniqueFd socket, ConnectIfListening(path_, SOCK_STREAM));
  return socket.valid() ? std::make_unique<GrpcChannel>(std::move(socket)) : nullptr;
}

StatusOr<std::unique_ptr<GrpcChannel>> Session::TakeChannel() {
  if (MutexLock lock(session_mutex); !idle_channels_.empty()) {
    std::unique_ptr<GrpcChannel> channel = std::move(idle_channels_.back());
    idle_channels_.pop_back();
    return channel;
  }
  WEIGHTD_ASSIGN_OR_RETURN(std::unique_ptr<GrpcChannel> channel, Connect());
  if (channel == nullptr) return DaemonUnavailableError("the daemon takes no connections");
  return channel;
}

void Session::Post(const v1::SessionRequest& request) {
  if (MutexLock lock(session_mutex); socket_.Post(request) || posting_later) return;
  FinishPosting(std::chrono::milliseconds(100));
}

bool Session::FlushAll() {
  bool all = true;
  for (Session* session : LiveSessions()) all &= session->socket_.Flush();
  return all;
}

// Not Sleep: this runs in destructors and fork handlers, which cannot pass an interruption on.
bool Session::FlushAllWithin(std::chrono::milliseconds patience) {
  const auto deadline = std::chrono::steady_clock::now() + patience;
  do {
    if (MutexLock lock(session_mutex); FlushAll()) return true;
    std::this_thread::sleep_for(std::chrono::microseconds(200));
  } while (std::chrono::steady_clock::now() < deadline);
  return false;
}

// What is left after `patience` goes to a thread, since this process may never call again.
void Session::FinishPosting(std::chrono::milliseconds patience) {
  if (FlushAllWithin(patience)) return;
  MutexLock lock(session_mutex);
  if (std::exchange(posting_later, true)) return;
  try {
    std::thread([] {
      while (true) {
        std::this_thread::sleep_for(std::chrono::milliseconds(20));
        MutexLock lock(session_mutex);
        posting_later = !FlushAll();
        if (!posting_later) return;
      }
    }).detach();
  } catch (const std::system_error&) {
    posting_later = false;  // At the limit on threads, it goes with the next request.
  }
}

void Session::BeforeFork() ABSL_NO_THREAD_SAFETY_ANALYSIS {
  container_mutex.lock();
  session_mutex.lock();
  for (Session* session : LiveSessions()) {
    if (session->live_handles_ != 0) session->socket_.BeforeFork(session->next_handle_);
  }
}

void Session::AfterFork(bool in_child) ABSL_NO_THREAD_SAFETY_ANALYSIS {
  for (Session* session : LiveSessions()) {
    session->socket_.AfterFork(in_child);
    if (!in_child) continue;
    session->token_.clear();
    session->idle_channels_.clear();
  }
  if (in_child) posting_later = false;
  session_mutex.unlock();
  container_mutex.unlock();
  // The child's session starts only once the daemon has the request, and the parent may exit soon.
  if (!in_child) FinishPosting(std::chrono::seconds(1));
}

Handle::Handle(std::shared_ptr<Session> session)
    : session_(std::move(session)), id_(session_->next_handle_++) {
  ++session_->live_handles_;
}

Handle::~Handle() {
  v1::SessionRequest request;
  request.mutable_release()->set_handle(id_);
  session_->Post(request);
  --session_->live_handles_;
}

Status Handle::Offer(std::span<const int> descriptors) const {
  v1::SessionRequest request;
  request.mutable_offer()->set_handle(id_);
  while (!descriptors.empty()) {
    const auto batch = descriptors.first(std::min(descriptors.size(), kBatch));
    WEIGHTD_RETURN_IF_ERROR(session_->socket_.Exchange(request, batch).status());
    descriptors = descriptors.subspan(batch.size());
  }
  return OkStatus();
}

StatusOr<Handle::Leased> Handle::AcquireResident(const Handle& checkpoint,
                                                 std::span<const uint32_t> segments) const {
  if (segments.size() > kMostSegmentsInPacket) return Leased();
  WEIGHTD_RETURN_IF_ERROR(session_->Token().status());  // It has the deadline for a forked child.
  v1::SessionRequest request;
  v1::AcquireResident& acquire = *request.mutable_acquire_resident();
  acquire.set_handle(id_);
  acquire.set_checkpoint(checkpoint.id_);
  acquire.mutable_segments()->Assign(segments.begin(), segments.end());
  acquire.set_fetch(kBatch);
  WEIGHTD_ASSIGN_OR_RETURN(auto reply, session_->socket_.Exchange(std::move(request)));
  const auto& sizes = reply.message.mapping_bytes();
  return Leased{{sizes.begin(), sizes.end()}, std::move(reply.descriptors)};
}

Status Handle::Fetch(std::span<const uint32_t> items,
                     absl::FunctionRef<Status(std::vector<UniqueFd>)> use) const {
  for (size_t first = 0; first < items.size(); first += kBatch) {
    const auto batch = items.subspan(first, std::min(kBatch, items.size() - first));
    v1::SessionRequest request;
    request.mutable_fetch()->set_handle(id_);
    request.mutable_fetch()->mutable_items()->Assign(batch.begin(), batch.end());
    WEIGHTD_ASSIGN_OR_RETURN(auto reply, session_->socket_.Exchange(std::move(request)));
    WEIGHTD_RETURN_IF_ERROR(use(std::move(reply.descriptors)));
  }
  return OkStatus();
}

void Handle::ReleaseSegment(uint32_t segment, bool awaited) const {
  v1::SessionRequest request;
  request.mutable_release()->set_handle(id_);
  request.mutable_release()->add_segments(segment);
  request.mutable_release()->set_awaited(awaited);
  session_->Post(request);
}

}  // namespace weightd
