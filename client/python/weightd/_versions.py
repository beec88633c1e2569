"""Keeps a load that reads its files in several steps from mixing two versions of them."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from weightd._errors import CheckpointChangedError

_Path = str | os.PathLike[str]


@contextmanager
def unchanged(paths: Iterable[_Path]) -> Iterator[None]:
    """Raises if a file was written to or replaced during the block, also in place of its error."""
    before = {os.fspath(path): _version(path) for path in paths}

    def check() -> None:
        for path, version in before.items():
            if _version(path) != version:
                raise CheckpointChangedError(
                    f"{path!r} changed while it was loaded; load it again once it is fully written"
                )

    try:
        yield
    except Exception:
        check()
        raise
    check()


def _version(path: _Path) -> tuple[int, ...] | None:
    try:
        stats = os.stat(path)
    except OSError:
        return None  # Whoever reads it reports that.
    return stats.st_dev, stats.st_ino, stats.st_size, stats.st_mtime_ns, stats.st_ctime_ns
