#include "server/log/log.h"

#include <fcntl.h>
#include <spdlog/logger.h>
#include <spdlog/sinks/rotating_file_sink.h>
#include <spdlog/sinks/stdout_sinks.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <nlohmann/json.hpp>

#include "common/base/mutex.h"

namespace weightd {
namespace {

Mutex mutex;  // Guards the logger too.
bool as_json ABSL_GUARDED_BY(mutex) = false;

spdlog::logger& Logger() {
  // Never destroyed, since other threads may log while the process exits.
  static auto& logger =
      *new spdlog::logger("weightd", std::make_shared<spdlog::sinks::stderr_sink_st>());
  return logger;
}

void Log(spdlog::level::level_enum level, std::string_view event, std::string_view message) {
  MutexLock lock(mutex);
  if (as_json) {
    Logger().log(
        level, R"("event":"{}","message":{})", event,
        nlohmann::json(message).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace));
  } else {
    Logger().log(level, "{}: {}", event, message);
  }
}

// A client can cause warnings as fast as it can send.
constexpr size_t kMostWarningsInASecond = 100;

size_t CountWarning() {
  static std::chrono::steady_clock::time_point second_ends;
  static size_t count = 0;
  MutexLock lock(mutex);
  if (const auto now = std::chrono::steady_clock::now(); now >= second_ends) {
    second_ends = now + std::chrono::seconds(1);
    count = 0;
  }
  return ++count;
}

void SetPattern() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
  Logger().set_pattern(
      as_json ? R"({"time":"%Y-%m-%dT%T.%eZ","level":"%l",%v})" : "%Y-%m-%dT%T.%eZ %l %v",
      spdlog::pattern_time_type::utc);
}

// spdlog itself would follow a link, and let others read the file.
void CreatePrivately(const std::string& path) {
  const int file =
      ::open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC | O_NOFOLLOW, 0600);
  if (file < 0) spdlog::throw_spdlog_ex(path, errno);
  ::close(file);
}

}  // namespace

void ConfigureLog(bool json) {
  MutexLock lock(mutex);
  as_json = json;
  SetPattern();
}

void LogToFile(const std::string& path) {
  constexpr size_t kLargestFile = size_t{1} << 20;
  spdlog::file_event_handlers handlers;
  handlers.before_open = CreatePrivately;
  handlers.after_open = [](const std::string&, std::FILE* file) {
    ::dup2(::fileno(file), STDERR_FILENO);
    Logger().set_level(spdlog::level::info);
  };
  // If the next file cannot be opened, the sink would write through a null pointer.
  handlers.after_close = [](const std::string&) { Logger().set_level(spdlog::level::off); };
  MutexLock lock(mutex);
  try {
    Logger().sinks() = {std::make_shared<spdlog::sinks::rotating_file_sink_st>(
        path, kLargestFile, /*max_files=*/1, /*rotate_on_open=*/false, handlers)};
  } catch (const spdlog::spdlog_ex&) {
    return;  // Serving matters more than the log.
  }
  Logger().flush_on(spdlog::level::info);
  SetPattern();
}

void LogInfo(std::string_view event, std::string_view message) {
  Log(spdlog::level::info, event, message);
}

void LogWarning(std::string_view event, std::string_view message) {
  const size_t position = CountWarning();
  if (position <= kMostWarningsInASecond) Log(spdlog::level::warn, event, message);
  if (position == kMostWarningsInASecond) {
    Log(spdlog::level::warn, "log", "leaving out further warnings for up to a second");
  }
}

}  // namespace weightd
