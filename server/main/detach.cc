#include "server/main/detach.h"

#include <fcntl.h>
#include <sys/wait.h>

#include <array>
#include <cerrno>
#include <filesystem>
#include <tuple>

#include "server/log/log.h"

namespace weightd {

StatusOr<UniqueFd> Detach() {
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) return ErrnoError(errno, "detaching");
  const UniqueFd reading(ends[0]);
  UniqueFd writing(ends[1]);
  const pid_t child = ::fork();
  if (child < 0) return ErrnoError(errno, "detaching");
  if (child == 0) {
    ::setsid();
    return writing;
  }
  writing = {};
  if (char ready = 0; TEMP_FAILURE_RETRY(::read(reading.get(), &ready, 1)) == 1) ::_exit(0);
  int status = 0;
  ::_exit(::waitpid(child, &status, 0) == child && WIFEXITED(status) ? WEXITSTATUS(status) : 1);
}

void FinishDetaching(UniqueFd parent, const std::string& log_path) {
  const UniqueFd nothing(::open("/dev/null", O_RDWR | O_CLOEXEC));
  for (const int standard : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO})
    ::dup2(nothing.get(), standard);
  LogToFile(std::filesystem::absolute(log_path));
  std::ignore = ::chdir("/");
  std::ignore = ::write(parent.get(), "", 1);
}

}  // namespace weightd
