"""Times one contender, in the process that the harness made for it."""

import gc
import importlib
import json
import os
import sys
import time

from bench.probes import OwnSeconds, memory_bytes, recycle_memory


def time_call(call: str, fresh_bytes: int) -> tuple[dict[str, float], object]:
    """The figures, and what the contender made, which need never be freed."""
    module, function, arguments = json.loads(call)
    timed = getattr(importlib.import_module(module), function)(*arguments)
    gc.collect()  # What the imports left is not the contender's to collect.
    recycle_memory(fresh_bytes)
    private_before = memory_bytes("Anonymous")
    start = time.perf_counter()
    kept = timed()
    seconds = time.perf_counter() - start
    return {
        "seconds": float(kept) if isinstance(kept, OwnSeconds) else seconds,
        "private_bytes": memory_bytes("Anonymous") - private_before,
    }, kept


def time_in_fork(call: str, fresh_bytes: int, environment: dict[str, str]) -> dict[str, float]:
    os.environ.clear()  # The fork server's is as old as the server.
    os.environ.update(environment)
    return time_call(call, fresh_bytes)[0]


if __name__ == "__main__":
    figures, kept = time_call(sys.argv[1], int(sys.argv[2]))
    print(json.dumps(figures), flush=True)
    os._exit(0)  # Tearing torch down takes longer than most cases.
