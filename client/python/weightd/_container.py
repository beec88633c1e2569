"""The tensors of one checkpoint, by name."""

from __future__ import annotations

import weightd
from weightd import _frameworks, _native

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator
    from typing import Any, Self

    from weightd import Entry, FileEntry, Quantization


class TensorsContainer:
    """What `weightd.open` gives. Tensors are loaded when first asked for, and outlive it."""

    def __init__(self, native: _native.Container, converter: _frameworks.Converter) -> None:
        self._native = native
        self._converter = converter
        # Not functools.cached_property, whose lock a forked child may inherit held.
        self._metadata: dict[str, Any] | None = None
        self._files: dict[str, FileEntry] | None = None
        self._closed = False

    def names(self) -> list[str]:
        """In header order."""
        return self._native.names()

    def size(self) -> int:
        return self._native.size()

    def contains(self, name: object) -> bool:
        return isinstance(name, str) and self._native.contains(name)

    def entry(self, name: str) -> Entry | None:
        """None for an unknown name, or one that is composed of several stored tensors."""
        fields = self._native.entry(name)
        return fields and weightd.Entry(*fields[:4], fields[4] and weightd.Quantization(*fields[4]))

    def entry_bytes(self, name: str) -> int:
        return self._native.entry_bytes(name)

    def total_bytes(self) -> int:
        """Tied tensors count once."""
        return self._native.total_bytes()

    @property
    def format(self) -> str:
        """One of "safetensors", "dduf", "torch" and "gguf"."""
        return self._native.format()

    @property
    def unserved(self) -> dict[str, str]:
        """The tensors that the checkpoint holds but that cannot be served, each with the reason."""
        return dict(self._native.unserved())

    @property
    def metadata(self) -> dict[str, Any]:
        if self._metadata is None:
            self._metadata = self._stored_metadata() or {}
        return self._metadata

    def _stored_metadata(self) -> dict[str, Any] | None:
        import json

        metadata: dict[str, Any] | None = json.loads(self._native.metadata() or "null")
        return metadata

    @property
    def files(self) -> dict[str, FileEntry]:
        """The members of a DDUF archive, or the files of the checkpoint's folder."""
        if (files := self._files) is None:
            entries = map(weightd.FileEntry, self._native.files())
            files = self._files = {entry.filename: entry for entry in entries}
            if self._closed:  # Meanwhile, by another thread.
                self._files = None
        return files

    def get(self, name: str) -> Any:
        """The tensor, on the container's device. Asking again gives the same memory."""
        return self._native.get(name, self._converter)

    def load_all(self) -> dict[str, Any]:
        tensors = self._native.load_all(self._converter)
        if unserved := self._native.unserved():
            import warnings

            left_out = "; ".join(f"{name!r}: {reason}" for name, reason in unserved)
            warnings.warn(f"left out, beside the weights: {left_out}", stacklevel=2)
        return tensors

    def load_into(self, name: str, dst: Any, where: Any = None) -> Quantization | None:
        """Copies into a tensor of the same shape and dtype, and gives the entry's quantisation.

        `where` is the device of `dst`, or a CUDA stream whose queued work the copy must follow.
        The copy is complete on return.
        """
        if type(dst).__module__.startswith("jax"):
            raise ValueError("a JAX array cannot be written to; use get")
        if hasattr(dst, "is_conj") and (dst.is_conj() or dst.is_neg()):
            raise ValueError("the target is a conjugated or negated view; pass its base")
        fields = self._native.load_into(
            name, *_frameworks.export(dst), *_frameworks.device_and_stream(where)
        )
        return fields and weightd.Quantization(*fields)

    def prefetch(self, names: str | Iterable[str], where: Any = None) -> None:
        """Returns at once, and loads in this order behind every `get`. Errors surface at `get`."""
        device, _ = _frameworks.device_and_stream(where)
        self._native.prefetch([names] if isinstance(names, str) else list(names), device)

    def release(self, name: str) -> None:
        """Drops the container's own handle. Tensors that were handed out stay valid."""
        self._native.release(name)

    def evict(self, name: str) -> None:
        """Releases, and frees at once what nobody else holds or pins."""
        self._native.evict(name)

    def evict_all(self) -> None:
        self._native.evict_all()

    def subset(
        self,
        prefix: str | None = None,
        regex: str | None = None,
        strip: bool = True,
        return_clone: bool = False,
    ) -> TensorsContainer:
        """Moves the entries under a prefix, or whose whole name matches an RE2 pattern.

        With `strip`, they are served without the prefix or under the first capture group. With
        `return_clone`, they stay in this container too.
        """
        native = self._native.subset(prefix, regex, strip, return_clone)
        return TensorsContainer(native, self._converter)

    def close(self) -> None:
        """Releases every handle and closes the files."""
        self._closed = True
        self._files = None
        self._native.close()

    keys = names
    __len__ = size
    __contains__ = contains
    __getitem__ = get

    def __iter__(self) -> Iterator[str]:
        return iter(self.names())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<TensorsContainer: {len(self)} tensors, {self.total_bytes()} bytes>"
