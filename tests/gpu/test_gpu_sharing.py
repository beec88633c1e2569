"""One copy on a GPU, many processes, and what happens when one of them dies."""

import subprocess
import sys

import pytest
from gpu.support.models import random_model
from gpu.support.workers import ask

from support.checkpoints import MIB
from support.daemon import Daemon, wait_until

HOLD = """
    say()
    wait()
    state = load(sys.argv[1])
    while True:
        say(digests(state))
        input()
"""


def start_holders(gpu_worker, model, count):
    """Each has its context. It loads when first asked, and always answers with its digests."""
    workers = [gpu_worker(HOLD, model.path) for _ in range(count)]
    for worker in workers:
        worker.hear()
    return workers


def test_four_workers_cause_one_read_and_hold_one_copy(daemon, gpu_worker, free_bytes, tmp_path):
    small = random_model(tmp_path / "small", 4, seed=1)
    daemon.ctl("load", small.path, "--device", "cuda")  # Makes the daemon's context.
    model = random_model(tmp_path / "model", 96)
    workers = start_holders(gpu_worker, model, 4)
    before = free_bytes()
    for worker in workers:
        worker.resume()
    assert [worker.hear() for worker in workers] == [model.digests] * 4
    assert model.nbytes <= before - free_bytes() < 1.5 * model.nbytes
    assert daemon.stats()["source_bytes_read"] == model.nbytes + small.nbytes


def test_a_writable_load_is_a_private_copy(daemon, gpu_worker, tmp_path):
    model = random_model(tmp_path / "model", 8)
    code = """
        shared, own = load(sys.argv[1]), load(sys.argv[1], writable=True)
        gpu.queue_copy(own["layer.000"].data_ptr(), shared["layer.001"].data_ptr(), 4 * MIB)
        say([digest(own["layer.000"]), digests(shared), digests(load(sys.argv[1], writable=True))])
    """
    expected = [model.digests["layer.001"], model.digests, model.digests]
    assert gpu_worker(code, model.path).hear() == expected


def test_tensors_built_on_a_gpu_are_built_once_and_shared(daemon, gpu_worker, tmp_path):
    model = random_model(tmp_path / "model", 8)
    code = """
        builds = []
        def build():
            builds.append(load(sys.argv[1], writable=True))
            return builds[0]
        state = weightd.cached("key", build, sys.argv[1], "cuda", "dlpack")
        say([len(builds), state["layer.000"].device, digests(state)])
    """
    for builds in (1, 0):
        assert gpu_worker(code, model.path).hear() == [builds, "cuda:0", model.digests]


def test_a_write_to_a_shared_tensor_fails_and_harms_no_other_worker(daemon, gpu_worker, tmp_path):
    model = random_model(tmp_path / "model", 8)
    (bystander,) = start_holders(gpu_worker, model, 1)
    assert ask(bystander) == model.digests
    code = """
        checkpoint = weightd.open(sys.argv[1], "cuda", "dlpack")
        say(failure(lambda: checkpoint.load_into("layer.001", checkpoint["layer.000"]))[0])
    """
    assert gpu_worker(code, model.path).hear() == "DeviceError"
    assert ask(bystander) == model.digests


def test_a_dropped_tensor_lasts_until_the_work_that_reads_it_is_done(daemon, gpu_worker, tmp_path):
    model = random_model(tmp_path / "model", 8)
    code = """
        result, shared = load(sys.argv[1], writable=True)["layer.000"], load(sys.argv[1])
        source = shared["layer.001"].data_ptr()
        gpu.queue_copy(result.data_ptr(), source, 4 * MIB, gpu.create_stream())
        del shared
        say(digest(result))
    """
    assert gpu_worker(code, model.path).hear() == model.digests["layer.001"]


