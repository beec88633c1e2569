"""What a header says about its tensors."""

from typing import NamedTuple


class Quantization(NamedTuple):
    """How the raw blocks of a quantised tensor encode its values."""

    scheme: str
    block_size: int
    block_bytes: int
    shape: tuple[int, ...]


class Entry(NamedTuple):
    """What the header says about a tensor. `dtype` is spelled as in safetensors: "BF16"."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    nbytes: int
    quantization: Quantization | None
