"""Loading, with huggingface_hub as the oracle."""

import copy
import os
import random
from pathlib import Path

import huggingface_hub as reference
import pytest
import safetensors.torch
import torch
from hub.helpers import fingerprint, random_state_dict, read_safetensors
from torch import nn

import weightd
from weightd import hub

pytestmark = pytest.mark.usefixtures("daemon")


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(50, 8)
        self.head = nn.Linear(8, 50)
        self.head.weight = self.embed.weight
        self.norm = nn.BatchNorm1d(8)
        self.conv = nn.Conv2d(2, 3, 2).to(memory_format=torch.channels_last)
        self.fused = nn.Parameter(torch.randn(6, 4))
        self.part = nn.Parameter(self.fused.data[2:])
        self.register_buffer("column", self.fused.data[:, 1], persistent=False)
        self.rows = [self.fused.data[0]]


def is_shared(tensor):
    """Whether the tensor lies in the daemon's memory."""
    for line in Path("/proc/self/maps").read_text().splitlines():
        start, end = (int(address, 16) for address in line.split()[0].split("-"))
        if start <= tensor.data_ptr() < end:
            return "memfd:" in line
    return False


def outcome(load, model, *arguments, **options):
    try:
        keys = load(model, *arguments, **options)
    except RuntimeError:
        return RuntimeError
    return sorted(keys.missing_keys), sorted(keys.unexpected_keys), fingerprint(model.state_dict())


@pytest.mark.parametrize("seed", range(24))
def test_a_model_loads_as_with_the_reference_whoever_saved_it(tmp_path, seed):
    rng = random.Random(seed)
    state = Net().state_dict()
    if rng.random() < 0.5:
        del state["head.bias"]
    if rng.random() < 0.5:
        state["extra"] = torch.ones(2)
    state["conv.bias"] = state["conv.bias"].half()
    safe = rng.random() < 0.6
    pattern = rng.choice([None, "x{suffix}" + (".safetensors" if safe else ".bin")])
    rng.choice([hub, reference]).save_torch_state_dict(
        state,
        tmp_path,
        max_shard_size=rng.choice([100, 2000, "1GB"]),
        safe_serialization=safe,
        filename_pattern=pattern,
    )
    options = {"safe": safe, "strict": rng.random() < 0.3, "filename_pattern": pattern}
    outcomes = []
    for module in (hub, reference):
        torch.manual_seed(seed)
        outcomes.append(outcome(module.load_torch_model, Net(), tmp_path, **options))
    assert outcomes[0] == outcomes[1]


@pytest.mark.parametrize("seed", range(10))
def test_a_file_loads_as_with_the_reference(tmp_path, seed):
    reference.save_torch_state_dict(random_state_dict(seed), tmp_path)
    torch.save(random_state_dict(seed), tmp_path / "pickled.bin")
    for file in tmp_path.iterdir():
        options = {"safe": file.suffix == ".safetensors", "map_location": [None, "cpu"][seed % 2]}
        assert fingerprint(hub.load_state_dict_from_file(file, **options)) == fingerprint(
            reference.load_state_dict_from_file(file, **options)
        )


