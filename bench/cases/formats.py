"""torch and GGUF checkpoints, and headers that the daemon has not seen."""

import json
import os
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

from bench import models
from bench.contenders import loading, weightd_load
from bench.harness import Bench, Contender, Timed, daemon, warmed_by_itself, weightctl


def torch_load(path: str, options: dict[str, Any], touch: bool = True) -> Timed:
    import torch

    return loading(lambda: torch.load(path, **options), touch)


def gguf_load(path: str) -> Timed:
    import warnings

    import gguf
    import torch

    warnings.simplefilter("ignore")  # The reader's arrays are not writable.
    return loading(
        lambda: {t.name: torch.from_numpy(t.data) for t in gguf.GGUFReader(path).tensors}
    )


def weightd_load_with_metadata(path: str) -> Timed:
    import torch  # noqa: F401

    import weightd

    def load() -> dict[str, Any]:
        checkpoint = weightd.open(path)
        assert checkpoint.metadata["tokenizer.ggml.tokens"]
        return checkpoint.load_all()

    return loading(load)


def weightd_names(path: str) -> Timed:
    import torch  # noqa: F401

    import weightd

    return lambda: (checkpoint := weightd.open(path), checkpoint.names())


def safetensors_names(path: str) -> Timed:
    import torch  # noqa: F401
    from safetensors import safe_open

    return lambda: (file := safe_open(path, framework="pt"), file.keys())


def dduf_names(path: str) -> Timed:
    """huggingface_hub cannot list tensors, so this does the least that would: json.loads."""
    from huggingface_hub import read_dduf_file

    def names() -> object:
        entry = read_dduf_file(path)["unet/model.safetensors"]
        with open(path, "rb") as file:
            file.seek(entry.offset)
            header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        return header, list(header)

    return names


def gguf_names(path: str) -> Timed:
    from gguf import GGUFReader

    return lambda: (reader := GGUFReader(path), [tensor.name for tensor in reader.tensors])


def write_gguf(path: Path, state: dict[str, Any], vocabulary: Iterable[int] = ()) -> None:
    import gguf

    writer = gguf.GGUFWriter(path, "llama")
    if tokens := [f"Ġtoken{number}" for number in vocabulary]:
        writer.add_token_list(tokens)
        writer.add_token_types([1] * len(tokens))
        writer.add_token_merges([f"{token} {token[-2:]}" for token in tokens])
    for name, tensor in state.items():
        writer.add_tensor(name, tensor.half().numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write_torch(path: Path, state: dict[str, Any], zipped: bool = True) -> None:
    import torch

    torch.save(state, path, _use_new_zipfile_serialization=zipped)


def bench_torch(bench: Bench) -> None:
    path = bench.file("llama.pt", lambda path: write_torch(path, models.llama_state(bench.scale)))
    mapping = Contender("`torch.load(mmap=True)`", torch_load, [path, {"mmap": True}])
    with daemon():
        weightctl("load", path)
        mapped, copied, ours = bench.measure(
            warmed_by_itself(mapping, path),
            Contender("`torch.load`", torch_load, [path, {}]),
            Contender("weightd", weightd_load, [path]),
            fresh_bytes=path.stat().st_size,
        )
    bench.compare("attach a torch checkpoint", ours, mapped, 4)
    bench.compare("attach a torch checkpoint", ours, copied, 50)


def bench_gguf(bench: Bench) -> None:
    vocabulary = range(round(128_256 * bench.scale))  # As large as Llama 3's.
    path = bench.file(
        "llama.gguf", lambda path: write_gguf(path, models.llama_state(bench.scale), vocabulary)
    )
    with daemon():
        weightctl("load", path)
        peer, ours, with_metadata = bench.measure(
            Contender("`GGUFReader`", gguf_load, [path]),
            Contender("weightd", weightd_load, [path]),
            Contender("weightd", weightd_load_with_metadata, [path]),
        )
    bench.compare("attach a GGUF file", ours, peer, 10)
    bench.compare("attach a GGUF file and read its vocabulary", with_metadata, peer, 10)


def bench_unseen_headers(bench: Bench) -> None:
    def write_dduf(path: Path) -> None:
        from huggingface_hub import export_entries_as_dduf

        weights = ("unet/model.safetensors", models.small_tensors_file(bench))
        configs = [("model_index.json", b'{"unet": []}'), ("unet/config.json", b"{}")]
        export_entries_as_dduf(path, [*configs, weights])

    state = partial(models.small_tensors_state, bench.scale)
    safetensors = models.small_tensors_file(bench)
    dduf = bench.file("small-tensors.dduf", write_dduf)
    zipped = bench.file("small-tensors.pt", lambda path: write_torch(path, state()))
    legacy = bench.file("small-tensors.pth", lambda path: write_torch(path, state(), zipped=False))
    gguf = bench.file("small-tensors.gguf", lambda path: write_gguf(path, state()))
    peers = {
        "safetensors": Contender("`safe_open`", safetensors_names, [safetensors]),
        "DDUF": Contender("`read_dduf_file` + `json.loads`", dduf_names, [dduf]),
        "torch": Contender("`torch.load(mmap=True)`", torch_load, [zipped, {"mmap": True}, False]),
        "legacy torch": Contender(
            "`torch.load`", torch_load, [legacy, {"weights_only": False}, False]
        ),
        "GGUF": Contender("`GGUFReader`", gguf_names, [gguf]),
    }
    with daemon():
        for kind, peer in peers.items():
            path = str(peer.arguments[0])
            # A new time stamp makes it another file to the daemon.
            ours = Contender("weightd", weightd_names, [path], before=partial(os.utime, path))
            ours_result, peer_result = bench.measure(ours, peer)
            bench.compare(f"list 50,000 unseen tensors, {kind}", ours_result, peer_result, 2)
