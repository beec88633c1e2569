"""A write through a shared mapping may leave the file's times as they were."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy
import pytest

import weightd
from support.checkpoints import MIB, assert_same, save_random
from support.containers import ALICE, can_make_containers
from support.daemon import Daemon, wait_until

needs_root = pytest.mark.skipif(not can_make_containers(), reason="needs root and unshare")
LAST = "layer.003"


def load(path):
    return weightd.load_file(path, framework="numpy")


def bytes_read():
    return weightd.stats()["source_bytes_read"]


def last_values(path):
    return numpy.memmap(path, numpy.int32, "r+", offset=os.stat(path).st_size - 64)


def add_one(view, expected):
    """Reads before it writes, which tmpfs does not stamp. No sample would see so small a change."""
    view += 1
    expected[LAST][-16:] += 1


@pytest.fixture
def path():
    with tempfile.TemporaryDirectory(dir="/dev/shm", prefix="weightd-") as folder:
        yield Path(folder, "model")


def test_an_unstamped_write_gives_a_new_version_and_no_write_costs_no_read(daemon, path):
    expected = save_random(path)
    for _ in range(3):
        assert_same(load(path), expected)
        before = bytes_read()
        assert_same(load(path), expected)
        assert bytes_read() == before
        add_one(last_values(path), expected)


def test_each_write_of_a_writer_that_stays_is_seen(daemon, path):
    expected = save_random(path)
    load(path)
    view = last_values(path)
    for _ in range(3):
        add_one(view, expected)
        assert_same(load(path), expected)


def test_opens_beside_a_writer_do_not_pile_up_or_hide_a_pin(daemon, path):
    expected = save_random(path)
    view = last_values(path)
    daemon.ctl("pin", path)
    for _ in range(6):
        assert_same(load(path), expected)
    wait_until(lambda: sorted(row["pinned"] for row in daemon.ps()) == [False, True])
    del view
    daemon.ctl("unpin", path)
    daemon.ctl("evict", path)
    assert weightd.stats()["host_resident_bytes"] == 0


def test_a_name_outlasts_a_later_open_by_path_beside_a_writer(start_daemon, path):
    save_random(path)
    view = last_values(path)
    daemon = start_daemon("--model", f"name={path}")
    load("name")
    load(path)
    wait_until(lambda: len(daemon.ps()) == 1)
    daemon.ctl("evict", "name")
    assert weightd.stats()["host_resident_bytes"] == 0
    del view


def test_a_memfd_is_compared_each_time(daemon, path):
    expected = save_random(path)
    with open(os.memfd_create("model"), "wb", buffering=0) as file:
        file.write(path.read_bytes())
        link = f"/proc/self/fd/{file.fileno()}"
        assert_same(load(link), expected)
        view = numpy.memmap(link, numpy.int32, "r+", offset=path.stat().st_size - 64)
        add_one(view, expected)
        assert_same(load(link), expected)


@pytest.mark.parametrize("writer_stays", [False, True])
def test_an_unstamped_write_after_open_is_an_error(daemon, path, writer_stays):
    expected = save_random(path)
    with weightd.open(path, framework="numpy") as checkpoint:
        view = last_values(path)
        add_one(view, expected)
        if not writer_stays:
            del view
        with pytest.raises(weightd.CheckpointChangedError):
            checkpoint.load_all()


def test_a_second_write_to_a_page_after_open_is_an_error(daemon, tmp_path):
    if subprocess.getoutput(f"stat -f -c %T {tmp_path}") in ("tmpfs", "ramfs"):
        pytest.skip("needs a disk")
    expected = save_random(tmp_path / "model")
    view = last_values(tmp_path / "model")
    add_one(view, expected)
    with weightd.open(tmp_path / "model", framework="numpy") as checkpoint:
        add_one(view, expected)
        with pytest.raises(weightd.CheckpointChangedError):
            checkpoint.load_all()


def test_a_container_outlives_its_path_in_memory_too(daemon, path):
    expected = save_random(path)
    with weightd.open(path, framework="numpy") as checkpoint:
        save_random(path, seed=1)
        assert_same(checkpoint.load_all(), expected)


def test_a_build_follows_an_unstamped_write_to_its_source(daemon, path):
    expected = save_random(path)
    for build in (lambda: load(path), pytest.fail):
        assert_same(weightd.cached("k", build, sources=[path], framework="numpy"), expected)
    add_one(last_values(path), expected)
    built = weightd.cached("k", lambda: load(path), sources=[path], framework="numpy")
    assert_same(built, expected)


def test_an_unstamped_write_during_a_build_is_an_error(daemon, path):
    expected = save_random(path)

    def build():
        add_one(last_values(path), expected)
        return expected

    with pytest.raises(weightd.CheckpointChangedError):
        weightd.cached("k", build, sources=[path], framework="numpy")


def test_a_successor_carries_on_watching(daemon, path):
    expected = save_random(path)
    load(path)
    still_open = weightd.open(path, framework="numpy")
    successor = Daemon(daemon.socket, "--takeover")
    try:
        assert daemon.process.wait(20) == 0
        assert_same(load(path), expected)
        assert bytes_read() == 0
        add_one(last_values(path), expected)
        with pytest.raises(weightd.CheckpointChangedError):
            still_open.load_all()
        assert_same(load(path), expected)
    finally:
        successor.kill()


@needs_root
@pytest.mark.parametrize("mode", [0o644, 0o600])
def test_the_client_reports_writers_to_a_daemon_that_cannot_see_them(start_daemon, path, mode):
    start_daemon(wrapper=["setpriv", "--bounding-set=-all"])
    expected = save_random(path)
    os.chown(path, ALICE, ALICE)
    path.chmod(mode)
    load(path)
    load(path)
    # A watch takes permission to read. Without one, the second load compares.
    assert bytes_read() == (4 * MIB if mode == 0o644 else 8 * MIB)
    view = last_values(path)
    for _ in range(2):
        add_one(view, expected)
        assert_same(load(path), expected)


@needs_root
@pytest.mark.parametrize(
    "mount",
    [
        "mount -t ramfs none top",
        "mount -t tmpfs none low && mkdir low/l low/u low/w && "
        "mount -t overlay -o lowerdir=low/l,upperdir=low/u,workdir=low/w none top",
    ],
    ids=["ramfs", "overlay on tmpfs"],
)
def test_other_file_systems_in_memory(daemon, tmp_path, mount):
    save_random(tmp_path / "model")
    code = """if True:
        import numpy, safetensors.numpy, weightd
        weightd.load_file("top/model", framework="numpy")
        for _ in range(2):
            numpy.memmap("top/model", mode="r+")[-64:] += 1
            served = weightd.load_file("top/model", framework="numpy")
            for name, array in safetensors.numpy.load_file("top/model").items():
                assert numpy.array_equal(served[name], array)
    """
    script = f'mkdir low top; {mount} || exit 77; cp model top && exec "$0" -c "$1"'
    command = ["unshare", "--mount", "sh", "-c", script, sys.executable, code]
    status = subprocess.run(command, cwd=tmp_path).returncode
    if status == 77:
        pytest.skip("the kernel cannot mount this")
    assert status == 0


@needs_root
def test_a_writer_that_only_the_worker_can_see_is_an_error_too(start_daemon, path):
    start_daemon(wrapper=["setpriv", "--bounding-set=-all"])
    expected = save_random(path)
    os.chown(path, ALICE, ALICE)
    path.chmod(0o644)
    with weightd.open(path, framework="numpy") as checkpoint:
        view = last_values(path)
        add_one(view, expected)
        with pytest.raises(weightd.CheckpointChangedError):
            checkpoint.load_all()
