"""Every feature at each size and on unusual shapes, and the costs of starting."""

import os
import sys
import tempfile
from unittest import mock

from bench.contenders import command_line, cpp_client, safetensors_load, self_timed, weightd_load
from bench.fixed_costs import EMPTY_PROGRAM, empty_exchanges, loading_library
from bench.harness import Bench, Contender, daemon, format_seconds
from bench.sweep import Sweep
from bench.sweep_models import checkpoint


def sweep(bench: Bench, name: str) -> Sweep:
    return Sweep(bench, name, checkpoint(bench, name))


def importing(module: str, earlier: str) -> Contender:
    """In an interpreter of its own, since a worker has imported half of the standard library."""
    code = (
        f"import time, {earlier}; start = time.perf_counter(); import {module};"
        "print(time.perf_counter() - start)"
    )
    return Contender(f"`import {module}`", self_timed, [sys.executable, "-c", code])


def bench_imports(bench: Bench) -> None:
    for case, earlier, module in (
        ("`import weightd`", "sys", "safetensors"),
        ("`import weightd`, after torch", "torch", "safetensors.torch"),
    ):
        ours, peer, protobuf = bench.measure(
            importing("weightd", earlier),
            importing(module, earlier),
            loading_library("protobuf", earlier),
        )
        bench.judge(case, ours, [peer], floor=protobuf.seconds)


def bench_auto_start(bench: Bench) -> None:
    path = checkpoint(bench, "1 MB")
    with (
        tempfile.TemporaryDirectory(prefix="weightd-") as folder,
        mock.patch.dict(os.environ, WEIGHTD_IDLE_EXIT="1"),
    ):
        os.environ.pop("WEIGHTD_SOCKET", None)

        def new_socket() -> None:
            os.environ["XDG_RUNTIME_DIR"] = tempfile.mkdtemp(dir=folder)

        *interfaces, peer, grpc = bench.measure(
            Contender("Python", weightd_load, [path], new_socket),
            Contender("C++", cpp_client, ["load", path], new_socket),
            Contender("`weightctl load`", command_line, ["load", path], new_socket),
            Contender("`load_file`", safetensors_load, [path]),
            loading_library("grpc++"),
            forked=True,
        )
    for ours in interfaces:
        bench.judge(
            f"1 MB: first load, which starts the daemon, {ours.name}",
            ours,
            [peer],
            floor=grpc.seconds,
        )


def bench_fixed_costs(bench: Bench) -> None:
    """What a row pays before any work on a checkpoint."""
    with daemon():
        costs = bench.measure(
            *empty_exchanges(checkpoint(bench, "1 MB")),
            EMPTY_PROGRAM,
            Contender("`weightctl --version`", command_line, ["--version"]),
            *map(loading_library, ("protobuf", "grpc++")),
            forked=True,
        )
    for cost in costs:
        bench.row(cost.name, format_seconds(cost.seconds), "", "", "", None)


def bench_small(bench: Bench) -> None:
    sweep(bench, "1 MB").everything()


def bench_medium(bench: Bench) -> None:
    sweep(bench, "100 MB").everything()


def bench_large(bench: Bench) -> None:
    sweep(bench, "4 GB").everything()


def bench_huge(bench: Bench) -> None:
    """Only the features in which no contender copies."""
    huge = sweep(bench, "10 GB")
    huge.attach()
    huge.listing()


def bench_shapes_experts(bench: Bench) -> None:
    sweep(bench, "experts").everything()


def bench_shapes_embedding(bench: Bench) -> None:
    sweep(bench, "one huge tensor").everything()


def bench_shapes_odd(bench: Bench) -> None:
    sweep(bench, "odd sizes").everything()
