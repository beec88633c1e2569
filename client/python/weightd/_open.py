"""Opening checkpoints."""

from __future__ import annotations

import os

from weightd import _frameworks, _native
from weightd._container import TensorsContainer

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any, Literal

    from weightd._frameworks import Device

    Path = str | bytes | os.PathLike[str]


def local_path(path_or_name: Path, variant: str | None = None, with_configs: bool = False) -> bytes:
    """Downloads an hf:// checkpoint, and leaves any other path or name as it is."""
    if isinstance(path_or_name, str) and path_or_name.startswith("hf://"):
        from weightd._hub_urls import resolve

        path_or_name = resolve(path_or_name, variant, with_configs)
    return os.fsencode(path_or_name)


def open(
    path_or_name: Path,
    device: Device = "cpu",
    framework: str = "torch",
    variant: str | None = None,
    placement: Literal["sealed", "mapped"] = "sealed",
    writable: bool = False,
    dtype: Any = None,
    fusion: Mapping[str, Any] | None = None,
    layout: Any = None,
    shard: Any = None,
) -> TensorsContainer:
    """Opens a file, a folder, `hf://org/repo[@revision]` or a model that the daemon has a name for.

    Only headers are read. `framework` is "torch", "numpy", "jax" or "dlpack". A "sealed" checkpoint
    is copied into the daemon once; a "mapped" one is served from the file itself. Host tensors are
    copy-on-write; GPU tensors are read-only unless `writable` asks for a private copy.
    """
    if placement not in ("sealed", "mapped"):
        raise ValueError(f"{placement!r} is not a placement; use 'sealed' or 'mapped'")
    device = _frameworks.device_name(device)
    converter = _frameworks.converter_for(framework, device)
    dtypes, dtype = (dtype, None) if hasattr(type(dtype), "items") else (None, dtype)
    layout_json = ""
    if any(option is not None for option in (dtypes, fusion, layout, shard)):
        from weightd._layout import encode

        layout_json = encode(dtypes, fusion, layout, shard)
    # A shard is checked against the config's numbers of heads.
    path = local_path(path_or_name, variant, with_configs=shard is not None)
    mapped, cast = placement == "mapped", _frameworks.dtype_name(dtype)
    native = _native.open(path, device, variant or "", mapped, bool(writable), layout_json, cast)
    return TensorsContainer(native, converter)


def load_file(filename: Path, device: Device = "cpu", **options: Any) -> dict[str, Any]:
    """Stands in for `safetensors.torch.load_file`. It also takes the options of `open`."""
    options.pop("backend", None)  # How safetensors reads, which changes no result.
    with open(filename, device, **options) as checkpoint:
        return checkpoint.load_all()


def stats() -> dict[str, int]:
    """The daemon's counters, such as `host_resident_bytes`, `source_bytes_read` and `leases`."""
    return _native.stats()
