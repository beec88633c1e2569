"""Each fault in the daemon fails only the requests that it touches."""

import contextlib
import os
import resource
import shutil
import socket
from pathlib import Path

import pytest

import weightd
from support.checkpoints import MIB, assert_same, save_random
from support.daemon import ROOT, wait_until

SHIM = f"{ROOT}/build/bin/libdaemon_faults.so"


def load(path):
    return weightd.load_file(path, framework="numpy")


class Site:
    """A daemon with the shim, and a resident, a healthy and a faulty checkpoint."""

    def __init__(self, start_daemon, folder, *flags):
        self.folder = folder
        self.environment = {"LD_PRELOAD": SHIM, "FAULTS": str(folder)}
        self.daemon = start_daemon(*flags, env=self.environment)
        self.states = {
            name: save_random(folder / name, 6, 2 * MIB + 4 * seed, seed)
            for seed, name in enumerate(["resident", "healthy", "faulty"])
        }
        self.check("resident")

    def check(self, name):
        assert_same(load(self.folder / name), self.states[name])

    @contextlib.contextmanager
    def fault(self, name):
        (self.folder / name).touch()
        yield
        (self.folder / name).unlink()


@pytest.fixture
def site(start_daemon, tmp_path_factory):
    return Site(start_daemon, tmp_path_factory.mktemp("site"))


@pytest.mark.parametrize(
    ("fault", "error", "words"),
    [
        ("read-error", weightd.SystemCallError, "faulty.*Input/output error"),
        ("mmap", weightd.SystemCallError, "mapping"),
        ("anonymous-mmap", weightd.SystemCallError, "mapping"),
        ("no-pages", weightd.OutOfMemoryError, "shared memory"),
        ("memfd", weightd.OutOfMemoryError, "shared memory"),
    ],
)
def test_a_failed_call_fails_one_load_and_leaves_nothing(site, fault, error, words):
    held = load(site.folder / "resident")
    before = weightd.stats()["host_resident_bytes"]
    with site.fault(fault):
        with pytest.raises(error, match=words):
            load(site.folder / "faulty")
        site.check("resident")
    wait_until(lambda: weightd.stats()["host_loading_bytes"] == 0)
    assert site.daemon.shared_memory_bytes() == weightd.stats()["host_resident_bytes"] == before
    site.check("faulty")
    assert_same(held, site.states["resident"])


@pytest.mark.parametrize("fault", ["short-read", "no-file-mmap"])
def test_some_faults_change_no_result(site, fault):
    with site.fault(fault):
        site.check("faulty")


def test_mapped_falls_back_to_reads_where_files_cannot_be_mapped(site, start_worker):
    code = """
        state = weightd.load_file(sys.argv[1], framework="dlpack", placement="mapped")
        say(bytes(state["layer.005"])[-8:].hex())
    """
    with site.fault("no-file-mmap"):
        worker = start_worker(code, site.folder / "faulty", env=site.environment)
        assert worker.hear() == site.states["faulty"]["layer.005"][-2:].tobytes().hex()


def test_a_read_that_hangs_holds_up_only_its_own_requests(site, start_worker):
    code = "say(len(weightd.load_file(sys.argv[1], framework='dlpack')))"
    with site.fault("hang"):
        killed, patient = (start_worker(code, site.folder / "faulty") for _ in range(2))
        wait_until(lambda: weightd.stats()["host_hits"] > 0)
        killed.kill()
        site.check("resident")
        site.check("healthy")
    assert patient.hear() == 6


def test_a_hung_load_strands_only_the_segments_that_it_is_reading(
    start_daemon, start_worker, tmp_path_factory
):
    site = Site(start_daemon, tmp_path_factory.mktemp("site"), "--host-budget", 160 * MIB)
    save_random(site.folder / "large-faulty", 36, 4 * MIB)
    expected = save_random(site.folder / "large", 32, 2 * MIB + 4)
    code = "say(); weightd.load_file(sys.argv[1], framework='dlpack')"
    with site.fault("hang"):
        worker = start_worker(code, site.folder / "large-faulty")
        wait_until(lambda: weightd.stats()["host_loading_bytes"] >= 144 * MIB)
        worker.kill()
        wait_until(lambda: weightd.stats()["host_loading_bytes"] <= 80 * MIB)
        misses = weightd.stats()["host_misses"]
        start_worker(code, site.folder / "large-faulty").hear()
        assert_same(load(site.folder / "large"), expected)
        # The retry waits for the reads in flight, and starts none of its own.
        assert weightd.stats()["host_misses"] - misses <= 5


