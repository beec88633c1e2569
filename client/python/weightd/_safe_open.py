"""A stand-in for `safetensors.safe_open`."""

from __future__ import annotations

import sys

from weightd import _native, _open

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any, Self

    from weightd._container import TensorsContainer
    from weightd._frameworks import Device


class _Reader:
    def __init__(self, checkpoint: TensorsContainer) -> None:
        self.checkpoint = checkpoint
        self._latest_only = _native.Reader(checkpoint._native, checkpoint._converter)

    def get(self, name: str) -> Any:
        return self._latest_only.get(name)

    def get_part(self, name: str, index: Any) -> Any:
        return self.get(name)[index]

    def get_all(self) -> dict[str, Any]:
        return self.checkpoint.load_all()


class _NumPyReader(_Reader):
    """No array that safetensors gives shows a write to another, so each is shared only once."""

    def __init__(self, checkpoint: TensorsContainer) -> None:
        super().__init__(checkpoint)
        self._given: dict[str, object] = {}
        self._sliced: tuple[str | None, Any] = None, None  # Stored values, for a run of slices.

    def get(self, name: str) -> Any:
        array = super().get(name)
        return array if self._is_first(name) else self._stored(name, array)

    def get_part(self, name: str, index: Any) -> Any:
        sliced, stored = self._sliced
        if sliced != name:
            array = super().get(name)
            if self._is_first(name):
                return array[index]
            stored = self._stored(name, array)
            self._sliced = name, stored
        return stored[index].copy()

    def get_all(self) -> dict[str, Any]:
        return {
            name: array if self._is_first(name) else self._stored(name, array)
            for name, array in super().get_all().items()
        }

    def _is_first(self, name: str) -> bool:
        this_call = object()  # One step, so that of two threads only one is first.
        return self._given.setdefault(name, this_call) is this_call

    def _stored(self, name: str, like: Any) -> Any:
        array = sys.modules["numpy"].empty_like(like)
        self.checkpoint.load_into(name, array)
        return array


class TensorSlice:
    """A tensor that is loaded when it is indexed."""

    def __init__(self, reader: _Reader, name: str, dtype: str, shape: Sequence[int]) -> None:
        self._reader = reader
        self._name = name
        self._dtype = dtype
        self._shape = shape

    def get_shape(self) -> list[int]:
        return list(self._shape)

    def get_dtype(self) -> str:
        return self._dtype

    def __getitem__(self, index: Any) -> Any:
        return self._reader.get_part(self._name, index)


class safe_open:
    """Takes any checkpoint that `weightd.open` takes."""

    def __init__(
        self,
        filename: _open.Path,
        framework: str = "pt",
        device: Device = "cpu",
        *,
        backend: str = "mmap",
    ) -> None:
        del backend  # How safetensors reads, which changes no result.
        checkpoint = _open.open(filename, "cpu" if device is None else device, framework)
        reader = _NumPyReader if framework in ("np", "numpy") else _Reader
        self._open_reader: _Reader | None = reader(checkpoint)

    @property
    def _reader(self) -> _Reader:
        if self._open_reader is None:
            raise ValueError("the file is closed")
        return self._open_reader

    @property
    def _checkpoint(self) -> TensorsContainer:
        return self._reader.checkpoint

    def keys(self) -> list[str]:
        return sorted(self._checkpoint.names())

    def offset_keys(self) -> list[str]:
        """In header order, which is that of the data in every file that safetensors wrote."""
        return self._checkpoint.names()

    def metadata(self) -> dict[str, Any] | None:
        return self._checkpoint._stored_metadata()

    def get_tensor(self, name: str) -> Any:
        return self._reader.get(name)

    def get_tensors(self) -> dict[str, Any]:
        return self._reader.get_all()

    def get_slice(self, name: str) -> TensorSlice:
        self._checkpoint.entry_bytes(name)  # Raises for an unknown name.
        entry = self._checkpoint._native.entry(name)
        assert entry is not None  # Only a layout composes tensors.
        return TensorSlice(self._reader, *entry[:3])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._open_reader = None  # The file closes with the last slice.
