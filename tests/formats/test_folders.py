import codecs
import json

import pytest
import safetensors.torch
import torch
from huggingface_hub import save_torch_state_dict

import weightd
from support.oracles import assert_same

STATE = {f"layer.{number}": torch.full((16,), float(number)) for number in range(6)}
HALF = {name: tensor.half() for name, tensor in STATE.items()}


def save_sharded(folder, state=STATE, **options):
    folder.mkdir(parents=True, exist_ok=True)
    save_torch_state_dict(state, folder, max_shard_size=128, **options)
    return sorted(folder.glob("*-of-*"))


@pytest.mark.parametrize("safe", [True, False])
def test_only_indexed_shards_load(tmp_path, safe):
    assert len(save_sharded(tmp_path, safe_serialization=safe)) == 3
    safetensors.torch.save_file({"other": torch.ones(1)}, tmp_path / "consolidated.safetensors")
    safetensors.torch.save_file(HALF, tmp_path / "model-00001-of-00007.safetensors")
    with weightd.open(tmp_path) as checkpoint:
        assert_same(checkpoint.load_all(), STATE)
        assert checkpoint.metadata["total_size"] == 6 * 64


@pytest.mark.parametrize("safe", [True, False])
def test_an_interrupted_download_is_refused(tmp_path, safe):
    lost = save_sharded(tmp_path, safe_serialization=safe)[1]
    lost.unlink()
    with pytest.raises(FileNotFoundError, match=lost.name):
        weightd.open(tmp_path)
    lost.symlink_to("blob-that-never-came")
    with pytest.raises(FileNotFoundError, match=lost.name):
        weightd.open(tmp_path)
    next(tmp_path.glob("*.index.json")).unlink()
    with pytest.raises(weightd.CorruptCheckpointError, match="incomplete"):
        weightd.open(tmp_path)


def test_plain_weights_are_the_default_and_a_lone_variant_is_named(tmp_path):
    save_sharded(tmp_path, HALF, filename_pattern="model.fp16{suffix}.safetensors")
    index = tmp_path / "model.fp16.safetensors.index.json"
    index.rename(tmp_path / "model.safetensors.index.fp16.json")
    with pytest.raises(FileNotFoundError, match='variant="fp16"'):
        weightd.open(tmp_path)
    safetensors.torch.save_file(STATE, tmp_path / "model.safetensors")
    assert_same(weightd.load_file(tmp_path), STATE)
    assert_same(weightd.load_file(tmp_path, variant="fp16"), HALF)


def test_a_hub_snapshot_loads_through_links_to_links(tmp_path):
    repository = tmp_path / "models--org--name"
    save_sharded(snapshot := repository / "snapshots" / ("a" * 40))
    (repository / "blobs").mkdir()
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(snapshot.name)
    for number, file in enumerate(list(snapshot.iterdir())):
        (repository / f"blobs/{number}").symlink_to(file.rename(tmp_path / f"outside{number}"))
        file.symlink_to(f"../../blobs/{number}")
    assert_same(weightd.load_file(snapshot), STATE)
    assert_same(weightd.load_file(repository), STATE)
    assert sorted(weightd.open(repository).files) == sorted(f.name for f in snapshot.iterdir())


def test_what_is_built_from_an_index_is_built_again_when_a_shard_changes(tmp_path):
    save_sharded(tmp_path)
    index = tmp_path / "model.safetensors.index.json"

    def built():
        return weightd.cached("copy", lambda: weightd.load_file(index), sources=[index])

    assert_same(built(), STATE)
    shard = min(tmp_path.glob("*.safetensors"))
    changed = {name: tensor + 1 for name, tensor in safetensors.torch.load_file(shard).items()}
    safetensors.torch.save_file(changed, shard)
    assert_same(built(), STATE | changed)


@pytest.mark.parametrize(
    "respell",
    [
        lambda text: text,
        lambda text: codecs.BOM_UTF8 + text,
        lambda text: text.replace(b"\n", b"\r\n"),
        lambda text: codecs.BOM_UTF8 + text.replace(b"\n", b"\r\n") + b"\r\n",
    ],
    ids=["clean", "bom", "crlf", "both"],
)
def test_a_pipeline_is_one_container_however_its_json_was_saved(tmp_path, respell):
    save_sharded(tmp_path / "text_encoder")
    (tmp_path / "vae").mkdir()
    torch.save(HALF, tmp_path / "vae/diffusion_pytorch_model.bin")
    index = {"vae": ["diffusers", "AutoencoderKL"], "text_encoder": ["transformers", "T5Model"]}
    (tmp_path / "model_index.json").write_text(json.dumps(index, indent=2))
    for file in tmp_path.rglob("*.json"):
        file.write_bytes(respell(file.read_bytes()))
    expected = {f"text_encoder/{name}": STATE[name] for name in STATE}
    assert_same(weightd.load_file(tmp_path), expected | {f"vae/{n}": HALF[n] for n in HALF})


def test_json_files_may_hold_the_numbers_that_only_python_writes(tmp_path):
    save_sharded(tmp_path / "unet")
    odd = {"loss": float("nan"), "range": [float("-inf"), float("inf")], "text": '\\"NaN "\0NaN'}
    index = tmp_path / "unet/model.safetensors.index.json"
    index.write_text(json.dumps(json.loads(index.read_text()) | {"metadata": odd}))
    (tmp_path / "model_index.json").write_text(json.dumps({"unet": ["d", "U"], "top": odd}))
    with weightd.open(tmp_path) as checkpoint:
        assert_same(checkpoint.load_all(), {f"unet/{name}": STATE[name] for name in STATE})
        assert repr({key: checkpoint.metadata["unet"][key] for key in odd}) == repr(odd)


def test_a_later_version_is_not_passed_over_as_a_variant(tmp_path):
    safetensors.torch.save_file(STATE, tmp_path / "sd-v1.safetensors")
    safetensors.torch.save_file(HALF, tmp_path / "sd-v1.5.safetensors")
    with pytest.raises(ValueError, match="several checkpoints"):
        weightd.open(tmp_path)


@pytest.mark.parametrize("other", ["adapter.fp16.safetensors", "model.non_ema.fp16.safetensors"])
def test_the_variant_of_other_weights_does_not_stand_in(tmp_path, other):
    safetensors.torch.save_file(STATE, tmp_path / "model.safetensors")
    safetensors.torch.save_file(HALF, tmp_path / other)
    with pytest.raises(FileNotFoundError, match="no weights of the variant"):
        weightd.open(tmp_path, variant="fp16")


def test_a_component_with_only_a_partial_download_is_refused(tmp_path):
    save_sharded(tmp_path / "vae")
    (tmp_path / "unet").mkdir()
    (tmp_path / "unet/diffusion_pytorch_model.safetensors.part").touch()
    (tmp_path / "model_index.json").write_text(json.dumps({"unet": ["d", "U"], "vae": ["d", "V"]}))
    with pytest.raises(FileNotFoundError, match=r"incomplete.*unet"):
        weightd.open(tmp_path)
