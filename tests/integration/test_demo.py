import argparse
import subprocess
import sys

import gguf
import pytest
import torch
import transformers as tf
from huggingface_hub import export_folder_as_dduf
from safetensors.torch import save_file

from support.daemon import ROOT


def text_model(folder):
    tf.GPT2LMHeadModel(tf.GPT2Config(n_layer=1, n_embd=64, n_head=2)).save_pretrained(folder)
    return folder


def image_model(folder):
    config = tf.ViTConfig(hidden_size=12, num_hidden_layers=1, intermediate_size=8, image_size=32)
    tf.ViTModel(config).save_pretrained(folder)
    return folder


def index_of_shards(folder):
    config = tf.GPT2Config(n_layer=1, n_embd=8, n_head=2)
    tf.GPT2Model(config).save_pretrained(folder, max_shard_size="100KB")
    return folder / "model.safetensors.index.json"


def pipeline(folder):
    (folder / "model_index.json").write_text('{"unet": ["a", "b"], "vae": ["a", "b"]}')
    for component in ("unet", "vae"):
        (folder / component).mkdir()
        (folder / component / "config.json").write_text("{}")
        for name in ("model.safetensors", "model.fp16.safetensors"):
            save_file({"weight": torch.rand(4)}, folder / component / name)
    return folder


def archive(folder):
    (folder / "pipeline").mkdir()
    export_folder_as_dduf(folder / "m.dduf", pipeline(folder / "pipeline"))
    return folder / "m.dduf"


def nested_pickle(folder):
    torch.save({"a": [torch.rand(2, 3).T, {7: torch.rand(4)[::4]}], "step": 1}, folder / "m.pt")
    return folder / "m.pt"


def pickle_with_code(folder):
    torch.save({"state_dict": {"a": torch.rand(2)}, "x": argparse.Namespace()}, folder / "m.ckpt")
    return folder / "m.ckpt"


def gguf_file(folder):
    writer = gguf.GGUFWriter(folder / "m.gguf", "llama")
    writer.add_tensor("a", torch.rand(2, 32).numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return folder / "m.gguf"


@pytest.mark.parametrize(
    ("save", "checks"),
    [
        (text_model, 3),
        (image_model, 2),
        (index_of_shards, 2),
        (pipeline, 2),
        (archive, 2),
        (nested_pickle, 2),
        (pickle_with_code, 1),
        (gguf_file, 2),
    ],
)
def test_the_demo_checks_reads_and_where_it_can_bytes_and_logits(tmp_path, save, checks):
    torch.manual_seed(0)
    output = subprocess.check_output(
        [sys.executable, "-m", "bench.demo", save(tmp_path)], cwd=ROOT, text=True
    )
    assert output.count("ok: ") == checks
