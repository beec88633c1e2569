"""Workers check every tensor under a tight budget, while processes and files are mistreated.

Run as `scripts/chaos [--seconds N] [--workers N] [--seed N]`. It exits with 0 if no byte was wrong
or stale, no sound file was refused, nothing hung or crashed, the budget held, and the daemon that
served the last third of the run ended with what it began with.
"""

import argparse
import collections
import contextlib
import json
import os
import random
import signal
import tempfile
import time
from pathlib import Path

import psutil
from faults.chaos_worker import ERRORS, FORK, MIB, MODELS, REWRITTEN_MODELS, Books, content, work

from support.daemon import Daemon, wait_until

BUDGET = 24 * MIB
LONGEST_ROUND = 120  # Seconds, generous for a crowded machine.
# gRPC keeps a few threads once it has needed them, and a look may count its own connection. glibc
# keeps the stacks of a few ended threads, and up to eight arenas for each core, of two mappings.
SLACK = {"descriptors": 2, "threads": 4, "mappings": 48 + 16 * os.cpu_count(), "memfd mappings": 0}
if "TEST_DAEMON" in os.environ:
    del SLACK["mappings"]  # A sanitizer maps shadow memory, and keeps it.


class Chaos:
    def __init__(self, folder, workers, seed):
        self.folder = folder
        self.rng = random.Random(seed)
        self.books = Books(workers)
        self.injected = collections.Counter()
        self.doomed = {}  # Slots, with their rounds at the time.
        for model in range(MODELS):
            (folder / str(model)).write_bytes(content(model, 0))
        os.environ["WEIGHTD_SOCKET"] = str(folder / "socket")
        self.daemon = self.start_daemon()
        self.baseline = self.resources()
        self.workers = [self.start_worker(slot) for slot in range(workers)]

    def start_daemon(self, *flags):
        return Daemon(self.folder / "socket", "--host-budget", BUDGET, "--lease-wait", 0.2, *flags)

    def start_worker(self, slot):
        arguments = (self.folder, self.rng.random(), self.books, slot)
        self.books.tallies[slot].last_round_at = time.monotonic()
        worker = FORK.Process(target=work, args=arguments, daemon=True)
        worker.start()
        return worker

    @contextlib.contextmanager
    def changing(self, models, damage=False):
        """Gives the path and the next content of one of the first `models`."""
        model = self.rng.randrange(models)
        state = self.books.files[model]
        state.steps += 1
        yield self.folder / str(model), content(model, state.version + 1)
        state.version += not damage
        state.damaged = damage
        state.steps += 1

    def kill_worker(self):
        """Only once it has finished another round, since a kill would hide a hang."""
        slot = self.rng.randrange(len(self.workers))
        self.doomed.setdefault(slot, self.books.tallies[slot].rounds)

    def kill_the_doomed(self):
        for slot, rounds in list(self.doomed.items()):
            if self.books.tallies[slot].rounds > rounds:
                del self.doomed[slot]
                self.workers[slot].kill()
                self.workers[slot].join()
                assert self.workers[slot].exitcode == -signal.SIGKILL, "a worker failed"
                self.workers[slot] = self.start_worker(slot)
                self.injected["kill_worker"] += 1

    def pause(self, pid):
        os.kill(pid, signal.SIGSTOP)
        time.sleep(self.rng.random() / 4)
        os.kill(pid, signal.SIGCONT)

    def stop_worker(self):
        self.pause(self.rng.choice(self.workers).pid)

    def stop_daemon(self):
        self.pause(self.daemon.pid)

    def kill_daemon(self):
        self.books.restart_steps.value += 1
        self.daemon.kill()
        self.daemon = self.start_daemon()
        self.books.restart_steps.value += 1

    def take_over(self):
        self.books.restart_steps.value += 1
        old, self.daemon = self.daemon, self.start_daemon("--takeover")
        assert old.process.wait(60) == 0
        self.books.restart_steps.value += 1

    def replace_file(self):
        with self.changing(MODELS) as (path, data):
            (self.folder / "new").write_bytes(data)
            (self.folder / "new").replace(path)

    def rewrite_file(self):
        with (
            self.changing(REWRITTEN_MODELS) as (path, data),
            open(path, "r+b" if path.exists() else "wb", buffering=0) as file,
        ):
            file.write(data)

    def truncate_file(self):
        with self.changing(REWRITTEN_MODELS, damage=True) as (path, _):
            if path.exists():
                os.truncate(path, self.rng.randrange(8 * MIB))

    def delete_file(self):
        with self.changing(MODELS, damage=True) as (path, _):
            path.unlink(missing_ok=True)

    def segments(self):
        """The bytes that the kernel has allocated for each of the daemon's segments."""
        sizes = {}
        for link in Path(f"/proc/{self.daemon.pid}/fd").iterdir():
            with contextlib.suppress(FileNotFoundError):
                stats = link.stat()
                if "memfd:weightd " in os.readlink(link) and link.stat().st_ino == stats.st_ino:
                    sizes[stats.st_ino] = stats.st_blocks * 512
        return sizes

    def check_all_is_well(self):
        assert self.daemon.process.poll() is None, "the daemon crashed"
        assert not self.books.failed.value, "a worker failed"
        assert all(worker.is_alive() for worker in self.workers), "a worker died"
        oldest = min(tally.last_round_at for tally in self.books.tallies)
        assert time.monotonic() - oldest < LONGEST_ROUND, "a worker hangs"
        # What two looks both find existed all at once, between them.
        first, second = self.segments(), self.segments()
        assert sum(first[inode] for inode in first.keys() & second.keys()) <= BUDGET

    def resources(self):
        self.daemon.stats()
        process = psutil.Process(self.daemon.pid)
        maps = Path(f"/proc/{self.daemon.pid}/maps").read_text()
        return {
            "descriptors": process.num_fds(),
            "threads": process.num_threads(),
            "mappings": maps.count("\n"),
            "memfd mappings": maps.count("memfd:"),
        }

    def run(self, faults, seconds):
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            (fault,) = self.rng.choices(list(faults), list(faults.values()))
            getattr(self, fault)()
            self.injected[fault] += fault != "kill_worker"
            time.sleep(0.05)
            self.check_all_is_well()
            self.kill_the_doomed()

    def finish(self):
        """Returns what the daemon has beyond its baseline."""
        self.books.stop.value = True
        for worker in self.workers:
            wait_until(lambda worker=worker: not worker.is_alive(), LONGEST_ROUND)
            assert worker.exitcode == 0, "a worker failed"
        excess = {}

        def back_at_baseline():
            for row in self.daemon.ps():
                self.daemon.ctl("evict", row["id"])
            excess.update({kind: n - self.baseline[kind] for kind, n in self.resources().items()})
            return all(excess[kind] <= SLACK[kind] for kind in SLACK) and not self.segments()

        with contextlib.suppress(AssertionError):
            wait_until(back_at_baseline, 60)
        assert back_at_baseline(), f"the daemon kept {excess} and the segments {self.segments()}"
        assert not self.books.failed.value, "a forked child failed"
        return excess

    def report(self):
        tallies = self.books.tallies
        totals = ("rounds", "forks", "bytes_checked")
        return {
            "faults": self.injected,
            **{name: sum(getattr(tally, name) for tally in tallies) for name in totals},
            "errors": {
                kind.__name__: sum(tally.errors[index] for tally in tallies)
                for index, kind in enumerate(ERRORS)
            },
        }


RESTARTS = {"kill_daemon": 1, "take_over": 1}
FAULTS = {
    "kill_worker": 8,
    "stop_worker": 3,
    "stop_daemon": 1,
    "replace_file": 5,
    "rewrite_file": 5,
    "truncate_file": 1,
    "delete_file": 1,
}


def main():
    parser = argparse.ArgumentParser(prog="scripts/chaos", description=__doc__)
    parser.add_argument("--seconds", type=float, default=1800)
    parser.add_argument("--workers", type=int, default=64)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="weightd-") as folder:
        chaos = Chaos(Path(folder), options.workers, options.seed)
        try:
            chaos.run(FAULTS | RESTARTS, options.seconds * 2 / 3)
            chaos.run(FAULTS, options.seconds / 3)
            excess = chaos.finish()
        finally:
            chaos.daemon.kill()
    print(json.dumps({**chaos.report(), "beyond_baseline": excess}))


if __name__ == "__main__":
    main()
