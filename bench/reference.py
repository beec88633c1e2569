"""Each format's plain way to load, as torch tensors under the names that weightd documents."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import safetensors.torch
import torch

Named = Iterator[tuple[str, Any]]


def _in_component(filename: str, tensors: Named) -> Named:
    component, slash, _ = filename.rpartition("/")
    return ((component + slash + name, tensor) for name, tensor in tensors)


def _safetensors(file: Path) -> Named:
    yield from safetensors.torch.load_file(file).items()


def _dduf(file: Path) -> Named:
    from huggingface_hub import read_dduf_file

    entries = read_dduf_file(file)
    shards = [name for name in entries if name.endswith(".safetensors")]
    # A variant has a further suffix.
    for name in (name for name in shards if Path(name).name.count(".") == 1):
        with entries[name].as_mmap() as data:
            yield from _in_component(name, iter(safetensors.torch.load(data).items()))


def _flatten(item: Any, keys: tuple[str, ...] = ()) -> Named:
    if isinstance(item, torch.Tensor):
        yield ".".join(keys) or "tensor", item.detach()
    elif isinstance(item, dict | list | tuple):
        pairs = item.items() if isinstance(item, dict) else enumerate(item)
        for position, (key, value) in enumerate(pairs):
            name = str(key) if isinstance(key, str | int | float) else f"#{position}"
            yield from _flatten(value, (*keys, name))


def _torch(file: Path) -> Named:
    return _flatten(torch.load(file, map_location="cpu", weights_only=True))


def _gguf(file: Path) -> Named:
    from gguf import GGUFReader

    return ((each.name, torch.from_numpy(each.data)) for each in GGUFReader(file, "c").tensors)


class PlainLoader(NamedTuple):
    library: str
    suffixes: tuple[str, ...]
    read: Callable[[Path], Named]


PLAIN_LOADERS = {
    "safetensors": PlainLoader("safetensors", (".safetensors",), _safetensors),
    "dduf": PlainLoader("huggingface_hub", (".dduf",), _dduf),
    "torch": PlainLoader("torch.load", (".bin", ".pt", ".pth", ".ckpt"), _torch),
    "gguf": PlainLoader("gguf", (".gguf",), _gguf),
}


def plain_load(kind: str, folder: Path, filenames: list[str]) -> dict[str, Any]:
    """The tensors of these files of weights. A pipeline's components may differ in format."""
    by_suffix = {suffix: each for each in PLAIN_LOADERS.values() for suffix in each.suffixes}
    tensors: dict[str, Any] = {}
    for name in filenames:
        loader = by_suffix.get(Path(name).suffix) if "/" in name else None
        tensors.update(_in_component(name, (loader or PLAIN_LOADERS[kind]).read(folder / name)))
    return tensors
