"""What the transformers and diffusers integrations share.

Each library runs its own `from_pretrained`, so that configs, downloads and options are its own.
Only the step that reads weights is replaced, and only inside a `lending` block.
"""

import contextlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import _TYPES as TORCH_DTYPES

import weightd
from weightd import _native
from weightd._frameworks import dtype_name
from weightd._hooks import replaces
from weightd._tracing import Conversion, Symbol, UntraceableError, stored_symbol


@dataclass(frozen=True)
class Request:
    device: torch.device
    # A DDUF file, and the folder where empty files stand in for its weights.
    archive: Path | None = None
    skeleton: Path | None = None
    variant: str | None = None
    as_stored: bool = False  # The library converts the stored tensors by itself.

    def is_archived(self, file: str | os.PathLike[str]) -> bool:
        return self.skeleton is not None and Path(file).is_relative_to(self.skeleton)


@replaces(torch.nn.Linear, "reset_parameters")
def _skip_meta_init(request: Request, original: Any, linear: Any) -> None:
    """Random values for a meta tensor change nothing, but take much of the time of a build."""
    if not linear.weight.is_meta:
        original(linear)


def torch_dtype(dtype: Any) -> Any:
    """Takes the names that `weightd.open` takes, where the libraries want a torch.dtype."""
    if not isinstance(dtype, str) or dtype == "auto":
        return dtype
    if not isinstance(found := getattr(torch, dtype_name(dtype), None), torch.dtype):
        raise ValueError(f"{dtype!r} is no dtype; choose one such as 'bfloat16'")
    return found


class StoredWeights:
    """The files that a library chose for one model."""

    def __init__(self, request: Request, files: Sequence[str | os.PathLike[str]]) -> None:
        self.device = str(request.device)
        self._prefix = ""
        self._variant = None
        self.sources = [Path(file) for file in files]
        if request.archive and request.is_archived(files[0]):
            self._prefix = f"{self.sources[0].parent.name}/"
            self._variant = request.variant
            self.sources = [request.archive]
        index = _index_of(self.sources) if len(self.sources) > 1 else None
        # Rules need one checkpoint, which several files are only by their index.
        self.is_one_checkpoint = index is not None or len(self.sources) == 1
        self.path = index or self.sources[0]

    def key(self, description: str) -> str:
        return f"{description} {self._prefix} {self._variant}"

    def symbols(self) -> dict[str, Symbol]:
        with self._open() as checkpoint:
            entries = list(filter(None, map(checkpoint.entry, self._names(checkpoint))))
        if any(entry.dtype not in TORCH_DTYPES for entry in entries):
            raise UntraceableError("torch gives packed values another shape")
        return {
            name.removeprefix(self._prefix): stored_symbol(name, shape, TORCH_DTYPES[dtype])
            for name, dtype, shape, *_ in entries
        }

    def as_stored(self) -> dict[str, torch.Tensor]:
        """In host memory, where a library may also write to them."""
        tensors = {}
        for path in [self.path] if self.is_one_checkpoint else self.sources:
            with weightd.open(path, variant=self._variant) as checkpoint:
                tensors.update(_fetch(checkpoint, self._names(checkpoint)))
        return {name.removeprefix(self._prefix): tensor for name, tensor in tensors.items()}

    def converted(self, conversion: Conversion) -> dict[str, torch.Tensor]:
        layout, casts = conversion.layout or None, conversion.dtype or None
        with self._open(device=self.device, layout=layout, dtype=casts) as checkpoint:
            served = _fetch(checkpoint, [name for name, _ in conversion.tensors.values()])
        return {
            name: served[served_name].to(dtype=getattr(torch, dtype))
            for name, (served_name, dtype) in conversion.tensors.items()
        }

    def _open(self, **options: Any) -> weightd.TensorsContainer:
        return weightd.open(self.path, variant=self._variant, **options)

    def _names(self, checkpoint: weightd.TensorsContainer) -> list[str]:
        # Left out, such a tensor would count as missing and get random values.
        for name, reason in checkpoint.unserved.items():
            raise ValueError(f"{self.path}: {name!r} cannot be shared: {reason}")
        return [name for name in checkpoint.names() if name.startswith(self._prefix)]


def _fetch(checkpoint: weightd.TensorsContainer, names: list[str]) -> dict[str, torch.Tensor]:
    if len(names) == len(checkpoint):
        return checkpoint.load_all()
    checkpoint.prefetch(names)
    return {name: checkpoint[name] for name in names}


def _index_of(shards: Sequence[Path]) -> Path | None:
    folder = shards[0].parent
    for index in sorted(folder.glob("*.index*.json")):
        with contextlib.suppress(OSError, ValueError, weightd.CorruptCheckpointError):
            listed = _native.shards_of_index(os.fsencode(index))
            if {folder / name for name in listed} == set(shards):
                return index
    return None


def with_private_buffers(
    model: torch.nn.Module, tensors: Mapping[str, torch.Tensor]
) -> dict[str, torch.Tensor]:
    """Models update their buffers, and on a GPU a shared tensor is read-only."""
    buffers = {name for name, _ in model.named_buffers(remove_duplicate=False)}
    return {
        name: tensor.clone() if name in buffers and not tensor.is_cpu else tensor
        for name, tensor in tensors.items()
    }
