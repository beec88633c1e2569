"""Keeps a load that reads its files in several steps from mixing two versions of them."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from weightd._errors import CheckpointChangedError

_Path = str | os.PathLike[str]


@contextmanager
def unchanged(paths: Iterable[_Path]) -> Iterator[None]:
    """Raises if a file was written to or replaced during the block, also in place of its error."""
    before = {os.fspath(path): _stat(path) for path in paths}

    def check() -> None:
        for path, version in before.items():
            if not _same_bytes(version, _stat(path)):
                raise CheckpointChangedError(
                    f"{path!r} changed while it was loaded; load it again once it is fully written"
                )

    try:
        yield
    except Exception:
        check()
        raise
    check()


def _stat(path: _Path) -> os.stat_result | None:
    try:
        return os.stat(path)
    except OSError:
        return None  # Whoever reads it reports that.


def _same_bytes(before: os.stat_result | None, now: os.stat_result | None) -> bool:
    if before is None or now is None:
        return before is now
    return (
        os.path.samestat(before, now)
        and (before.st_size, before.st_mtime_ns) == (now.st_size, now.st_mtime_ns)
        # A new hard link moves ctime too.
        and (before.st_ctime_ns == now.st_ctime_ns or before.st_nlink != now.st_nlink)
    )
