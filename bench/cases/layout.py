"""Shared casts and fusions, and whole models."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from typing import Any

from bench import models, probes
from bench.contenders import loading, weightd_load
from bench.harness import (
    Bench,
    Contender,
    Timed,
    daemon,
    evict_everything,
    warmed_by_itself,
)

WORKERS = 8


def load_then_float(path: str) -> Timed:
    from safetensors.torch import load_file

    return loading(lambda: {name: tensor.float() for name, tensor in load_file(path).items()})


def from_pretrained(shared: bool, folder: str, dtype: str | None) -> Timed:
    import transformers
    from transformers import LlamaForCausalLM

    import weightd.transformers

    transformers.logging.disable_progress_bar()

    def load() -> dict[str, Any]:
        if shared:
            model = weightd.transformers.from_pretrained(LlamaForCausalLM, folder, dtype=dtype)
        else:
            model = LlamaForCausalLM.from_pretrained(folder, dtype=dtype)
        return dict(model.state_dict())

    return loading(load)


def hold(path: str, options: dict[str, Any], together: Any) -> tuple[int, int]:
    """This worker's share of the memory, while all the workers hold the tensors, and their size."""
    import torch  # noqa: F401

    import weightd

    together.wait()
    before = probes.memory_bytes("Pss")
    together.wait()
    state = weightd.load_file(path, **options)
    probes.touch(state.values())
    together.wait()
    share = probes.memory_bytes("Pss") - before
    together.wait()
    return share, sum(tensor.nbytes for tensor in state.values())


def bench_cast(bench: Bench) -> None:
    path = models.llama_file(bench)
    arguments = [path, {"dtype": "float32"}]
    with daemon():
        peer, first, second = bench.measure(
            warmed_by_itself(Contender("`load_file` + `.float()`", load_then_float, [path]), path),
            Contender("weightd", weightd_load, arguments, before=evict_everything),
            Contender("weightd", weightd_load, arguments),
            fresh_bytes=2 * path.stat().st_size,
        )
    bench.compare("cast to fp32, first worker", first, peer, 2)
    bench.compare("cast to fp32, second worker", second, peer, 50)


def bench_from_pretrained(bench: Bench) -> None:
    folder = models.llama_folder(bench)
    for case, dtype, target in (("resident", None, 4), ("resident, cast to fp32", "float32", 20)):
        theirs = Contender("transformers' own", from_pretrained, [False, folder, dtype])
        with daemon():
            peer, ours = bench.measure(
                warmed_by_itself(theirs, folder),
                Contender("weightd", from_pretrained, [True, folder, dtype]),
                fresh_bytes=2 * models.llama_file(bench).stat().st_size if dtype else 0,
            )
        bench.compare(f"`from_pretrained`, {case}", ours, peer, target)


def bench_memory(bench: Bench) -> None:
    path = str(models.llama_file(bench))
    spawn = multiprocessing.get_context("spawn")
    cases: dict[str, dict[str, Any]] = {
        "cast": {"dtype": "float32"},
        "fusion": {"fusion": {"qkv": True, "gate_up": True}},
    }
    for case, options in cases.items():
        with (
            daemon() as server,
            spawn.Manager() as manager,
            ProcessPoolExecutor(WORKERS, spawn) as pool,
        ):
            before = probes.memory_bytes("Anonymous", server.pid)
            together = manager.Barrier(WORKERS, timeout=300)
            jobs = [pool.submit(hold, path, options, together) for _ in range(WORKERS)]
            shares, sizes = zip(*(job.result() for job in jobs), strict=True)
            total = sum(shares) + probes.memory_bytes("Anonymous", server.pid) - before
        ratio = total / sizes[0]
        bench.row(
            f"memory of {WORKERS} workers with a {case}",
            f"{total / 1e9:.2f} GB",
            f"one copy: {sizes[0] / 1e9:.2f} GB",
            f"{ratio:.3f}",
            "at most 1.05",
            ratio <= 1.05,
        )
