"""A new worker attaches a checkpoint that is resident."""

import json
import statistics
import subprocess

from bench import models
from bench.contenders import loading, safetensors_load, weightd_load
from bench.harness import (
    BUILD,
    Bench,
    Contender,
    Result,
    Timed,
    daemon,
    warmed_by_itself,
    weightctl,
)


def hub_dduf_load(path: str) -> Timed:
    import safetensors.torch
    from huggingface_hub import read_dduf_file

    def load() -> dict[str, object]:
        with read_dduf_file(path)["text_encoder/model.safetensors"].as_mmap() as data:
            return dict(safetensors.torch.load(data))

    return loading(load)


def get_tensor_loop(module: str, path: str) -> Timed:
    import importlib

    import torch  # noqa: F401

    safe_open = importlib.import_module(module).safe_open

    def load() -> dict[str, object]:
        with safe_open(path, framework="pt") as file:
            return {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118

    return loading(load)


def bench_safetensors(bench: Bench) -> None:
    path = models.llama_file(bench)
    with daemon():
        weightctl("load", path)
        peer, ours, looping_peer, looping = bench.measure(
            warmed_by_itself(Contender("`load_file`", safetensors_load, [path]), path),
            Contender("weightd", weightd_load, [path]),
            Contender("`safe_open`", get_tensor_loop, ["safetensors", path]),
            Contender("weightd", get_tensor_loop, ["weightd", path]),
        )
        command = [BUILD / "bin/client_latency", path]
        runs = [json.loads(subprocess.check_output(command)) for _ in range(bench.rounds + 1)][1:]
    native = {key: Result(key, statistics.median(run[key] for run in runs)) for key in runs[0]}
    bench.compare("attach", ours, peer, 5)
    bench.compare("attach", ours, Result("reading the pages alone", native["touch"].seconds))
    bench.compare("attach, C++", native["attach"], peer, 5)
    bench.compare("attach, `get_tensor` in a loop", looping, looping_peer, 2)
    share = ours.private_bytes / path.stat().st_size
    private = f"{ours.private_bytes / 2**20:.1f} MiB"
    bench.row("attach, private memory", private, "the model", f"{share:.2%}", "< 2%", share < 0.02)
    bare = Result("a bare gRPC call", native["bare_call"].seconds)
    bench.compare("`get` from a resident segment, C++", native["resident_get"], bare, 1 / 4)
    bench.compare("`get` from a mapped segment, C++", native["mapped_get"], bare)


def bench_dduf(bench: Bench) -> None:
    path = models.llama_dduf(bench)
    with daemon():
        weightctl("load", path)
        ours, peer = bench.measure(
            Contender("weightd", weightd_load, [path]),
            Contender("`as_mmap` + `safetensors.torch.load`", hub_dduf_load, [path]),
            fresh_bytes=2 * path.stat().st_size,
        )
    bench.compare("attach a DDUF file", ours, peer, 100)


def bench_small_tensors(bench: Bench) -> None:
    path = models.small_tensors_file(bench)
    with daemon():
        weightctl("load", path)
        ours, peer = bench.measure(
            Contender("weightd", weightd_load, [path, None, False]),
            Contender("`load_file`", safetensors_load, [path, False]),
            warm=path,
        )
    bench.compare("attach 50,000 tensors, before the first touch", ours, peer, 2)
