"""No client takes more than its share of the daemon, or holds up another."""

import contextlib
import json
import os
import resource
import signal
import socket
import subprocess
import threading
import time
from pathlib import Path

import grpc
import numpy
import pytest
from safetensors.numpy import save_file

import weightd
from support.checkpoints import MIB, assert_same, random_state, save_random
from support.daemon import BIN, ROOT, wait_until
from support.raw_grpc import STREAMS, begin_calls
from support.stock_client import StockClient

USER_SHARE = 168  # Of 256 descriptors.


def load(path):
    return weightd.load_file(path, framework="numpy")


def count(process, what):
    return len(os.listdir(f"/proc/{process.pid}/{what}"))


@pytest.fixture
def assert_serves(tmp_path):
    expected = save_random(tmp_path / "model")
    return lambda: assert_same(load(tmp_path / "model"), expected)


@pytest.fixture
def stack():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def small_daemon(start_daemon):
    return start_daemon(wrapper=["prlimit", "--nofile=256"])


@pytest.fixture
def many_descriptors():
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    if limits[1] < 16384:
        pytest.skip("the hard limit on descriptors comes first")
    resource.setrlimit(resource.RLIMIT_NOFILE, (limits[1], limits[1]))
    yield
    resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def connect(stack, path, kind=socket.SOCK_STREAM):
    connection = stack.enter_context(socket.socket(socket.AF_UNIX, kind))
    connection.connect(path)
    connection.settimeout(20)
    return connection


def start_sessions(stack, daemon, number):
    return [connect(stack, f"{daemon.socket}.fd", socket.SOCK_SEQPACKET) for _ in range(number)]


@contextlib.contextmanager
def repeating(action, threads=1):
    stop = threading.Event()

    def repeat():
        while not stop.is_set():
            action()

    started = [threading.Thread(target=repeat) for _ in range(threads)]
    for thread in started:
        thread.start()
    try:
        yield
        assert all(thread.is_alive() for thread in started)
    finally:
        stop.set()
        for thread in started:
            thread.join()


def test_a_flood_of_packets_delays_nobody_else(daemon, assert_serves):
    with StockClient(daemon.socket) as flooder:
        packet = flooder.pb.SessionRequest(release={"handle": 7}).SerializeToString()
        with repeating(lambda: flooder.socket.send(packet)):
            assert_serves()


def test_a_flood_of_calls_delays_nobody_else(daemon, assert_serves):
    answers = []
    with (
        StockClient(daemon.socket) as flooder,
        repeating(lambda: answers.append(flooder.call("GetStats").pid), threads=STREAMS),
    ):
        wait_until(lambda: len(answers) > 100)
        assert_serves()


def test_a_client_that_stops_reading_delays_nobody_else(daemon, tmp_path):
    expected = save_random(tmp_path / "many", 30_000, 4)  # Its manifest outgrows every buffer.
    with StockClient(daemon.socket) as deaf:
        requests = [deaf.pb.CheckpointRequest(checkpoint=deaf.open(tmp_path / "many"))] * STREAMS
        with begin_calls(daemon.socket, "/weightd.v1.Weightd/ListManifest", requests, deaf.token):
            wait_until(lambda: count(daemon, "task") > STREAMS)
            assert_same(load(tmp_path / "many"), expected)
            assert daemon.stop() == 0


@pytest.mark.parametrize("holder", ["checkpoint", "claim", "offer", "hello"])
@pytest.mark.parametrize("end", ["release", "disconnect"])
def test_a_close_that_hangs_holds_up_nothing(start_daemon, tmp_path, assert_serves, holder, end):
    shim = f"{ROOT}/build/bin/libdaemon_faults.so"
    daemon = start_daemon(env={"LD_PRELOAD": shim, "FAULTS": str(tmp_path)})
    save_random(tmp_path / "faulty", seed=1)
    with StockClient(daemon.socket) as client, open(tmp_path / "faulty", "rb") as file:
        client.socket.settimeout(20)
        if holder == "checkpoint":
            client.acquire(client.open_descriptor(file.fileno()), [0])
        elif holder != "hello":
            client.exchange([file.fileno()], offer={"handle": 1})
        if holder == "claim":
            client.call("Claim", handle=1, sources=[{"name": b"model"}], key=b"key")
        (tmp_path / "close-hangs").touch()
        if holder == "hello":
            client.exchange([file.fileno()], hello={"protocol": 1})
        if end == "release":
            for handle in (1, 2):
                request = client.pb.SessionRequest(release={"handle": handle})
                client.socket.send(request.SerializeToString())
            client.exchange(hello={"protocol": 1})
        else:
            client.close()
        wait_until(lambda: weightd.stats()["leases"] == 0)
        assert_serves()
        assert daemon.stop() == 0


