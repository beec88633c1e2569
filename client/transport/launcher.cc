#include "client/transport/launcher.h"

#include <fcntl.h>
#include <sched.h>
#include <spawn.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "client/transport/fork_locks.h"
#include "client/transport/wait.h"
#include "common/base/text.h"
#include "common/config/exit_codes.h"
#include "common/ipc/packet.h"

namespace weightd {
namespace {

namespace fs = std::filesystem;

fs::path& DaemonFolder() ABSL_EXCLUSIVE_LOCKS_REQUIRED(session_mutex) {
  static auto& folder = *new fs::path();
  return folder;
}

std::string FindProgram() {
  std::error_code none_there;
  const fs::path own_folder = fs::read_symlink("/proc/self/exe", none_there).parent_path();
  MutexLock lock(session_mutex);
  for (const fs::path& folder : {DaemonFolder(), own_folder}) {
    const fs::path program = folder / "weightd";
    if (!folder.empty() && fs::is_regular_file(program, none_there)) return program;
  }
  return "weightd";
}

// The daemon serves all of the user's workers, so it must see the GPUs that this one does not.
std::vector<char*> DaemonEnvironment() {
  std::vector<char*> variables;
  for (char** variable = environ; *variable != nullptr; ++variable) {
    if (!std::string_view(*variable).starts_with("CUDA_VISIBLE_DEVICES=")) {
      variables.push_back(*variable);
    }
  }
  variables.push_back(nullptr);
  return variables;
}

StatusOr<pid_t> Spawn(const std::string& socket, int errors) {
  std::vector<std::string> words = {FindProgram(), "--detach", "--on-demand", "--socket", socket};
  std::vector<char*> arguments;
  arguments.reserve(words.size() + 1);
  for (std::string& word : words) arguments.push_back(word.data());
  arguments.push_back(nullptr);

  posix_spawn_file_actions_t actions;
  ::posix_spawn_file_actions_init(&actions);
  ::posix_spawn_file_actions_adddup2(&actions, errors, STDERR_FILENO);
  ::posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  ::posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
  ::posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1);
  // The daemon must not be confined to the processors of this one worker.
  cpu_set_t own;
  cpu_set_t all;
  std::memset(&all, 0xff, sizeof all);
  const bool widened = ::sched_getaffinity(0, sizeof own, &own) == 0 &&
                       ::sched_setaffinity(0, sizeof all, &all) == 0;
  pid_t child = 0;
  const int error = ::posix_spawnp(&child, arguments[0], &actions, nullptr, arguments.data(),
                                   DaemonEnvironment().data());
  if (widened) ::sched_setaffinity(0, sizeof own, &own);
  ::posix_spawn_file_actions_destroy(&actions);
  if (error == 0) return child;
  return DaemonUnavailableError("{}; put weightd on PATH, or start it and set WEIGHTD_SOCKET",
                                MessageOf(ErrnoError(error, "starting " + Quote(words[0]))));
}

// Runs `weightd --detach`, which exits once the daemon listens or has failed.
StatusOr<bool> RunDetached(const std::string& socket) {
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC | O_NONBLOCK) != 0)
    return ErrnoError(errno, "starting weightd");
  const UniqueFd errors(ends[0]);
  WEIGHTD_ASSIGN_OR_RETURN(const pid_t child, Spawn(socket, UniqueFd(ends[1]).get()));
  int status = 0;
  while (::waitpid(child, &status, WNOHANG) == 0) {
    WEIGHTD_RETURN_IF_ERROR(Sleep(std::chrono::milliseconds(1)));
  }
  if (WIFEXITED(status) && WEXITSTATUS(status) == kExitSocketTaken) return false;
  std::string said(4096, '\0');
  said.resize(std::max<ssize_t>(0, ::read(errors.get(), said.data(), said.size())));
  // A process that ignores SIGCHLD learns no status, but a failure always says something.
  if (status == 0 && !said.starts_with("weightd:")) return true;
  absl::StripAsciiWhitespace(&said);
  return DaemonUnavailableError("the daemon could not start: {}", said);
}

}  // namespace

void SetDaemonFolder(fs::path folder) {
  MutexLock lock(session_mutex);
  DaemonFolder() = std::move(folder);
}

StatusOr<bool> StartUserDaemon(const std::string& socket) {
  const std::string folder = fs::path(socket).parent_path();
  const UniqueFd lock(::open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!lock.valid()) return ErrnoError(errno, Quote(folder));
  if (::flock(lock.get(), LOCK_EX | LOCK_NB) != 0) return false;
  // Closing would not unlock it if another thread has forked meanwhile.
  const absl::Cleanup unlock = [&] { ::flock(lock.get(), LOCK_UN); };
  WEIGHTD_ASSIGN_OR_RETURN(const UniqueFd answered, ConnectIfListening(socket, SOCK_STREAM));
  if (answered.valid()) return false;
  return RunDetached(socket);
}

}  // namespace weightd
