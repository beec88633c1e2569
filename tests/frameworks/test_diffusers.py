import json
import shutil
import string

import diffusers
import huggingface_hub
import pytest
import torch
import transformers
from frameworks.model_checks import assert_same_model, shared_fraction
from safetensors.torch import load_file, save_file

import weightd

pytestmark = pytest.mark.usefixtures("daemon")

MODELS = ("unet", "vae", "text_encoder")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    torch.manual_seed(0)
    tokens = ["<|startoftext|>", "<|endoftext|>", *(f"{c}</w>" for c in string.ascii_lowercase)]
    vocab = {token: index for index, token in enumerate(tokens)}
    text = transformers.CLIPTextConfig(
        vocab_size=len(vocab),
        hidden_size=16,
        intermediate_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        bos_token_id=0,
        eos_token_id=1,
    )
    pipeline = diffusers.StableDiffusionPipeline(
        unet=diffusers.UNet2DConditionModel(
            sample_size=8,
            block_out_channels=(8, 16),
            layers_per_block=1,
            norm_num_groups=4,
            cross_attention_dim=16,
            down_block_types=("DownBlock2D", "CrossAttnDownBlock2D"),
            up_block_types=("CrossAttnUpBlock2D", "UpBlock2D"),
        ),
        vae=diffusers.AutoencoderKL(block_out_channels=(8,), norm_num_groups=4),
        text_encoder=transformers.CLIPTextModel(text),
        tokenizer=transformers.CLIPTokenizer(vocab=vocab, merges=[], model_max_length=8),
        scheduler=diffusers.DDIMScheduler(steps_offset=1, clip_sample=False),
        safety_checker=None,
        feature_extractor=None,
        requires_safety_checker=False,
    )
    path = tmp_path_factory.mktemp("pipeline")
    pipeline.save_pretrained(path)
    pipeline.unet.save_pretrained(path / "unet", max_shard_size="100KB")
    (path / "unet/diffusion_pytorch_model.safetensors").unlink(missing_ok=True)
    pipeline.vae.half().save_pretrained(path / "vae", variant="fp16")

    # As in older pipelines: attention under its former names, and a config without a dtype.
    file = path / "vae/diffusion_pytorch_model.safetensors"
    save_file({k.replace(".to_q.", ".query."): v for k, v in load_file(file).items()}, file)
    config = json.loads((path / "text_encoder/config.json").read_text())
    del config["dtype"]
    (path / "text_encoder/config.json").write_text(json.dumps(config))
    return path


@pytest.fixture(scope="module")
def archive(folder, tmp_path_factory):
    path = tmp_path_factory.mktemp("archive") / "pipeline.dduf"
    huggingface_hub.export_folder_as_dduf(path, folder)
    return path


def image(pipeline):
    generator = torch.Generator().manual_seed(0)
    return pipeline("a b", num_inference_steps=2, generator=generator, output_type="pt").images


@pytest.mark.parametrize("source", ["folder", "archive"])
@pytest.mark.parametrize(
    "options",
    [{}, {"dtype": torch.bfloat16}, {"variant": "fp16"}],
    ids=["plain", "cast", "variant"],
)
def test_a_pipeline_equals_the_librarys(request, folder, source, options):
    ours = weightd.diffusers.from_pretrained(request.getfixturevalue(source), **options)
    theirs = diffusers.DiffusionPipeline.from_pretrained(folder, **options)
    assert type(ours) is type(theirs)
    assert ours.name_or_path == str(request.getfixturevalue(source))
    for name in MODELS:
        assert_same_model(getattr(ours, name), getattr(theirs, name))
        assert shared_fraction(getattr(ours, name)) == 1
        for parameter in getattr(theirs, name).parameters():
            parameter.data = parameter.data.clone()  # Aligned like ours, so sums round alike.
    assert torch.equal(image(ours), image(theirs))


def test_modules_kept_in_float32_stay_so(folder, monkeypatch):
    monkeypatch.setattr(diffusers.AutoencoderKL, "_keep_in_fp32_modules", ["encoder"])
    ours = weightd.diffusers.from_pretrained(folder, dtype="float16").vae
    theirs = diffusers.AutoencoderKL.from_pretrained(folder / "vae", dtype=torch.float16)
    assert_same_model(ours, theirs)
    assert {p.dtype for p in ours.parameters()} == {torch.float16, torch.float32}
    assert shared_fraction(ours) == 1


def test_a_model_that_computes_its_weights_gets_the_stored_ones(folder, archive, monkeypatch):
    fix_keys = diffusers.AutoencoderKL._fix_state_dict_keys_on_load

    def fix_and_scale(model, state):
        fix_keys(model, state)
        state["quant_conv.bias"] = state["quant_conv.bias"] * 2

    monkeypatch.setattr(diffusers.AutoencoderKL, "_fix_state_dict_keys_on_load", fix_and_scale)
    ours = weightd.diffusers.from_pretrained(archive).vae
    assert_same_model(ours, diffusers.AutoencoderKL.from_pretrained(folder / "vae"))
    assert shared_fraction(ours) >= 0.98


def test_what_is_no_whole_pipeline_is_refused(folder, tmp_path):
    with pytest.raises(ValueError, match="is no pipeline"):
        weightd.diffusers.from_pretrained(folder / "text_encoder/model.safetensors")
    with pytest.raises(FileNotFoundError):
        weightd.diffusers.from_pretrained(tmp_path / "absent.dduf")
    shutil.copytree(folder, tmp_path / "cut")
    with (tmp_path / "cut/vae/diffusion_pytorch_model.safetensors").open("r+b") as file:
        file.truncate(20_000)
    with pytest.raises(weightd.CorruptCheckpointError):
        weightd.diffusers.from_pretrained(tmp_path / "cut")


@pytest.mark.parametrize("source", ["folder", "archive"])
def test_a_pipeline_that_is_replaced_between_components_is_an_error(
    request, tmp_path, monkeypatch, source
):
    first = request.getfixturevalue(source)
    (shutil.copytree if source == "folder" else shutil.copy)(first, tmp_path / "second")
    (current := tmp_path / "current").symlink_to(first)

    def replace(*_):
        current.unlink()
        current.symlink_to(tmp_path / "second")

    monkeypatch.setattr(diffusers.AutoencoderKL, "_fix_state_dict_keys_on_load", replace)
    with pytest.raises(weightd.CheckpointChangedError):
        weightd.diffusers.from_pretrained(current)
