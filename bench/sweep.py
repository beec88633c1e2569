"""Each feature on one checkpoint, through every interface that has it.

There are hundreds of processes, so they are forked. Python and C++ are timed after their imports,
and `weightctl` from its start to its exit.
"""

import mmap
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

from bench import attach_peers, probes
from bench.cases.attach import get_tensor_loop
from bench.cases.cache import copying_read
from bench.cases.first_load import parallel_copy
from bench.cases.formats import safetensors_names, weightd_names
from bench.cases.layout import load_then_float
from bench.cases.writers import CHUNK_BYTES, raw_write, synced
from bench.contenders import (
    command_line,
    cpp_client,
    raw_direct_read,
    safetensors_load,
    weightd_load,
)
from bench.fixed_costs import FixedCosts
from bench.harness import (
    Bench,
    Contender,
    Result,
    Timed,
    daemon,
    drop_from_page_cache,
    evict_everything,
    weightctl,
)


def listing_script(path: str) -> Timed:
    """safetensors has no command, so this is the script that would stand in for one."""
    code = (
        "import safetensors, sys\n"
        "file = safetensors.safe_open(sys.argv[1], 'numpy')\n"
        "for name in file.keys():\n"
        "    part = file.get_slice(name)\n"
        "    print(name, part.get_dtype(), part.get_shape())"
    )
    return lambda: subprocess.check_output([sys.executable, "-c", code, path])


def parallel_fill(nbytes: int) -> Timed:
    """A copy whose source is the kernel's page of zeros, and so costs nothing to read."""
    import numpy

    zeros = mmap.mmap(-1, nbytes, mmap.MAP_PRIVATE)
    zeros.madvise(mmap.MADV_HUGEPAGE)
    source = numpy.frombuffer(zeros, numpy.uint8)
    source[::4096].sum()  # Maps it.
    return lambda: probes.copy_in_parallel(source.ctypes.data, nbytes, True)


def least_write(nbytes: int, folder: str, buffer_bytes: int = CHUNK_BYTES) -> Timed:
    """`raw_write` writes whole chunks, which is too much for a small file."""
    if nbytes >= CHUNK_BYTES:
        return raw_write(nbytes, folder, buffer_bytes)
    return synced(partial(Path(folder, "raw").write_bytes, os.urandom(nbytes)), folder)


def save(ours: bool, path: str, folder: str) -> Timed:
    from safetensors.torch import load_file, save_file

    from weightd.hub import save_torch_state_dict

    state = load_file(path)
    probes.touch(state.values())
    if ours:
        return synced(lambda: save_torch_state_dict(state, folder), folder)
    return synced(lambda: save_file(state, f"{folder}/model.safetensors"), folder)


def safetensors_convert(path: str, folder: str) -> Timed:
    from safetensors.torch import load_file, save_file

    def convert() -> None:
        state = {name: tensor.half() for name, tensor in load_file(path).items()}
        save_file(state, f"{folder}/model.safetensors")

    return synced(convert, folder)


