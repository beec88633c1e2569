"""Four workers share one copy of a model, beside four that load it the plain way."""

import argparse
import os
import statistics
import sys
import time
import zlib
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import torch

import weightd
from bench import probes
from bench.harness import daemon, format_seconds
from bench.reference import PLAIN_LOADERS, plain_load
from weightd import _native

MODEL = "distilbert/distilgpt2"
WORKERS = 4

_held: dict[str, Any] = {}  # In a worker: its weights.


def shared_load(path: Path, files: list[str], kind: str, dtype: Any) -> dict[str, Any]:
    return weightd.load_file(path, dtype=dtype)


def private_load(path: Path, files: list[str], kind: str, dtype: Any) -> dict[str, Any]:
    state = plain_load(kind, path if path.is_dir() else path.parent, files)
    if dtype is None:
        return state
    return {name: t.to(dtype) if t.is_floating_point() else t for name, t in state.items()}


def timed_load(load: Callable[..., dict[str, Any]], *arguments: Any) -> float:
    start = time.perf_counter()
    _held.update(load(*arguments))
    probes.touch(tensor for tensor in _held.values() if tensor.is_contiguous())
    return time.perf_counter() - start


def checksums() -> dict[str, int]:
    def checksum(tensor: Any) -> int:
        dense = tensor.reshape(-1).clone(memory_format=torch.contiguous_format)
        return zlib.crc32(dense.view(torch.uint8).numpy())

    return {name: checksum(tensor) if tensor.numel() else 0 for name, tensor in _held.items()}


def logits(folder: Path, shared: bool) -> bytes:
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    (name, *_) = transformers.AutoConfig.from_pretrained(folder).architectures
    model_class = getattr(transformers, name)
    if shared:
        model = weightd.transformers.from_pretrained(model_class, folder)
    else:
        model = model_class.from_pretrained(folder)
    with torch.no_grad():
        return bytes(model(**model.dummy_inputs)[0].float().numpy())


class Team:
    """Worker processes that load one after the other, and keep what they loaded."""

    def __init__(self, stack: ExitStack, label: str, *load: Any) -> None:
        self.workers = [
            stack.enter_context(ProcessPoolExecutor(1, get_context("fork"))) for _ in range(WORKERS)
        ]
        before = self.memory()
        first, *others = (worker.submit(timed_load, *load).result() for worker in self.workers)
        grown = (self.memory() - before) / 2**20
        times = (format_seconds(first), format_seconds(statistics.median(others)))
        print(f"{label:<34}{times[0]:>14}{times[1]:>16}{grown:>17,.0f} MiB", flush=True)

    def each(self, function: Callable[..., Any], *arguments: Any) -> list[Any]:
        futures = [worker.submit(function, *arguments) for worker in self.workers]
        return [future.result() for future in futures]

    def memory(self) -> int:
        """A page that several workers map counts once."""
        return sum(probes.memory_bytes("Pss", pid) for pid in self.each(os.getpid))


def check(what: str, holds: bool) -> None:
    if not holds:
        sys.exit(f"FAILED: {what}")
    print(f"ok: {what}")


def files_of_weights(path: Path, checkpoint: weightd.TensorsContainer) -> list[str]:
    """Without a folder's other variants and formats, which weightd does not read either."""
    if checkpoint.format == "dduf" and path.is_file():
        return [path.name]
    names = list(checkpoint.files)
    if path.is_dir():
        names = _native.wanted_files(str(path), names, "")
    return [name for name in names if not name.endswith(".json")]


def unless_impossible(what: str, attempt: Callable[[], Any]) -> Any:
    """None where the plain way fails, as for a model that takes no text, or a pickle with code."""
    try:
        return attempt()
    except Exception as error:  # Each library has errors of its own.
        reason, _, _ = str(error).partition("\n")
        print(f"skipped: {what} ({type(error).__name__}: {reason:.80})")
        return None


def run(path: Path) -> None:
    if (main_branch := path / "refs/main").is_file():  # A repository in the Hugging Face cache.
        path = path / "snapshots" / main_branch.read_text().strip()
    with weightd.open(path) as checkpoint:
        kind = checkpoint.format
        files = files_of_weights(path, checkpoint)
        size = checkpoint.total_bytes()
        print(f"{len(checkpoint)} tensors, {size / 2**20:,.0f} MiB, {WORKERS} workers\n")
        floats = {getattr(checkpoint.entry(name), "dtype", "") for name in checkpoint}
    # The weights become a half-precision model, or that one becomes full-precision.
    cast = torch.bfloat16 if "F32" in floats and "BF16" not in floats else torch.float32
    peer = PLAIN_LOADERS[kind].library
    print(f"{'':<34}{'first worker':>14}{'each further':>16}{'memory of all':>21}")
    expected = expected_logits = None
    with ExitStack() as stack:
        plain = unless_impossible(
            f"{peer} cannot load it",
            lambda: Team(stack, peer, private_load, path, files, kind, None),
        )
        if plain:
            expected = plain.workers[0].submit(checksums).result()
        if plain and (path / "config.json").exists() and kind != "gguf":
            expected_logits = unless_impossible(
                "logits, since transformers cannot run it on sample text",
                plain.workers[0].submit(logits, path, False).result,
            )
    with ExitStack() as stack:
        shared = Team(stack, "weightd", shared_load, path, files, kind, None)
        same_bytes = all(found == expected for found in shared.each(checksums))
        read = weightd.stats()["source_bytes_read"]
        found_logits = shared.each(logits, path, True) if expected_logits else []
    loads = {peer: private_load} if plain else {}
    for label, load in {**loads, "weightd": shared_load}.items():
        with ExitStack() as stack:
            name = f"{label}, as {str(cast).removeprefix('torch.')}"
            Team(stack, name, load, path, files, kind, cast)

    print()
    if plain:
        check(f"every worker has, name by name, the bytes that {peer} gives", same_bytes)
    check(f"the {WORKERS} workers caused one read", read <= size)
    if expected_logits:
        check("every worker's logits equal a plain load's", set(found_logits) == {expected_logits})


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/demo", description=__doc__)
    parser.add_argument("checkpoint", nargs="?", type=Path, help=f"default: {MODEL}, downloaded")
    path = parser.parse_args().checkpoint
    if path is None:
        from huggingface_hub import snapshot_download

        path = Path(snapshot_download(MODEL, allow_patterns=["config.json", "model.safetensors"]))
    try:
        with daemon():
            run(path)
    except (weightd.Error, OSError, ValueError) as error:
        sys.exit(f"demo: {error}")


main()
