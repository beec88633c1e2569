"""What a worker gets, through each framework and entry point, beside the reference reader."""

import json
import mmap
import os
import struct
import subprocess

import numpy
import pytest
import safetensors
import safetensors.numpy
import safetensors.torch
import torch
from huggingface_hub import export_entries_as_dduf, read_dduf_file

import weightd
from support.checkpoints import MIB, assert_same, save_random

TORCH_DTYPES = [
    *(torch.bool, torch.uint8, torch.int8, torch.int16, torch.uint16, torch.int32, torch.uint32),
    *(torch.int64, torch.uint64, torch.float16, torch.bfloat16, torch.float32, torch.float64),
    *(torch.complex64, torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e4m3fnuz),
    *(torch.float8_e5m2fnuz, torch.float8_e8m0fnu, torch.float4_e2m1fn_x2),
]


def raw(tensor):
    return (
        bytes(tensor.contiguous().reshape(-1).view(torch.uint8).numpy()) if tensor.numel() else b""
    )


@pytest.fixture
def every_dtype(tmp_path):
    torch.manual_seed(0)
    state = {"scalar": torch.tensor(1.5), "empty": torch.zeros(0, 3)}
    for dtype in TORCH_DTYPES:
        high = 2 if dtype is torch.bool else 256
        state[str(dtype)] = torch.randint(high, (3, 5 * dtype.itemsize), dtype=torch.uint8).view(
            dtype
        )
    path = tmp_path / "model.safetensors"
    safetensors.torch.save_file(state, path, {"note": "größe"})
    return path


@pytest.mark.parametrize("placement", ["sealed", "mapped"])
def test_torch_tensors_equal_the_reference(daemon, every_dtype, placement):
    expected = safetensors.torch.load_file(every_dtype)
    actual = weightd.load_file(every_dtype, placement=placement)
    assert sorted(actual) == sorted(expected)
    for name, tensor in expected.items():
        assert (actual[name].dtype, actual[name].shape) == (tensor.dtype, tensor.shape)
        assert raw(actual[name]) == raw(tensor)
        assert placement == "mapped" or actual[name].data_ptr() % 256 == 0


@pytest.mark.parametrize("framework", ["numpy", "jax"])
def test_arrays_have_the_stored_bytes_and_dtypes(daemon, every_dtype, framework):
    expected = safetensors.torch.load_file(every_dtype)
    for name, array in weightd.load_file(every_dtype, framework=framework).items():
        dtype = str(expected[name].dtype).removeprefix("torch.")
        assert array.dtype.name == ("uint8" if "float4" in dtype else dtype)
        assert array.shape == expected[name].shape
        assert numpy.asarray(array).tobytes() == raw(expected[name])


@pytest.mark.parametrize("framework", ["numpy", "jax", "dlpack"])
def test_no_framework_copies(daemon, tmp_path, framework):
    save_random(tmp_path / "model")
    tensor = weightd.load_file(tmp_path / "model", framework=framework)["layer.000"]
    address = numpy.from_dlpack(tensor).ctypes.data
    with open("/proc/self/maps") as maps:
        ranges = [line.split()[0].split("-") for line in maps if "memfd:weightd" in line]
    assert any(int(start, 16) <= address < int(end, 16) for start, end in ranges)


def test_six_bit_floats_come_as_their_bytes(daemon, tmp_path):
    header = json.dumps({"t": {"dtype": "F6_E2M3", "shape": [2, 4], "data_offsets": [0, 6]}})
    (tmp_path / "model").write_bytes(struct.pack("<Q", len(header)) + header.encode() + b"abcdef")
    with weightd.open(tmp_path / "model") as checkpoint:
        assert checkpoint.entry("t") == ("t", "F6_E2M3", (2, 4), 6, None)
        assert checkpoint["t"].tolist() == [list(b"abc"), list(b"def")]


def test_safe_open_answers_as_the_reference_does(daemon, every_dtype):
    with safetensors.safe_open(every_dtype, "pt") as theirs, weightd.safe_open(every_dtype) as ours:
        assert ours.keys() == theirs.keys()
        assert ours.offset_keys() == theirs.offset_keys()
        assert ours.metadata() == theirs.metadata()
        assert raw(ours.get_tensor("torch.bfloat16")) == raw(theirs.get_tensor("torch.bfloat16"))
        mine, reference = ours.get_slice("torch.int32"), theirs.get_slice("torch.int32")
        assert (mine.get_shape(), mine.get_dtype()) == (
            reference.get_shape(),
            reference.get_dtype(),
        )
        for index in (1, slice(1, None), (slice(None), slice(0, 4, 2)), (..., -1)):
            assert torch.equal(mine[index], reference[index])
        with pytest.raises(KeyError, match="absent"):
            ours.get_slice("absent")


def test_absent_metadata_is_none_as_in_the_reference(daemon, tmp_path):
    save_random(tmp_path / "model")
    assert weightd.safe_open(tmp_path / "model", "np").metadata() is None
    assert weightd.open(tmp_path / "model").metadata == {}


