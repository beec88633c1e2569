"""Loading torch models through the daemon. No pickled code runs, whatever the arguments say."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import weightd
from weightd._versions import unchanged
from weightd.hub._split import PICKLE_PATTERN, SAFETENSORS_PATTERN

if TYPE_CHECKING:
    import torch

_ONE_OF_MANY = re.compile(r"-\d{5}-of-(?!00001)\d{5}")


class _UnreadableError(weightd.CorruptCheckpointError, ValueError):
    """Caught by code that was written for either library."""


def load_torch_model(
    model: torch.nn.Module,
    checkpoint_path: str | os.PathLike[str],
    *,
    strict: bool = False,
    safe: bool = True,
    weights_only: bool = True,
    map_location: str | torch.device | None = None,
    mmap: bool = False,
    filename_pattern: str | None = None,
) -> NamedTuple:
    """Loads a file or a folder into `model`, and returns the missing and unexpected keys.

    A host tensor of the stored dtype comes to share the daemon's memory, copy-on-write. Any other
    is copied into, as are all if the daemon has no room. `weights_only` and `mmap` change nothing.
    """
    from weightd.hub._bind import load_without_copying
    from weightd.hub._mapped import CopyPrivately

    path = Path(checkpoint_path)
    if path.is_dir():
        path = _choose_file(path, filename_pattern, safe)
        if path.name.endswith(".index.json"):
            map_location = None  # Or a GPU would hold every shard beside the model.
    keys: NamedTuple
    if (shared := _load_cached(path, map_location, safe)) is not None:
        keys = load_without_copying(model, shared, strict)
    else:
        # Not bound, since the model would then change with the file.
        with _uncached(path, safe) as mapped, CopyPrivately(mapped.values()):
            keys = model.load_state_dict(mapped, strict=strict)
    return keys


def load_state_dict_from_file(
    checkpoint_file: str | os.PathLike[str],
    map_location: str | torch.device | None = None,
    weights_only: bool = True,
    mmap: bool = False,
    *,
    safe: bool = True,
) -> dict[str, torch.Tensor] | Any:
    """Loads one file: shared and copy-on-write on the host, a private copy on a GPU.

    `safe=False` allows formats other than safetensors. `weights_only` and `mmap` change nothing.
    """
    from weightd.hub._views import with_overlaps

    path = Path(checkpoint_file)
    if safe or path.suffix == ".safetensors":
        return _load_apart(path, map_location, safe)
    with unchanged([path]):  # The header is read a second time.
        return with_overlaps(path, _load_apart(path, map_location, safe))


def _load_apart(
    path: Path, map_location: str | torch.device | None, safe: bool
) -> dict[str, torch.Tensor]:
    """Views that overlap in the file may each get memory of their own."""
    if (cached := _load_cached(path, map_location, safe)) is not None:
        return cached
    with _uncached(path, safe, _device(map_location)) as tensors:
        return tensors


def _device(location: str | torch.device | None) -> str | torch.device:
    return "cpu" if location is None or str(location).startswith(("cpu", "meta")) else location


def _load_cached(
    path: Path, location: str | torch.device | None, safe: bool
) -> dict[str, torch.Tensor] | None:
    """None if the daemon has no room for the whole checkpoint."""
    device = _device(location)
    with (
        suppress(weightd.OutOfMemoryError),
        _open(path, safe, device=device, writable=device != "cpu") as checkpoint,
    ):
        return checkpoint.load_all()
    return None


@contextmanager
def _uncached(
    path: Path, safe: bool, copy_to: str | torch.device | None = None
) -> Iterator[dict[str, torch.Tensor]]:
    """Without `copy_to`, the tensors may map the files, and are right only within the block."""
    from weightd.hub._mapped import private_copy

    def copy(tensor: torch.Tensor) -> torch.Tensor:
        return private_copy(tensor).to(copy_to or "cpu")

    with (
        _open(path, safe, placement="mapped") as checkpoint,
        unchanged([path, *(path.parent / name for name in checkpoint.files)]),
    ):
        try:
            tensors = checkpoint.load_all()
        except weightd.OutOfMemoryError:
            # Too much of it, being misaligned or strided, needs the daemon's memory.
            tensors = {}
            for name in checkpoint:
                tensors[name] = copy(checkpoint.get(name))
                checkpoint.release(name)
        else:
            if copy_to is not None:
                copies = {tensor: copy(tensor) for tensor in set(tensors.values())}
                tensors = {name: copies[tensor] for name, tensor in tensors.items()}
        yield tensors


@contextmanager
def _open(path: Path, safe: bool, **options: Any) -> Iterator[weightd.TensorsContainer]:
    if not path.is_file():
        raise FileNotFoundError(f"there is no checkpoint file at {str(path)!r}; check the path")
    try:
        checkpoint = weightd.open(path, **options)
    except weightd.CorruptCheckpointError as error:
        raise _UnreadableError(str(error)) from None
    with checkpoint:
        if checkpoint.format == "safetensors":
            _check_framework(path, checkpoint.metadata)
        elif safe:
            raise ValueError(f"{str(path)!r} is not safetensors; pass safe=False to load it")
        yield checkpoint


def _check_framework(path: Path, metadata: dict[str, Any] | None) -> None:
    framework = (metadata or {}).get("format", "pt")
    if framework not in ("pt", "mlx"):
        raise OSError(
            f"{str(path)!r} holds weights laid out for {framework!r}, not for torch; "
            "save them with save_torch_model"
        )


def _choose_file(folder: Path, pattern: str | None, safe: bool) -> Path:
    """The index of the pattern, or else the folder's only file of weights."""
    patterns = [SAFETENSORS_PATTERN] if safe else [SAFETENSORS_PATTERN, PICKLE_PATTERN]
    wholes = [each.format(suffix="") for each in (patterns if pattern is None else [pattern])]
    if safe and not wholes[0].lower().endswith(".safetensors"):
        raise ValueError(f"{pattern!r} does not name safetensors files; pass safe=False to load it")
    named = [f"{whole}.index.json" for whole in wholes] + ([] if pattern is None else wholes)
    for name in named:
        if (folder / name).is_file():
            return folder / name
    for ending in (".safetensors",) if safe else (".safetensors", ".bin"):
        files = list(folder.glob(f"*{ending}"))
        if len(files) == 1 and _ONE_OF_MANY.search(files[0].name):
            raise _UnreadableError(
                f"{str(folder)!r} is incomplete: it has the shard {files[0].name!r} but no index; "
                "finish the download"
            )
        if len(files) == 1:
            return files[0]
    raise ValueError(
        f"{str(folder)!r} does not contain a valid checkpoint: it has neither {named[0]!r} nor "
        "exactly one file of weights; name the file to load"
    )
