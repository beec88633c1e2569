"""Keeps a load that reads its files in several steps from mixing two versions of them."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from weightd import _native
from weightd._errors import CheckpointChangedError

_Path = str | os.PathLike[str]


@contextmanager
def unchanged(paths: Iterable[_Path]) -> Iterator[None]:
    """Raises if a file was written to or replaced during the block, also in place of its error."""
    before = {os.fspath(path): _native.identity_at(os.fsencode(path)) for path in paths}

    def check() -> None:
        for path, version in before.items():
            now = _native.identity_at(os.fsencode(path))
            # Whoever reads a file that is missing throughout reports that.
            if not (version.same_bytes_as(now) if version and now else version is now):
                raise CheckpointChangedError(
                    f"{path!r} changed while it was loaded; load it again once it is fully written"
                )

    try:
        yield
    except Exception:
        check()
        raise
    check()
