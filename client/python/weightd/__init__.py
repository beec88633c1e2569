"""Load a model checkpoint once per machine and share it between processes."""

import os

from weightd import _native
from weightd._container import TensorsContainer
from weightd._errors import (
    CheckpointChangedError,
    CorruptCheckpointError,
    DaemonUnavailableError,
    DeviceError,
    Error,
    OutOfMemoryError,
    SystemCallError,
)
from weightd._native import Tensor
from weightd._open import load_file, open, stats
from weightd._safe_open import safe_open

# The modules above import only `os` and `sys`: `typing` takes longer than all of them together.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from weightd._cached import cached
    from weightd._entry import Entry, Quantization
    from weightd._files import FileEntry
    from weightd._layout import register_fusion

__version__: str = _native.version

__all__ = [
    "CheckpointChangedError",
    "CorruptCheckpointError",
    "DaemonUnavailableError",
    "DeviceError",
    "Entry",
    "Error",
    "FileEntry",
    "OutOfMemoryError",
    "Quantization",
    "SystemCallError",
    "Tensor",
    "TensorsContainer",
    "cached",
    "load_file",
    "open",
    "register_fusion",
    "safe_open",
    "stats",
]


def _daemon_folder() -> str:
    """Where the daemon that was installed with this package is, whatever PATH says."""
    package = os.path.dirname(__file__)
    folders = (
        f"{package}.scripts",  # The self-contained wheel.
        f"{package}/../bin",  # pip install --target.
        f"{package}/../../../../bin",  # The package is in PREFIX/lib/pythonX.Y/site-packages.
    )
    return next((os.path.normpath(f) for f in folders if os.path.isfile(f"{f}/weightd")), "")


_native.set_daemon_folder(os.fsencode(_daemon_folder()))

_LAZY_MODULES = {"diffusers", "hub", "transformers"}
_LAZY_NAMES = {
    "Entry": "_entry",
    "FileEntry": "_files",
    "Quantization": "_entry",
    "cached": "_cached",
    "register_fusion": "_layout",
}


def __getattr__(name: str) -> "Any":
    """Imports at first use the parts that a plain load does not need."""
    from importlib import import_module

    if name in _LAZY_MODULES:
        return import_module(f"weightd.{name}")
    if name in _LAZY_NAMES:
        globals()[name] = getattr(import_module(f"weightd.{_LAZY_NAMES[name]}"), name)
        return globals()[name]
    raise AttributeError(f"module 'weightd' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *_LAZY_NAMES})
