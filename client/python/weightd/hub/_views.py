"""Views that share memory in a pickle, which the daemon serves dense and apart."""

import os
from pathlib import Path

import torch

from weightd import _native


def with_overlaps(path: Path, tensors: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """The tensors of the file, where a write through one shows in those that it overlaps."""
    joined = dict(tensors)
    for nbytes, views in _native.overlapping_views(os.fsencode(path)):
        first = tensors[views[0][0]]
        if all(tensors[name] is first for name, _, _ in views):
            continue
        storage = torch.zeros(nbytes, dtype=torch.uint8, device=first.device).untyped_storage()
        for name, offset, strides in views:
            values = tensors[name]
            joined[name] = view = values.new_empty(0).set_(
                storage, offset // values.itemsize, values.shape, strides or values.stride()
            )
            # torch refuses to write to an expanded view, and one step along it holds every value.
            once = tuple(slice(None if stride else 1) for stride in view.stride())
            view[once].copy_(values[once])
    return joined