@pytest.mark.parametrize("zipped", [True, False])
def test_a_write_shows_in_the_same_views_as_with_the_reference(tmp_path, zipped):
    base, line, tied = torch.randn(6, 4), torch.arange(20, dtype=torch.int16), torch.ones(3)
    saved = {
        **{"base": base, "same": base, "rows": base[2:], "column": base[:, 1], "turned": base.T},
        **{"scalar": base[1, 1], "empty": base[6:], "expanded": base[0].expand(3, 4)},
        **{"left": line[2:8], "middle": line[6:12], "right": line[11:15:2], "apart": line[16:]},
        **{"tied": tied, "too": tied.detach()},
    }
    torch.save(saved, file := tmp_path / "views.bin", _use_new_zipfile_serialization=zipped)
    ours = hub.load_state_dict_from_file(file, safe=False)
    theirs = reference.load_state_dict_from_file(file, safe=False, weights_only=zipped)
    assert all(is_shared(ours[name]) for name in ("apart", "tied"))
    for name in [name for name in saved if name != "expanded"]:
        ours[name] += 1
        theirs[name] += 1
        assert fingerprint(ours) == fingerprint(theirs), name
    assert fingerprint(hub.load_state_dict_from_file(file, safe=False)) == fingerprint(saved)


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_binds_shared_memory_and_keeps_parameters_ties_and_views(tmp_path, mode):
    saved, model = Net(), Net()
    hub.save_torch_model(saved, tmp_path, max_shard_size=500)
    parameters = list(model.parameters())
    optimizer = torch.optim.SGD(parameters, lr=1)
    with mode():
        hub.load_torch_model(model, tmp_path)

    assert fingerprint(model.state_dict()) == fingerprint(saved.state_dict())
    assert all(old is new for old, new in zip(parameters, model.parameters(), strict=True))
    assert [name for name, t in model.state_dict().items() if not is_shared(t)] == ["conv.weight"]
    assert model.conv.weight.is_contiguous(memory_format=torch.channels_last)

    (model.fused.sum() + model.head(model.embed(torch.tensor([1]))).sum()).backward()
    optimizer.step()
    assert torch.equal(model.fused, saved.fused - 1)
    assert torch.equal(model.part, model.fused[2:])
    assert torch.equal(model.column, model.fused[:, 1])
    assert torch.equal(model.rows[0], model.fused[0])

    again = Net()
    hub.load_torch_model(again, tmp_path)
    assert fingerprint(again.state_dict()) == fingerprint(saved.state_dict())


def test_names_that_are_tied_only_in_the_file_stay_apart(tmp_path):
    torch.save(dict.fromkeys(["weight", "bias"], torch.ones(4)), tmp_path / "tied.bin")
    model = nn.LayerNorm(4)
    hub.load_torch_model(model, tmp_path, safe=False, strict=True)
    model.weight.data += 1
    assert (model.weight.tolist(), model.bias.tolist()) == ([2] * 4, [1] * 4)


def test_a_model_that_is_tied_otherwise_than_the_file_loads_as_with_the_reference(tmp_path):
    tied = torch.ones(4)
    torch.save({"a": tied, "b": torch.zeros(4), "c": tied}, tmp_path / "m.bin")
    for module in (reference, hub):
        model = nn.ParameterDict({name: torch.rand(4) for name in "abc"})
        model["b"] = model["a"]
        module.load_torch_model(model, tmp_path, safe=False)
        assert [model[name].sum() for name in "abc"] == [0, 0, 4]


def test_a_tie_in_both_the_file_and_the_model_stays_shared(tmp_path):
    torch.save(Net().state_dict(), tmp_path / "m.bin")
    hub.load_torch_model(model := Net(), tmp_path, safe=False)
    assert is_shared(model.head.weight)


@pytest.mark.parametrize("view", [torch.detach, torch.t, lambda weight: weight.detach().numpy()])
def test_a_view_held_outside_the_model_sees_the_loaded_values(tmp_path, view):
    saved, model = nn.Linear(3, 3), nn.Linear(3, 3)
    hub.save_torch_model(saved, tmp_path)
    held = view(model.weight)
    hub.load_torch_model(model, tmp_path)
    assert held.tolist() == view(saved.weight).tolist()
    assert is_shared(model.bias)


@pytest.mark.parametrize("kind", ["safetensors", "pickle", "strided"])
def test_a_checkpoint_over_the_daemons_budget_loads(tmp_path, start_daemon, kind):
    def layers():
        return nn.Sequential(*(nn.Linear(1024, 1024, bias=False) for _ in range(8)))

    start_daemon("--host-budget", "24MiB")
    state = layers().state_dict()
    safe, file = kind == "safetensors", tmp_path / "weights"
    if kind == "strided":
        state = {name: tensor.T for name, tensor in state.items()}
    (safetensors.torch.save_file if safe else torch.save)(state, file)
    with pytest.raises(weightd.OutOfMemoryError):
        weightd.load_file(file)

    hub.load_torch_model(model := layers(), file, safe=safe, strict=True)
    loaded = hub.load_state_dict_from_file(file, safe=safe)
    assert fingerprint(loaded) == fingerprint(state)
    with file.open("r+b") as overwritten:
        overwritten.write(bytes(file.stat().st_size))
    assert fingerprint(model.state_dict()) == fingerprint(state)
    assert safe or fingerprint(loaded) == fingerprint(state)


