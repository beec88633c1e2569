"""No client takes more than its share of the daemon, or holds up another."""

import os
import threading

import grpc
import pytest

import weightd
from support.checkpoints import MIB, assert_same, save_random
from support.daemon import wait_until
from support.stock_client import StockClient


def load(path):
    return weightd.load_file(path, framework="numpy")


def test_a_flood_delays_nobody_else(daemon, tmp_path):
    expected = save_random(tmp_path / "model")
    stop = threading.Event()
    with StockClient(daemon.socket) as flooder:
        packet = flooder.pb.SessionRequest(release={"handle": 7}).SerializeToString()

        def flood():
            while not stop.is_set():
                flooder.socket.send(packet)

        thread = threading.Thread(target=flood)
        thread.start()
        try:
            assert_same(load(tmp_path / "model"), expected)
        finally:
            stop.set()
            thread.join()


def test_a_user_past_a_limit_is_refused_until_it_lets_go(start_daemon, tmp_path):
    daemon = start_daemon(wrapper=["prlimit", "--nofile=256"])
    expected = save_random(tmp_path / "model")
    with StockClient(daemon.socket) as hoarder, open(tmp_path / "model", "rb") as file:
        for handle in range(1, 194):
            reply, _ = hoarder.exchange([file.fileno()], offer={"handle": handle})
        assert "at most 192 files" in reply.error_message
        with pytest.raises(grpc.RpcError, match="larger than max"):
            hoarder.call("Open", label=os.urandom(33 * MIB))
    wait_until(lambda: weightd.stats()["sessions"] == 1)
    assert_same(load(tmp_path / "model"), expected)
