"""Each call of TensorsContainer."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy
import psutil
import pytest
import torch
from safetensors.numpy import save_file

import weightd
from support.checkpoints import MIB, assert_same, save_random
from support.daemon import wait_until

NAMES = ["text.0.bias", "text.0.weight", "text.1.weight", "vision.0.weight"]


@pytest.fixture
def state():
    return {
        name: numpy.full((2, 3), i, "f4") + numpy.arange(3, dtype="f4")
        for i, name in enumerate(NAMES)
    }


@pytest.fixture
def checkpoint(daemon, tmp_path, state):
    save_file(state, tmp_path / "model")
    with weightd.open(tmp_path / "model", framework="numpy") as checkpoint:
        yield checkpoint


@pytest.fixture
def large(start_daemon, tmp_path):
    """A container whose four tensors are a segment each, and its values."""
    daemon = start_daemon("--host-budget", "16MiB")
    expected = save_random(tmp_path / "large", 4, 2 * MIB)
    with weightd.open(tmp_path / "large", framework="numpy") as checkpoint:
        yield checkpoint, expected, daemon


def stat(name):
    return weightd.stats()[name]


def test_questions_read_only_the_header(checkpoint):
    assert checkpoint.names() == checkpoint.keys() == list(checkpoint) == NAMES
    assert checkpoint.size() == len(checkpoint) == 4
    assert checkpoint.contains(NAMES[0])
    assert NAMES[0] in checkpoint
    assert "text" not in checkpoint
    assert 5 not in checkpoint
    assert checkpoint.entry(NAMES[1]) == weightd.Entry(NAMES[1], "F32", (2, 3), 24, None)
    assert checkpoint.entry("text") is None
    assert (checkpoint.entry_bytes(NAMES[1]), checkpoint.total_bytes()) == (24, 96)
    assert stat("source_bytes_read") == 0


@pytest.mark.parametrize("call", ["get", "entry_bytes", "release", "evict", "prefetch"])
def test_an_unknown_name_is_a_key_error(checkpoint, call):
    with pytest.raises(KeyError, match="absent"):
        getattr(checkpoint, call)("absent")


def test_asking_again_gives_the_same_memory_without_the_daemon(daemon, checkpoint, state):
    first = checkpoint.get(NAMES[0])
    daemon.process.send_signal(signal.SIGSTOP)
    assert checkpoint.get(NAMES[0]).ctypes.data == first.ctypes.data
    assert_same(checkpoint.load_all(), state)
    daemon.process.send_signal(signal.SIGCONT)


def test_tensors_outlive_a_closed_container(checkpoint, state):
    tensors = checkpoint.load_all()
    checkpoint.close()
    assert_same(tensors, state)
    assert checkpoint.names() == NAMES
    with pytest.raises(ValueError, match="closed"):
        checkpoint.get(NAMES[0])


def test_release_drops_only_the_containers_handle(large):
    checkpoint, expected, _ = large
    kept = checkpoint.get("layer.000")
    checkpoint.get("layer.001")
    checkpoint.release("layer.000")
    checkpoint.release("layer.001")
    assert (stat("leases"), stat("host_resident_bytes")) == (1, 4 * MIB)
    assert numpy.array_equal(kept, expected["layer.000"])
    assert checkpoint.get("layer.000").ctypes.data == kept.ctypes.data


def test_evict_frees_at_once_what_nobody_holds(large):
    checkpoint, expected, daemon = large
    kept = checkpoint.load_all()["layer.003"]
    checkpoint.evict("layer.000")
    assert stat("host_resident_bytes") == daemon.shared_memory_bytes() == 6 * MIB
    checkpoint.evict_all()
    assert stat("host_resident_bytes") == daemon.shared_memory_bytes() == 2 * MIB
    assert numpy.array_equal(kept, expected["layer.003"])
    assert_same(checkpoint.load_all(), expected)
    assert stat("source_bytes_read") == 14 * MIB


def test_evict_forgets_a_private_write_even_while_a_neighbour_is_held(checkpoint, state):
    neighbour = checkpoint.get(NAMES[1])
    checkpoint.get(NAMES[0])[:] = -1
    checkpoint.evict(NAMES[0])
    assert numpy.array_equal(checkpoint.get(NAMES[0]), state[NAMES[0]])
    assert checkpoint.get(NAMES[1]).ctypes.data == neighbour.ctypes.data


def test_an_evicted_tensor_is_never_remade_from_other_bytes(large, tmp_path):
    checkpoint, _, _ = large
    checkpoint.load_all()
    checkpoint.evict_all()
    os.truncate(tmp_path / "large", 5 * MIB)
    with pytest.raises(weightd.CheckpointChangedError):
        checkpoint.get("layer.000")


def test_prefetch_loads_without_a_lease(large):
    checkpoint, expected, _ = large
    checkpoint.prefetch(["layer.001", "layer.002"], torch.device("cpu"))
    wait_until(lambda: stat("host_resident_bytes") == 4 * MIB)
    assert stat("leases") == 0
    assert numpy.array_equal(checkpoint.get("layer.002"), expected["layer.002"])
    assert stat("source_bytes_read") == 4 * MIB


def test_a_failed_prefetch_surfaces_at_get(large, tmp_path):
    checkpoint, _, _ = large
    os.truncate(tmp_path / "large", MIB)
    checkpoint.prefetch(checkpoint.names())
    with pytest.raises(weightd.CheckpointChangedError):
        checkpoint.get("layer.001")


@pytest.mark.parametrize(
    "target",
    [
        numpy.zeros((2, 3), "f4"),
        numpy.zeros((3, 2), "f4").T,
        numpy.zeros((2, 3), "f4")[::-1],
        torch.zeros(2, 6)[:, ::2],
        torch.nn.Parameter(torch.zeros(2, 3)),
    ],
)
def test_load_into_copies_and_holds_nothing(checkpoint, state, target):
    assert checkpoint.load_into(NAMES[2], target, "cpu") is None
    assert target.tolist() == state[NAMES[2]].tolist()
    assert stat("leases") == 0


def test_load_into_takes_dtypes_that_numpy_borrows(daemon, tmp_path):
    values = numpy.arange(3 * MIB).astype(ml_dtypes.bfloat16)
    save_file({"t": values}, tmp_path / "model")
    target = numpy.empty_like(values)
    weightd.open(tmp_path / "model").load_into("t", target)
    assert target.tobytes() == values.tobytes()


@pytest.mark.parametrize(
    "target",
    [
        numpy.zeros((3, 2), "f4"),
        numpy.zeros((2, 3), "i4"),
        numpy.zeros((2, 3), ">f4"),
        numpy.frombuffer(bytes(24), "f4").reshape(2, 3),
        torch.zeros(3).expand(2, 3),
        torch.zeros(2, 3, device="meta"),
        [[0.0] * 3] * 2,
    ],
)
def test_load_into_refuses_a_target_that_cannot_take_the_tensor(checkpoint, target):
    with pytest.raises(ValueError, match="target|cannot be used"):  # noqa: RUF043
        checkpoint.load_into(NAMES[0], target)


def test_a_subset_moves_its_entries_and_reads_nothing(checkpoint, state):
    text = checkpoint.subset("text.")
    assert (text.names(), checkpoint.names()) == (["0.bias", "0.weight", "1.weight"], NAMES[3:])
    assert len(checkpoint.subset("text.")) == 0
    assert text.entry("0.bias").name == "0.bias"
    layer = text.subset(regex=r"0\.(.*)")
    assert stat("source_bytes_read") == 0
    checkpoint.close()
    assert_same(layer.load_all(), {"bias": state[NAMES[0]], "weight": state[NAMES[1]]})


def test_a_clone_shares_its_tensors(checkpoint):
    clone = checkpoint.subset(regex=r".*\.weight", strip=False, return_clone=True)
    assert (clone.names(), checkpoint.names()) == (NAMES[1:], NAMES)
    assert clone[NAMES[1]].ctypes.data == checkpoint[NAMES[1]].ctypes.data
    assert checkpoint.subset(regex="weight", strip=False).names() == []


@pytest.mark.parametrize(
    ("selection", "words"),
    [
        ({"regex": r".*\.(weight)"}, "both"),
        ({"prefix": NAMES[3]}, "no name"),
        ({"regex": r"(x)?text.*"}, "no name"),
        ({"regex": "("}, "not an RE2 pattern"),
        ({"regex": "text.*"}, "capture group"),
        ({}, "either"),
        ({"prefix": "a", "regex": "(a)"}, "either"),
    ],
)
def test_a_bad_selection_leaves_the_parent_unchanged(checkpoint, selection, words):
    with pytest.raises(ValueError, match=words):
        checkpoint.subset(**selection)
    assert checkpoint.names() == NAMES


def test_load_into_gives_the_stored_values_whatever_was_written(checkpoint, state):
    tensor = checkpoint.get(NAMES[0])
    tensor[:] = -1
    checkpoint.load_into(NAMES[0], tensor)
    assert numpy.array_equal(tensor, state[NAMES[0]])


def test_a_run_of_load_into_calls_asks_the_daemon_twice_a_segment(checkpoint, state):
    copies = {name: numpy.empty_like(array) for name, array in state.items()}
    for name, copy in copies.items():
        checkpoint.load_into(name, copy)
    assert_same(copies, state)
    assert (stat("host_hits") + stat("host_misses"), stat("leases")) == (2, 0)


def test_prefetching_again_after_an_eviction_loads_again(large, tmp_path):
    checkpoint, _, daemon = large
    for _ in range(2):
        checkpoint.prefetch(checkpoint.names())
        wait_until(lambda: stat("host_resident_bytes") == 8 * MIB)
        assert "freed 8.0 MiB" in daemon.ctl("evict", tmp_path / "large").stdout


def test_files_are_never_those_of_a_folder_that_took_its_place(daemon, tmp_path):
    for name in ("current", "next"):
        (tmp_path / name).mkdir()
        save_random(tmp_path / name / "model.safetensors")
    with weightd.open(tmp_path / "current") as checkpoint:
        (tmp_path / "current").rename(tmp_path / "old")
        (tmp_path / "next").rename(tmp_path / "current")
        with pytest.raises(weightd.CheckpointChangedError):
            _ = checkpoint.files


@pytest.fixture
def tied(daemon, tmp_path):
    weight = torch.ones(4)
    torch.save({"embed": weight, "norm": torch.zeros(4), "head": weight}, tmp_path / "tied")
    with weightd.open(tmp_path / "tied") as checkpoint:
        yield checkpoint


@pytest.mark.parametrize("evicted", ["embed", "norm"])
@pytest.mark.parametrize("in_subset", [False, True])
def test_a_tie_survives_an_eviction(tied, evicted, in_subset):
    holder = tied.subset("head", strip=False) if in_subset else tied
    head = holder.get("head")
    tied.evict(evicted)
    assert tied.get("embed").data_ptr() == holder.get("head").data_ptr() == head.data_ptr()


def test_evicting_every_name_of_a_tie_forgets_a_private_write(tied):
    written = tied.load_all()
    written["head"] += 1
    tied.evict("embed")
    tied.evict("head")
    assert tied.get("embed").tolist() == [1] * 4
    assert tied.get("embed").data_ptr() == tied.get("head").data_ptr()


def test_close_closes_the_listed_files(checkpoint, tmp_path):
    assert list(checkpoint.files) == ["model"]
    checkpoint.close()
    assert str(tmp_path / "model") not in [file.path for file in psutil.Process().open_files()]


@pytest.mark.parametrize("call", [lambda c: c.get("layer.000"), lambda c: c.load_all()])
def test_a_call_that_ends_after_close_leaves_no_lease(large, call):
    checkpoint, _, daemon = large
    daemon.process.send_signal(signal.SIGSTOP)
    os.waitpid(daemon.pid, os.WUNTRACED)
    with ThreadPoolExecutor(1) as thread:
        waiting = thread.submit(lambda: len(call(checkpoint)))
        time.sleep(0.3)
        checkpoint.close()
        daemon.process.send_signal(signal.SIGCONT)
        assert waiting.result() > 0
    assert stat("leases") == 0


def test_prefetch_and_evict_need_no_daemon_and_use_a_restarted_one(large):
    checkpoint, _, daemon = large
    daemon.kill()
    checkpoint.prefetch(checkpoint.names())
    checkpoint.evict_all()
    daemon.start()
    checkpoint.prefetch(checkpoint.names())
    wait_until(lambda: stat("host_resident_bytes") == 8 * MIB)
