"""The other ways for a new worker to get tensors that are already in the machine's memory.

As with weightd, the clock covers the connection, the tensors, and a read of each page.
"""

import importlib.util
import multiprocessing
import os
import resource
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.connection import Client, Listener
from pathlib import Path
from typing import Any

import psutil

from bench.contenders import loading
from bench.harness import BIN, ROOT, Bench, Contender, Result, Timed, drop_from_page_cache

START_SECONDS = 300

warnings.filterwarnings("ignore", "pkg_resources is deprecated")  # At each import of vineyard.


@contextmanager
def serving(*command: object) -> Iterator[None]:
    """Runs a server, from the moment that it has a Unix socket."""
    with (
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen(list(map(str, command)), cwd=ROOT, stdout=log, stderr=log) as server,
    ):
        try:
            deadline = time.monotonic() + START_SECONDS
            while not any(s.laddr for s in psutil.Process(server.pid).net_connections("unix")):
                time.sleep(0.05)
                if server.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    raise RuntimeError(f"its server did not start\n{log.read()}")
            yield
        finally:
            server.kill()


def vineyard_put(socket: str, path: str) -> Timed:
    import safetensors.torch
    import vineyard
    from vineyard.contrib.ml.torch import torch_context

    def put() -> None:
        client = vineyard.connect(socket)
        with torch_context(client):
            client.put(safetensors.torch.load_file(path), name="model", persist=True)

    return put


def vineyard_get(socket: str) -> Timed:
    import torch  # noqa: F401
    import vineyard
    from vineyard.contrib.ml.torch import torch_context

    clients = []  # The tensors are mapped only while their client lives.

    def get() -> dict[str, Any]:
        clients.append(client := vineyard.connect(socket))
        with torch_context(client):
            return dict(client.get(name="model"))

    return loading(get)


@contextmanager
def with_vineyard(path: Path, socket: str) -> Iterator[Contender]:
    room = 2 * path.stat().st_size + 2**28
    flags = ("--socket", socket, "--norpc", "--meta", "local", "--size", room)
    with serving(sys.executable, "-m", "vineyard", *flags):
        Contender("", vineyard_put, [socket, path], forked=True).run()
        yield Contender("vineyard", vineyard_get, [socket])


def overmind_load(path: str) -> Timed:
    import overmind.api
    from safetensors.torch import load_file

    importlib.import_module("overmind._C")  # Only after torch, and else inside the clock.

    def load() -> dict[str, Any]:
        state: dict[str, Any] = overmind.api.load(load_file, path)
        assert overmind.api.om.enabled, "it loaded the file itself, without its server"
        return state

    return loading(load)


@contextmanager
def with_overmind(path: Path, socket: str) -> Iterator[Contender]:
    """It names its own socket, and the round that warms up fills its cache."""
    with serving(BIN / "overmind-server"):
        yield Contender("overmind-cache", overmind_load, [path])


def join_torch_processes() -> None:
    """What a child of torch.multiprocessing inherits, with room for a descriptor per tensor."""
    import torch.multiprocessing  # noqa: F401

    multiprocessing.current_process().authkey = b"bench"
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def torch_owner(socket: str, path: str) -> None:
    """Sends shared tensors to each process that connects, as a queue would."""
    from safetensors.torch import load_file

    join_torch_processes()
    state = {name: tensor.clone().share_memory_() for name, tensor in load_file(path).items()}
    with Listener(socket) as listener:
        while True:
            with listener.accept() as worker:
                worker.send(state)


def torch_receive(socket: str) -> Timed:
    join_torch_processes()
    return loading(lambda: Client(socket).recv())


@contextmanager
def with_torch(path: Path, socket: str) -> Iterator[Contender]:
    code = f"from {__name__} import torch_owner; torch_owner({socket!r}, {os.fspath(path)!r})"
    with serving(sys.executable, "-c", code):
        yield Contender("`torch.multiprocessing`", torch_receive, [socket])


def measure_sharing(bench: Bench, path: Path, forked: bool) -> list[Result]:
    """One at a time, since each holds a copy. One that gives no figure gets a row that says so."""
    results = []
    peers = {"vineyard": with_vineyard, "overmind": with_overmind, "torch": with_torch}
    for package, resident in peers.items():
        if importlib.util.find_spec(package) is None:
            bench.row(f"attach through {package}", "", "it is not installed", "", "", None)
            continue
        try:
            with (
                tempfile.TemporaryDirectory() as folder,
                resident(path, f"{folder}/socket") as contender,
            ):
                results += bench.measure(contender, forked=forked)
        except Exception as error:  # A peer may fail in any way.
            print(f"{package}: {error}", file=sys.stderr)
            bench.row(f"attach through {package}", "", "it failed here", "", "", None)
    return results


def measure_mapping(
    bench: Bench, path: Path, *contenders: Contender, forked: bool
) -> list[tuple[Result, Result]]:
    """Each contender's two times: on the pages that its own faults brought in, and on the larger
    ones that a sequential read leaves."""
    drop_from_page_cache(path)
    faulted = bench.measure(*contenders, forked=forked)
    drop_from_page_cache(path)
    just_read = bench.measure(*contenders, warm=path, forked=forked)
    for result in just_read:
        result.name += ", file just read"
    return list(zip(faulted, just_read, strict=True))
