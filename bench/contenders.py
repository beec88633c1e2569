"""The loaders and limits that several cases use. See `harness.Contender`."""

import subprocess
from collections.abc import Callable
from typing import Any

from bench import probes
from bench.harness import BUILD, Timed, weightctl


def loading(load: Callable[[], dict[str, Any]], touch: bool = True) -> Timed:
    """Stops the clock after a byte of every page has been read."""

    def timed() -> object:
        state = load()
        if touch:
            probes.touch(state.values())
        return state

    return timed


def weightd_load(path: str, options: dict[str, Any] | None = None, touch: bool = True) -> Timed:
    import torch  # noqa: F401

    import weightd

    return loading(lambda: weightd.load_file(path, **(options or {})), touch)


def safetensors_load(path: str, touch: bool = True) -> Timed:
    from safetensors.torch import load_file

    return loading(lambda: load_file(path), touch)


def raw_direct_read(path: str) -> Timed:
    return lambda: probes.read_direct(path)


def self_timed(*command: str) -> Timed:
    """A program that prints its own seconds, which leave out its start."""
    return lambda: probes.OwnSeconds(subprocess.check_output(command))


def cpp_client(*arguments: str) -> Timed:
    return self_timed(str(BUILD / "bin/timed_client"), *arguments)


def command_line(*arguments: str) -> Timed:
    """`weightctl`, from its start to its exit."""
    return lambda: weightctl(*arguments)