def test_files_past_the_limit_are_refused_until_the_user_lets_go(small_daemon, assert_serves):
    with StockClient(small_daemon.socket) as hoarder, open(__file__, "rb") as file:
        replies = [
            hoarder.exchange([file.fileno()], offer={"handle": handle})[0]
            for handle in range(USER_SHARE)
        ]
    assert [reply.error_code for reply in replies[:-1]] == [0] * (USER_SHARE - 1)
    assert f"at most {USER_SHARE} files and connections" in replies[-1].error_message
    wait_until(lambda: count(small_daemon, "fd") < 30)
    assert_serves()


def test_a_large_request_is_refused(daemon):
    with (
        StockClient(daemon.socket) as client,
        pytest.raises(grpc.RpcError, match="larger than max"),
    ):
        client.call("Open", label=os.urandom(33 * MIB))


def test_sessions_cannot_use_up_the_descriptors(small_daemon, stack, assert_serves):
    sessions = start_sessions(stack, small_daemon, 260)
    with pytest.raises(weightd.OutOfMemoryError, match=f"at most {USER_SHARE} files and conn"):
        weightd.stats()
    for refused_and_silent in sessions[USER_SHARE:]:
        assert refused_and_silent.recv(1) == b""
    stack.close()
    wait_until(lambda: count(small_daemon, "fd") < 30)
    assert_serves()


def test_grpc_connections_count_until_they_close(small_daemon, stack, assert_serves):
    connections = [connect(stack, small_daemon.socket) for _ in range(260)]
    assert connections[-1].recv(1) == b""
    assert count(small_daemon, "fd") < USER_SHARE + 30
    with pytest.raises(weightd.OutOfMemoryError, match=f"at most {USER_SHARE} files and conn"):
        weightd.stats()
    stack.close()
    wait_until(lambda: count(small_daemon, "fd") < 30)
    assert_serves()


def test_idle_segments_give_their_descriptors_to_files(small_daemon, tmp_path):
    for seed in range(250):
        save_random(tmp_path / "small", 1, 4096, seed)
        load(tmp_path / "small")
    expected = random_state(150, 64)
    shards = {name: f"{name}.safetensors" for name in expected}
    for name, shard in shards.items():
        save_file({name: expected[name]}, tmp_path / shard)
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    with weightd.open(tmp_path, framework="numpy") as sharded:
        assert_same(sharded.load_all(), expected)
    assert "descriptors were running out" in small_daemon.log()


def test_held_segments_cannot_use_up_the_descriptors(small_daemon, tmp_path, assert_serves):
    held = []

    def hoard():
        for seed in range(256):
            save_random(tmp_path / "small", 1, 4096, seed)
            held.append(load(tmp_path / "small"))

    with pytest.raises(weightd.OutOfMemoryError, match="256 file descriptors are in use"):
        hoard()
    assert weightd.stats()["leases"] == len(held) > 180
    held.clear()
    assert_serves()


def test_the_limit_on_sessions(many_descriptors, daemon, stack):
    sessions = start_sessions(stack, daemon, 4096)
    with pytest.raises(weightd.OutOfMemoryError, match="at most 4096 sessions"):
        weightd.stats()
    sessions[0].shutdown(socket.SHUT_WR)
    assert sessions[0].recv(1) == b""
    assert weightd.stats()["sessions"] == 4096


