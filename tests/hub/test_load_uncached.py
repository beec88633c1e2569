"""A checkpoint that the daemon has no room for, and whose files change."""

import os

import pytest
import torch
from hub.helpers import fingerprint
from torch import nn

import weightd
from weightd import hub


def layers():
    return nn.Sequential(*(nn.Linear(1024, 1024, bias=False) for _ in range(4)))


def overwrite(file):
    with file.open("r+b") as opened:
        opened.seek(-4096, os.SEEK_END)
        opened.write(bytes(4096))


def truncate(file):
    os.truncate(file, 0)


@pytest.fixture(autouse=True)
def _small_daemon(start_daemon):
    start_daemon("--host-budget", "8MiB")


@pytest.mark.parametrize("change", [overwrite, truncate])
@pytest.mark.parametrize("options", [{}, {"max_shard_size": "9MB"}, {"safe_serialization": False}])
def test_a_change_while_a_model_loads_is_an_error(tmp_path, change, options):
    hub.save_torch_model(layers(), tmp_path, **options)
    last = max([*tmp_path.glob("*.safetensors"), *tmp_path.glob("*.bin")])
    model = layers()
    model[3].register_load_state_dict_pre_hook(lambda *_: change(last))
    with pytest.raises(weightd.CheckpointChangedError, match=last.name):
        hub.load_torch_model(model, tmp_path, safe=False)


@pytest.mark.parametrize("change", [overwrite, truncate])
def test_a_loaded_state_dict_does_not_follow_its_file(tmp_path, change):
    hub.save_torch_model(saved := layers(), tmp_path)
    loaded = hub.load_state_dict_from_file(tmp_path / "model.safetensors")
    change(tmp_path / "model.safetensors")
    assert fingerprint(loaded) == fingerprint(saved.state_dict())


def test_a_new_hard_link_while_a_model_loads_is_no_change(tmp_path):
    hub.save_torch_model(saved := layers(), tmp_path)
    model = layers()
    link = (tmp_path / "model.safetensors", tmp_path / "backup")
    model[3].register_load_state_dict_pre_hook(lambda *_: os.link(*link))
    hub.load_torch_model(model, tmp_path)
    assert fingerprint(model.state_dict()) == fingerprint(saved.state_dict())


def test_empty_tensors_and_scalars_load_too(tmp_path):
    state = {**layers().state_dict(), "empty": torch.zeros(0, 2), "scalar": torch.tensor(3)}
    hub.save_torch_state_dict(state, tmp_path)
    loaded = hub.load_state_dict_from_file(tmp_path / "model.safetensors")
    assert fingerprint(loaded) == fingerprint(state)
