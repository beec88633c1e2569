"""A 16 GB model on a GPU. Without a GPU these cases print nothing."""

import functools
import json
import multiprocessing
import os
import subprocess
import sys
from collections.abc import Callable
from contextlib import ExitStack
from multiprocessing.synchronize import Barrier
from pathlib import Path

from bench import gpu_contenders as contenders
from bench import probes
from bench.cuda_driver import Gpu, gpu_count
from bench.gpu_contenders import DEVICE, shards
from bench.gpu_model import llama_8b
from bench.harness import (
    Bench,
    Contender,
    Result,
    daemon,
    drop_from_page_cache,
    evict_everything,
    format_seconds,
    weightctl,
)

TINY = 1e-4  # The scale of a checkpoint that only has the daemon make its context.


def on_a_gpu(case: Callable[[Bench, Path], None]) -> Callable[[Bench], None]:
    def run(bench: Bench) -> None:
        if gpu_count() > 0:
            case(bench, llama_8b(bench, bench.scale))

    return run


@functools.cache
def framework() -> str:
    """torch, as for the peers. Where it cannot use the driver, weightd's own cases still run."""
    probe = [sys.executable, "-c", "import torch; torch.zeros(1, device='cuda')"]
    return "torch" if subprocess.run(probe, capture_output=True).returncode == 0 else "dlpack"


def weightd_after(before: Callable[[], object], folder: Path) -> Contender:
    return Contender("weightd", contenders.weightd_load, [folder, framework()], before)


def peers(folder: Path) -> list[Contender]:
    return [
        Contender("safetensors", contenders.safetensors_load, [folder]),
        Contender("fastsafetensors", contenders.fastsafetensors_load, [folder]),
        Contender("Run:ai, io_uring", contenders.runai_load, [folder, "io_uring_buffered"]),
        Contender("Run:ai, threads", contenders.runai_load, [folder, "sync_buffered"]),
        Contender("InstantTensor, buffered", contenders.instanttensor_load, [folder, "BUFFERED"]),
        Contender("InstantTensor, mmap", contenders.instanttensor_load, [folder, "MMAP"]),
    ]


def trial(bench: Bench, contender: Contender) -> Result | None:
    """Measures it. A failure gets a row, and its traceback goes to the standard error."""
    try:
        return bench.measure(contender)[0]
    except subprocess.CalledProcessError:
        bench.row(f"GPU: {contender.name} failed here", "", "", "", "", None)
        return None


def warm(folder: Path) -> int:
    """Brings the shards into the page cache, and gives their size."""
    for shard in shards(folder):
        probes.read_through(Path(shard))
    return sum(map(os.path.getsize, shards(folder)))


def daemon_stat(name: str) -> int:
    return int(json.loads(weightctl("stats", "--json"))[name])


@on_a_gpu
def bench_warm(bench: Bench, folder: Path) -> None:
    bench.row(f"GPU: {Gpu().describe()}; {framework()} tensors", "", "", "", "", None)
    nbytes = warm(folder)

    def only_on_the_host() -> None:
        evict_everything()
        weightctl("load", folder)

    # The default goes by the memory at the daemon's start, and a virtual machine's may grow later.
    with daemon("--host-budget", 2 * nbytes):
        first, attach, swap, raw = bench.measure(
            weightd_after(evict_everything, folder),
            weightd_after(lambda: weightctl("load", folder, "--device", DEVICE), folder),
            weightd_after(only_on_the_host, folder),
            Contender("a raw pinned copy", contenders.raw_pinned_copy, [nbytes], evict_everything),
        )
        bench.compare("GPU: a new worker attaches", attach, raw)
        bench.compare("GPU: first load, warm", first, raw)
        bench.compare("GPU: host tier to GPU", swap, raw, 0.9)
        if framework() != "torch":
            return
        Contender("check", contenders.check_against_safetensors, [folder]).run()
        bench.row("GPU: every tensor equals that of safetensors", "", "", "", "", True)

    # One by one, so that a peer which fails or hangs costs none of the rows before it.
    others = []
    for peer in filter(None, (trial(bench, peer) for peer in peers(folder))):
        others.append(peer)
        bench.compare("GPU: first load, warm", first, peer)
        if peer.name == "safetensors":
            bench.compare("GPU: host tier to GPU", swap, peer, 2)
    fastest = min(others, key=lambda peer: peer.seconds)
    bench.compare("GPU: a new worker attaches, against the fastest peer", attach, fastest, 10)
    bench.compare("GPU: first load, warm, against the fastest peer", first, fastest, 1)


