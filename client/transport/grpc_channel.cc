#include "client/transport/grpc_channel.h"

#include <arpa/inet.h>
#include <nghttp2/nghttp2.h>
#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <charconv>
#include <cstring>

#include "absl/strings/numbers.h"
#include "client/transport/wait.h"
#include "common/ipc/packet.h"

namespace weightd {
namespace {

// Each message starts with a compression flag and a big-endian length.
constexpr size_t kPrefixBytes = 5;
constexpr int32_t kWindowBytes = 1 << 30;
constexpr uint32_t kLargestFrame = 1 << 20;

Status Lost() { return DaemonUnavailableError("the daemon closed the connection"); }

nghttp2_nv Header(std::string_view name, std::string_view value) {
  const auto bytes = [](const char* text) {
    return reinterpret_cast<uint8_t*>(const_cast<char*>(text));
  };
  return {bytes(name.data()), bytes(value.data()), name.size(), value.size(), NGHTTP2_NV_FLAG_NONE};
}

std::string_view Text(const uint8_t* data, size_t size) {
  return {reinterpret_cast<const char*>(data), size};
}

std::string PercentDecode(const std::string& text) {
  std::string decoded;
  for (size_t at = 0; at < text.size(); ++at) {
    auto byte = static_cast<uint8_t>(text[at]);
    if (byte == '%' && at + 2 < text.size()) {
      std::from_chars(&text[at + 1], &text[at + 3], byte, 16);
      at += 2;
    }
    decoded += static_cast<char>(byte);
  }
  return decoded;
}

}  // namespace

GrpcChannel::GrpcChannel(UniqueFd socket) : socket_(std::move(socket)) {
  nghttp2_session_callbacks* callbacks = nullptr;
  nghttp2_session_callbacks_new(&callbacks);
  nghttp2_session_callbacks_set_on_data_chunk_recv_callback(
      callbacks,
      [](nghttp2_session*, uint8_t, int32_t, const uint8_t* data, size_t size, void* call) {
        static_cast<CallState*>(call)->received += Text(data, size);
        return 0;
      });
  nghttp2_session_callbacks_set_on_header_callback(
      callbacks, [](nghttp2_session*, const nghttp2_frame*, const uint8_t* name, size_t name_size,
                    const uint8_t* value, size_t value_size, uint8_t, void* state) {
        CallState& call = *static_cast<CallState*>(state);
        if (Text(name, name_size) == "grpc-status") call.status = Text(value, value_size);
        if (Text(name, name_size) == "grpc-message") call.status_message = Text(value, value_size);
        return 0;
      });
  nghttp2_session_callbacks_set_on_stream_close_callback(
      callbacks, [](nghttp2_session*, int32_t, uint32_t, void* call) {
        static_cast<CallState*>(call)->ended = true;
        return 0;
      });
  nghttp2_session_client_new(&session_, callbacks, &call_);
  nghttp2_session_callbacks_del(callbacks);
  const std::array<nghttp2_settings_entry, 2> settings = {
      {{NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, kWindowBytes},
       {NGHTTP2_SETTINGS_MAX_FRAME_SIZE, kLargestFrame}}};
  nghttp2_submit_settings(session_, NGHTTP2_FLAG_NONE, settings.data(), settings.size());
  nghttp2_session_set_local_window_size(session_, NGHTTP2_FLAG_NONE, 0, kWindowBytes);
}

GrpcChannel::~GrpcChannel() { nghttp2_session_del(session_); }

Status GrpcChannel::Call(std::string_view method, std::string_view token,
                         const std::string& request, OnMessage on_message) {
  std::string framed = std::string(kPrefixBytes, '\0') + request;
  const uint32_t length = htonl(request.size());
  std::memcpy(&framed[1], &length, sizeof length);
  call_ = {.unsent = framed, .ended = false};

  const std::string path = fmt::format("/weightd.v1.Weightd/{}", method);
  const std::array headers = {Header(":method", "POST"),
                              Header(":scheme", "http"),
                              Header(":path", path),
                              Header(":authority", "localhost"),
                              Header("content-type", "application/grpc"),
                              Header("te", "trailers"),
                              Header(kSessionMetadataKey, token)};
  const nghttp2_data_provider body{
      .read_callback = [](nghttp2_session*, int32_t, uint8_t* buffer, size_t room, uint32_t* flags,
                          nghttp2_data_source*, void* call) -> ssize_t {
        std::string_view& unsent = static_cast<CallState*>(call)->unsent;
        const size_t count = unsent.copy(reinterpret_cast<char*>(buffer), room);
        unsent.remove_prefix(count);
        if (unsent.empty()) *flags |= NGHTTP2_DATA_FLAG_EOF;
        return static_cast<ssize_t>(count);
      }};
  if (nghttp2_submit_request(session_, nullptr, headers.data(), headers.size(), &body, nullptr) <
      0) {
    return Lost();
  }
  while (!call_.ended) {
    WEIGHTD_RETURN_IF_ERROR(Send());
    WEIGHTD_RETURN_IF_ERROR(Receive());
    WEIGHTD_RETURN_IF_ERROR(Deliver(on_message));
  }
  int code = 0;
  if (!absl::SimpleAtoi(call_.status, &code)) return Lost();
  if (static_cast<absl::StatusCode>(code) == VersionError.code && call_.status_message.empty()) {
    return VersionError("the daemon has no call {}; upgrade it and restart it", method);
  }
  return {static_cast<absl::StatusCode>(code), PercentDecode(call_.status_message)};
}

Status GrpcChannel::Send() {
  // All frames go in one write, so that the daemon wakes once.
  std::string frames;
  const uint8_t* data = nullptr;
  while (const ssize_t size = nghttp2_session_mem_send(session_, &data)) {
    if (size < 0) return Lost();
    frames += Text(data, size);
  }
  for (std::string_view rest = frames; !rest.empty();) {
    const ssize_t sent = ::send(socket_.get(), rest.data(), rest.size(), MSG_NOSIGNAL);
    if (sent >= 0) {
      rest.remove_prefix(sent);
    } else if (errno == EAGAIN) {
      WEIGHTD_RETURN_IF_ERROR(WaitFor(socket_.get(), POLLOUT).status());
    } else {
      return Lost();
    }
  }
  return OkStatus();
}

Status GrpcChannel::Receive() {
  constexpr size_t kBufferBytes = 65536;
  WEIGHTD_RETURN_IF_ERROR(WaitFor(socket_.get(), POLLIN).status());
  const auto buffer = std::make_unique_for_overwrite<uint8_t[]>(kBufferBytes);
  const ssize_t size = ::recv(socket_.get(), buffer.get(), kBufferBytes, 0);
  if (size < 0 && errno == EAGAIN) return OkStatus();
  return size > 0 && nghttp2_session_mem_recv(session_, buffer.get(), size) >= 0 ? OkStatus()
                                                                                 : Lost();
}

Status GrpcChannel::Deliver(OnMessage on_message) {
  std::string& received = call_.received;
  while (received.size() >= kPrefixBytes) {
    uint32_t length = 0;
    std::memcpy(&length, &received[1], sizeof length);
    length = ntohl(length);
    if (received.size() < kPrefixBytes + length) break;
    WEIGHTD_RETURN_IF_ERROR(on_message(std::string_view(received).substr(kPrefixBytes, length)));
    received.erase(0, kPrefixBytes + length);
  }
  return OkStatus();
}

}  // namespace weightd
