"""The method: fresh processes, in turn, after their imports; medians; one round to warm up."""

import json
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from unittest import mock

from bench import probes, worker

ROOT = Path(__file__).resolve().parents[1]
BUILD = ROOT / "build"
BIN = Path(sys.executable).parent

Timed = Callable[[], object]

NEAR = 1.15  # Times a limit.

_FORK_SERVER = multiprocessing.get_context("forkserver")
_FORK_SERVER.set_forkserver_preload(["numpy", "torch", "safetensors.torch"])


@dataclass
class Contender:
    """`prepare(*arguments)` runs in a fresh process and returns the function to time.

    It is a module's top-level function, and does its imports itself. Paths arrive as strings.
    `before` runs in this process ahead of each round, to set up the page cache or the daemon.
    `fresh_bytes` is how much new memory the case fills. A virtual machine gives idle memory back to
    its host, and then pays for the first touch, so that much is touched and freed beforehand.
    A `warm` file is read through ahead of each round, since a kernel may reclaim idle page cache.
    A `forked` process comes from a server that has imported torch and safetensors and done nothing
    else. That saves the imports' time, and adds copy-on-write faults to the contender's own.
    """

    name: str
    prepare: Callable[..., Timed]
    arguments: Sequence[object] = ()
    before: Callable[[], object] | None = None
    fresh_bytes: int = 0
    warm: Path | None = None
    forked: bool = False

    def run(self) -> "Result":
        if self.before is not None:
            self.before()
        if self.warm is not None:
            probes.read_through(self.warm)
        call = json.dumps(
            [self.prepare.__module__, self.prepare.__name__, self.arguments], default=str
        )
        if self.forked:
            with ProcessPoolExecutor(1, _FORK_SERVER) as pool:
                job = pool.submit(worker.time_in_fork, call, self.fresh_bytes, dict(os.environ))
                return Result(self.name, **job.result())
        command = [sys.executable, "-m", "bench.worker", call, str(self.fresh_bytes)]
        output = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout
        return Result(self.name, **json.loads(output.splitlines()[-1]))


@dataclass
class Result:
    name: str
    seconds: float
    private_bytes: float = 0  # How much the process's anonymous memory grew.


class Bench:
    def __init__(self, data: Path, rounds: int, scale: float) -> None:
        self.data = data
        self.rounds = rounds
        self.scale = scale
        self.compared: dict[str, list[tuple[Result, Result]]] = {}  # Ours and a peer, by case.

    def file(self, name: str, make: Callable[[Path], object]) -> Path:
        """A file or folder that `make` writes once, and that later runs reuse."""
        folder = self.data / f"scale-{self.scale:g}"
        folder.mkdir(parents=True, exist_ok=True)
        if not (folder / name).exists():
            with tempfile.TemporaryDirectory(dir=folder) as scratch:
                make(Path(scratch, name))
                Path(scratch, name).rename(folder / name)
            os.sync()
        return folder / name

    def measure(
        self,
        *contenders: Contender,
        fresh_bytes: int = 0,
        warm: Path | None = None,
        forked: bool = False,
    ) -> list[Result]:
        contenders = tuple(
            replace(each, fresh_bytes=fresh_bytes, warm=warm, forked=forked) for each in contenders
        )
        rounds = [[contender.run() for contender in contenders] for _ in range(self.rounds + 1)]
        return [
            Result(
                results[0].name,
                statistics.median(result.seconds for result in results),
                statistics.median(result.private_bytes for result in results),
            )
            for results in zip(*rounds[1:], strict=True)
        ]

    def compare(self, case: str, ours: Result, peer: Result, target: float | None = None) -> None:
        """Prints how many times faster than `peer` we are, beside the least that we aim for."""
        self.compared.setdefault(case, []).append((ours, peer))
        ratio = peer.seconds / ours.seconds
        beside = f"{peer.name}: {format_seconds(peer.seconds)}"
        goal, met = ("", None) if target is None else (f"{target:.3g}x", ratio >= target)
        self.row(case, format_seconds(ours.seconds), beside, f"{ratio:.2f}x", goal, met)

    def judge(
        self,
        case: str,
        ours: Result,
        peers: Sequence[Result],
        limit: Result | None = None,
        *,
        floor: float,
    ) -> None:
        """Prints whether we are twice as fast as the best peer, or within 15% of the limit.

        `floor` is the seconds of the steps that the design asks for. Where we miss, the verdict
        says whether those alone miss too, or else whether we are within 15% of them.
        """
        goals = [(min(peers, key=lambda peer: peer.seconds), 2.0)]
        if limit is not None:
            goals.append((limit, 1 / NEAR))
        goal = max(other.seconds / target for other, target in goals)
        met: bool | str = ours.seconds <= goal
        if not met and floor > goal:
            met = "no, nor does the floor"
        elif not met and ours.seconds <= NEAR * floor:
            met = "no, but near the floor"
        beside = [f"{other.name}: {format_seconds(other.seconds)}" for other, _ in goals]
        self.row(
            case,
            format_seconds(ours.seconds),
            "; ".join([*beside, f"floor: {format_seconds(floor)} ({floor / ours.seconds:.0%})"]),
            "; ".join(f"{other.seconds / ours.seconds:.2f}x" for other, _ in goals),
            ", or ".join(f"{target:.2g}x" for _, target in goals),
            met,
        )

    def row(
        self, case: str, ours: str, beside: str, ratio: str, target: str, met: bool | str | None
    ) -> None:
        verdict = met if isinstance(met, str) else {True: "yes", False: "**no**", None: ""}[met]
        print(f"| {case} | {ours} | {beside} | {ratio} | {target} | {verdict} |", flush=True)

    def print_heading(self) -> None:
        print("| case | weightd | beside | ratio | target | met |\n|---|---|---|---|---|---|")


def format_seconds(seconds: float) -> str:
    if seconds < 1e-3:
        return f"{seconds * 1e6:.3g} us"
    return f"{seconds * 1e3:.3g} ms" if seconds < 0.9995 else f"{seconds:.3g} s"


@contextmanager
def daemon(
    *flags: object, before_start: Callable[[], None] | None = None
) -> Iterator[subprocess.Popen[bytes]]:
    """A fresh daemon, which this process and its children use meanwhile."""
    command = [str(BIN / "weightd"), *map(str, flags)]
    with (
        tempfile.TemporaryDirectory(prefix="weightd-") as folder,
        mock.patch.dict(os.environ, WEIGHTD_SOCKET=f"{folder}/socket"),
        subprocess.Popen(command, stderr=subprocess.DEVNULL, preexec_fn=before_start) as process,
    ):
        try:
            weightctl("stats")
            yield process
        finally:
            process.terminate()


def weightctl(*arguments: object) -> str:
    command = [str(BIN / "weightctl"), *map(str, arguments)]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def evict_everything() -> None:
    models: list[dict[str, Any]] = json.loads(weightctl("ps", "--json"))
    for model in models:
        weightctl("evict", model["id"])


def drop_from_page_cache(path: Path) -> None:
    for file in filter(Path.is_file, [path, *path.rglob("*")]):
        with file.open("rb") as opened:
            os.fsync(opened.fileno())
            os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def warmed_by_itself(contender: Contender, path: Path) -> Contender:
    """Gives a contender the page cache that its own first load leaves."""

    def before() -> None:
        drop_from_page_cache(path)
        contender.run()
        if contender.before is not None:
            contender.before()

    return replace(contender, before=before)
