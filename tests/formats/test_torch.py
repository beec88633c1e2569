import argparse
import collections
import os
import pickle
import zipfile

import numpy as np
import pytest
import torch

import weightd
from support.oracles import (
    DTYPES,
    assert_same,
    flatten,
    random_tensor,
    read_torch,
    read_zip,
    write_zip,
)

WEIGHT = torch.arange(12.0).reshape(3, 4)


@pytest.fixture(params=["zip", "deflated", "legacy"])
def save(request, tmp_path):
    def save(saved, **options):
        path = tmp_path / "saved.pt"
        torch.save(saved, path, _use_new_zipfile_serialization=request.param != "legacy", **options)
        if request.param == "deflated":
            write_zip(path, read_zip(path), zipfile.ZIP_DEFLATED)
        return path

    return save


class Callback:
    """Unpickling it would make the folder `trace`."""

    def __init__(self, trace, **state):
        self.trace, self.state = str(trace), state

    def __reduce__(self):
        return os.mkdir, (self.trace,), self.state


class Tagged(torch.Tensor):
    pass


@pytest.mark.parametrize("protocol", [1, 2, 3, 4, 5])
def test_every_protocol_and_container_loads_flattened(save, protocol):
    saved = {
        "model": torch.nn.BatchNorm1d(2).state_dict(),
        "state": collections.defaultdict(dict, {0: {"step": torch.tensor(3)}, 2**40: WEIGHT}),
        "layers": [torch.nn.Parameter(WEIGHT + 1), (None, WEIGHT.as_subclass(Tagged))],
        "odd keys é": {None: WEIGHT, True: WEIGHT, 0.5: WEIGHT, -7: WEIGHT},
        "plain": [2**100, b"bytes", bytearray(3), {1, 2}, frozenset(), torch.Size([1]), 1j],
        "epoch": 7,
        "loss": -0.25,
        "note": 'a "quote"',
        "done": False,
    }
    with weightd.open(save(saved, pickle_protocol=protocol)) as checkpoint:
        assert checkpoint.names() == list(flatten(saved))
        assert_same(checkpoint.load_all(), flatten(saved))
        assert checkpoint.metadata == {key: saved[key] for key in ["epoch", "loss", "note", "done"]}


def test_every_dtype_loads(save):
    saved = {str(dtype): random_tensor(dtype, (3, 5))[1:].t() for dtype in DTYPES}
    saved["pairs"] = random_tensor(torch.uint8, (3, 5)).view(torch.float4_e2m1fn_x2)
    loaded = weightd.load_file(save(saved))
    assert loaded["pairs"].dtype == torch.float4_e2m1fn_x2
    for state in saved, loaded:
        state["pairs"] = state["pairs"].view(torch.uint8)
    assert_same(loaded, saved)


@pytest.mark.parametrize("placement", ["sealed", "mapped"])
def test_views_keep_their_values(save, placement):
    base = torch.randn(4, 6, 5, 7)
    large = torch.randn(1500, 2000)
    saved = {
        "channels_last": base.contiguous(memory_format=torch.channels_last),
        "transposed": base[1, 2].t(),
        "offset": base[2:],
        "stepped": base[:, ::2, 1:, 3],
        "expanded": base[0, 0, :, :1].expand(3, 5, 4),
        "overlapping": base.flatten().unfold(0, 8, 3),
        "scalar": base[3, 5, 4, 6],
        "empty": base[4:],
        "large": large[100:],
        "large_transposed": large.t(),
    }
    assert_same(weightd.load_file(save(saved), placement=placement), saved)


def test_tied_weights_stay_one_tensor_and_other_views_do_not(save):
    path = save({"embed": WEIGHT, "head": WEIGHT.detach(), "flat": WEIGHT.view(12)})
    with weightd.open(path) as checkpoint:
        assert checkpoint["embed"].data_ptr() == checkpoint["head"].data_ptr()
        assert checkpoint["flat"].shape == (12,)
        assert checkpoint.total_bytes() == 2 * WEIGHT.nbytes


def test_a_lone_tensor_and_an_empty_dictionary_load(save):
    assert_same(weightd.load_file(save(WEIGHT)), {"tensor": WEIGHT})
    assert weightd.load_file(save({})) == {}


def test_callbacks_beside_a_state_dict_are_skipped_and_never_run(save, tmp_path):
    trace = tmp_path / "trace"
    saved = {"state_dict": {"w": WEIGHT}, "callbacks": {Callback: {"best": WEIGHT[0, 1]}}}
    expected = {"state_dict.w": WEIGHT, "callbacks.Callback.best": WEIGHT[0, 1]}
    assert_same(weightd.load_file(save({**saved, "hook": Callback(trace, n=1)})), expected)
    with pytest.warns(UserWarning, match=r"hook\.score"):
        loaded = weightd.load_file(save({**saved, "hook": Callback(trace, score=torch.ones(1))}))
    assert_same(loaded, expected)
    assert not trace.exists()


