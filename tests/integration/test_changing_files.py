"""A file that changes gives an error or one whole version, and never a mix."""

import mmap
import os
import threading
import time
from contextlib import ExitStack

import numpy
import pytest
from safetensors.numpy import save

import weightd
from support.checkpoints import MIB, assert_same, random_state, save_random
from support.daemon import Daemon


def load(path):
    return weightd.load_file(path, framework="numpy")


def overwrite(path, data):
    with open(path, "r+b") as file:
        file.write(data)


def rewrite(path):
    overwrite(path, save(random_state(seed=1)))


def rewrite_with_the_old_times(path):
    before = path.stat()
    rewrite(path)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def shrink(path):
    os.truncate(path, MIB)


@pytest.mark.parametrize("placement", ["sealed", "mapped"])
@pytest.mark.parametrize("change", [rewrite, rewrite_with_the_old_times, shrink])
def test_a_change_after_open_is_an_error(daemon, tmp_path, change, placement):
    save_random(tmp_path / "model")
    with weightd.open(tmp_path / "model", framework="numpy", placement=placement) as checkpoint:
        change(tmp_path / "model")
        with pytest.raises(weightd.CheckpointChangedError, match="model"):
            checkpoint.load_all()
    assert weightd.stats()["host_resident_bytes"] == 0


@pytest.mark.parametrize("placement", ["sealed", "mapped"])
@pytest.mark.parametrize("change", [os.unlink, lambda path: save_random(path, seed=1)])
def test_an_open_container_outlives_its_path(daemon, tmp_path, change, placement):
    expected = save_random(tmp_path / "model")
    with weightd.open(tmp_path / "model", framework="numpy", placement=placement) as checkpoint:
        change(tmp_path / "model")
        assert_same(checkpoint.load_all(), expected)


@pytest.mark.parametrize("take_over", [False, True])
@pytest.mark.parametrize("hide", [os.unlink, lambda path: os.link(path, f"{path}.link")])
def test_a_change_of_links_does_not_hide_a_rewrite(daemon, tmp_path, hide, take_over):
    save_random(tmp_path / "model")
    with weightd.open(tmp_path / "model", framework="numpy") as checkpoint, ExitStack() as stack:
        if take_over:
            stack.callback(Daemon(daemon.socket, "--takeover").kill)
            daemon.process.wait(20)
        rewrite_with_the_old_times(tmp_path / "model")
        hide(tmp_path / "model")
        with pytest.raises(weightd.CheckpointChangedError):
            checkpoint.load_all()


@pytest.mark.parametrize("change", [rewrite, shrink])
def test_a_segment_that_is_mapped_already_does_not_hide_a_change(daemon, tmp_path, change):
    first, second, third, _ = expected = save_random(tmp_path / "model")
    target = numpy.empty_like(expected[first])
    with weightd.open(tmp_path / "model", framework="numpy", placement="mapped") as checkpoint:
        checkpoint.get(first)
        checkpoint.load_into(first, target)
        checkpoint.load_into(second, target)
        change(tmp_path / "model")
        with pytest.raises(weightd.CheckpointChangedError):
            checkpoint.load_into(third, target)
        with pytest.raises(weightd.CheckpointChangedError):
            checkpoint.get(third)


def test_each_version_of_a_path_gives_its_own_bytes(daemon, tmp_path):
    (tmp_path / "model").touch()
    held = []
    for seed in range(30):
        expected = random_state(1, 64, seed)
        overwrite(tmp_path / "model", save(expected))
        held.append(load(tmp_path / "model"))
        assert_same(held[-1], expected)


def test_a_mapped_writer_cannot_leave_stale_segments(daemon, tmp_path):
    expected = save_random(tmp_path / "model")
    with open(tmp_path / "model", "r+b") as file, mmap.mmap(file.fileno(), 0) as view:
        # Only the first write to a page moves the file's times.
        for value in range(3):
            view[-4:] = numpy.int32(value).tobytes()
            expected["layer.003"][-1] = value
            assert_same(load(tmp_path / "model"), expected)
        resident = weightd.stats()["host_resident_bytes"]
        assert_same(load(tmp_path / "model"), expected)
        assert weightd.stats()["host_resident_bytes"] == resident
        view[-4:] = b"\0\0\0\7"
        expected["layer.003"][-1] = 7 << 24
    assert_same(load(tmp_path / "model"), expected)


def test_loads_that_race_with_a_writer_never_mix_versions(daemon, tmp_path):
    path = tmp_path / "model"
    versions = [save({f"t{i}": numpy.full(MIB, v, "i4") for i in range(12)}) for v in (1, 2)]
    path.write_bytes(versions[0])
    changed = 0
    for round_ in range(20):
        with weightd.open(path, framework="numpy") as checkpoint:
            writer = threading.Timer(round_ / 2000, path.write_bytes, [versions[(round_ + 1) % 2]])
            writer.start()
            try:
                assert all((t == round_ % 2 + 1).all() for t in checkpoint.load_all().values())
            except weightd.CheckpointChangedError:
                changed += 1
            writer.join()
            checkpoint.evict_all()
    assert changed > 0


def test_an_open_waits_for_a_download_to_finish(daemon, tmp_path):
    expected = random_state()
    data = save(expected)
    with open(tmp_path / "model", "wb", buffering=0) as file:
        file.write(data[:MIB])

        def finish():
            time.sleep(0.2)
            file.write(data[MIB:])
            file.close()

        threading.Thread(target=finish).start()
        assert_same(load(tmp_path / "model"), expected)
