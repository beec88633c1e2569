"""Which torch tensors share memory, and how much they hold."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import torch


def get_torch_storage_id(
    tensor: torch.Tensor,
) -> tuple[torch.device, int | tuple[Any, ...], int] | None:
    """A value that is equal for tensors of one storage, while they live. None on `meta`."""
    if tensor.is_meta:
        return None
    return tensor.device, _address(tensor), get_torch_storage_size(tensor)


def get_torch_storage_size(tensor: torch.Tensor) -> int:
    """The bytes of the whole storage that the tensor is a view of."""
    if not (parts := _wrapped_tensors(tensor)):
        return int(tensor.untyped_storage().nbytes())
    return (
        int(tensor.nbytes) if _is_distributed(tensor) else sum(map(get_torch_storage_size, parts))
    )


def covers_storage(tensor: torch.Tensor) -> bool:
    """Whether the tensor holds every byte of its storage, once."""
    if not tensor.is_contiguous():
        step = 1
        for stride, size in sorted(zip(tensor.stride(), tensor.shape, strict=True)):
            if size != 1 and stride != step:
                return False
            step *= size
    return bool(tensor.nbytes == tensor.untyped_storage().nbytes())


def _address(tensor: torch.Tensor) -> int | tuple[Any, ...]:
    if not (parts := _wrapped_tensors(tensor)):
        return int(tensor.untyped_storage().data_ptr())
    return _address(tensor.to_local()) if _is_distributed(tensor) else tuple(map(_address, parts))


def _is_distributed(tensor: torch.Tensor) -> bool:
    # Importing the module is slow, and nobody has such a tensor without it.
    module = sys.modules.get("torch.distributed.tensor")
    return module is not None and isinstance(tensor, module.DTensor)


def _wrapped_tensors(tensor: torch.Tensor) -> list[torch.Tensor]:
    """The tensors inside a subclass that has no storage of its own, as quantised ones are."""
    if not hasattr(tensor, "__tensor_flatten__"):
        return []
    return [getattr(tensor, name) for name in tensor.__tensor_flatten__()[0]]