def test_a_header_that_hangs_holds_up_only_its_own_requests(site, start_worker):
    code = "say(); say(len(weightd.load_file(sys.argv[1], framework='dlpack')))"
    with site.fault("hang-at-header"):
        worker = start_worker(code, site.folder / "faulty")
        worker.hear()
        site.check("resident")
        site.check("healthy")
    assert worker.hear() == 6


def test_a_comparison_without_a_buffer_leaves_the_daemon_running(site):
    shutil.copy(site.folder / "resident", site.folder / "copy")
    with site.fault("anonymous-mmap"), pytest.raises(weightd.SystemCallError, match="mapping"):
        load(site.folder / "copy")
    assert_same(load(site.folder / "copy"), site.states["resident"])


def test_sigterm_does_not_wait_for_a_read_that_hangs(site, start_worker):
    with site.fault("hang"):
        start_worker("weightd.load_file(sys.argv[1], framework='dlpack')", site.folder / "faulty")
        wait_until(lambda: weightd.stats()["host_loading_bytes"] > 0)
        assert site.daemon.stop() == 0


def test_the_daemon_outlives_a_lack_of_descriptors(site):
    with weightd.open(site.folder / "resident", framework="numpy") as resident:
        limits = resource.prlimit(site.daemon.pid, resource.RLIMIT_NOFILE)
        resource.prlimit(site.daemon.pid, resource.RLIMIT_NOFILE, (3, limits[1]))
        with pytest.raises(weightd.OutOfMemoryError, match="descriptors"):
            load(site.folder / "healthy")
        with socket.socket(socket.AF_UNIX) as newcomer:
            newcomer.connect(site.daemon.socket)
            wait_until(lambda: "accepting a connection" in site.daemon.log())
        assert_same(resident.load_all(), site.states["resident"])
        resource.prlimit(site.daemon.pid, resource.RLIMIT_NOFILE, limits)
    site.check("healthy")


def test_a_lack_of_small_pages_is_out_of_memory(site):
    expected = save_random(site.folder / "small", 1, MIB)
    with site.fault("no-small-pages"), pytest.raises(weightd.OutOfMemoryError):
        load(site.folder / "small")
    assert_same(load(site.folder / "small"), expected)


def test_a_host_allocation_that_fails_evicts_what_is_idle(site):
    with site.fault("no-pages"), pytest.raises(weightd.OutOfMemoryError):
        load(site.folder / "healthy")
    assert weightd.stats()["host_evictions"] > 0


def test_a_prefetch_that_hangs_does_not_stop_another(site):
    with site.fault("hang"), weightd.open(site.folder / "faulty") as faulty:
        faulty.prefetch(faulty.names())
        wait_until(lambda: weightd.stats()["host_loading_bytes"] > 0)
        with weightd.open(site.folder / "healthy") as healthy:
            healthy.prefetch(healthy.names())
            wait_until(lambda: any(row["model"].endswith("healthy") for row in site.daemon.ps()))


def test_a_preload_that_hangs_does_not_stop_another(start_daemon, tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    (folder / "hang").touch()
    flags = []
    for seed, name in enumerate(["faulty", "healthy"]):
        save_random(folder / name, seed=seed)
        flags += ["--model", f"{name}={folder / name}", "--preload", name]
    daemon = start_daemon(*flags, env={"LD_PRELOAD": SHIM, "FAULTS": str(folder)})
    wait_until(lambda: [row["model"] for row in daemon.ps()] == ["healthy"])


def test_an_open_that_waits_for_a_hung_header_ends_with_its_worker(site, start_worker):
    code = "say(); weightd.open(sys.argv[1], framework='dlpack')"

    def opens_in_progress():
        descriptors = Path(f"/proc/{site.daemon.pid}/fd").iterdir()
        return sum(os.path.realpath(fd).endswith("faulty") for fd in descriptors)

    with site.fault("hang-in-header"):
        workers = []
        for count in (1, 2):
            workers.append(start_worker(code, site.folder / "faulty"))
            wait_until(lambda count=count: opens_in_progress() == count)
        workers[1].kill()
        wait_until(lambda: opens_in_progress() == 1)
