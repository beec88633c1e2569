"""Starting, finding, configuring and stopping the daemon."""

import contextlib
import json
import os
import signal
import stat
import subprocess
import threading
from pathlib import Path

import psutil
import pytest

import weightd
from support.checkpoints import MIB, assert_same, save_random
from support.daemon import BIN, Daemon, wait_until, weightctl


def refused(*flags):
    result = subprocess.run([BIN / "weightd", *flags], capture_output=True, text=True, timeout=20)
    return result.returncode, result.stderr


def modes(daemon):
    return {stat.S_IMODE(os.stat(daemon.socket + end).st_mode) for end in ("", ".fd")}


def test_the_sockets_are_private_unless_a_group_is_given(start_daemon):
    assert modes(start_daemon(umask=0)) == {0o600}
    assert modes(start_daemon("--group", os.getegid(), umask=0o077)) == {0o660}


def test_a_second_daemon_refuses_to_start(daemon):
    code, message = refused("--socket", daemon.socket)
    assert (code, "already running" in message) == (3, True)
    assert daemon.stats()["pid"] == daemon.pid


def test_a_stale_socket_is_replaced_but_a_file_is_not(daemon, tmp_path):
    daemon.kill()
    assert os.path.exists(daemon.socket)
    daemon.start()
    assert daemon.stats()["pid"] == daemon.pid

    daemon.stop()
    Path(daemon.socket).write_text("notes")
    assert "not a socket" in refused("--socket", daemon.socket)[1]
    assert Path(daemon.socket).read_text() == "notes"


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_stops_it_cleanly(daemon, socket_folder, tmp_path, how):
    expected = save_random(tmp_path / "model")
    state = weightd.load_file(tmp_path / "model", framework="numpy")
    assert daemon.stop(how) == 0
    assert list(socket_folder.iterdir()) == [daemon.log_path]
    assert_same(state, expected)


def test_flags_override_variables_which_override_the_file(start_daemon, tmp_path):
    config = tmp_path / "weightd.toml"
    config.write_text('\ufeffhost_budget = "3 MiB"\r\nlease-wait = 0.5\r\njson-log = true\r\n')
    from_file = {"WEIGHTD_CONFIG": str(config)}
    from_both = {**from_file, "WEIGHTD_HOST_BUDGET": "2MB"}
    assert start_daemon(env=from_file).stats()["host_budget_bytes"] == 3 * MIB
    assert start_daemon(env=from_both).stats()["host_budget_bytes"] == 2_000_000
    assert start_daemon("--host-budget=1", env=from_both).stats()["host_budget_bytes"] == 1


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--host-budget", "lots"], "not a size"),
        (["--model", "nopath"], "NAME=PATH"),
        (["--pin", "unknown"], "no model is named"),
        (["--group", "no-such-group"], "no group"),
        (["--socket", "/tmp/" + "x" * 200], "longer than"),
        (["--frobnicate"], "--help"),
    ],
)
def test_a_bad_setting_is_named(flags, words):
    code, message = refused(*flags)
    assert (code, words in message) == (2, True), message


def test_a_misspelt_key_in_the_file_is_named(tmp_path):
    (tmp_path / "weightd.toml").write_text("host-bugdet = 5")
    assert "host-bugdet" in refused("--config", tmp_path / "weightd.toml")[1]


def test_a_client_waits_for_the_daemon_it_was_told_of(monkeypatch):
    monkeypatch.setenv("WEIGHTD_CONNECT_TIMEOUT", "0.1")
    with pytest.raises(weightd.DaemonUnavailableError, match="WEIGHTD_SOCKET"):
        weightd.stats()
    assert weightctl("stats", check=False).returncode == 4

    monkeypatch.setenv("WEIGHTD_CONNECT_TIMEOUT", "20")
    late = []
    starter = threading.Timer(0.3, lambda: late.append(Daemon(os.environ["WEIGHTD_SOCKET"])))
    starter.start()
    pid = weightd.stats()["pid"]
    starter.join()
    late[0].stop()
    assert pid == late[0].pid


@pytest.fixture
def user_daemons(monkeypatch, socket_folder):
    """Makes the per-user socket one of this test's, and lists the daemons started there."""
    monkeypatch.delenv("WEIGHTD_SOCKET")
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(socket_folder))
    path = f"{socket_folder}/weightd/weightd.sock"

    def running():
        return [p for p in psutil.process_iter(["cmdline"]) if path in (p.info["cmdline"] or [])]

    yield running
    for process in running():
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()


def test_ten_racing_first_calls_start_one_daemon(user_daemons, start_worker):
    workers = [start_worker("say(); wait(); say(weightd.stats()['pid'])") for _ in range(10)]
    for step in ("hear", "resume"):
        for worker in workers:
            getattr(worker, step)()
    assert {worker.hear() for worker in workers} == {process.pid for process in user_daemons()}
    assert len(user_daemons()) == 1
    assert "--on-demand" in user_daemons()[0].cmdline()


def test_the_user_daemon_leaves_after_its_last_client(user_daemons, start_worker):
    worker = start_worker("say(weightd.stats()['pid']); wait()", env={"WEIGHTD_IDLE_EXIT": "0.3"})
    pid = worker.hear()
    threading.Event().wait(0.6)
    assert [process.pid for process in user_daemons()] == [pid]
    worker.kill()
    wait_until(lambda: not user_daemons())


def test_a_user_daemon_that_cannot_start_says_why(user_daemons, start_worker):
    code = """
        try:
            weightd.stats()
        except weightd.DaemonUnavailableError as error:
            say(str(error))
    """
    assert "not a size" in start_worker(code, env={"WEIGHTD_HOST_BUDGET": "lots"}).hear()


def test_a_listing_starts_no_daemon(user_daemons):
    assert "no daemon is running" in weightctl("ps", check=False).stderr
    assert not user_daemons()


def test_the_daemon_gives_back_the_memory_of_models_that_are_gone(start_daemon, tmp_path):
    daemon = start_daemon()
    process = psutil.Process(daemon.pid)
    weightd.stats()
    before = process.memory_info().rss
    for model in range(3):
        empty = {"dtype": "U8", "shape": [0], "data_offsets": [0, 0]}
        header = json.dumps({f"{model}.layers.{i}.weight": empty for i in range(150_000)}).encode()
        (tmp_path / str(model)).write_bytes(len(header).to_bytes(8, "little") + header)
        with weightd.open(tmp_path / str(model), framework="dlpack") as checkpoint:
            assert len(checkpoint) == 150_000
    wait_until(lambda: process.memory_info().rss < before + 12 * 2**20)
