"""Streaming past the budget, looking for equal content, and the cost of the cache's own books."""

import json
import shutil
import subprocess
from pathlib import Path

from bench import models, probes
from bench.contenders import raw_direct_read, weightd_load
from bench.harness import (
    BUILD,
    Bench,
    Contender,
    Result,
    Timed,
    daemon,
    drop_from_page_cache,
    evict_everything,
    weightctl,
)


def stream(path: str) -> Timed:
    import torch  # noqa: F401

    import weightd

    def timed() -> None:
        with weightd.open(path) as checkpoint:
            checkpoint.prefetch(checkpoint.names())
            for name in checkpoint.names():
                probes.touch([checkpoint.get(name)])
                checkpoint.release(name)

    return timed


def copying_read(path: str, budget: int) -> Timed:
    import numpy

    ring = numpy.ones(budget, numpy.uint8)
    return lambda: probes.read_direct_and_copy(path, ring.ctypes.data, budget)


def bench_streaming(bench: Bench) -> None:
    path = models.llama_file(bench)

    def make_cold() -> None:
        evict_everything()
        drop_from_page_cache(path)

    budget = path.stat().st_size // 4
    with daemon("--host-budget", budget):
        ours, raw, copying = bench.measure(
            Contender("weightd", stream, [path], make_cold),
            Contender("a raw direct read", raw_direct_read, [path], make_cold),
            Contender("a read and a copy to ready memory", copying_read, [path, budget], make_cold),
            fresh_bytes=budget,
        )
    bench.compare("stream four budgets, cold", ours, raw, 1 / 1.25)
    bench.compare("stream four budgets, cold", ours, copying)


def bench_equal_content(bench: Bench) -> None:
    path = models.llama_file(bench)

    def make(tuned: Path) -> None:
        from safetensors.torch import load_file, save_file

        save_file({name: tensor * 1.5 for name, tensor in load_file(path).items()}, tuned)

    tuned = bench.file("llama-tuned.safetensors", make)
    copy = bench.file("llama-copy.safetensors", lambda target: shutil.copy(path, target))

    def beside(resident: Path) -> Contender:
        def before() -> None:
            evict_everything()
            weightctl("load", resident)

        return Contender("weightd", weightd_load, [path], before)

    with daemon():
        alone, searching, found = bench.measure(
            Contender("an empty cache", weightd_load, [path], evict_everything),
            beside(tuned),
            beside(copy),
            fresh_bytes=path.stat().st_size,
            warm=path,
        )
    bench.compare("first load, warm, beside a fine-tune", searching, alone, 1 / 1.1)
    bench.compare("first load, warm, beside a copy", found, alone, 1 / 1.1)


def bench_scaling(bench: Bench) -> None:
    output = subprocess.check_output([BUILD / "bin/cache_scaling"], stderr=subprocess.DEVNULL)
    few, many = map(json.loads, output.splitlines())
    cases = {
        "hit": "a hit anywhere",
        "hot_hit": "a hit on one of 100",
        "miss": "a miss that evicts",
    }
    for operation, words in cases.items():
        ours, small = Result("", many[operation]), Result("among 100", few[operation])
        bench.compare(f"{words}, among 100,000 segments", ours, small)
