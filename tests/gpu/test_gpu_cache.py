"""The daemon's budget on a GPU, checked against what the driver reports."""

import os

import pytest
from gpu.support.models import random_model
from gpu.support.workers import ask

from support.checkpoints import MIB
from support.daemon import ROOT, wait_until


def test_the_budget_evicts_what_nobody_holds(start_daemon, gpu_worker, tmp_path):
    daemon = start_daemon("--gpu-budget", "48MiB")
    models = [random_model(tmp_path / str(seed), seed=seed) for seed in range(2)]
    code = """
        for path in sys.argv[1:] * 2:
            say([digests(load(path)), weightd.stats()["gpu_resident_bytes"]])
    """
    worker = gpu_worker(code, *(model.path for model in models))
    for model in models * 2:
        digests, resident_bytes = worker.hear()
        assert digests == model.digests
        assert resident_bytes <= 48 * MIB
    assert daemon.stats()["gpu_evictions"] > 0


def test_what_does_not_fit_beside_held_tensors_is_refused(start_daemon, gpu_worker, tmp_path):
    start_daemon("--gpu-budget", "48MiB", "--lease-wait", "0")
    held, refused = (random_model(tmp_path / str(seed), seed=seed) for seed in range(2))
    code = "held = load(sys.argv[1]); say([failure(lambda: load(sys.argv[2])), digests(held)])"
    (kind, message), digests = gpu_worker(code, held.path, refused.path).hear()
    assert (kind, digests) == ("OutOfMemoryError", held.digests)
    assert "--gpu-budget" in message


def test_eviction_gives_the_memory_back(daemon, gpu_worker, free_bytes, tmp_path):
    model = random_model(tmp_path / "model")
    worker = gpu_worker("load(sys.argv[1]); say(); wait()", model.path)
    worker.hear()
    wait_until(lambda: daemon.stats()["leases"] == 0)
    while_resident = free_bytes()
    daemon.ctl("evict", model.path)
    wait_until(lambda: free_bytes() >= while_resident + model.nbytes)


def test_a_released_private_copy_is_freed_while_its_container_is_open(daemon, gpu_worker, tmp_path):
    code = """
        checkpoint = weightd.open(sys.argv[1], "cuda", "dlpack", writable=True)
        checkpoint.get("layer.000")
        while_held = gpu.free_bytes()
        checkpoint.release("layer.000")
        say(gpu.free_bytes() - while_held)
    """
    model = random_model(tmp_path / "model", 4)
    assert gpu_worker(code, model.path).hear() >= model.nbytes


def test_idle_weights_leave_the_gpu_and_held_ones_stay(
    start_daemon, gpu_worker, free_bytes, tmp_path
):
    daemon = start_daemon("--gpu-idle", "0.05")
    held, idle = random_model(tmp_path / "held", 8), random_model(tmp_path / "idle", seed=1)
    code = (
        "held, idle = map(load, sys.argv[1:]); say(); wait(); del idle; wait(); say(digests(held))"
    )
    worker = gpu_worker(code, held.path, idle.path)
    worker.hear()
    with_both = free_bytes()
    worker.resume()
    wait_until(lambda: free_bytes() >= with_both + idle.nbytes)
    assert daemon.stats()["gpu_resident_bytes"] == held.nbytes
    assert ask(worker) == held.digests


def test_200_rounds_of_loading_and_evicting_leak_nothing(daemon, gpu_worker, tmp_path):
    code = """
        def usage():
            descriptors = [len(os.listdir(f"/proc/{pid}/fd")) for pid in ("self", sys.argv[2])]
            return [gpu.free_bytes(), *descriptors, weightd.stats()["gpu_resident_bytes"]]
        checkpoint = weightd.open(sys.argv[1], "cuda", "dlpack")
        for rounds in (3, 200):
            for _ in range(rounds):
                checkpoint.load_all()
                checkpoint.evict_all()
            say(usage())
    """
    worker = gpu_worker(code, random_model(tmp_path / "model", 4).path, daemon.pid)
    assert worker.hear() == worker.hear()
    assert daemon.stats()["gpu_misses"] == 203


def test_a_failed_allocation_evicts_and_tries_again(daemon, gpu_worker, tmp_path):
    idle, wanted = (random_model(tmp_path / str(seed), 64, seed) for seed in range(2))
    daemon.ctl("load", idle.path, "--device", "cuda")
    code = "leave_only(40 * MIB); say(digests(load(sys.argv[1])))"
    assert gpu_worker(code, wanted.path).hear() == wanted.digests
    assert daemon.stats()["gpu_evictions"] > 0


def test_a_full_gpu_is_a_clear_error_and_the_daemon_carries_on(daemon, gpu_worker, tmp_path):
    small, large = random_model(tmp_path / "small", 4), random_model(tmp_path / "large", 64, 1)
    daemon.ctl("load", small.path, "--device", "cuda")
    code = """
        leave_only(40 * MIB)
        say([failure(lambda: load(sys.argv[1])), digests(load(sys.argv[2]))])
    """
    (kind, message), digests = gpu_worker(code, large.path, small.path).hear()
    assert (kind, digests) == ("OutOfMemoryError", small.digests)
    assert "large" in message
    assert "nvidia-smi" in message


def test_a_writable_load_needs_no_room_for_a_second_copy(daemon, gpu_worker, tmp_path):
    small, model = random_model(tmp_path / "small", 4), random_model(tmp_path / "model", 96, 1)
    daemon.ctl("load", small.path, "--device", "cuda")
    code = "leave_only(144 * MIB); say(digests(load(sys.argv[1], writable=True)))"
    assert gpu_worker(code, model.path).hear() == model.digests


def test_loads_that_hang_do_not_take_the_upload_ring(start_daemon, gpu_worker, tmp_path):
    shim = {"LD_PRELOAD": f"{ROOT}/build/bin/libdaemon_faults.so", "FAULTS": str(tmp_path)}
    if not os.path.exists(shim["LD_PRELOAD"]):
        pytest.skip("needs a build of the tests")
    daemon = start_daemon(env=shim)
    hanging = [random_model(tmp_path / f"faulty-{seed}", 8, seed) for seed in range(9)]
    healthy = random_model(tmp_path / "healthy", seed=9)
    (tmp_path / "hang").touch()
    code = """
        import threading
        for path in sys.argv[1:]:
            threading.Thread(target=load, args=[path]).start()
    """
    gpu_worker(code, *(model.path for model in hanging))
    wait_until(lambda: daemon.stats()["gpu_loading_bytes"] == 9 * 8 * MIB)
    assert gpu_worker("say(digests(load(sys.argv[1])))", healthy.path).hear() == healthy.digests
