"""An upgrade with a warm cache."""

import os
import socket
import threading

import pytest

import weightd
from support.checkpoints import MIB, assert_same, random_state, save_random
from support.daemon import Daemon, wait_until
from support.stock_client import StockClient


def load(path):
    return weightd.load_file(path, framework="numpy")


@pytest.fixture
def take_over(daemon):
    """Replaces the latest daemon, and gives the new one."""
    daemons = [daemon]

    def replace(*flags):
        daemons.append(Daemon(daemon.socket, "--takeover", *flags))
        assert daemons[-2].process.wait(20) == 0
        return daemons[-1]

    yield replace
    for successor in daemons[1:]:
        successor.kill()


def test_segments_leases_pins_and_builds_pass_on_and_nothing_is_read(daemon, take_over, tmp_path):
    states = {name: save_random(tmp_path / name, seed=ord(name)) for name in "hpio"}
    held = load(tmp_path / "h")
    daemon.ctl("pin", tmp_path / "p")
    daemon.ctl("load", tmp_path / "i")
    daemon.ctl("load", tmp_path / "o")
    still_open = weightd.open(tmp_path / "o", framework="numpy")
    weightd.cached("built", random_state, framework="numpy")
    listing = [{**row, "idle_seconds": 0} for row in daemon.ps()]

    take_over()
    successor = take_over()
    assert [{**row, "idle_seconds": 0} for row in successor.ps()] == listing
    assert_same(still_open.load_all(), states["o"])
    assert_same(load(tmp_path / "i"), states["i"])
    assert_same(weightd.cached("built", pytest.fail, framework="numpy"), random_state())
    assert_same(held, states["h"])
    stats = weightd.stats()
    assert (stats["pid"], stats["source_bytes_read"], stats["leases"]) == (successor.pid, 0, 2)
    assert successor.shared_memory_bytes() == stats["host_resident_bytes"] == 20 * MIB

    held.clear()
    wait_until(lambda: weightd.stats()["leases"] == 1)
    assert successor.stop() == 0
    assert not os.path.exists(successor.socket)


@pytest.mark.parametrize("event", ["open for writing", "renamed over", "deleted"])
def test_a_container_keeps_its_segments_whatever_befell_its_unchanged_file(
    take_over, tmp_path, event
):
    path = tmp_path / "model"
    expected = save_random(path, 2, 32 * MIB)
    with open(path, "r+b" if event == "open for writing" else "rb"):
        checkpoint = weightd.open(path, framework="numpy")
        checkpoint.get("layer.000")
        checkpoint.release("layer.000")
        if event == "renamed over":
            save_random(path, seed=1)
        elif event == "deleted":
            path.unlink()
        successor = take_over()
        assert_same(checkpoint.load_all(), expected)
    assert successor.stats()["source_bytes_read"] == 32 * MIB


def test_a_resumption_cannot_name_a_version_that_its_user_never_opened(daemon, tmp_path):
    save_random(tmp_path / "model")
    with StockClient(daemon.socket) as client, open(tmp_path / "model", "rb") as file:

        def open_at(handle, **fields):
            client.exchange([file.fileno()], offer={"handle": handle})
            return client.call("Open", handle=handle, sources=[{"name": b"model"}], **fields).resume

        real = open_at(1)
        made_up = client.pb.Resumption()
        made_up.CopyFrom(real)
        made_up.versions[0].changed_ns += 1
        made_up.versions[0].links += 1
        assert open_at(2, resume=made_up) == real


def test_busy_workers_see_no_error(take_over, tmp_path):
    expected = save_random(tmp_path / "model", 8, 4 * MIB)
    stop = threading.Event()
    outcomes = []

    def work():
        while not stop.is_set():
            outcomes.append("failed")
            assert_same(load(tmp_path / "model"), expected)
            outcomes[outcomes.index("failed")] = "loaded"

    thread = threading.Thread(target=work)
    thread.start()
    wait_until(lambda: "loaded" in outcomes)
    for _ in range(5):
        successor = take_over()
        done = len(outcomes)
        wait_until(lambda done=done: len(outcomes) > done + 1)
    stop.set()
    thread.join()
    assert set(outcomes) == {"loaded"}
    assert successor.stats()["source_bytes_read"] == 0


def test_a_smaller_budget_drops_only_what_is_idle(daemon, take_over, tmp_path):
    expected = save_random(tmp_path / "held")
    save_random(tmp_path / "idle", seed=1)
    held = load(tmp_path / "held")
    daemon.ctl("load", tmp_path / "idle")
    successor = take_over("--host-budget", "2MiB")
    assert [row["model"] for row in successor.ps()] == [str(tmp_path / "held")]
    assert_same(held, expected)


def test_the_daemon_carries_on_if_its_successor_dies(daemon, tmp_path):
    expected = save_random(tmp_path / "model")
    held = load(tmp_path / "model")
    with StockClient(daemon.socket) as successor:
        _, descriptors = successor.exchange(takeover={})
        os.close(*descriptors)
        successor.socket.shutdown(socket.SHUT_RDWR)
    assert_same(load(tmp_path / "model"), expected)
    assert (weightd.stats()["pid"], weightd.stats()["leases"]) == (daemon.pid, 1)
    assert_same(held, expected)


def test_with_no_daemon_to_replace_it_just_starts(start_daemon):
    daemon = start_daemon("--takeover")
    assert daemon.stats()["pid"] == daemon.pid


def test_a_port_that_is_taken_does_not_cost_the_cache(daemon, take_over, tmp_path):
    save_random(tmp_path / "model")
    daemon.ctl("load", tmp_path / "model")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        successor = take_over("--http", f"127.0.0.1:{taken.getsockname()[1]}")
        assert successor.stats()["host_resident_bytes"] == 4 * MIB
    assert "already in use" in successor.log()


def test_configured_pins_follow_the_successors_configuration(take_over, tmp_path):
    save_random(tmp_path / "model")
    flags = ["--model", f"m={tmp_path}/model", "--pin", "m"]

    def pinned_sizes(daemon):
        return [row["resident_bytes"] for row in daemon.ps() if row["pinned"]]

    first = take_over(*flags)
    wait_until(lambda: pinned_sizes(first) == [4 * MIB])
    save_random(tmp_path / "model", 2, seed=1)
    second = take_over(*flags)
    wait_until(lambda: pinned_sizes(second) == [2 * MIB])
    assert pinned_sizes(take_over()) == []
