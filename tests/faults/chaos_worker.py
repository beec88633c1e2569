"""What a worker of the chaos test does, and the books that it shares with the test."""

import contextlib
import ctypes
import gc
import multiprocessing
import os
import random
import time
import traceback

import numpy
from safetensors.numpy import save

import weightd

MIB = 2**20
MODELS = 6
REWRITTEN_MODELS = 4  # The others are only replaced or deleted, so they can be mapped.
VERSIONS = 5  # They come round again, so that equal content meets.
RAMP = numpy.arange(MIB // 4, dtype=numpy.int64)  # Makes tensors of 2 MiB.
TENSORS = 4
FILE_ERRORS = (FileNotFoundError, weightd.CheckpointChangedError, weightd.CorruptCheckpointError)
ERRORS = (*FILE_ERRORS, weightd.OutOfMemoryError, weightd.DaemonUnavailableError)
TRIES = 3  # A call gives up when it has lost this many daemons.
SESSION_SOCKETS = 2
FORK = multiprocessing.get_context("fork")


class FileState(ctypes.Structure):
    _fields_ = (
        ("steps", ctypes.c_int64),  # Odd while the file is being changed.
        ("version", ctypes.c_int64),  # Of the last write that has finished.
        ("damaged", ctypes.c_bool),
    )


class Tally(ctypes.Structure):
    _fields_ = (
        ("rounds", ctypes.c_int64),
        ("last_round_at", ctypes.c_double),
        ("bytes_checked", ctypes.c_int64),
        ("forks", ctypes.c_int64),
        ("errors", ctypes.c_int64 * len(ERRORS)),
    )


class Books:
    """In shared memory, and without locks, since a worker may be killed at any moment."""

    def __init__(self, workers):
        self.files = FORK.RawArray(FileState, MODELS)
        self.tallies = FORK.RawArray(Tally, workers)
        self.restart_steps = FORK.RawValue(ctypes.c_int64)  # Odd during a restart.
        self.stop = FORK.RawValue(ctypes.c_bool)
        self.failed = FORK.RawValue(ctypes.c_bool)


def values(model, version, index):
    """Every element tells its version, model, tensor and position."""
    return RAMP + (version % VERSIONS << 32) + (model << 28) + (index << 24)


def content(model, version):
    return save({str(index): values(model, version, index) for index in range(TENSORS)})


class Visit:
    """One open of one model."""

    def __init__(self, books, tally, model):
        self.books, self.tally, self.model = books, tally, model
        self.file = books.files[model]
        self.steps = self.file.steps
        self.was_whole = self.steps % 2 == 0 and not self.file.damaged
        self.oldest = self.newest = self.file.version
        self.restarts_ended = books.restart_steps.value // 2
        self.tensors = {}

    def run(self, folder, rng):
        mapped = self.model >= REWRITTEN_MODELS and rng.random() < 0.5
        options = {"framework": "numpy", "placement": "mapped" if mapped else "sealed"}
        with self.checked(rng), weightd.open(folder / str(self.model), **options) as checkpoint:
            self.newest = self.file.version + 1  # A write may have ended and not be booked yet.
            if rng.random() < 0.5:
                self.tensors = checkpoint.load_all()
                return
            checkpoint.prefetch(checkpoint.names())
            for name in rng.sample(checkpoint.names(), 2):
                self.tensors[name] = checkpoint.get(name)
                rng.choice([checkpoint.release, checkpoint.evict])(name)
                if rng.random() < 0.05:
                    self.fork(checkpoint, rng)

    def fork(self, checkpoint, rng):
        """The child checks what it inherits, and gets the rest through the same container."""
        self.tally.forks += 1
        if child := os.fork():
            assert os.waitpid(child, 0)[1] == 0, "a forked child failed"
            return
        self.tally = Tally()
        with exiting(self.books), self.checked(rng):
            self.tensors |= {f"{name} again": t for name, t in checkpoint.load_all().items()}

    @contextlib.contextmanager
    def checked(self, rng):
        try:
            yield
        except ERRORS as error:
            if isinstance(error, FILE_ERRORS) and self.was_whole and self.file.steps == self.steps:
                raise AssertionError("a sound file was refused") from error
            restarts = (self.books.restart_steps.value + 1) // 2 - self.restarts_ended
            if isinstance(error, weightd.DaemonUnavailableError) and restarts < TRIES:
                raise AssertionError(f"a worker gave up after {restarts} restarts") from error
            self.tally.errors[[isinstance(error, kind) for kind in ERRORS].index(True)] += 1
        time.sleep(rng.random() / 50)
        if not self.tensors:
            return
        served = {int(tensor[0]) >> 32 for tensor in self.tensors.values()}
        assert len(served) == 1, f"one container gave the versions {served}"
        current = {version % VERSIONS for version in range(self.oldest, self.newest + 1)}
        assert served <= current, f"an open gave the stale version {served}, not one of {current}"
        for name, tensor in self.tensors.items():
            expected = values(self.model, *served, int(name.removesuffix(" again")))
            assert numpy.array_equal(tensor, expected), "wrong bytes"
            self.tally.bytes_checked += tensor.nbytes


@contextlib.contextmanager
def exiting(books):
    """Books a failure, which then counts even if this process or its parent is being killed."""
    try:
        yield
    except BaseException:
        books.failed.value = True
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def leftovers(folder):
    """This process's descriptors, and its mappings of segments and checkpoints."""
    gc.collect()
    with open("/proc/self/maps") as maps:
        mappings = sum("memfd:weightd" in line or str(folder) in line for line in maps)
    return len(os.listdir("/proc/self/fd")), mappings


def work(folder, seed, books, slot):
    rng = random.Random(seed)
    tally = books.tallies[slot]
    with exiting(books):
        baseline = leftovers(folder)
        while not books.stop.value:
            Visit(books, tally, rng.randrange(MODELS)).run(folder, rng)
            tally.last_round_at = time.monotonic()
            tally.rounds += 1
            if tally.rounds % 20 == 0:
                descriptors, mappings = leftovers(folder)
                assert descriptors <= baseline[0] + SESSION_SOCKETS, "a worker leaks descriptors"
                assert mappings == baseline[1], "a worker leaks mappings"
