"""Writing checkpoints, and loading one into a model, beside huggingface_hub."""

import importlib
import json
import mmap
import os
import random
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import cycle
from pathlib import Path

from bench import models, probes
from bench.harness import (
    BIN,
    NEAR,
    Bench,
    Contender,
    Timed,
    daemon,
    format_seconds,
    warmed_by_itself,
    weightctl,
)

OURS, THEIRS = "weightd.hub", "huggingface_hub"
CHUNK_BYTES = 2**22


def synced(write: Timed, folder: str) -> Timed:
    def timed() -> None:
        write()
        for path in (*Path(folder).iterdir(), Path(folder)):
            descriptor = os.open(path, os.O_RDONLY)
            os.fsync(descriptor)
            os.close(descriptor)

    return timed


def raw_write(nbytes: int, folder: str, buffer_bytes: int = CHUNK_BYTES) -> Timed:
    """The device's limit: one buffer over and over, with O_DIRECT, into space that is reserved."""
    count = buffer_bytes // CHUNK_BYTES
    buffer = mmap.mmap(-1, count * CHUNK_BYTES, mmap.MAP_PRIVATE)
    buffer.madvise(mmap.MADV_HUGEPAGE)
    for noise in [random.randbytes(CHUNK_BYTES)] * count:
        buffer.write(noise)
    chunks = [memoryview(buffer)[n * CHUNK_BYTES :][:CHUNK_BYTES] for n in range(count)]
    offsets = range(0, nbytes, CHUNK_BYTES)

    def write() -> None:
        descriptor = os.open(f"{folder}/raw", os.O_WRONLY | os.O_CREAT | os.O_DIRECT)
        os.posix_fallocate(descriptor, 0, nbytes)
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(partial(os.pwrite, descriptor), cycle(chunks), offsets))

    return synced(write, folder)


def export_dduf(library: str, source: str, folder: str) -> Timed:
    export = importlib.import_module(library).export_entries_as_dduf
    entries: list[tuple[str, Path | bytes]] = [("model_index.json", b'{"text_encoder": []}')]
    for file in Path(source).iterdir():
        with file.open("rb") as opened:  # Into the page cache.
            while opened.read(CHUNK_BYTES):
                pass
        entries.append((f"text_encoder/{file.name}", file))
    return synced(lambda: export(f"{folder}/model.dduf", entries), folder)


def save_shards(library: str, source: str, folder: str) -> Timed:
    from safetensors.torch import load_file

    save = importlib.import_module(library).save_torch_state_dict
    state = {name: tensor.clone() for name, tensor in load_file(source).items()}
    limit = os.path.getsize(source) // 4
    return synced(lambda: save(state, folder, max_shard_size=limit), folder)


def compare_writers(bench: Bench, case: str, prepare: Callable[..., Timed], source: Path) -> None:
    nbytes = models.llama_file(bench).stat().st_size
    with tempfile.TemporaryDirectory(dir=bench.data) as folder:

        def empty_folder() -> None:
            shutil.rmtree(folder)
            os.mkdir(folder)
            os.sync()

        ours, peer, raw = bench.measure(
            Contender(OURS, prepare, [OURS, source, folder], empty_folder),
            Contender(THEIRS, prepare, [THEIRS, source, folder], empty_folder),
            Contender("a raw write", raw_write, [nbytes, folder], empty_folder),
        )
    bench.row(
        case,
        format_seconds(ours.seconds),
        ", ".join(f"{other.name}: {format_seconds(other.seconds)}" for other in (peer, raw)),
        ", ".join(f"{other.seconds / ours.seconds:.2f}x" for other in (peer, raw)),
        "2x, or 0.87x",
        ours.seconds <= max(peer.seconds / 2, raw.seconds * NEAR),
    )


def bench_dduf_export(bench: Bench) -> None:
    compare_writers(bench, "DDUF export, synced", export_dduf, models.llama_folder(bench))


def bench_sharded_save(bench: Bench) -> None:
    compare_writers(bench, "sharded save, synced", save_shards, models.llama_file(bench))


def load_model(library: str, folder: str, initialised: bool) -> Timed:
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    load = importlib.import_module(library).load_torch_model
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(folder))
    model.to_empty(device="cpu")
    for parameter in model.parameters() if initialised else ():
        parameter.data.fill_(1)

    def timed() -> None:
        load(model, folder, strict=True)
        probes.touch(model.parameters())

    return timed


def bench_load_torch_model(bench: Bench) -> None:
    folder = models.llama_folder(bench)
    with daemon():
        weightctl("load", folder)
        for initialised, target in ((False, 10), (True, None)):
            ours, peer = bench.measure(
                Contender(OURS, load_model, [OURS, folder, initialised]),
                warmed_by_itself(
                    Contender(THEIRS, load_model, [THEIRS, folder, initialised]), folder
                ),
                fresh_bytes=0 if initialised else models.llama_file(bench).stat().st_size,
            )
            kind = "an initialised" if initialised else "an untouched"
            bench.compare(f"`load_torch_model`, resident, into {kind} model", ours, peer, target)


def write_large_checkpoint(path: Path, nbytes: int) -> None:
    """Five float32 tensors of zeros, as a sparse file. Each is far larger than the target."""
    each = nbytes // 5 // 4
    header = json.dumps(
        {
            f"w{n}": {
                "dtype": "F32",
                "shape": [each],
                "data_offsets": [4 * each * n, 4 * each * (n + 1)],
            }
            for n in range(5)
        }
    ).encode()
    path.write_bytes(len(header).to_bytes(8, "little") + header)
    os.truncate(path, 8 + len(header) + 5 * 4 * each)


def bench_convert_memory(bench: Bench) -> None:
    # A child starts with its parent's peak, so the parent is a fresh and small one.
    measure = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)"
    )
    nbytes = round(10e9 * bench.scale)
    bench.data.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=bench.data) as folder:
        write_large_checkpoint(source := Path(folder, "large.safetensors"), nbytes)
        convert = [str(BIN / "weightctl"), "convert", str(source), folder, "--dtype", "bfloat16"]
        peak = int(subprocess.check_output([sys.executable, "-c", measure, *convert]))
    case = f"`convert` of {nbytes / 1e9:.3g} GB to bfloat16, peak memory"
    bench.row(case, f"{peak / 1e6:.0f} MB", "", "", "under 512 MB", peak < 512e6)
