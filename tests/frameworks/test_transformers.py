import copy
import gc
import importlib
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import transformers as tf
from frameworks.model_checks import assert_same_model, shared_fraction
from safetensors.torch import load_file, save_file
from transformers import conversion_mapping, core_model_loading

import weightd
from weightd import _hooks
from weightd._lending import Request, StoredWeights

pytestmark = pytest.mark.usefixtures("daemon")

IDS = torch.tensor([[5, 17, 3, 60, 9]])
SMALL = {
    "vocab_size": 96,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
}


def save(model_class, config, folder, **options):
    torch.manual_seed(0)
    model_class(config).bfloat16().save_pretrained(folder, **options)
    return folder


@pytest.fixture
def llama(tmp_path):
    config = tf.LlamaConfig(**SMALL, tie_word_embeddings=True)
    return save(tf.LlamaForCausalLM, config, tmp_path / "llama")


@pytest.fixture
def mixtral(tmp_path):
    config = tf.MixtralConfig(**SMALL, num_local_experts=11)
    return save(tf.MixtralForCausalLM, config, tmp_path / "mixtral", max_shard_size="60KB")


def load_both(model_class, path, inputs=None, **options):
    """Checks our model against the library's, and returns both."""
    options["output_loading_info"] = True
    torch.manual_seed(1)
    theirs, their_report = model_class.from_pretrained(path, **options)
    torch.manual_seed(1)
    ours, our_report = weightd.transformers.from_pretrained(model_class, path, **options)
    assert_same_model(ours, theirs)
    assert our_report == their_report
    assert ours.config.to_dict() == theirs.config.to_dict()
    assert getattr(ours, "generation_config", None) == getattr(theirs, "generation_config", None)
    if inputs:
        with torch.no_grad():
            # The library's tensors are unaligned, which can change the order of a sum.
            for parameter in theirs.parameters():
                parameter.data = parameter.data.clone()
            assert torch.equal(ours(**inputs)[0], theirs(**inputs)[0])
        assert shared_fraction(ours) >= 0.98
    return ours, theirs


def assert_saves_as(model, original, folder):
    def read(path):
        return {k: v for file in path.glob("*.safetensors") for k, v in load_file(file).items()}

    model.save_pretrained(folder)
    torch.testing.assert_close(read(folder), read(original), rtol=0, atol=0, check_dtype=False)


@pytest.mark.parametrize(
    ("model_class", "hub_id", "inputs"),
    [
        (tf.AutoModelForCausalLM, "openai-community/gpt2", {"input_ids": IDS}),
        (tf.AutoModelForMaskedLM, "google-bert/bert-base-uncased", {"input_ids": IDS}),
        (
            tf.AutoModelForSeq2SeqLM,
            "google-t5/t5-small",
            {"input_ids": IDS, "decoder_input_ids": IDS},
        ),
        (
            tf.AutoModelForSpeechSeq2Seq,
            "openai/whisper-tiny",
            {"input_features": torch.rand(1, 80, 3000), "decoder_input_ids": IDS},
        ),
        (
            tf.AutoModelForImageClassification,
            "google/vit-base-patch16-224",
            {"pixel_values": torch.rand(1, 3, 224, 224)},
        ),
    ],
    ids=["gpt2", "bert", "t5", "whisper", "vit"],
)
def test_a_model_from_the_hub_equals_the_librarys(model_class, hub_id, inputs):
    load_both(model_class, hub_id, inputs)


def test_modules_kept_in_float32_stay_so_and_are_shared(tmp_path):
    config = tf.T5Config(vocab_size=96, d_model=16, d_ff=32, d_kv=4, num_layers=1, num_heads=4)
    save(tf.T5ForConditionalGeneration, config, tmp_path)
    inputs = {"input_ids": IDS, "decoder_input_ids": IDS}
    ours, _ = load_both(tf.T5ForConditionalGeneration, tmp_path, inputs, dtype="float16")
    assert {p.dtype for p in ours.parameters()} == {torch.float16, torch.float32}