@pytest.mark.parametrize("protocol", [2, 5])
def test_numpy_arrays_are_never_dropped_in_silence(save, protocol):
    def load(saved):
        return weightd.load_file(save(saved, pickle_protocol=protocol))

    with pytest.raises(weightd.CorruptCheckpointError, match=r"model\.bias.*NumPy"):
        load({"model": {"bias": np.ones(3)}})
    with pytest.raises(weightd.Error, match=r"state_dict\.bias.*NumPy"):
        load({"state_dict": {"w": WEIGHT, "bias": np.ones(3)}})
    with pytest.warns(UserWarning, match=r"rng\.1"):
        loaded = load({"w": WEIGHT, "rng": ("MT19937", np.arange(4)), "loss": np.float32(1)})
    assert_same(loaded, {"w": WEIGHT})


def test_a_key_without_text_is_not_taken_for_another(save):
    saved = {np.int64(1): WEIGHT, np.int64(0): WEIGHT + 1, "1": WEIGHT + 2}
    assert_same(weightd.load_file(save(saved)), {"#0": WEIGHT, "#1": WEIGHT + 1, "1": WEIGHT + 2})


def tagged_parameter():
    parameter = torch.nn.Parameter(WEIGHT.clone())
    parameter.scale = torch.ones(1)
    return parameter


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize(
    ("make", "name", "words"),
    [
        (WEIGHT.to_sparse, "odd", "sparse"),
        (WEIGHT.to_sparse_csr, "odd", "sparse"),
        (lambda: torch.quantize_per_tensor(WEIGHT, 0.5, 0, torch.qint8), "odd", "quantized"),
        (lambda: WEIGHT.to("meta"), "odd", "meta"),
        (lambda: WEIGHT.to(torch.complex128), "odd", "complex128"),
        (lambda: WEIGHT.to(torch.complex64).conj(), "odd", "conjugate"),
        (lambda: torch.ones(1).untyped_storage(), "odd", "bare storage"),
        (lambda: argparse.Namespace(inner=[torch.ones(1)]), "odd.inner.0", "Namespace"),
        (lambda: torch.nn.Linear(1, 1, bias=False), "odd._parameters.weight", "whole model"),
        (tagged_parameter, "odd.scale", "attribute"),
    ],
)
def test_what_cannot_be_served_is_reported_by_name(save, make, name, words):
    with weightd.open(save({"fine": WEIGHT, "odd": make()})) as checkpoint:
        assert list(checkpoint.unserved) == [name]
        assert torch.equal(checkpoint["fine"], WEIGHT)
        for load in checkpoint.load_all, lambda: checkpoint[name]:
            with pytest.raises(weightd.Error, match=f"{name}.*{words}"):
                load()


class Attributes(dict):
    def __init__(self, **items):
        super().__init__(items)
        self.__dict__ = self


def test_a_tensor_is_served_or_reported_under_each_of_its_names(save):
    holder, plain = argparse.Namespace(w=WEIGHT), {"w": WEIGHT}
    items = {
        "w": WEIGHT,
        "plain": plain,
        "a": holder,
        "b": holder,
        "list": [holder],
        "outer": argparse.Namespace(plain=plain, w=WEIGHT),
        "both": Attributes(w=WEIGHT),
        "p": (parameter := tagged_parameter()),
        "q": parameter,
    }
    hidden = ["a.w", "b.w", "both.w", "list.0.w", "outer.plain.w", "outer.w", "p.scale", "q.scale"]
    for saved in items, dict(reversed(items.items())):
        with weightd.open(save(saved)) as checkpoint:
            assert sorted(checkpoint) == ["p", "plain.w", "q", "w"]
            assert sorted(checkpoint.unserved) == hidden


def test_a_state_dict_is_incomplete_without_a_tensor_first_seen_beside_it(save):
    holder = argparse.Namespace(w=torch.ones(1))
    with pytest.raises(weightd.Error, match=r"state_dict\.inner\.w"):
        weightd.load_file(save({"hook": holder, "state_dict": {"w": WEIGHT, "inner": holder}}))


def test_objects_that_all_refer_to_one_another_leave_a_state_dict_loadable(save):
    hooks = [argparse.Namespace(w=WEIGHT) for _ in range(30)]
    for hook in hooks:
        hook.others = list(hooks)
    with pytest.warns(UserWarning, match=r"hooks\.29"):
        loaded = weightd.load_file(save({"state_dict": {"w": WEIGHT}, "hooks": hooks}))
    assert_same(loaded, {"state_dict.w": WEIGHT})


