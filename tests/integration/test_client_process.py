"""The client as a guest in a process: its imports, descriptors, forks and signal handlers."""

import gc
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

import weightd
from support.checkpoints import save_random
from support.daemon import wait_until


@pytest.fixture
def model(tmp_path):
    save_random(tmp_path / "model")
    return tmp_path / "model"


@pytest.fixture
def user_socket(monkeypatch, socket_folder):
    """Makes the per-user socket one of this test's."""
    monkeypatch.delenv("WEIGHTD_SOCKET")
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(socket_folder))
    return socket_folder / "weightd/weightd.sock"


def test_the_import_is_light_and_a_first_load_imports_nothing(daemon, model):
    code = """if True:
        import sys
        before = set(sys.modules)
        import weightd
        imported = set(sys.modules)
        weightd.load_file(sys.argv[1], framework="dlpack")
        with weightd.safe_open(sys.argv[1], "dlpack") as file:
            file.get_tensor(file.keys()[0]), file.get_slice(file.keys()[0])
        assert set(sys.modules) == imported
        print(*(name for name in imported - before if not name.startswith("weightd")))
    """
    imported = subprocess.check_output([sys.executable, "-c", code, model], text=True).split()
    assert set(imported) <= {"__future__", "atexit"}
    assert all(getattr(weightd, name) and name in dir(weightd) for name in weightd.__all__)


@pytest.mark.parametrize("line", ["idle-exit = 0.3", ' "idle_exit"=0.3'])
def test_the_user_daemon_takes_its_idle_time_from_the_config_file(
    user_socket, start_worker, tmp_path, line
):
    (tmp_path / "config").write_text(f"lease-wait = 1\n{line}\n")
    worker = start_worker(
        "say(weightd.stats()['pid'])", env={"WEIGHTD_CONFIG": tmp_path / "config"}
    )
    pid = worker.hear()
    try:
        wait_until(lambda: not user_socket.exists(), timeout=10)
    except AssertionError:
        os.kill(pid, signal.SIGKILL)
        raise


def test_prefetch_and_evict_start_no_daemon(user_socket, start_worker, model):
    code = """
        checkpoint = weightd.open(sys.argv[1], framework="dlpack")
        say(weightd.stats()["pid"])
        wait()
        checkpoint.prefetch(checkpoint.names())
        checkpoint.evict_all()
        say()
        wait()
    """
    worker = start_worker(code, model, env={"WEIGHTD_IDLE_EXIT": "1"})
    os.kill(worker.hear(), signal.SIGTERM)
    wait_until(lambda: not user_socket.exists())
    time.sleep(0.1)
    worker.resume()
    worker.hear()
    assert not user_socket.exists()


def test_a_signal_handler_may_wait_for_another_threads_call(daemon, start_worker, model):
    code = """
        import signal, threading, time
        def load():
            weightd.load_file(sys.argv[1], framework="dlpack")
        def handle(*_):
            os.kill(int(sys.argv[2]), signal.SIGCONT)
            other = threading.Thread(target=load, daemon=True)
            other.start()
            other.join(10)
            say(other.is_alive())
        load()
        signal.signal(signal.SIGALRM, handle)
        os.kill(int(sys.argv[2]), signal.SIGSTOP)
        time.sleep(0.1)
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        load()
        say("loaded")
    """
    worker = start_worker(code, model, daemon.pid)
    assert (worker.hear(), worker.hear()) == (False, "loaded")


def test_connections_do_not_outlast_their_use(start_daemon, model):
    def sockets():
        gc.collect()
        return len(psutil.Process().net_connections("unix"))

    daemon = start_daemon()
    held = weightd.load_file(model, framework="dlpack")
    weightd.stats()
    before = sockets()
    daemon.process.send_signal(signal.SIGSTOP)
    os.waitpid(daemon.pid, os.WUNTRACED)
    with ThreadPoolExecutor(16) as threads:
        calls = [threads.submit(weightd.stats) for _ in range(16)]
        wait_until(lambda: sockets() == before + 15)
        daemon.process.send_signal(signal.SIGCONT)
    assert all(call.result()["pid"] == daemon.pid for call in calls)
    assert sockets() <= before + 3

    daemon.kill()
    daemon.start()
    weightd.stats()
    assert sockets() <= before + 1  # The old session, which `held` keeps.
    del held


