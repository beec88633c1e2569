"""The sweep's checkpoints: one family in four sizes, and three shapes that are unlike it."""

import math
import random
from collections.abc import Callable
from functools import partial
from pathlib import Path

from bench.harness import Bench
from bench.models import llama_config, llama_shapes

Shapes = dict[str, tuple[int, ...]]


def scaled(count: int, scale: float) -> int:
    return max(1, round(count * scale))


def llama(hidden: int, layers: int, vocabulary: int, scale: float) -> Shapes:
    sizes = {
        "hidden_size": hidden,
        "intermediate_size": hidden * 11 // 4,
        "num_hidden_layers": scaled(layers, scale),
        "vocab_size": scaled(vocabulary, scale),
    }
    return llama_shapes(llama_config(scale) | sizes)


def experts(scale: float) -> Shapes:
    """A mixture of experts: 960 tensors of 352 KiB."""
    return {
        f"layers.{expert // 64}.experts.{expert % 64}.{part}.weight": (704, 256)
        for expert in range(scaled(320, scale))
        for part in ("gate", "up", "down")
    }


def embedding(scale: float) -> Shapes:
    """One huge tensor among 1,000 tiny ones."""
    norms: Shapes = {f"layers.{n}.norm.weight": (1280,) for n in range(scaled(1000, scale))}
    return {"embedding.weight": (scaled(128_256, scale), 1280), **norms}


def odd(scale: float) -> Shapes:
    """1,000 tensors from 18 bytes to 16 MB, whose dimensions are all odd."""
    sizes = random.Random(0)
    return {
        f"blocks.{n}.weight": tuple(2 * int(2 ** sizes.uniform(0, 10.5)) + 1 for _ in range(2))
        for n in range(scaled(1000, scale))
    }


CHECKPOINTS: dict[str, Callable[[float], Shapes]] = {
    "1 MB": partial(llama, 64, 8, 1200),
    "100 MB": partial(llama, 512, 12, 16_384),
    "4 GB": partial(llama, 2560, 27, 32_000),
    "10 GB": partial(llama, 4096, 27, 32_000),
    "experts": experts,
    "one huge tensor": embedding,
    "odd sizes": odd,
}


def checkpoint(bench: Bench, name: str) -> Path:
    def make(path: Path) -> None:
        import torch
        from safetensors.torch import save_file

        # Each tensor starts one value further into a pool: no two are equal, and little memory
        # is needed. NumPy hides from save_file that they overlap.
        shapes = CHECKPOINTS[name](bench.scale)
        torch.manual_seed(0)
        values = torch.empty(
            max(map(math.prod, shapes.values())) + len(shapes), dtype=torch.bfloat16
        )
        pool = values.uniform_(-0.05, 0.05).view(torch.int16).numpy()
        state = {
            key: torch.from_numpy(pool[start:][: math.prod(shape)].reshape(shape)).view(
                values.dtype
            )
            for start, (key, shape) in enumerate(shapes.items())
        }
        save_file(state, path, {"format": "pt"})

    return bench.file(f"sweep-{name.replace(' ', '-')}.safetensors", make)
