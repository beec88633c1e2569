"""Copying from tensors that map a file, where a plain read dies of SIGBUS if the file shrinks."""

import ctypes
import os
from collections.abc import Callable, Iterable
from typing import Any

import torch

_CHUNK_BYTES = 4 * 2**20


def private_copy(tensor: torch.Tensor) -> torch.Tensor:
    """Of a dense host tensor. The kernel reads it, so a page that is gone is an OSError."""
    copy = torch.empty_like(tensor)
    source, target = _bytes_of(tensor), _bytes_of(copy)
    with open(os.memfd_create("weightd-copy"), "rb", buffering=0) as passage:
        done = 0
        while done < len(source):
            count = os.pwrite(passage.fileno(), source[done : done + _CHUNK_BYTES], 0)
            done += os.preadv(passage.fileno(), [target[done : done + count]], 0)
    return copy


class CopyPrivately(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Within it, `copy_` reads these tensors by `private_copy`, so one at a time is in memory."""

    def __init__(self, mapped: Iterable[torch.Tensor]) -> None:
        super().__init__()
        self._mapped = set(mapped)

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: object,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        if function is torch.Tensor.copy_ and len(args) == 2 and args[1] in self._mapped:
            args = args[0], private_copy(args[1])
        return function(*args, **(kwargs or {}))


def _bytes_of(tensor: torch.Tensor) -> memoryview:
    return memoryview((ctypes.c_char * tensor.nbytes).from_address(tensor.data_ptr()))
