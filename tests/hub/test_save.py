"""Splitting and saving, with huggingface_hub as the oracle."""

import dataclasses
import inspect
import io
import os
import random
import subprocess
import sys

import huggingface_hub as reference
import pytest
import safetensors.torch
import torch
from hub.helpers import (
    files_in,
    fingerprint,
    metadata_of,
    new_folders,
    random_state_dict,
    read_safetensors,
    write_files,
)
from torch.testing._internal.two_tensor import TwoTensor

from weightd import hub

PATTERNS = [None, "w{suffix}.safetensors", "m.fp16{suffix}.safetensors", "{suffix}+(é).st"]
LIMITS = [0, 1, 64, 500, 4000, 2e4, "1.001KB", " 0.03 mb ", "5GB"]


@pytest.mark.parametrize("name", [name for name in hub.__all__ if name.islower()])
def test_a_function_has_the_references_parameters_and_defaults(name):
    def parameters(module):
        return [
            (each.name, each.kind, "a function" if each.name == "get_storage_id" else each.default)
            for each in inspect.signature(getattr(module, name)).parameters.values()
        ]

    assert parameters(hub) == parameters(reference)


def test_importing_needs_no_framework():
    code = "import sys, weightd.hub; assert not {'torch', 'huggingface_hub'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def ordered(split):
    return repr(dataclasses.asdict(split))


def test_splitting_anything_gives_the_references_shards():
    for seed in range(500):
        rng = random.Random(seed)
        items = {
            f"t{n}": "text" if rng.random() < 0.05 else (rng.randint(0, 9), rng.randint(0, 40))
            for n in range(rng.randint(0, 12))
        }
        arguments = {
            "get_storage_id": lambda item: item[0] or None,
            "get_storage_size": lambda item: item[1],
            "filename_pattern": rng.choice(["a{suffix}.b", "{suffix}{suffix}", "fixed"]),
            "max_shard_size": rng.randint(-1, 60),
        }
        assert ordered(hub.split_state_dict_into_shards_factory(items, **arguments)) == ordered(
            reference.split_state_dict_into_shards_factory(items, **arguments)
        ), seed


def test_splitting_tensors_gives_the_references_shards():
    for seed in range(100):
        state, limit = random_state_dict(seed), LIMITS[seed % len(LIMITS)]
        assert ordered(hub.split_torch_state_dict_into_shards(state, max_shard_size=limit)) == (
            ordered(reference.split_torch_state_dict_into_shards(state, max_shard_size=limit))
        ), seed


def test_storage_ids_and_sizes_are_the_references():
    whole = torch.zeros(4, 6)
    for tensor in (whole, whole[1:, 2], whole.to("meta"), torch.empty(0), TwoTensor(whole, -whole)):
        assert hub.get_torch_storage_id(tensor) == reference.get_torch_storage_id(tensor)
        assert hub.get_torch_storage_size(tensor) == reference.get_torch_storage_size(tensor)


def describe(folder, pickled):
    """What a reader can tell of each file."""
    described = {}
    for name, content in files_in(folder).items():
        if name.endswith((".json", ".keep")):
            described[name] = content
        elif pickled:
            described[name] = list(fingerprint(torch.load(io.BytesIO(content))).items())
        else:
            tensors = fingerprint(read_safetensors(folder / name))
            described[name] = (metadata_of(folder / name), tensors)
    return described


