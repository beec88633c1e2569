import itertools

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

import weightd

pytestmark = pytest.mark.usefixtures("daemon")

BITS = {
    torch.float16: torch.int16,
    torch.bfloat16: torch.int16,
    torch.float32: torch.int32,
    torch.float64: torch.int64,
}


def test_casts_equal_torch_bit_for_bit(tmp_path):
    torch.manual_seed(0)
    every_half = torch.arange(-(2**15), 2**15).to(torch.int16)
    # Every leading half of a float32, with the endings that decide how it rounds.
    endings = torch.tensor([0, 1, 0x0FFF, 0x1000, 0x1001, 0x3000, 0x7FFF, 0x8000, 0x8001])
    floats = ((every_half.int()[:, None] << 16) | endings.int()).view(torch.float32)
    stored = {
        "float16": every_half.view(torch.float16).clone(),
        "bfloat16": every_half.view(torch.bfloat16).clone(),
        "float32": floats,
        "float64": floats.double() * (1 + 2**-26 * torch.randn(floats.shape, dtype=torch.float64)),
        "tiny": (torch.rand(100_000, dtype=torch.float64) - 0.5) * 2.0**-130,
        "ties": floats.double() * (1 + 2**-50 * torch.randint(-1, 2, floats.shape).double()),
        "odd": torch.randn(1_000_003),
    }
    save_file(stored, tmp_path / "model.safetensors")

    for dtype, (name, tensor) in itertools.product(BITS, stored.items()):
        with weightd.open(tmp_path, dtype=dtype) as checkpoint:
            served = checkpoint[name]
        expected = tensor.to(dtype)
        # The payload that torch gives a NaN depends on its place in the tensor.
        assert torch.equal(served.isnan(), expected.isnan())
        numbers = ~expected.isnan()
        assert torch.equal(served.view(BITS[dtype])[numbers], expected.view(BITS[dtype])[numbers])


@pytest.mark.parametrize(
    "dtype", ["float16", "F16", "fp16", torch.half, np.float16, np.dtype("f2")]
)
def test_a_cast_leaves_integers_and_quantised_data_with_their_scales(tmp_path, dtype):
    stored = {
        "ids": torch.arange(3),
        "mask": torch.tensor([True]),
        "linear.weight": torch.randn(4, 4).to(torch.float8_e4m3fn),
        "linear.weight_scale": torch.tensor(1e-9),
        "linear.bias": torch.randn(4),
        "empty": torch.empty(0, 3),
    }
    save_file(stored, tmp_path / "model.safetensors")
    with weightd.open(tmp_path, dtype=dtype) as checkpoint:
        served = checkpoint.load_all()
    cast = {name for name in stored if served[name].dtype != stored[name].dtype}
    assert cast == {"linear.bias", "empty"}
    assert served["linear.weight_scale"] == stored["linear.weight_scale"]


def test_a_dict_gives_each_pattern_its_dtype(tmp_path):
    stored = {name: torch.randn(2).bfloat16() for name in ("a.norm.weight", "a.weight", "b.weight")}
    save_file(stored, tmp_path / "model.safetensors")
    dtype = {"...norm.weight": torch.float32, "b.*": None, "*": torch.float16}
    with weightd.open(tmp_path, dtype=dtype) as checkpoint:
        served = [checkpoint[name].dtype for name in stored]
    assert served == [torch.float32, torch.float16, torch.bfloat16]


def test_views_in_a_torch_file_are_cast_and_stay_tied(tmp_path):
    base = torch.randn(1500, 1100).bfloat16()
    stored = {"base": base, "tied": base, "transposed": base.t(), "columns": base[:, 7:500:3]}
    torch.save(stored, tmp_path / "model.pt")
    with weightd.open(tmp_path / "model.pt", dtype="float32") as checkpoint:
        served = checkpoint.load_all()
    assert all(torch.equal(served[name], stored[name].float()) for name in stored)
    assert served["base"].data_ptr() == served["tied"].data_ptr()
