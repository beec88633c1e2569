"""The first worker, whose checkpoint the daemon has not loaded."""

import os
from functools import partial

from bench import models, probes
from bench.contenders import raw_direct_read, safetensors_load, weightd_load
from bench.harness import (
    Bench,
    Contender,
    Timed,
    daemon,
    drop_from_page_cache,
    evict_everything,
    warmed_by_itself,
    weightctl,
)


def parallel_copy(nbytes: int, shared: bool) -> Timed:
    import numpy

    source = numpy.ones(nbytes, numpy.uint8)
    return lambda: probes.copy_in_parallel(source.ctypes.data, nbytes, shared)


def weightctl_load(path: str) -> Timed:
    return lambda: weightctl("load", path)


def bench_cold(bench: Bench) -> None:
    path = models.llama_file(bench)

    def make_cold() -> None:
        evict_everything()
        drop_from_page_cache(path)

    with daemon():
        ours, peer, raw = bench.measure(
            Contender("weightd", weightd_load, [path], make_cold),
            Contender("`load_file`", safetensors_load, [path], make_cold),
            Contender("a raw direct read", raw_direct_read, [path], make_cold),
            fresh_bytes=path.stat().st_size,
        )
    bench.compare("first load, cold", ours, peer, 1)
    bench.compare("first load, cold", ours, raw, None if ours.seconds <= peer.seconds else 0.9)


def bench_warm(bench: Bench) -> None:
    path = models.llama_file(bench)
    drop_from_page_cache(path)
    with daemon():
        size = path.stat().st_size
        ours, command, shared, private, peer = bench.measure(
            Contender("weightd", weightd_load, [path], evict_everything),
            Contender("weightctl", weightctl_load, [path], evict_everything),
            Contender(
                "a parallel copy to shared memory", parallel_copy, [size, True], evict_everything
            ),
            Contender("a parallel copy to private memory", parallel_copy, [size, False]),
            Contender("`load_file`, file just read", safetensors_load, [path]),
            fresh_bytes=size,
            warm=path,
        )
    bench.compare("first load, warm, `sealed`", ours, shared, 0.85)
    bench.compare("first load, warm, `sealed`", ours, private, 0.85)
    bench.compare("first load, warm, `sealed`", ours, peer)
    bench.compare("first load, warm, `weightctl load`", command, shared, 0.85)


def bench_mapped(bench: Bench) -> None:
    path = models.llama_file(bench)
    with daemon():
        ours, peer = bench.measure(
            # A new time stamp makes it another file to the daemon.
            warmed_by_itself(
                Contender(
                    "weightd",
                    weightd_load,
                    [path, {"placement": "mapped"}],
                    partial(os.utime, path),
                ),
                path,
            ),
            warmed_by_itself(Contender("`load_file`", safetensors_load, [path]), path),
        )
    bench.compare("first load, warm, `mapped`", ours, peer, 1)
