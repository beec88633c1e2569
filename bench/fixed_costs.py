"""Steps that weightd cannot avoid, each timed bare. Their sum is the floor of a sweep's row."""

import ctypes.util
import mmap
import os
import subprocess
import sys
from pathlib import Path

from bench.contenders import cpp_client, loading, self_timed
from bench.harness import Contender, Timed


def run_nothing() -> Timed:
    return lambda: subprocess.run(["true"], stdout=subprocess.PIPE, check=True)


def make_tensors(path: str) -> Timed:
    """torch's own cost of taking as many tensors as the file has, and the benchmark's of visiting
    each. All are of one element, and their capsules are ready."""
    import torch
    from safetensors import safe_open

    with safe_open(path, "pt") as file:
        capsules = {name: torch.to_dlpack(torch.zeros(1)) for name in file.offset_keys()}
    take = torch._C._from_dlpack
    return loading(lambda: dict(zip(capsules, map(take, capsules.values()), strict=True)))


def fill_small_pages(nbytes: int) -> Timed:
    """Shared memory of just that size, written and then mapped."""
    source = b"w" * nbytes

    def fill() -> mmap.mmap:
        descriptor = os.memfd_create("fill")
        os.write(descriptor, source)
        return mmap.mmap(descriptor, 0, mmap.MAP_PRIVATE | mmap.MAP_POPULATE, mmap.PROT_READ)

    return fill


def loading_library(name: str, after: str = "sys") -> Contender:
    code = (
        f"import ctypes, sys, time, {after}; start = time.perf_counter(); ctypes.CDLL(sys.argv[1]);"
        "print(time.perf_counter() - start)"
    )
    command = [sys.executable, "-c", code, ctypes.util.find_library(name)]
    return Contender(f"loading lib{name}", self_timed, command)


def empty_exchanges(path: Path) -> list[Contender]:
    return [
        Contender(
            f"a new process's exchanges to {step}, all empty", cpp_client, [f"empty-{step}", path]
        )
        for step in ("open", "attach", "load")
    ]


EMPTY_PROGRAM = Contender("running an empty program", run_nothing)
