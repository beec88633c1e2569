import os
import signal
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

from support.daemon import Daemon, Worker

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# A shell starts a background job with SIGINT ignored, and the tests' processes would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def socket_folder():
    """Not under tmp_path, which is too long for a socket's address."""
    with tempfile.TemporaryDirectory(prefix="weightd-") as folder:
        yield Path(folder)


@pytest.fixture(autouse=True)
def _no_outside_daemon(monkeypatch, socket_folder):
    """No test reaches the user's own daemon, or is steered by the user's settings."""
    for name in [name for name in os.environ if name.startswith("WEIGHTD_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("WEIGHTD_SOCKET", str(socket_folder / "none"))
    monkeypatch.setenv("WEIGHTD_CONNECT_TIMEOUT", "5")


@pytest.fixture
def start_daemon(_no_outside_daemon, monkeypatch, socket_folder):
    """start_daemon(*flags, env=None) starts one, and points this process and its children at it."""
    daemons = []

    def start(*flags, **options):
        daemons.append(Daemon(socket_folder / f"{len(daemons)}.sock", *flags, **options))
        monkeypatch.setenv("WEIGHTD_SOCKET", daemons[-1].socket)
        return daemons[-1]

    yield start
    for daemon in daemons:
        daemon.kill()
        print(daemon.log())


@pytest.fixture
def daemon(start_daemon):
    return start_daemon()


@pytest.fixture
def start_worker():
    """start_worker(code, *arguments, env=None) gives a support.daemon.Worker."""
    workers = []

    def start(code, *arguments, **options):
        workers.append(Worker(code, *arguments, **options))
        return workers[-1]

    yield start
    for worker in workers:
        worker.close()