def test_a_child_inherits_no_session_that_another_thread_is_opening(daemon, start_worker):
    code = """
        import contextlib, itertools, socket, threading
        folder, name = os.path.split(os.environ["WEIGHTD_SOCKET"])
        def connect_again_and_again():
            for spelling in itertools.cycle([f"{folder}/./{name}", f"{folder}/{name}"]):
                os.environ["WEIGHTD_SOCKET"] = spelling
                weightd.stats()
        def has_session():
            for fd in map(int, os.listdir("/proc/self/fd")):
                with contextlib.suppress(OSError), socket.socket(fileno=fd) as inherited:
                    if inherited.type == socket.SOCK_SEQPACKET:
                        return True
            return False
        threading.Thread(target=connect_again_and_again, daemon=True).start()
        inherited = 0
        for _ in range(1000):
            if (child := os.fork()) == 0:
                os._exit(has_session())
            inherited += os.waitpid(child, 0)[1] != 0
        say(inherited)
    """
    assert start_worker(code).hear() == 0


def test_a_child_reads_metadata_while_a_thread_of_its_parent_waits_for_it(
    daemon, start_worker, model
):
    code = """
        import signal, threading, time
        checkpoint = weightd.open(sys.argv[1], framework="dlpack")
        os.kill(int(sys.argv[2]), signal.SIGSTOP)
        time.sleep(0.1)
        threading.Thread(target=lambda: checkpoint.metadata).start()
        time.sleep(0.2)
        if (child := os.fork()) == 0:
            signal.alarm(10)
            os._exit(checkpoint.metadata != {})
        os.kill(int(sys.argv[2]), signal.SIGCONT)
        say(os.waitpid(child, 0)[1])
    """
    assert start_worker(code, model, daemon.pid).hear() == 0


def test_a_child_can_lend_while_a_thread_of_its_parent_installs_hooks(start_worker):
    code = """
        import signal, threading, time
        from weightd import _hooks
        installing = threading.Event()
        class Slow(type):
            def __setattr__(cls, name, value):
                installing.set()
                time.sleep(0.2)
                super().__setattr__(name, value)
        class Library(metaclass=Slow):
            def load(path): return "own"
        own = Library.load
        _hooks.replaces(Library, "load")(lambda request, original, path: request)
        def lend():
            with _hooks.lending("parent"):
                threading.Event().wait()
        threading.Thread(target=lend, daemon=True).start()
        installing.wait()
        if (child := os.fork()) == 0:
            signal.alarm(10)
            with _hooks.lending("child"):
                lent = Library.load("")
            os._exit(lent != "child" or Library.load is not own)
        say(os.waitpid(child, 0)[1])
    """
    assert start_worker(code).hear() == 0


def test_a_child_of_a_build_inherits_no_memory_for_its_result(daemon, start_worker):
    code = """
        import numpy
        def build():
            if (child := os.fork()) == 0:
                say([os.path.realpath(f"/proc/self/fd/{fd}") for fd in os.listdir("/proc/self/fd")])
                os._exit(0)
            os.waitpid(child, 0)
            return {"t": numpy.ones(2)}
        say(weightd.cached("key", build, framework="numpy")["t"].tolist())
    """
    worker = start_worker(code)
    assert [target for target in worker.hear() if "memfd:" in target] == []
    assert worker.hear() == [1, 1]


def test_many_threads_keep_their_session_through_a_stall(daemon, model):
    held = weightd.load_file(model, framework="numpy")
    with ThreadPoolExecutor(64) as threads:
        loads = threads.map(lambda _: len(weightd.load_file(model, framework="numpy")), range(1280))
        daemon.process.send_signal(signal.SIGSTOP)
        time.sleep(0.3)
        daemon.process.send_signal(signal.SIGCONT)
        assert set(loads) == {len(held)}
    assert weightd.stats()["leases"] == 1
