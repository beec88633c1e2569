"""Runs the benchmark: each `bench_*` function of each module in bench/cases."""

import argparse
import importlib
import pkgutil
from collections.abc import Callable, Iterator
from pathlib import Path

from bench import cases, chart, models
from bench.harness import BUILD, Bench


def all_cases() -> Iterator[tuple[str, Callable[[Bench], None]]]:
    for found in pkgutil.iter_modules(cases.__path__):
        module = importlib.import_module(f"{cases.__name__}.{found.name}")
        for name, function in vars(module).items():
            if name.startswith("bench_"):
                yield f"{found.name}.{name.removeprefix('bench_')}", function


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("only", nargs="*", help="run the cases whose name starts with one of these")
    parser.add_argument("--rounds", type=int, default=3, help="timed rounds, after one to warm up")
    parser.add_argument("--scale", type=float, default=1.0, help="of the checkpoints' sizes")
    parser.add_argument("--data", type=Path, default=BUILD / "bench-data", help="for checkpoints")
    parser.add_argument("--list", action="store_true", help="name the cases")
    parser.add_argument("--chart", type=Path, help="also run the chart's cases, and draw it here")
    options = parser.parse_args()

    prefixes = (*(options.only or [""]), *(chart.CASES if options.chart else ()))
    chosen = [case for case in all_cases() if case[0].startswith(prefixes)]
    if options.list or not chosen:
        parser.exit(0 if chosen else 2, "".join(f"{name}\n" for name, _ in chosen or all_cases()))
    bench = Bench(options.data.resolve(), options.rounds, options.scale)
    bench.print_heading()
    for _, function in chosen:
        function(bench)
    if options.chart:
        chart.draw(bench, models.llama_file(bench).stat().st_size, options.chart)


main()
