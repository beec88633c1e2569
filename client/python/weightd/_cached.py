"""Tensors that one worker builds for all."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from weightd import _frameworks, _native
from weightd._open import local_path

if TYPE_CHECKING:
    from weightd._frameworks import Device
    from weightd._open import Path


def _contiguous(tensor: Any) -> Any:
    if hasattr(tensor, "resolve_conj"):
        _frameworks.require_memory(tensor)
        return tensor.resolve_conj().resolve_neg().contiguous()
    if hasattr(tensor, "__array__"):
        # DLPack exports only arrays that may be written to.
        return sys.modules["numpy"].require(tensor, requirements="CW")
    return tensor


def cached(
    key: str,
    build: Callable[[], Mapping[str, Any]],
    sources: Path | Iterable[Path] = (),
    device: Device = "cpu",
    framework: str = "torch",
) -> dict[str, Any]:
    """Shares the tensors that `build` returns between all the workers of this user.

    One worker runs `build` while the others wait; if it fails or dies, another takes over. The
    result is built again when a file of `sources` has changed, or after an eviction. `key` must
    tell apart all else that it depends on.
    """

    def run() -> list[tuple[str, object, str | None]]:
        tensors = build()
        if not isinstance(tensors, Mapping) or not all(isinstance(name, str) for name in tensors):
            raise ValueError("build() must return a dictionary of tensors by name")
        # By identity, so that tied tensors stay tied.
        tensors = dict(tensors)
        dense = {id(tensor): _contiguous(tensor) for tensor in tensors.values()}
        return [(name, *_frameworks.export(dense[id(tensor)])) for name, tensor in tensors.items()]

    paths = [sources] if isinstance(sources, str | bytes | os.PathLike) else sources
    device = _frameworks.device_name(device)
    converter = _frameworks.converter_for(framework, device)
    return _native.cached(key, [local_path(path) for path in paths], run, device, converter)