def test_ties_stay_in_a_pickle_that_passes_through_the_daemon_in_parts(tmp_path, start_daemon):
    start_daemon("--host-budget", "24MiB")
    state = {str(number): torch.zeros(1024, 1024).T for number in range(8)}
    torch.save({**state, "tied": state["0"]}, tmp_path / "m.bin")
    loaded = hub.load_state_dict_from_file(tmp_path / "m.bin", safe=False)
    loaded["0"] += 1
    assert (loaded["tied"].min(), loaded["1"].max()) == (1, 0)


def test_hooks_see_the_state_dict_first(tmp_path):
    def swap(module, state, *_):
        state["weight"], state["bias"] = state["bias"], 2 * state["weight"]

    hub.save_torch_state_dict({"weight": torch.ones(2), "bias": torch.full([2], 5.0)}, tmp_path)
    model = nn.LayerNorm(2)
    model.register_load_state_dict_pre_hook(swap)
    hub.load_torch_model(model, tmp_path)
    assert (model.weight.tolist(), model.bias.tolist()) == ([5, 5], [2, 2])


def test_memory_shared_with_other_processes_stays_so(tmp_path):
    saved, model = nn.Linear(2, 2), nn.Linear(2, 2).share_memory()
    hub.save_torch_model(saved, tmp_path)
    hub.load_torch_model(model, tmp_path)
    assert model.weight.is_shared()
    assert torch.equal(model.weight, saved.weight)


def test_a_wrong_shape_is_torchs_error(tmp_path):
    hub.save_torch_model(nn.Linear(2, 3, bias=False), tmp_path)
    with pytest.raises(RuntimeError, match="size mismatch"):
        hub.load_torch_model(nn.Linear(3, 2, bias=False), tmp_path)


@pytest.mark.parametrize("limit", [300, "1GB"])
def test_saving_over_the_files_that_the_tensors_came_from(tmp_path, limit):
    hub.save_torch_model(nn.Linear(20, 20), tmp_path, max_shard_size=limit)
    model = nn.Linear(20, 20)
    hub.load_torch_model(model, tmp_path)
    mapped = read_safetensors(*tmp_path.glob("*.safetensors"))
    old = fingerprint(mapped)
    model.bias.data += 1
    new = copy.deepcopy(model.state_dict())

    hub.save_torch_model(model, tmp_path, max_shard_size=limit)
    assert fingerprint(model.state_dict()) == fingerprint(new)
    assert fingerprint(mapped) == old
    hub.load_torch_model(fresh := nn.Linear(20, 20), tmp_path)
    assert fingerprint(fresh.state_dict()) == fingerprint(new)


def test_pickled_code_never_runs(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"state_dict": {"a": torch.ones(2)}, "x": MakesAFolder()}, tmp_path / "m.bin")
    loaded = hub.load_state_dict_from_file(tmp_path / "m.bin", weights_only=False, safe=False)
    assert list(loaded) == ["state_dict.a"]
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("path", "options", "error"),
    [
        ("absent", {}, FileNotFoundError),
        ("empty", {}, ValueError),
        (".", {}, ValueError),
        (".", {"filename_pattern": "p{suffix}.bin"}, ValueError),
        ("p.bin", {}, ValueError),
        ("short.safetensors", {}, ValueError),
        ("flax.safetensors", {}, OSError),
    ],
)
@pytest.mark.parametrize("module", [hub, reference])
def test_refuses_what_the_reference_refuses(tmp_path, module, path, options, error):
    model = nn.Linear(2, 2)
    (tmp_path / "empty").mkdir()
    torch.save(model.state_dict(), tmp_path / "p.bin")
    flax = safetensors.torch.save(model.state_dict(), {"format": "flax"})
    (tmp_path / "flax.safetensors").write_bytes(flax)
    (tmp_path / "short.safetensors").write_bytes(flax[:-1])
    with pytest.raises(error):
        module.load_torch_model(model, tmp_path / path, **options)


def test_one_shard_of_several_is_not_taken_for_the_model(tmp_path):
    hub.save_torch_model(nn.Linear(2, 2), tmp_path, max_shard_size=1)
    (tmp_path / "model-00002-of-00002.safetensors").unlink()
    with pytest.raises(FileNotFoundError, match="00002-of-00002"):
        hub.load_torch_model(nn.Linear(2, 2), tmp_path)
    (tmp_path / "model.safetensors.index.json").unlink()
    with pytest.raises(weightd.CorruptCheckpointError, match="incomplete"):
        hub.load_torch_model(nn.Linear(2, 2), tmp_path)
