"""Writes each fuzz target's first inputs, with the reference libraries, into the given folder."""

import argparse
import collections
import io
import json
import sys
import zipfile
from pathlib import Path

import gguf
import numpy as np
import safetensors.torch
import torch

TENSORS = {"a": torch.ones(2, 3), "b": torch.ones(4, dtype=torch.bfloat16), "c": torch.ones(0, 2)}
SHARDS = ["model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"]
INDEX = json.dumps({"metadata": {"total_size": 1}, "weight_map": dict.fromkeys("ab", SHARDS[0])})
PIPELINE = json.dumps({"_class_name": "P", "vae": ["diffusers", "Vae"], "off": [None, None]})


def saved_objects():
    base = torch.arange(24.0).reshape(2, 3, 4)
    tagged = torch.nn.Parameter(torch.ones(2))
    tagged.scale = torch.ones(1)
    subclass = torch.ones(2)
    subclass.note = 1
    yield {"view": base[1].t(), "tied": [base, base], 1: base[0, :1].expand(5, 4), "step": 2**40}
    yield collections.OrderedDict(p=tagged, s=subclass, f8=torch.ones(2).to(torch.float8_e5m2))
    yield {"state_dict": TENSORS, "hook": argparse.Namespace(best=base), "lr": 0.5, "name": "x"}
    yield {"sparse": torch.eye(2).to_sparse(), "model": torch.nn.Linear(1, 1), int: {base}}
    yield torch.ones(2, 2, dtype=torch.uint8).view(torch.float4_e2m1fn_x2)


def torch_file(saved, **options):
    torch.save(saved, buffer := io.BytesIO(), **options)
    return buffer.getvalue()


def members(archive):
    with zipfile.ZipFile(io.BytesIO(archive)) as reader:
        return {name: reader.read(name) for name in reader.namelist()}


def zipped(files, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", compression) as writer:
        for name, content in files.items():
            with writer.open(name, "w", force_zip64=name.endswith("s")) as member:
                member.write(content)
    return buffer.getvalue()


def safetensors_seeds(_):
    file = safetensors.torch.save(TENSORS, {"format": "pt"})
    end = 8 + int.from_bytes(file[:8], "little")
    yield file[8:end] + b"\0" + file[end:]


def gguf_seeds(folder):
    writer = gguf.GGUFWriter(path := folder / "seed", "llama")
    writer.add_custom_alignment(8)
    writer.add_array("tokens", ["a", "é"])
    writer.add_array("nested", [[1, 2], [3]])
    writer.add_float32("eps", 0.5)
    for key in ["no", "count", "tensors.count"]:
        writer.add_uint16(f"split.{key}", 1)
    writer.add_tensor("a", np.ones((2, 3), np.float32))
    writer.add_tensor("q", np.ones((2, 18), np.uint8), raw_dtype=gguf.GGMLQuantizationType.Q4_0)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    yield path.read_bytes()[4:]
    path.unlink()


def pickle_seeds(_):
    for saved in saved_objects():
        for protocol in [1, 2, 5]:
            yield members(torch_file(saved, pickle_protocol=protocol))["archive/data.pkl"]


def container_seeds(_):
    for saved in saved_objects():
        yield torch_file(saved)
        yield torch_file(saved, _use_new_zipfile_serialization=False)
        yield zipped(members(torch_file(saved)), zipfile.ZIP_DEFLATED)
    pipeline = {"model_index.json": PIPELINE.encode(), "vae/config.json": b"{}"}
    weights = safetensors.torch.save(TENSORS)
    yield zipped(pipeline | {"vae/model.safetensors": weights})
    sharded = {"vae/model.safetensors.index.json": INDEX.encode(), f"vae/{SHARDS[0]}": weights}
    yield zipped(pipeline | sharded)


def folder_seeds(_):
    for names, content in [
        ([*SHARDS, "model.safetensors.index.json", "model.safetensors.index.fp16.json"], INDEX),
        (["model_index.json", "config.json", "pytorch_model.fp16.bin", "optimizer.pt"], PIPELINE),
        (["a-00001-of-00002.gguf", "a-00002-of-00002.gguf", "a.fp16.pth"], ""),
        (["config.json"], '{"vision_config": {"n_head": 2, "dim": "8"}, "num_heads": 4.0}'),
    ]:
        yield f"{' '.join(names)}\n{content}".encode()


if __name__ == "__main__":
    for seeds in [safetensors_seeds, gguf_seeds, pickle_seeds, container_seeds, folder_seeds]:
        folder = Path(sys.argv[1], seeds.__name__.removesuffix("_seeds"))
        folder.mkdir(parents=True, exist_ok=True)
        for number, seed in enumerate(seeds(folder)):
            (folder / f"seed-{number}").write_bytes(seed)
