"""What a contender is measured with, and the physical limits that it is measured against."""

import ctypes
import mmap
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

_native = ctypes.CDLL(str(Path(__file__).resolve().parents[1] / "build/bin/libbench_probes.so"))
_native.TouchPages.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
_native.CopyInParallel.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_bool]
_native.ReadDirect.argtypes = [ctypes.c_char_p, ctypes.c_size_t]
_native.ReadDirectAndCopy.argtypes = [
    *_native.ReadDirect.argtypes,
    ctypes.c_void_p,
    ctypes.c_size_t,
]


class OwnSeconds(float):
    """What a contender returns if it held the clock itself, as a program does once it is loaded."""


def touch(tensors: Iterable[Any]) -> None:
    """Reads a byte of every page of torch tensors, since a lazy mapping has loaded nothing."""
    for tensor in tensors:
        _native.TouchPages(tensor.data_ptr(), tensor.nbytes)


def copy_in_parallel(address: int, nbytes: int, shared: bool) -> None:
    """Copies into fresh private or shared memory on huge pages, with every processor."""
    if _native.CopyInParallel(address, nbytes, shared) != 0:
        raise MemoryError


def read_direct(path: str, threads: int = 4) -> None:
    """Reads a file with O_DIRECT into small buffers, and keeps nothing."""
    if _native.ReadDirect(os.fsencode(path), threads) != 0:
        raise OSError(f"{path} cannot be read with O_DIRECT")


def read_direct_and_copy(path: str, address: int, nbytes: int, threads: int = 3) -> None:
    """Also copies each chunk on, round and round that much memory, as any cache must."""
    if _native.ReadDirectAndCopy(os.fsencode(path), threads, address, nbytes) != 0:
        raise OSError(f"{path} cannot be read with O_DIRECT")


def read_through(path: Path) -> None:
    """Brings a file into the page cache, as a download or a copy would."""
    with path.open("rb", buffering=0) as file:
        buffer = bytearray(2**22)
        while file.readinto(buffer):
            pass


def recycle_memory(nbytes: int) -> None:
    """Touches that much memory and frees it, so that it is what the next allocations get."""
    if nbytes:
        with mmap.mmap(-1, nbytes * 5 // 4, mmap.MAP_PRIVATE) as memory:
            memory.madvise(mmap.MADV_HUGEPAGE)
            memory[::4096] = bytes(len(range(0, len(memory), 4096)))


def memory_bytes(field: str, pid: int | str = "self") -> int:
    """A field of /proc/PID/smaps_rollup, such as "Anonymous" or "Pss"."""
    rollup = Path(f"/proc/{pid}/smaps_rollup").read_text()
    return int(re.findall(rf"^{field}: +(\d+)", rollup, re.MULTILINE)[0]) * 1024