@dataclass
class Sweep:
    bench: Bench
    label: str
    path: Path

    @cached_property
    def costs(self) -> FixedCosts:
        return FixedCosts.measure(self.bench, self.path)

    def everything(self) -> None:
        self.attach(attach_peers.measure_sharing(self.bench, self.path, forked=True))
        self.listing()
        self.first_load()
        self.cast()
        self.writing()

    def attach(self, sharing: Sequence[Result] = ()) -> None:
        path = self.path
        mapping, looping = attach_peers.measure_mapping(
            self.bench,
            path,
            Contender("`load_file`", safetensors_load, [path]),
            Contender("`safe_open`", get_tensor_loop, ["safetensors", path]),
            forked=True,
        )
        drop_from_page_cache(path)  # The largest may not fit twice.
        with daemon():
            weightctl("load", path)
            python, cpp, python_loop, cpp_loop, limit, asking = self._measure(
                Contender("Python", weightd_load, [path]),
                Contender("C++", cpp_client, ["load", path]),
                Contender("Python", get_tensor_loop, ["weightd", path]),
                Contender("C++", cpp_client, ["get", path]),
                Contender("mapping and reading the pages", cpp_client, ["map", path]),
                Contender("asking for each segment", cpp_client, ["ask-and-map", path]),
            )
        floors = replace(self.costs, pages=limit.seconds).attach_floors()
        self._judge("attach", [python, cpp], floors, [*mapping, *sharing], limit)
        for peer in (*mapping, *sharing):
            self.bench.compare(f"{self.label}: attach, Python, beside each peer", python, peer)
        floors = replace(
            self.costs, attaching=self.costs.opening, pages=asking.seconds
        ).attach_floors()
        self._judge("`get_tensor` in a loop", [python_loop, cpp_loop], floors, looping, limit)

    def listing(self) -> None:
        path = self.path
        with daemon():
            python, cpp, command, peer, script = self._measure(
                Contender("Python", weightd_names, [path]),
                Contender("C++", cpp_client, ["list", path]),
                Contender("`weightctl inspect`", command_line, ["inspect", path]),
                Contender("`safe_open`", safetensors_names, [path]),
                Contender("a script on `safe_open`", listing_script, [path]),
                before=partial(os.utime, path),  # That makes it another file to the daemon.
            )
        self._judge("list", [python, cpp], [self.costs.opening + self.costs.header] * 2, [peer])
        self._judge("list", [command], [self.costs.start + self.costs.header], [script])

    def first_load(self) -> None:
        path, size, costs = self.path, self.path.stat().st_size, self.costs
        contenders = (
            Contender("Python", weightd_load, [path]),
            Contender("C++", cpp_client, ["load", path]),
            Contender("`weightctl load`", command_line, ["load", path]),
            Contender("`load_file`", safetensors_load, [path]),
        )

        def make_cold() -> None:
            self._forget()
            drop_from_page_cache(path)

        with daemon():
            raw = Contender("a raw direct read", raw_direct_read, [path])
            copying = Contender("a read and a copy", copying_read, [path, max(size, 2**21)])
            *ours, peer, limit, copied = self._measure(
                *contenders, raw, copying, before=make_cold, fresh_bytes=size
            )
            self._judge("first load, cold", ours, costs.load_floors(copied.seconds), [peer], limit)
            copy = Contender("a parallel copy to shared memory", parallel_copy, [size, True])
            *ours, peer, limit = self._measure(
                *contenders, copy, before=self._forget, fresh_bytes=size, warm=path
            )
            self._judge("first load, warm", ours, costs.load_floors(limit.seconds), [peer], limit)

    def cast(self) -> None:
        path, size = self.path, 2 * self.path.stat().st_size
        contenders = (
            Contender("Python", weightd_load, [path, {"dtype": "float32"}]),
            Contender("C++", cpp_client, ["cast", path]),
        )
        with daemon():
            *first, peer, limit = self._measure(
                *contenders,
                Contender("`load_file` + `.float()`", load_then_float, [path]),
                Contender("filling as much shared memory", parallel_fill, [size]),
                before=self._forget,
                warm=path,
                fresh_bytes=size,
            )
            second = self._measure(*contenders)
        floors = self.costs.load_floors(limit.seconds)
        self._judge("cast to fp32, first worker", first, floors[:2], [peer], limit)
        self._judge("cast to fp32, second worker", second, self.costs.attach_floors(), [peer])

    def writing(self) -> None:
        path, size = self.path, self.path.stat().st_size
        with daemon(), tempfile.TemporaryDirectory(dir=self.bench.data) as folder:

            def empty_folder() -> None:
                shutil.rmtree(folder)
                os.mkdir(folder)
                os.sync()

            convert = ["convert", path, folder]
            python, cpp, saving, cpp_convert, command, converting, limit, least = self._measure(
                Contender("Python", save, [True, path, folder]),
                Contender("C++", cpp_client, ["save", path, folder]),
                Contender("`save_file`", save, [False, path, folder]),
                Contender("C++", cpp_client, convert),
                Contender("`weightctl convert`", command_line, [*convert, "--dtype", "float16"]),
                Contender(
                    "`load_file` + `.half()` + `save_file`", safetensors_convert, convert[1:]
                ),
                Contender("a raw write", least_write, [size, folder]),
                # The raw write repeats a buffer that stays in the processor's cache. No save can.
                Contender("a write from memory", least_write, [size, folder, size]),
                before=empty_folder,
                warm=path,
                fresh_bytes=size,
            )
        self._judge("save, synced", [python, cpp], [least.seconds] * 2, [saving], limit)
        floors = [least.seconds, least.seconds + self.costs.start]
        self._judge("convert to fp16, synced", [cpp_convert, command], floors, [converting], limit)

    def _forget(self) -> None:
        """Leaves the daemon neither the tensors nor the header."""
        evict_everything()
        os.utime(self.path)

    def _measure(
        self,
        *contenders: Contender,
        before: Callable[[], object] | None = None,
        fresh_bytes: int = 0,
        warm: Path | None = None,
    ) -> list[Result]:
        prepared = (replace(each, before=before) for each in contenders)
        return self.bench.measure(*prepared, fresh_bytes=fresh_bytes, warm=warm, forked=True)

    def _judge(
        self,
        feature: str,
        interfaces: Sequence[Result],
        floors: Sequence[float],
        peers: Sequence[Result],
        limit: Result | None = None,
    ) -> None:
        for ours, floor in zip(interfaces, floors, strict=True):
            self.bench.judge(
                f"{self.label}: {feature}, {ours.name}", ours, peers, limit, floor=floor
            )
