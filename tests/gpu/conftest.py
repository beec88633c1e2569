"""These tests run on the machine's GPUs if it has any, and otherwise on the driver double.

Only workers and daemons load a driver, never this process. Some tests measure or fill a GPU's
memory, so nothing else may be using it.
"""

import os
import subprocess
import sys
import textwrap

import pytest
from gpu.support.workers import ask

from support.daemon import ROOT

DOUBLE = ROOT / "build/tests/gpu/double"


def pytest_configure(config):
    config.addinivalue_line("markers", "hardware: needs a real GPU, since it runs kernels")
    config.addinivalue_line("markers", "two_gpus: needs two GPUs")


@pytest.fixture(scope="session")
def real_gpu_count():
    if "CUDA_DOUBLE_FOLDER" in os.environ:
        return 0
    code = "from bench.cuda_driver import gpu_count; print(gpu_count())"
    return int(subprocess.check_output([sys.executable, "-c", code], cwd=ROOT))


@pytest.fixture(autouse=True)
def _driver(request, real_gpu_count, monkeypatch, tmp_path):
    if request.node.get_closest_marker("hardware") and real_gpu_count == 0:
        pytest.skip("no GPU")
    if request.node.get_closest_marker("two_gpus") and real_gpu_count == 1:
        pytest.skip("only one GPU")
    monkeypatch.setenv("PYTHONPATH", f"{ROOT}:{ROOT / 'tests'}", prepend=":")
    if real_gpu_count == 0:
        monkeypatch.setenv("LD_LIBRARY_PATH", str(DOUBLE), prepend=":")
        monkeypatch.setenv("CUDA_DOUBLE_FOLDER", str(tmp_path / "cards"))
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


@pytest.fixture
def gpu_worker(start_worker):
    """Like start_worker, with a context on cuda:0 and the names of gpu.support.in_worker."""

    def start(code, *arguments, **options):
        prelude = "from gpu.support.in_worker import *\n"
        return start_worker(prelude + textwrap.dedent(code), *arguments, **options)

    return start


@pytest.fixture
def free_bytes(gpu_worker):
    """free_bytes(ordinal) asks the driver, from a process of its own."""
    observers = {}

    def measure(ordinal=0):
        if ordinal not in observers:
            code = "card = Gpu(int(sys.argv[1]))\nwhile input() == '': say(card.free_bytes())"
            observers[ordinal] = gpu_worker(code, ordinal)
        return ask(observers[ordinal])

    return measure