def test_tensors_outlive_a_killed_daemon_and_its_successor_serves(daemon, gpu_worker, tmp_path):
    model = random_model(tmp_path / "model")
    other = random_model(tmp_path / "other", seed=1)
    code = """
        state = load(sys.argv[1])
        say()
        wait()
        later = load(sys.argv[2])  # It would reuse the memory, had that been freed.
        say([digests(state), digests(later)])
    """
    worker = gpu_worker(code, model.path, other.path)
    worker.hear()
    daemon.kill()
    daemon.start()
    assert ask(worker) == [model.digests, other.digests]


def test_a_successor_takes_gpu_segments_over_and_can_free_them(
    daemon, gpu_worker, free_bytes, tmp_path
):
    held, idle = random_model(tmp_path / "held", 8), random_model(tmp_path / "idle", seed=1)
    daemon.ctl("load", idle.path, "--device", "cuda")
    (holder,) = start_holders(gpu_worker, held, 1)
    assert ask(holder) == held.digests

    successor = Daemon(daemon.socket, "--takeover")
    try:
        assert daemon.process.wait(20) == 0
        late = gpu_worker("say(digests(load(sys.argv[1]))); wait()", idle.path)
        assert [late.hear(), ask(holder)] == [idle.digests, held.digests]
        stats = successor.stats()
        assert stats["source_bytes_read"] == 0
        assert stats["gpu_resident_bytes"] == held.nbytes + idle.nbytes

        wait_until(lambda: successor.stats()["gpu_held_bytes"] == held.nbytes)
        while_resident = free_bytes()
        successor.ctl("evict", idle.path)
        wait_until(lambda: free_bytes() >= while_resident + idle.nbytes)
    finally:
        successor.kill()


def test_a_killed_workers_leases_end_and_the_others_carry_on(daemon, gpu_worker, tmp_path):
    model = random_model(tmp_path / "model")
    victim, survivor = start_holders(gpu_worker, model, 2)
    assert ask(victim) == ask(survivor) == model.digests
    leases = daemon.stats()["leases"]
    victim.kill()
    wait_until(lambda: daemon.stats()["leases"] == leases // 2)
    daemon.ctl("evict", model.path)
    assert ask(survivor) == model.digests


def test_a_worker_and_a_daemon_that_hold_gpu_memory_exit_cleanly(daemon, gpu_worker, tmp_path):
    model = random_model(tmp_path / "model", 4)
    worker = gpu_worker("state = load(sys.argv[1]), load(sys.argv[1], writable=True)", model.path)
    assert worker.process.wait() == 0
    assert daemon.stats()["gpu_resident_bytes"] == 4 * MIB
    assert daemon.stop() == 0


def test_a_forked_child_is_told_to_spawn_and_still_has_the_host(daemon, gpu_worker, tmp_path):
    model = random_model(tmp_path / "model", 8)
    code = """
        state = load(sys.argv[1])
        if os.fork() == 0:
            del state
            say([failure(lambda: load(sys.argv[1])), digests(load(sys.argv[1], "cpu"))])
            os._exit(0)
        say([os.wait()[1], digests(state)])
    """
    worker = gpu_worker(code, model.path)
    (kind, message), on_host = worker.hear()
    assert (kind, on_host) == ("DeviceError", model.digests)
    assert "spawn" in message
    assert worker.hear() == [0, model.digests]


def test_a_worker_in_another_pid_namespace_attaches(daemon, tmp_path):
    # With a /proc of its own, as in a container: libraries look their threads up there.
    unshare = ["unshare", "--pid", "--fork", "--mount-proc"]
    if subprocess.run([*unshare, "true"], capture_output=True).returncode != 0:
        pytest.skip("this user may not create a PID namespace")
    model = random_model(tmp_path / "model", 4)
    code = "from gpu.support.in_worker import *; print(*digests(load(input())).values())"
    said = subprocess.check_output([*unshare, sys.executable, "-c", code], input=bytes(model.path))
    assert said.decode().split() == list(model.digests.values())
