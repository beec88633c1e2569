"""Many sessions, many tensors, and an idle daemon."""

import json
import os
import resource
import signal
import statistics
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil

import weightd
from bench import models, probes
from bench.contenders import weightd_load
from bench.harness import (
    BIN,
    Bench,
    Contender,
    Result,
    Timed,
    daemon,
    drop_from_page_cache,
    weightctl,
)


def sharded_folder(bench: Bench, shards: int) -> Path:
    """750 small tensors a shard."""

    def make(folder: Path) -> None:
        import numpy
        from safetensors.numpy import save_file

        folder.mkdir()
        weight_map = {}
        for shard in range(shards):
            file = f"model-{shard + 1:05}-of-{shards:05}.safetensors"
            state = {
                f"layers.{shard}.experts.{i}.weight": numpy.full(64, shard) for i in range(750)
            }
            save_file(state, folder / file)
            weight_map.update(dict.fromkeys(state, file))
        (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": weight_map}))

    return bench.file(f"shards-{shards}", make)


@contextmanager
def sessions(count: int, path: Path) -> Iterator[None]:
    """That many processes, each holding the checkpoint."""
    children = []
    for _ in range(count):
        if (child := os.fork()) == 0:
            try:
                held = weightd.load_file(path, framework="dlpack")  # noqa: F841
                signal.pause()
            finally:
                os._exit(1)
        children.append(child)
    try:
        while len(json.loads(weightctl("ps", "--json"))[0]["holders"]) < count:
            time.sleep(0.1)
        yield
    finally:
        for child in children:
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)


def attach_seconds(path: Path) -> float:
    time.sleep(0.001)
    start = time.perf_counter()
    weightd.load_file(path, framework="dlpack")
    return time.perf_counter() - start


def bench_sessions(bench: Bench) -> None:
    small, large = sharded_folder(bench, 1), models.llama_file(bench)
    idle: list[float] = []
    busy: list[float] = []
    with daemon():
        weightctl("load", small)
        with sessions(1000, small):
            for _ in range(bench.rounds):
                drop_from_page_cache(large)
                time.sleep(4)  # A virtual machine stalls while it hands freed memory to its host.
                idle += [attach_seconds(small) for _ in range(300)]
                command = [str(BIN / "weightctl"), "load", str(large)]
                with subprocess.Popen(command, stdout=subprocess.DEVNULL) as loading:
                    while loading.poll() is None:
                        busy.append(attach_seconds(small))
                weightctl("evict", large)
    p99_busy, p99_idle = (statistics.quantiles(times, n=100)[-1] for times in (busy, idle))
    case = "p99 of an attach among 1,000 sessions, during a cold load"
    bench.compare(case, Result("", p99_busy), Result("idle", p99_idle), 1 / 3)


def few_descriptors() -> None:
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))


def load_with_few_descriptors(path: str) -> Timed:
    few_descriptors()
    return weightd_load(path)


def bench_many_tensors(bench: Bench) -> None:
    costs = []
    for shards in (20, 200):
        contender = Contender("", load_with_few_descriptors, [sharded_folder(bench, shards)])
        rounds = []
        for _ in range(bench.rounds):
            with daemon(before_start=few_descriptors) as process:
                before = probes.memory_bytes("Anonymous", process.pid)
                result = contender.run()
                grown = probes.memory_bytes("Anonymous", process.pid) - before
            rounds.append((result.seconds, result.private_bytes + grown))
        costs.append([statistics.median(column) for column in zip(*rounds, strict=True)])
    (few_seconds, few_bytes), (seconds, nbytes) = costs
    case = "first load of 150,000 tensors in 200 shards, 1,024 descriptors"
    bench.compare(case, Result("", seconds), Result("a tenth of them", few_seconds), 1 / 12)
    sizes = (f"{nbytes / 2**20:.0f} MiB", f"a tenth of them: {few_bytes / 2**20:.0f} MiB")
    ratio = nbytes / few_bytes
    bench.row("their memory, worker and daemon", *sizes, f"{ratio:.1f}x", "< 12x", ratio <= 12)


def bench_idle(bench: Bench) -> None:
    with daemon() as process:
        weightctl("load", models.llama_file(bench))
        time.sleep(3)
        watched = psutil.Process(process.pid)
        before = sum(watched.cpu_times()[:2])
        time.sleep(10)
        used = sum(watched.cpu_times()[:2]) - before
        resident = watched.memory_info().rss / 1e6
    bench.row("an idle daemon's CPU in 10 s", f"{used:.2f} s", "", "", "0", used < 0.015)
    bench.row("its memory beside the cache", f"{resident:.0f} MB", "", "", "< 40", resident < 40)