@pytest.mark.parametrize("dtype", [None, torch.float32])
def test_llama_ties_generates_and_shares_with_plain_opens(llama, dtype):
    tf.GenerationConfig(max_new_tokens=3, repetition_penalty=1.5).save_pretrained(llama)
    with weightd.open(llama, dtype=dtype) as checkpoint:
        checkpoint.load_all()
    read = weightd.stats()["source_bytes_read"]
    ours, theirs = load_both(tf.LlamaForCausalLM, llama, {"input_ids": IDS}, dtype=dtype)
    assert weightd.stats()["source_bytes_read"] - read < read / 10
    assert ours.lm_head.weight is ours.model.embed_tokens.weight
    assert torch.equal(ours.generate(IDS), theirs.generate(IDS))


@pytest.mark.parametrize("dtype", [None, torch.float32])
def test_the_daemon_stacks_experts_which_are_saved_apart(mixtral, tmp_path, monkeypatch, dtype):
    monkeypatch.delattr(StoredWeights, "as_stored")
    ours, _ = load_both(tf.AutoModelForCausalLM, mixtral, {"input_ids": IDS}, dtype=dtype)
    assert_saves_as(copy.deepcopy(ours), mixtral, tmp_path / "copy")
    assert_saves_as(ours, mixtral, tmp_path / "saved")


def test_a_later_worker_never_builds_the_conversion_table(mixtral, tmp_path):
    weightd.transformers.from_pretrained(tf.AutoModelForCausalLM, mixtral)
    script = f"""
import weightd
from transformers import AutoModelForCausalLM, conversion_mapping
model = weightd.transformers.from_pretrained(AutoModelForCausalLM, {str(mixtral)!r})
assert conversion_mapping._checkpoint_conversion_mapping_cache is None
model.save_pretrained({str(tmp_path / "saved")!r})
"""
    subprocess.run([sys.executable, "-c", script], check=True)
    assert "model.layers.1.block_sparse_moe.experts.10.w3.weight" in load_file(
        tmp_path / "saved/model.safetensors"
    )


@pytest.mark.parametrize("in_config", [False, True])
def test_patch_embeddings_fuse_and_save_in_the_original_layout(tmp_path, in_config):
    fusion = {"patch_embeddings": True}
    rope = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [1, 1, 2]}
    config = tf.Qwen2VLConfig(
        text_config={**SMALL, "rope_parameters": rope},
        vision_config={"depth": 1, "embed_dim": 16, "hidden_size": 32, "num_heads": 2},
        image_token_id=3,
        vision_start_token_id=17,
    )
    folder = save(tf.Qwen2VLForConditionalGeneration, config, tmp_path / "qwen")
    if in_config:
        config.fusion_config = fusion
        config.save_pretrained(folder)
    inputs = {
        "input_ids": IDS,
        "mm_token_type_ids": (IDS == 3).int(),
        "pixel_values": torch.rand(4, 3 * 2 * 14 * 14),
        "image_grid_thw": torch.tensor([[1, 2, 2]]),
    }
    options = {} if in_config else {"fusion_config": fusion}
    ours, _ = load_both(tf.AutoModelForImageTextToText, folder, inputs, **options)
    assert ours.model.visual.patch_embed.linear_proj.weight.ndim == 2
    assert_saves_as(ours, folder, tmp_path / "saved")


def test_missing_unexpected_and_mismatched_keys_are_as_in_the_library(llama):
    stored = load_file(llama / "model.safetensors")
    stored["left.over"] = stored.pop("model.layers.1.mlp.up_proj.weight")
    save_file(stored, llama / "model.safetensors")
    load_both(tf.AutoModelForSequenceClassification, llama)
    load_both(tf.AutoModel, llama, vocab_size=100, ignore_mismatched_sizes=True)
    load_both(tf.AutoModel, llama, key_mapping={"left.over": "layers.1.mlp.up_proj.weight"})
    with pytest.raises(RuntimeError, match="ignore_mismatched_sizes"):
        weightd.transformers.from_pretrained(tf.AutoModel, llama, vocab_size=100)


