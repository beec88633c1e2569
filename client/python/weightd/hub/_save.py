"""Saving torch models. The old checkpoint stays until the new one is whole and synced."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Collection, Mapping
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from weightd import _writers
from weightd._frameworks import require_memory
from weightd.hub import _split
from weightd.hub._storage import covers_storage, get_torch_storage_id, get_torch_storage_size

if TYPE_CHECKING:
    import torch


def save_torch_model(
    model: torch.nn.Module,
    save_directory: str | Path,
    *,
    filename_pattern: str | None = None,
    force_contiguous: bool = True,
    max_shard_size: int | str = _split.MAX_SHARD_SIZE,
    metadata: dict[str, str] | None = None,
    safe_serialization: bool = True,
    is_main_process: bool = True,
    shared_tensors_to_discard: list[str] | None = None,
) -> None:
    """Saves `model.state_dict()`, as `save_torch_state_dict` does."""
    save_torch_state_dict(
        model.state_dict(),
        save_directory,
        filename_pattern=filename_pattern,
        force_contiguous=force_contiguous,
        max_shard_size=max_shard_size,
        metadata=metadata,
        safe_serialization=safe_serialization,
        is_main_process=is_main_process,
        shared_tensors_to_discard=shared_tensors_to_discard,
    )


def save_torch_state_dict(
    state_dict: dict[str, torch.Tensor],
    save_directory: str | Path,
    *,
    filename_pattern: str | None = None,
    force_contiguous: bool = True,
    max_shard_size: int | str = _split.MAX_SHARD_SIZE,
    metadata: dict[str, str] | None = None,
    safe_serialization: bool = True,
    is_main_process: bool = True,
    shared_tensors_to_discard: list[str] | None = None,
) -> None:
    """Saves one file, or shards and an index, in an existing folder.

    Of tensors that share memory, safetensors keeps one, preferably not named in
    `shared_tensors_to_discard`. Only the main process removes the stale files of an earlier save.
    """
    import torch

    if filename_pattern is None:
        filename_pattern = (
            _split.SAFETENSORS_PATTERN if safe_serialization else _split.PICKLE_PATTERN
        )
    notes: dict[str, Any] = dict(metadata or {})
    names = _split.tensor_names(state_dict)
    if safe_serialization:
        _check_all_fit(state_dict)
    storages = {name: get_torch_storage_id(state_dict[name]) for name in names}
    if safe_serialization:
        dropped = _find_duplicates(state_dict, storages, shared_tensors_to_discard or ())
        notes |= {name: kept for name, kept in dropped.items() if name not in notes}
        names = [name for name in names if name not in dropped]

    def size_of(name: str) -> int:
        storage = storages[name]
        return storage[2] if storage else get_torch_storage_size(state_dict[name])

    writer = _writers.CheckpointWriter(
        save_directory,
        names,
        _split.shard_items(names, size_of, storages.get),
        _split.plain_pattern(filename_pattern),
        _split.shard_limit(max_shard_size),
        [(key, json.dumps(value)) for key, value in notes.items()],
        bool(is_main_process),
    )
    with closing(writer):
        shards = writer.shards()
        if safe_serialization and len(shards) == 1:
            _check_strings(notes)
        for number, positions in enumerate(shards):
            shard = {names[index]: state_dict[names[index]] for index in positions}
            if safe_serialization:
                writer.write_shard(
                    number, [(n, _capsule(n, t, force_contiguous)) for n, t in shard.items()]
                )
            else:
                writer.write_shard_with(number, partial(torch.save, shard))
        writer.commit()


def _find_duplicates(
    state_dict: dict[str, torch.Tensor], storages: Mapping[str, object], rather_not: Collection[str]
) -> dict[str, str]:
    """Maps each name that needs no saving to the name whose tensor covers its storage."""
    by_storage = defaultdict(list)
    for name, tensor in state_dict.items():
        if storages[name] is not None and tensor.numel() > 0:
            by_storage[storages[name]].append(name)
    dropped: dict[str, str] = {}
    for names in by_storage.values():
        covering = [name for name in names if covers_storage(state_dict[name])]
        if not covering:
            raise RuntimeError(
                f"none of {sorted(names)} covers the entire storage that it is a view of; "
                "save the whole tensor too, or clone the views"
            )
        if len(names) > 1:
            kept = min(covering, key=lambda name: (name in rather_not, name))
            dropped |= {name: kept for name in sorted(names) if name != kept}
    return dropped


def _check_all_fit(state_dict: dict[str, Any]) -> None:
    import torch

    fitting = set()
    for name, value in state_dict.items():
        if not isinstance(value, torch.Tensor) or hasattr(value, "__tensor_flatten__"):
            raise ValueError(
                f"{name!r} is a {type(value).__name__}, and safetensors holds only plain tensors; "
                "convert it, or pass safe_serialization=False"
            )
        if (kind := (value.dtype, value.layout)) in fitting:
            continue
        dtype = str(value.dtype).removeprefix("torch.").removesuffix("_x2")
        if value.layout != torch.strided or not _writers.holds_dtype(dtype):
            raise ValueError(
                f"safetensors cannot hold {name!r}, which is {value.layout} and {value.dtype}; "
                "convert it, or pass safe_serialization=False"
            )
        fitting.add(kind)


def _check_strings(metadata: dict[str, Any]) -> None:
    for key, value in metadata.items():
        if not isinstance(value, str):
            raise TypeError(f"safetensors metadata holds only strings, and {key!r} is {value!r}")


def _capsule(name: str, tensor: torch.Tensor, force_contiguous: bool) -> object:
    """The tensor with its values in row-major order, where the writer can read them."""
    import torch

    if not (force_contiguous or tensor.is_contiguous()):
        raise ValueError(f"{name!r} is non contiguous; pass force_contiguous=True")
    if tensor.is_cpu or tensor.is_cuda:
        require_memory(tensor)
    # Asking is several times quicker than a conversion that has nothing to do.
    if tensor.requires_grad or tensor.is_conj() or tensor.is_neg() or not tensor.is_contiguous():
        tensor = tensor.detach().resolve_conj().resolve_neg().contiguous()
    readable = tensor.is_cpu or (tensor.is_cuda and not torch.version.hip)
    return torch.to_dlpack(tensor if readable else tensor.cpu())
