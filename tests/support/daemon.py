"""A real daemon for a test, and real worker processes beside it."""

import json
import os
import signal
import socket
import subprocess
import sys
import textwrap
import time
from pathlib import Path

BIN = Path(sys.executable).parent
ROOT = Path(__file__).resolve().parents[2]
PROGRAM = os.environ.get("TEST_DAEMON", BIN / "weightd")  # scripts/sanitize has its own.


def wait_until(condition, timeout=20.0):
    """Returns the first true value of `condition`."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.005)
    return value


class Daemon:
    def __init__(self, socket_path, *flags, env=None, wrapper=(), **popen):
        self.socket = str(socket_path)
        self.log_path = Path(f"{socket_path}.test-log")
        self._command = [*wrapper, PROGRAM, "--socket", self.socket, *map(str, flags)]
        self._popen = {"env": {**os.environ, **(env or {})}, **popen}
        self.start()

    def start(self):
        with self.log_path.open("ab") as log:
            self.process = subprocess.Popen(self._command, stderr=log, **self._popen)
        self.pid = self.process.pid
        wait_until(self._listens)

    def _listens(self):
        assert self.process.poll() is None, self.log()
        with socket.socket(socket.AF_UNIX) as probe:
            return probe.connect_ex(self.socket) == 0

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        return self.process.wait(20)

    def kill(self):
        self.stop(signal.SIGKILL)

    def log(self):
        return self.log_path.read_text()

    def ctl(self, *arguments, check=True):
        return weightctl("--socket", self.socket, *arguments, check=check)

    def stats(self):
        return json.loads(self.ctl("stats", "--json").stdout)

    def ps(self):
        return json.loads(self.ctl("ps", "--json").stdout)

    def shared_memory_bytes(self):
        """What the kernel has allocated for the daemon's segments."""
        descriptors = Path(f"/proc/{self.pid}/fd").iterdir()
        segments = (fd for fd in descriptors if "/memfd:weightd " in os.path.realpath(fd))
        return sum(fd.stat().st_blocks * 512 for fd in segments)


def weightctl(*arguments, check=True, **run):
    command = [BIN / "weightctl", *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120, **run)
    assert not check or result.returncode == 0, result.stderr
    return result


class Worker:
    """Runs `code` with `os`, `sys` and `weightd` imported, and with these two functions.

    `say(value)` sends JSON to `hear`; `wait()` blocks until `resume`.
    """

    _PRELUDE = (
        "import json, os, sys, weightd\n"
        "def say(value=None): print(json.dumps(value), flush=True)\n"
        "def wait(): sys.stdin.readline()\n"
    )

    def __init__(self, code, *arguments, env=None, **popen):
        self.process = subprocess.Popen(
            [sys.executable, "-c", self._PRELUDE + textwrap.dedent(code), *map(str, arguments)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env={**os.environ, **(env or {})},
            **popen,
        )
        self.pid = self.process.pid

    def hear(self):
        line = self.process.stdout.readline()
        assert line, f"the worker ended with {self.process.wait()}"
        return json.loads(line)

    def resume(self):
        print(file=self.process.stdin, flush=True)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def close(self):
        self.kill()
        self.process.stdin.close()
        self.process.stdout.close()