@pytest.mark.parametrize("seed", range(60))
def test_saving_twice_leaves_the_references_files(tmp_path, seed):
    rng = random.Random(seed)
    ours, theirs = new_folders(tmp_path, "ours", "theirs")
    pattern, pickled = rng.choice(PATTERNS), rng.random() < 0.2
    for folder in (ours, theirs):
        write_files(folder, {"config.json": b"{}", "model.safetensors.keep": b"x"})
    for round_ in range(2):
        state = random_state_dict(2 * seed + round_)
        metadata = rng.choice([{}, {"note": "é\n"}, {"format": "mlx", min(state): "taken"}])
        arguments = {
            "filename_pattern": pattern,
            "max_shard_size": rng.choice(LIMITS),
            "safe_serialization": not pickled,
            "is_main_process": rng.random() < 0.8,
            "shared_tensors_to_discard": rng.sample(sorted(state), len(state) // 2),
        }
        hub.save_torch_state_dict(state, ours, metadata=metadata, **arguments)
        reference.save_torch_state_dict(dict(state), theirs, metadata=dict(metadata), **arguments)
        assert describe(ours, pickled) == describe(theirs, pickled)


def test_a_large_file_has_the_bytes_that_safetensors_writes(tmp_path):
    state = {f"t{n}": torch.randn(700_001 + n).to(d) for n, d in enumerate([torch.half, float] * 2)}
    state["packed"] = torch.arange(6, dtype=torch.uint8).view(2, 3).view(torch.float4_e2m1fn_x2)
    state["scale"] = torch.ones(3, dtype=torch.uint8).view(torch.float8_e8m0fnu)
    hub.save_torch_state_dict(state, tmp_path)
    expected = safetensors.torch.save(state, {"format": "pt"})
    assert files_in(tmp_path) == {"model.safetensors": expected}


def test_a_pattern_may_name_a_subfolder(tmp_path):
    ours, theirs = new_folders(tmp_path, "ours", "theirs")
    for module, folder in ((hub, ours), (reference, theirs)):
        (folder / "sub").mkdir()
        module.save_torch_model(
            torch.nn.LayerNorm(4), folder, filename_pattern="sub/m{suffix}.st", max_shard_size=1
        )
    assert describe(ours, pickled=False) == describe(theirs, pickled=False)


@pytest.mark.parametrize(
    ("state", "arguments", "error"),
    [
        ({"a": torch.zeros(9)[2:]}, {}, RuntimeError),
        (dict(zip("ab", torch.zeros(2, 3), strict=True)), {}, RuntimeError),
        ({"a": torch.zeros(2, 3).T}, {"force_contiguous": False}, ValueError),
        ({"a": torch.zeros(2)}, {"metadata": {"step": 1}}, TypeError),
        ({"a": torch.zeros(2)}, {"max_shard_size": "1KiB"}, ValueError),
        ({"a": torch.zeros(2)}, {"max_shard_size": "manyGB"}, ValueError),
        ({"a": torch.zeros(2)}, {"filename_pattern": "{other}"}, KeyError),
        ({"a": torch.zeros(2, device="meta")}, {}, NotImplementedError),
    ],
)
def test_refuses_what_the_reference_refuses(tmp_path, state, arguments, error):
    with pytest.raises(error):
        hub.save_torch_state_dict(state, tmp_path, **arguments)
    assert not list(tmp_path.iterdir())
    with pytest.raises(error):
        reference.save_torch_state_dict(state, tmp_path, **arguments)


@pytest.mark.parametrize(
    "value", [torch.eye(2).to_sparse(), torch.zeros(2, dtype=torch.complex128), 7, "text"]
)
def test_names_a_value_that_safetensors_cannot_hold(tmp_path, value):
    with pytest.raises(ValueError, match="odd one"):
        hub.save_torch_state_dict({"odd one": value}, tmp_path)


def test_a_missing_folder_is_not_made(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"):
        hub.save_torch_state_dict({"a": torch.zeros(1)}, tmp_path / "absent")


def test_leaves_its_arguments_alone(tmp_path):
    state, metadata = dict.fromkeys("ab", torch.ones(2)), {}
    hub.save_torch_state_dict(state, tmp_path, metadata=metadata)
    assert (list(state), metadata) == (["a", "b"], {})


def test_saves_the_whole_tensor_for_any_views_of_it(tmp_path):
    qkv = torch.randn(3, 4)
    hub.save_torch_state_dict({"q": qkv[0], "v": qkv[2], "qkv": qkv, "t": qkv.T}, tmp_path)
    file = tmp_path / "model.safetensors"
    assert fingerprint(read_safetensors(file)) == fingerprint({"qkv": qkv})
    assert metadata_of(file) == {"format": "pt", "q": "qkv", "t": "qkv", "v": "qkv"}


def test_saves_the_values_of_parameters_and_lazy_conjugates(tmp_path):
    state = {
        "p": torch.nn.Parameter(torch.randn(3)),
        "c": torch.randn(3, dtype=torch.cfloat).conj(),
    }
    hub.save_torch_state_dict(state, tmp_path)
    assert fingerprint(read_safetensors(tmp_path / "model.safetensors")) == fingerprint(state)


@pytest.mark.parametrize("safe", [True, False])
def test_private_weights_stay_private_when_the_number_of_shards_changes(tmp_path, safe):
    state = {name: torch.ones(4) for name in "abcd"}
    hub.save_torch_state_dict(state, tmp_path, safe_serialization=safe)
    (old,) = tmp_path.iterdir()
    old.chmod(0o640)
    group = 4321 if os.geteuid() == 0 else os.getegid()
    os.chown(old, -1, group)
    for limit in 16, 32, "1GB":
        hub.save_torch_state_dict(state, tmp_path, max_shard_size=limit, safe_serialization=safe)
        shards = [file.stat() for file in tmp_path.glob(f"*{old.suffix}")]
        assert {(shard.st_mode & 0o137, shard.st_gid) for shard in shards} == {(0, group)}