@pytest.mark.parametrize("protocol", [1, 2, 4])
def test_a_whole_model_says_how_to_export_it(save, protocol):
    path = save(torch.nn.Sequential(torch.nn.Linear(2, 2)), pickle_protocol=protocol)
    with pytest.raises(
        weightd.CorruptCheckpointError, match=r"whole model.*Sequential.*state_dict"
    ):
        weightd.open(path)


def test_torchscript_says_how_to_export_it(tmp_path):
    # torch can no longer write one. This member is how torch.load knows it.
    torch.save({"w": WEIGHT}, tmp_path / "traced.pt")
    with zipfile.ZipFile(tmp_path / "traced.pt", "a") as archive:
        archive.writestr("traced/constants.pkl", pickle.dumps((), 2))
    with pytest.raises(weightd.CorruptCheckpointError, match=r"TorchScript.*state_dict"):
        weightd.open(tmp_path / "traced.pt")


def test_a_plain_pickle_says_what_it_is(tmp_path):
    (tmp_path / "plain.pt").write_bytes(pickle.dumps({"w": WEIGHT}))
    with pytest.raises(weightd.CorruptCheckpointError, match=r"plain.*torch\.save"):
        weightd.open(tmp_path / "plain.pt")


def test_keys_that_flatten_to_one_name_are_refused(save):
    with pytest.raises(weightd.CorruptCheckpointError, match=r"a\.b.*duplicate"):
        weightd.open(save({"a.b": WEIGHT, "a": {"b": WEIGHT + 1}}))


@pytest.fixture
def members(tmp_path):
    torch.save({"w": WEIGHT}, tmp_path / "root.pt")
    return read_zip(tmp_path / "root.pt")


def test_any_root_folder_order_and_device_loads(members, tmp_path):
    members["root/data.pkl"] = members["root/data.pkl"].replace(b"\3\0\0\0cpu", b"\6\0\0\0cuda:0")
    del members["root/byteorder"]
    renamed = {name.replace("root/", "é x/"): members[name] for name in reversed(members)}
    path = write_zip(tmp_path / "again.bin", renamed)
    assert b"cuda:0" in path.read_bytes()
    assert_same(weightd.load_file(path), read_torch(path))


@pytest.mark.parametrize(
    ("change", "compression", "words"),
    [
        ({"root/byteorder": b"big"}, zipfile.ZIP_STORED, "little-endian"),
        ({"root/data/0": b"short"}, zipfile.ZIP_STORED, "missing or truncated"),
        ({"root/data.pkl": b"\x80\x02}"}, zipfile.ZIP_DEFLATED, "truncated"),
        ({}, zipfile.ZIP_BZIP2, "compression"),
    ],
)
def test_a_damaged_archive_names_its_fault(members, tmp_path, change, compression, words):
    with pytest.raises(weightd.CorruptCheckpointError, match=words):
        weightd.open(write_zip(tmp_path / "bad.pt", members | change, compression))


def test_a_zip_bomb_is_refused_from_its_directory(members, tmp_path):
    path = tmp_path / "bomb.pt"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
        archive.getinfo("root/data/0").file_size = 1 << 40
    with pytest.raises(weightd.CorruptCheckpointError, match=r"limit of .* inflated"):
        weightd.open(path)


def test_views_that_inflate_a_storage_over_and_over_are_refused(tmp_path):
    def load(views):
        torch.save(views, path := tmp_path / "views.pt")
        return weightd.load_file(write_zip(path, read_zip(path), zipfile.ZIP_DEFLATED))

    views = torch.zeros(1 << 20)[-1000:].split(1)
    assert len(load(views)) == 1000
    with pytest.raises(weightd.CorruptCheckpointError, match=r"limit of .* inflated"):
        load(views[::-1])


def test_more_entries_than_a_plain_zip_can_count(members, tmp_path):
    padding = {f"root/unused/{number}": b"" for number in range(66_000)}
    path = write_zip(tmp_path / "many.pt", padding | members)
    assert_same(weightd.load_file(path), {"w": WEIGHT})


def test_two_archives_in_one_file_are_refused(tmp_path):
    with open(tmp_path / "twice.pt", "wb") as file:
        torch.save({"w": WEIGHT}, file)
        torch.save({"w": WEIGHT + 1}, file)
    with pytest.raises(weightd.CorruptCheckpointError, match="damaged zip"):
        weightd.open(tmp_path / "twice.pt")