def hold(folder: Path, step: Barrier) -> None:
    load = contenders.weightd_load(str(folder), "dlpack")
    step.wait()  # The contexts are made.
    step.wait()
    state = load()
    step.wait()  # The model is loaded.
    step.wait()
    del state


@on_a_gpu
def bench_memory(bench: Bench, folder: Path) -> None:
    gpu, spawn, workers = Gpu(), multiprocessing.get_context("spawn"), 8
    step = spawn.Barrier(workers + 1, timeout=120)
    with daemon(), ExitStack() as running:
        weightctl("load", llama_8b(bench, TINY), "--device", DEVICE)  # Makes the daemon's context.
        for _ in range(workers):
            worker = spawn.Process(target=hold, args=(folder, step))
            worker.start()
            running.callback(worker.join)
        step.wait()
        before = gpu.free_bytes()
        step.wait()
        step.wait()
        used = before - gpu.free_bytes()
        step.wait()
    nbytes = sum(map(os.path.getsize, shards(folder)))
    bench.row(
        "GPU: memory of eight workers, contexts aside",
        f"{used / 1e9:.3g} GB",
        f"one copy: {nbytes / 1e9:.3g} GB",
        f"{used / nbytes:.3f} copies",
        "at most 1.02",
        used <= 1.02 * nbytes,
    )


@on_a_gpu
def bench_cold(bench: Bench, folder: Path) -> None:
    def make_cold() -> None:
        evict_everything()
        drop_from_page_cache(folder)

    with daemon():
        ours, raw = bench.measure(
            weightd_after(make_cold, folder),
            Contender("a raw direct read", contenders.raw_direct_read, [folder], make_cold),
        )
    bench.compare("GPU: first load, cold", ours, raw, 0.9)


@on_a_gpu
def bench_tuning(bench: Bench, folder: Path) -> None:
    """What to tune by: the ring against its readers, and the cost of a handle and of pinning."""
    nbytes, processors = warm(folder), sorted(os.sched_getaffinity(0))
    attach = Contender("weightd", contenders.weightd_load, [folder, "dlpack"])
    first_load = Contender(attach.name, attach.prepare, attach.arguments, evict_everything)
    for count in sorted({min(count, len(processors)) for count in (4, 8, 16, 32)}):
        # The daemon starts a reader for each processor that it may run on.
        os.sched_setaffinity(0, processors[:count])
        with daemon():
            (result,) = bench.measure(first_load)
        os.sched_setaffinity(0, processors)
        speed = f"{nbytes / result.seconds / 1e9:.3g} GB/s"
        bench.row(f"GPU: first load, warm, on {count} processors", speed, "", "", "", None)

    with daemon("--host-budget", 2 * nbytes) as process:
        (result,) = bench.measure(attach)
        each = format_seconds(result.seconds / daemon_stat("gpu_segments"))
        bench.row("GPU: attach, for each segment", each, "", "", "", None)

        weightctl("load", folder)
        descriptors = Path(f"/proc/{process.pid}/fd").iterdir()
        sealed = (fd for fd in descriptors if "/memfd:weightd " in os.path.realpath(fd))
        segment = max(sealed, key=os.path.getsize)
        pin = Contender("pinning a sealed segment", contenders.pin_sealed_memory, [segment])
        if pinned := trial(bench, pin):
            speed = f"{segment.stat().st_size / pinned.seconds / 1e9:.3g} GB/s"
            bench.row(f"GPU: {pin.name}", speed, "", "", "", None)