def test_the_limit_on_calls(many_descriptors, daemon, stack):
    client = stack.enter_context(StockClient(daemon.socket))
    client.call("Claim", handle=next(client.handles), key=b"key")  # Later ones wait for this one.
    for _ in range(2048 // STREAMS + 1):
        handles = (next(client.handles) for _ in range(STREAMS))
        requests = [client.pb.ClaimRequest(handle=handle, key=b"key") for handle in handles]
        method = "/weightd.v1.Weightd/Claim"
        stack.enter_context(begin_calls(daemon.socket, method, requests, client.token))
    wait_until(lambda: daemon.log().count("at most 2048 calls") == STREAMS, timeout=120)
    with pytest.raises(weightd.OutOfMemoryError, match="at most 2048 calls"):
        weightd.stats()
    stack.close()
    wait_until(lambda: count(daemon, "task") < 100, timeout=120)
    assert weightd.stats()["sessions"] == 1


def test_the_limit_on_threads_holds_without_a_session(many_descriptors, daemon, stack):
    method = "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo"
    for _ in range(2560 // STREAMS + 10):
        stack.enter_context(begin_calls(daemon.socket, method, [None] * STREAMS))
    wait_until(lambda: daemon.log().count("at most 2560 threads") >= 100, timeout=120)
    wait_until(lambda: count(daemon, "task") < 2560 + 50)
    stack.close()
    wait_until(lambda: count(daemon, "task") < 100, timeout=120)
    assert weightd.stats()["sessions"] == 1


def test_watching_the_health_takes_no_thread(daemon, stack):
    with StockClient(daemon.socket) as client:
        requests = [client.pb.Empty()] * STREAMS
    for _ in range(20):
        method = "/grpc.health.v1.Health/Watch"
        watcher = stack.enter_context(begin_calls(daemon.socket, method, requests))
        watcher.settimeout(20)
        answers = b""
        while answers.count(b"\0\0\0\0\2\x08\1") < STREAMS:
            answers += watcher.recv(65536)  # That message says SERVING.
    assert count(daemon, "task") < 100


def test_the_limit_on_checkpoints(daemon, tmp_path):
    save_random(tmp_path / "model", 1, 4)
    with StockClient(daemon.socket) as client:
        handles = [client.open(tmp_path / "model") for _ in range(8192)]
        with pytest.raises(grpc.RpcError, match="at most 8192 open checkpoints"):
            client.open(tmp_path / "model")
        client.call("Release", handle=handles[0])
        client.open(tmp_path / "model")


def test_the_limit_on_handles(daemon):
    with StockClient(daemon.socket) as client:
        for handle in range(65536):
            assert client.exchange(offer={"handle": handle})[0].error_code == 0
        assert "at most 65536 handles" in client.exchange(offer={"handle": 65536})[0].error_message
        client.call("Release", handle=0)
        assert client.exchange(offer={"handle": 65536})[0].error_code == 0


def test_leases_dropped_while_the_daemon_is_stopped_end(daemon, start_worker, tmp_path):
    save_random(tmp_path / "model", 1, 4)
    code = """
        held = [weightd.load_file(sys.argv[1], framework="dlpack") for _ in range(400)]
        say()
        wait()
        held.clear()
        say()
        wait()
    """
    worker = start_worker(code, tmp_path / "model")
    worker.hear()
    threads = count(worker, "task")
    assert weightd.stats()["leases"] == 400
    daemon.process.send_signal(signal.SIGSTOP)
    worker.resume()
    worker.hear()
    daemon.process.send_signal(signal.SIGCONT)
    wait_until(lambda: weightd.stats()["leases"] == 0)
    wait_until(lambda: count(worker, "task") == threads)


def test_the_log_of_a_detached_daemon_stays_small(socket_folder):
    path = socket_folder / "detached"
    subprocess.run([BIN / "weightd", "--detach", "--idle-exit=30", "--socket", path], check=True)
    with StockClient(path) as client:
        pid = client.call("GetStats").pid
        try:
            deadline = time.monotonic() + 60
            while not path.with_suffix(".1.log").exists() and time.monotonic() < deadline:
                with pytest.raises(grpc.RpcError):  # Each refusal is a line of 1.7 KB.
                    client.call("FindModel", handle=next(client.handles), name=b"\1" * 4096)
            errors = Path(f"/proc/{pid}/fd/2").readlink()
        finally:
            os.kill(pid, signal.SIGKILL)
    logs = sorted(socket_folder.glob("*.log"))
    assert [log.name for log in logs] == ["detached.1.log", "detached.log"]
    assert all(log.stat().st_size <= MIB and log.stat().st_mode & 0o777 == 0o600 for log in logs)
    assert errors == logs[1]


def test_a_flood_of_refusals_does_not_flood_the_log(daemon):
    start = time.monotonic()
    with StockClient(daemon.socket) as client:
        for handle in range(5000):
            client.exchange(fetch={"handle": handle, "items": [0]})
    assert 100 <= daemon.log().count("refusal") <= 100 * (time.monotonic() - start + 1)


def test_ranks_that_start_together_all_open_many_shards(start_daemon, start_worker, tmp_path):
    start_daemon(wrapper=["prlimit", "--nofile=1024"])
    weight_map = {
        f"t{number}": f"model-{number + 1:05}-of-00200.safetensors" for number in range(200)
    }
    for name, file in weight_map.items():
        save_file({name: numpy.ones(1)}, tmp_path / file)
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": weight_map}))
    code = "say(); wait(); say(len(weightd.load_file(sys.argv[1], framework='dlpack')))"
    ranks = [start_worker(code, tmp_path) for _ in range(8)]
    for rank in ranks:
        rank.hear()
    for rank in ranks:
        rank.resume()
    assert [rank.hear() for rank in ranks] == [200] * 8