@pytest.mark.parametrize("placement", ["sealed", "mapped"])
def test_a_dduf_file_gives_its_components_and_files(daemon, tmp_path, placement):
    states = {name: save_random(tmp_path / name, seed=len(name)) for name in ("vae", "unet")}
    entries = [("model_index.json", json.dumps(dict.fromkeys(states, ("a", "b"))).encode())]
    for name in states:
        entries += [(f"{name}/config.json", b"{}"), (f"{name}/model.safetensors", tmp_path / name)]
    export_entries_as_dduf(tmp_path / "model.dduf", entries)

    with weightd.open(
        tmp_path / "model.dduf", framework="numpy", placement=placement
    ) as checkpoint:
        expected = {
            f"{part}/{name}": t for part, state in states.items() for name, t in state.items()
        }
        assert_same(checkpoint.load_all(), expected)
        files = checkpoint.files
    reference = read_dduf_file(tmp_path / "model.dduf")
    assert list(files) == list(reference)
    for name, entry in reference.items():
        assert (files[name].offset, files[name].length) == (entry.offset, entry.length)
        with files[name].as_mmap() as ours, entry.as_mmap() as theirs:
            assert ours == theirs
    assert files["vae/config.json"].read_text() == "{}"


def test_a_folder_lists_its_files(daemon, tmp_path):
    save_random(tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text('{"a": 1}', encoding="utf-8-sig")
    files = weightd.open(tmp_path).files
    assert sorted(files) == ["config.json", "model.safetensors"]
    assert json.loads(files["config.json"].read_text()) == {"a": 1}


def test_mapped_serves_the_file_itself(daemon, tmp_path):
    expected = save_random(tmp_path / "model")
    assert_same(weightd.load_file(tmp_path / "model", framework="np", placement="mapped"), expected)
    assert weightd.stats()["host_resident_bytes"] == 0


def test_a_manifest_of_many_pages_arrives_whole(daemon, tmp_path):
    state = {f"{'n' * 200}.{index}": numpy.array([index]) for index in range(25_000)}
    safetensors.numpy.save_file(state, tmp_path / "model")
    assert_same(weightd.load_file(tmp_path / "model", framework="numpy"), state)


def test_a_cold_file_leaves_no_copy_in_the_page_cache(daemon, tmp_path):
    expected = save_random(tmp_path / "model", 8, 4 * MIB + 12)
    make_cold(tmp_path / "model")
    assert_same(weightd.load_file(tmp_path / "model", framework="numpy"), expected)
    assert cached_bytes(tmp_path / "model") < 4 * MIB


def test_opening_a_cold_file_mapped_reads_only_its_header(daemon, tmp_path):
    state = {f"{'n' * 200}.{index}": numpy.zeros(512) for index in range(2000)}
    safetensors.numpy.save_file(state, tmp_path / "model")
    with open(tmp_path / "model", "rb") as file:
        header_bytes = int.from_bytes(file.read(8), "little")
    make_cold(tmp_path / "model")
    weightd.open(tmp_path / "model", framework="numpy", placement="mapped")
    assert cached_bytes(tmp_path / "model") <= header_bytes + 2 * mmap.PAGESIZE


def make_cold(path):
    with open(path, "rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    if cached_bytes(path) != 0:
        pytest.skip("this file system keeps files in memory")


def cached_bytes(path):
    command = ["fincore", "--bytes", "--noheadings", "--output", "RES", path]
    return int(subprocess.check_output(command))


def test_a_path_need_not_be_utf8(daemon, tmp_path):
    expected = save_random(tmp_path / "model")
    path = os.fsencode(tmp_path) + b"/\xff\x1b[2J"
    os.rename(tmp_path / "model", path)
    assert_same(weightd.load_file(path, framework="numpy"), expected)
    assert "\x1b" not in daemon.ctl("ps").stdout + daemon.ctl("ps", "--json").stdout + daemon.log()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"device": "tpu"}, "not a device"),
        ({"device": -1}, "not a device"),
        ({"framework": "tf"}, "not a framework"),
        ({"placement": "shared"}, "not a placement"),
        ({"framework": "numpy", "device": "cuda"}, "on the host"),
    ],
)
def test_a_bad_argument_is_a_value_error(tmp_path, options, words):
    with pytest.raises(ValueError, match=words):
        weightd.open(tmp_path, **options)


def test_what_is_no_checkpoint_gets_its_own_error_and_harms_nothing(daemon, tmp_path):
    expected = save_random(tmp_path / "model")
    (tmp_path / "short").write_bytes((tmp_path / "model").read_bytes()[:-1])
    os.mkfifo(tmp_path / "fifo")
    for path, error, words in [
        (tmp_path / "absent", FileNotFoundError, "absent"),
        ("absent", FileNotFoundError, "absent"),
        (tmp_path / "short", weightd.CorruptCheckpointError, "truncated"),
        (tmp_path / "fifo", ValueError, "FIFO"),
        ("/dev/zero", ValueError, "device"),
    ]:
        with pytest.raises(error, match=words):
            weightd.open(path)
    assert_same(weightd.load_file(tmp_path / "model", framework="numpy"), expected)
