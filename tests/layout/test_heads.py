"""A shard takes whole attention heads, and a share of each part of a fused tensor."""

import json

import gguf
import pytest
import torch
from safetensors.torch import save_file

import weightd

pytestmark = pytest.mark.usefixtures("daemon")

CONFIG = {"hidden_size": 48, "num_attention_heads": 6, "num_key_value_heads": 2}
ROWS = {"q": 48, "k": 16, "v": 16, "o": 48}
STATE = {
    f"attn.{part}_proj.{leaf}": torch.randn(shape)
    for part, rows in ROWS.items()
    for leaf, shape in {"weight": (rows, 48), "bias": (rows,)}.items()
}


def save(folder, config=CONFIG, state=STATE, name="config.json"):
    folder.mkdir(exist_ok=True)
    save_file(state, folder / "model.safetensors")
    (folder / name).write_text(json.dumps(config))
    return folder


def assert_only_two_ranks_get_keys(path, pattern="...k_proj.weight", **options):
    weightd.open(path, shard=(1, 2, {pattern: 0}), **options)
    with pytest.raises(ValueError, match=r"2 key-value heads.* among 4 ranks"):
        weightd.open(path, shard=(1, 4, {pattern: 0}), **options)


@pytest.mark.parametrize("pattern", ["...k_proj.weight", "attn.v_proj.bias", "...qkv_proj.*"])
def test_more_ranks_than_key_value_heads_are_refused(tmp_path, pattern):
    assert_only_two_ranks_get_keys(save(tmp_path), pattern, fusion={"qkv": "qkv" in pattern})


def test_query_heads_must_divide_too_while_keys_may_stay_whole(tmp_path):
    dims = {"...q_proj.*": 0, "...o_proj.weight": 1}
    served = weightd.load_file(save(tmp_path), shard=(2, 3, dims))
    assert torch.equal(served["attn.q_proj.weight"], STATE["attn.q_proj.weight"][32:])
    with pytest.raises(ValueError, match="6 query heads"):
        weightd.open(tmp_path, shard=(0, 4, dims))


def test_the_input_of_a_projection_has_no_heads(tmp_path):
    served = weightd.load_file(save(tmp_path), shard=(0, 4, {"...q_proj.weight": -1}))
    assert served["attn.q_proj.weight"].shape == (48, 12)


def test_the_config_is_found_however_the_checkpoint_is_named(tmp_path, start_daemon):
    folder = save(tmp_path / "text_encoder")
    (tmp_path / "model_index.json").write_text('{"text_encoder": ["transformers", "LlamaModel"]}')
    weightd.hub.export_folder_as_dduf(tmp_path / "p.dduf", tmp_path)
    start_daemon(f"--model=named={folder}")
    for path in folder / "model.safetensors", "named", tmp_path, tmp_path / "p.dduf":
        assert_only_two_ranks_get_keys(path)


def test_each_model_of_a_config_has_its_own_heads(tmp_path):
    text = {**CONFIG, "hidden_size": 100, "head_dim": 8, "limit": float("inf")}
    config = {"text_config": text, "vision_config": {"hidden_size": 32, "num_attention_heads": 4}}
    save(tmp_path, config, {**STATE, "vision.k_proj.weight": torch.ones(32, 32)})
    assert_only_two_ranks_get_keys(tmp_path)
    weightd.open(tmp_path, shard=(0, 4, {"vision.*": 0}))


def test_models_of_one_width_are_told_apart_by_name(tmp_path):
    config = {
        "text_config": {"hidden_size": 48, "num_attention_heads": 4},
        "vision_config": {"hidden_size": 48, "num_attention_heads": 6},
    }
    for tower in ("vision_tower", "visual", "unnamed"):
        state = {f"{part}.q_proj.weight": torch.ones(48, 48) for part in ("model", tower)}
        folder = save(tmp_path / tower, config, state)
        with pytest.raises(ValueError, match="6 query heads"):
            weightd.open(folder, shard=(0, 4, {f"{tower}.*": 0}))
        if tower != "unnamed":
            text = weightd.load_file(folder, shard=(0, 4, {"model.*": 0}))["model.q_proj.weight"]
            assert text.shape == (12, 48)


def test_params_json_and_gguf_metadata_tell_the_heads(tmp_path):
    keys = STATE["attn.k_proj.weight"]
    params = {"dim": 48, "n_heads": 6, "n_kv_heads": 2}
    save(tmp_path, params, {"attention.wk.weight": keys}, "params.json")
    assert_only_two_ranks_get_keys(tmp_path, "*")

    writer = gguf.GGUFWriter(tmp_path / "m.gguf", "llama")
    writer.add_embedding_length(48)
    writer.add_head_count(6)
    writer.add_head_count_kv(2)
    writer.add_tensor("blk.0.attn_k.weight", keys.numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    assert_only_two_ranks_get_keys(tmp_path / "m.gguf", "*")


def test_a_config_is_read_however_it_was_saved_or_is_named_as_damaged(tmp_path):
    config = save(tmp_path) / "config.json"
    config.write_text(json.dumps(CONFIG, indent=2), encoding="utf-8-sig", newline="\r\n")
    assert_only_two_ranks_get_keys(tmp_path)
    for spelling in float, str:
        config.write_text(json.dumps({key: spelling(count) for key, count in CONFIG.items()}))
        assert_only_two_ranks_get_keys(tmp_path)
    config.write_text("")
    with pytest.raises(weightd.CorruptCheckpointError, match=r"config\.json"):
        weightd.open(tmp_path, shard=(0, 2, {"...k_proj.*": 0}))


@pytest.mark.parametrize("name", ["a.qkv_proj.weight", "a.qkv_proj.bias", "gate_up_proj.weight"])
def test_a_tensor_that_is_stored_fused_is_not_sliced_as_one(tmp_path, name):
    stored = torch.randn(12, 2) if name.endswith("weight") else torch.randn(12)
    save(tmp_path, {}, {name: stored})
    with pytest.raises(ValueError, match="stored fused"):
        weightd.open(tmp_path, shard=(1, 2, {name: 0}))
    rules = [{"split": name, "to": ["a", "b"]}, {"concatenate": ["a", "b"], "to": name}]
    served = weightd.load_file(tmp_path, layout=rules, shard=(1, 2, {name: 0}))
    assert torch.equal(served[name], torch.cat([stored[3:6], stored[9:]]))


def test_a_stored_stack_of_fused_experts_is_sliced_only_by_expert(tmp_path):
    name, stored = "experts.gate_up_proj", torch.randn(4, 6, 2)
    save(tmp_path, {}, {name: stored})
    assert torch.equal(weightd.load_file(tmp_path, shard=(1, 2, {name: 0}))[name], stored[2:])
    for dim in 1, 2:
        with pytest.raises(ValueError, match="stored fused"):
            weightd.open(tmp_path, shard=(1, 2, {name: dim}))