def test_a_missing_expert_is_the_librarys_error(mixtral):
    shard = sorted(mixtral.glob("*.safetensors"))[1]
    stored = load_file(shard)
    name = next(name for name in stored if name.endswith("w1.weight"))
    save_file({**stored, name: stored[name][:1].clone()}, shard)
    with pytest.raises(RuntimeError, match="conversion"):
        weightd.transformers.from_pretrained(tf.AutoModelForCausalLM, mixtral)


def test_a_torch_file_loads_and_a_new_save_is_seen(llama):
    state = tf.LlamaForCausalLM.from_pretrained(llama, dtype="float32").state_dict()
    (llama / "model.safetensors").unlink()
    for _ in range(2):
        torch.save(state, llama / "pytorch_model.bin")
        load_both(tf.LlamaForCausalLM, llama, {"input_ids": IDS})
        state["model.norm.weight"] += 1


def test_a_quantised_checkpoint_goes_through_the_librarys_quantiser(llama):
    stored = load_file(llama / "model.safetensors")
    for name in [name for name in stored if name.endswith("proj.weight")]:
        stored[name] = (stored[name] * 64).to(torch.float8_e4m3fn)
        stored[f"{name}_scale_inv"] = torch.rand([size // 16 for size in stored[name].shape])
    save_file(stored, llama / "model.safetensors")
    config = tf.AutoConfig.from_pretrained(llama)
    config.quantization_config = tf.FineGrainedFP8Config(
        weight_block_size=(16, 16), dequantize=True
    )
    config.save_pretrained(llama)
    ours, _ = load_both(tf.AutoModelForCausalLM, llama)
    assert shared_fraction(ours.model.embed_tokens) == 1


class Halve(core_model_loading.ConversionOps):
    def convert(self, input_dict, target_patterns, **_):
        return {target_patterns[0]: next(iter(input_dict.values()))[0] / 2}


@pytest.mark.parametrize(
    "operation",
    [core_model_loading.PermuteForRope(), core_model_loading.Transpose(), Halve()],
    ids=["permuted", "transposed", "computed"],
)
def test_any_registered_conversion_is_applied_and_shared(llama, monkeypatch, operation):
    conversion_mapping.get_checkpoint_conversion_mapping("llama")
    for name in ("USER_REGISTERED_MAPPINGS", "_checkpoint_conversion_mapping_cache"):
        monkeypatch.setattr(conversion_mapping, name, getattr(conversion_mapping, name).copy())
    weightd.transformers.from_pretrained(tf.LlamaForCausalLM, llama)
    converter = core_model_loading.WeightConverter("q_proj.weight", "q_proj.weight", [operation])
    conversion_mapping.register_checkpoint_conversion_mapping("llama", [converter])
    load_both(tf.LlamaForCausalLM, llama, {"input_ids": IDS})


def test_dropping_a_model_ends_its_leases_and_the_library_is_left_alone(mixtral):
    gc.collect()
    before = weightd.stats()["leases"]
    model = weightd.transformers.from_pretrained(tf.AutoModelForCausalLM, mixtral)
    assert weightd.stats()["leases"] > before
    del model
    gc.collect()
    assert weightd.stats()["leases"] == before
    assert shared_fraction(tf.AutoModelForCausalLM.from_pretrained(mixtral)) == 0


def test_an_edited_conversion_is_run_again(llama, tmp_path, monkeypatch):
    conversion_mapping.get_checkpoint_conversion_mapping("llama")
    for name in ("USER_REGISTERED_MAPPINGS", "_checkpoint_conversion_mapping_cache"):
        monkeypatch.setattr(conversion_mapping, name, getattr(conversion_mapping, name).copy())
    monkeypatch.syspath_prepend(tmp_path)
    for factor in (2, 16):
        (tmp_path / "scaling.py").write_text(f"""
from transformers.core_model_loading import ConversionOps
class Scale(ConversionOps):
    def convert(self, tensors, target_patterns, **_):
        return {{target_patterns[0]: next(iter(tensors.values()))[0] * {factor}}}
    def __repr__(self):
        return "Scale"
""")
        scale = importlib.reload(importlib.import_module("scaling")).Scale()
        converter = core_model_loading.WeightConverter("q_proj.weight", "q_proj.weight", [scale])
        conversion_mapping.register_checkpoint_conversion_mapping("llama", [converter], True)
        load_both(tf.LlamaForCausalLM, llama)


def test_other_threads_and_later_calls_get_the_librarys_own_functions(llama):
    def members():
        return [dict(vars(owner)) for owner in (torch.nn.Linear, tf.PreTrainedModel)]

    weightd.transformers.from_pretrained(tf.LlamaForCausalLM, llama)
    before = members()
    ours, theirs = (_hooks.lending(Request(torch.device("cpu"))) for _ in range(2))
    with ThreadPoolExecutor(1) as other:
        with ours:
            plain = other.submit(tf.LlamaForCausalLM.from_pretrained, llama).result()
            other.submit(theirs.__enter__).result()
        # The call that began second ends last.
        lent = other.submit(tf.LlamaForCausalLM.from_pretrained, llama).result()
        other.submit(theirs.__exit__, None, None, None).result()
    assert (shared_fraction(plain), shared_fraction(lent)) == (0, 1)
    assert members() == before


def test_a_loader_with_other_arguments_gets_the_stored_tensors(mixtral, monkeypatch):
    assign = core_model_loading.set_param_for_module
    monkeypatch.setattr(core_model_loading, "set_param_for_module", lambda *args: assign(*args))
    monkeypatch.setattr(_hooks, "_hooks", {})
    monkeypatch.delattr(weightd, "transformers")
    for module in ("weightd.transformers", "weightd._transformers_conversion"):
        monkeypatch.delitem(sys.modules, module)
    with pytest.warns(UserWarning, match="tested with transformers 5.27"):
        ours, _ = load_both(tf.AutoModelForCausalLM, mixtral)
    assert shared_fraction(ours.lm_head) == 1

    monkeypatch.delattr(tf.PreTrainedModel, "_load_pretrained_model")
    with pytest.raises(ImportError, match=r"tested with transformers 5\.27"):
        importlib.reload(weightd.transformers)


def test_a_weight_that_the_loader_assigns_unseen_is_an_error(llama, monkeypatch):
    convert = tf.modeling_utils.convert_and_load_state_dict_in_model

    def convert_and_assign(model, state_dict, **options):
        model.model.norm.weight = torch.nn.Parameter(state_dict.pop("model.norm.weight"))
        info, index = convert(model, state_dict, **options)
        info.missing_keys.discard("model.norm.weight")
        return info, index

    monkeypatch.setattr(
        tf.modeling_utils, "convert_and_load_state_dict_in_model", convert_and_assign
    )
    with pytest.raises(RuntimeError, match=r"model\.norm\.weight.*tested with"):
        weightd.transformers.from_pretrained(tf.LlamaForCausalLM, llama)


def test_a_file_that_is_replaced_after_its_header_was_read_is_an_error(
    llama, tmp_path, monkeypatch
):
    folder = shutil.copytree(llama, tmp_path / "copy")
    converted = StoredWeights.converted

    def replace_and_convert(weights, conversion):
        save_file(load_file(weights.sources[0]), weights.sources[0])
        return converted(weights, conversion)

    monkeypatch.setattr(StoredWeights, "converted", replace_and_convert)
    with pytest.raises(weightd.CheckpointChangedError):
        weightd.transformers.from_pretrained(tf.LlamaForCausalLM, folder)
