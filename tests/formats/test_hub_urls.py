import json
import shutil

import huggingface_hub
import pytest
import safetensors.torch
import torch
from huggingface_hub.utils import filter_repo_objects

import weightd
from support.oracles import assert_same


@pytest.mark.parametrize(
    "repo",
    ["openai-community/gpt2", "google-t5/t5-small", "timm/resnet18.a1_in1k", "openai/whisper-tiny"],
)
def test_real_models_equal_the_reference(repo, monkeypatch):
    try:
        huggingface_hub.hf_hub_download(repo, "config.json")
    except OSError:
        pytest.skip("the Hugging Face Hub cannot be reached")
    loaded = weightd.load_file(f"hf://{repo}")
    path = huggingface_hub.hf_hub_download(repo, "model.safetensors", local_files_only=True)
    assert_same(loaded, safetensors.torch.load_file(path))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    assert weightd.open(f"hf://{repo}@main").names() == list(loaded)


def test_only_the_needed_files_are_fetched(tmp_path, monkeypatch):
    remote, snapshot = tmp_path / "remote", tmp_path / "snapshot"
    state = {"a": torch.ones(64), "b": torch.zeros(64)}
    for folder in "unet", "vae", "vae_old":
        (remote / folder).mkdir(parents=True)
        (snapshot / folder).mkdir(parents=True)
        torch.save(state, remote / folder / "pytorch_model.bin")
    huggingface_hub.save_torch_state_dict(state, remote / "unet", max_shard_size=256)
    safetensors.torch.save_file(state, remote / "vae/model.fp16.safetensors")
    torch.save(state, remote / "all.ckpt")
    (remote / "model_index.json").write_text(json.dumps({"unet": ["d", "U"], "vae": ["d", "V"]}))

    def files_in(folder):
        return sorted(str(path.relative_to(folder)) for path in folder.rglob("*.*"))

    def snapshot_download(repo, revision, allow_patterns):
        assert (repo, revision) == ("org/repo", "refs/pr/1")
        for name in filter_repo_objects(files_in(remote), allow_patterns=allow_patterns):
            shutil.copy(remote / name, snapshot / name)
        return snapshot

    monkeypatch.setattr(huggingface_hub, "list_repo_files", lambda *_, **__: files_in(remote))
    monkeypatch.setattr(huggingface_hub, "snapshot_download", snapshot_download)
    assert len(weightd.open("hf://org/repo@refs/pr/1", variant="fp16")) == 4
    assert files_in(snapshot) == [
        "model_index.json",
        "unet/model-00001-of-00002.safetensors",
        "unet/model-00002-of-00002.safetensors",
        "unet/model.safetensors.index.json",
        "vae/model.fp16.safetensors",
    ]
    (remote / "unet/config.json").write_text("{}")
    weightd.open("hf://org/repo@refs/pr/1", variant="fp16", shard=(0, 2, {"...a": 0}))
    assert "unet/config.json" in files_in(snapshot)


def test_a_model_that_is_neither_reachable_nor_cached_is_not_found(tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(FileNotFoundError, match=r"hf://org/repo.*cannot be fetched"):
        weightd.open("hf://org/repo")


@pytest.mark.parametrize("url", ["hf://", "hf://org/repo/file.bin", "hf://org/repo@"])
def test_a_malformed_address_shows_the_right_form(url):
    with pytest.raises(ValueError, match="write hf://org/repo"):
        weightd.open(url)
