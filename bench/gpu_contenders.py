"""The loaders and limits of the GPU cases. See `harness.Contender`.

Each makes its context before the clock starts, and synchronises before it stops.
"""

import mmap
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from bench import probes
from bench.cuda_driver import Gpu
from bench.harness import Timed

DEVICE = "cuda:0"


def shards(folder: str | Path) -> list[str]:
    return sorted(map(str, Path(folder).glob("*.safetensors")))


def to_torch(load: Callable[[], object]) -> Timed:
    import torch

    torch.zeros(1, device=DEVICE).cpu()

    def timed() -> object:
        state = load()
        torch.cuda.synchronize()
        return state

    return timed


def weightd_load(folder: str, framework: str) -> Timed:
    import weightd

    def load() -> object:
        return weightd.load_file(folder, DEVICE, framework=framework)

    if framework == "torch":
        return to_torch(load)
    Gpu()
    return load


def safetensors_load(folder: str) -> Timed:
    from safetensors.torch import load_file

    return to_torch(lambda: [load_file(shard, DEVICE) for shard in shards(folder)])


def fastsafetensors_load(folder: str) -> Timed:
    from fastsafetensors import fastsafe_open  # type: ignore[import-not-found]

    def load() -> object:
        # GPUDirect Storage would pass the warm page cache by.
        with fastsafe_open(shards(folder), device=DEVICE, nogds=True) as files:
            return {name: files.get_tensor(name) for name in files.keys()}  # noqa: SIM118

    return to_torch(load)


def runai_load(folder: str, strategy: str) -> Timed:
    # Its default is O_DIRECT, which would pass the warm page cache by.
    os.environ["RUNAI_STREAMER_FS_STRATEGY"] = strategy
    from runai_model_streamer import SafetensorsStreamer  # type: ignore[import-not-found]

    def load() -> object:
        with SafetensorsStreamer() as streamer:
            streamer.stream_files(shards(folder), device=DEVICE)
            return dict(streamer.get_tensors())

    return to_torch(load)


def instanttensor_load(folder: str, backend: str) -> Timed:
    # Its default for a disk is O_DIRECT, which would pass the warm page cache by.
    os.environ["INSTANTTENSOR_BACKEND"] = backend
    from instanttensor import safe_open  # type: ignore[import-not-found]

    def load() -> dict[str, Any]:
        with safe_open(shards(folder), framework="pt", device=DEVICE) as files:
            return dict(files.tensors())

    return to_torch(load)


def raw_pinned_copy(nbytes: int) -> Timed:
    gpu, piece = Gpu(), min(nbytes, 2**30)
    source, target = gpu.allocate_pinned(piece), gpu.allocate(nbytes)

    def timed() -> None:
        for offset in range(0, nbytes, piece):
            gpu.queue_copy(target + offset, source, min(piece, nbytes - offset))
        gpu.synchronize()

    return timed


def raw_direct_read(folder: str) -> Timed:
    threads = max(4, len(os.sched_getaffinity(0)))

    def timed() -> None:
        for shard in shards(folder):
            probes.read_direct(shard, threads)

    return timed


def pin_sealed_memory(segment: str) -> Timed:
    """Through a shared mapping: to pin a worker's private one, the kernel would copy it."""
    import numpy

    with open(segment, "rb") as file:
        mapped = numpy.frombuffer(mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ), numpy.uint8)
    gpu = Gpu()
    return lambda: gpu.pin_read_only(mapped.ctypes.data, mapped.nbytes)


def check_against_safetensors(folder: str) -> Timed:
    import torch
    from safetensors.torch import load_file

    import weightd

    def check() -> None:
        state = weightd.load_file(folder, DEVICE)
        for shard in shards(folder):
            for name, expected in load_file(shard, DEVICE).items():
                assert torch.equal(state[name], expected), name

    return to_torch(check)
