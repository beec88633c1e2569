"""Steps that weightd's design asks for, each timed alone. They add up to a row's floor."""

import ctypes.util
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from bench.contenders import cpp_client, loading, self_timed
from bench.harness import Bench, Contender, Timed, daemon, weightctl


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


@dataclass
class FixedCosts:
    """In seconds, on one checkpoint."""

    opening: float  # This and the next two are exchanges with the daemon, all empty.
    attaching: float
    loading: float
    header: float  # Parsing and validating it.
    pages: float  # Mapping and reading them.
    tensors: float  # Only in Python.
    start: float  # Of any program.

    @classmethod
    def measure(cls, bench: Bench, path: Path) -> "FixedCosts":
        with daemon():
            weightctl("load", path)
            costs = bench.measure(
                *empty_exchanges(path),
                Contender("header", cpp_client, ["parse", path]),
                Contender("pages", cpp_client, ["map", path]),
                Contender("tensors", make_tensors, [path]),
                EMPTY_PROGRAM,
                forked=True,
            )
        return cls(*(cost.seconds for cost in costs))

    def attach_floors(self) -> tuple[float, float]:
        """Through Python and C++."""
        cpp = self.attaching + self.pages
        return cpp + self.tensors, cpp

    def load_floors(self, work: float) -> tuple[float, float, float]:
        """Through Python, C++ and `weightctl`, which maps nothing."""
        loaded = self.loading + self.header + work
        # Tensors could be made during the load, by one of the processors that it keeps busy.
        tensors = self.tensors / len(os.sched_getaffinity(0))
        return loaded + self.pages + tensors, loaded + self.pages, loaded + self.start
