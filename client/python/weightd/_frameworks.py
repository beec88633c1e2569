"""Tensors, dtypes, devices and streams, between weightd and each framework, imported on use."""

from __future__ import annotations

import sys

from weightd._errors import DeviceError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from weightd._native import Tensor

    Device = Any
    """A string, an index or a `torch.device`."""

_SHORT_DTYPES = {
    "fp16": "float16",
    "half": "float16",
    "bf16": "bfloat16",
    "fp32": "float32",
    "fp64": "float64",
    "double": "float64",
}


class Converter:
    """Makes a framework's tensor from a `Tensor`, or from a bare DLPack capsule."""

    def __init__(self, convert: Callable[[Any], Any], takes_capsule: bool = False) -> None:
        self.convert = convert
        self.takes_capsule = takes_capsule


def _to_numpy(tensor: Tensor) -> Any:
    import numpy

    # Through the buffer, since NumPy's DLPack has neither bfloat16 nor the 8-bit floats.
    name = tensor.array_dtype
    if hasattr(numpy, name):
        return numpy.ndarray(tensor.array_shape, name, tensor)
    import ml_dtypes

    return numpy.ndarray(tensor.array_shape, getattr(ml_dtypes, name), tensor)


def _to_jax(tensor: Tensor) -> Any:
    import jax

    # JAX would otherwise narrow 64-bit values without a word.
    with jax.enable_x64(True):
        return jax.dlpack.from_dlpack(tensor)


def converter_for(framework: str, device: str) -> Converter:
    """Takes weightd's names for frameworks, and those of safetensors."""
    if framework in ("torch", "pt", "pytorch"):
        import torch

        if device.startswith("cuda") or device.isdigit():
            if not torch.cuda.is_available():
                raise DeviceError("torch finds no GPU; it needs NVIDIA's driver and a CUDA build")
            torch.cuda.init()
        # What torch.from_dlpack calls for a capsule, after checks that cost as much again.
        return Converter(torch._C._from_dlpack, takes_capsule=True)
    if framework in ("numpy", "np"):
        if device not in ("cpu", "cpu:0"):
            raise ValueError(f"NumPy arrays are on the host, not on {device!r}")
        return Converter(_to_numpy)
    if framework in ("jax", "flax"):
        return Converter(_to_jax)
    if framework == "dlpack":
        return Converter(lambda tensor: tensor)
    raise ValueError(f"{framework!r} is not a framework; use torch, numpy, jax or dlpack")


def dtype_name(dtype: Any) -> str:
    if dtype is None:
        return ""
    name = getattr(dtype, "__name__", str(dtype)).removeprefix("torch.")
    return _SHORT_DTYPES.get(name, name)


def device_name(device: Device) -> str:
    name = str(device)
    # torch knows its current device before it has made a context there.
    torch = sys.modules.get("torch")
    if name == "cuda" and torch is not None and torch.cuda.is_initialized():
        return f"cuda:{torch.cuda.current_device()}"
    return name


def device_and_stream(where: Any) -> tuple[str | None, int | None]:
    """Takes None, a device or a CUDA stream."""
    if where is None:
        return None, None
    if hasattr(where, "cuda_stream"):
        return device_name(where.device), where.cuda_stream
    if hasattr(where, "__cuda_stream__"):
        return None, where.__cuda_stream__()[1]
    return device_name(where), None


def require_memory(tensor: Any) -> None:
    """Refuses a torch tensor whose elements have no memory behind them, which torch exports."""
    if (count := tensor.numel()) == 0:
        return
    torch = sys.modules["torch"]
    try:
        storage = tensor.untyped_storage()
        if not tensor.is_contiguous():
            steps = zip(tensor.shape, tensor.stride(), strict=True)
            count = 1 + sum((size - 1) * stride for size, stride in steps)
        has_memory = (
            storage.device.type != "meta"
            and (tensor.storage_offset() + count) * tensor.element_size() <= storage.nbytes()
            and storage.data_ptr() != 0
            and not torch._is_functional_tensor(tensor)
        )
    except RuntimeError:
        has_memory = False
    if not has_memory:
        raise ValueError(
            f"this {type(tensor).__name__} cannot be used here: it has no dense memory of its own "
            "(it is a meta, fake, sparse or wrapper tensor, or was freed); pass a plain tensor"
        )


def export(tensor: Any) -> tuple[object, str | None]:
    """A DLPack capsule of a caller's tensor, and its dtype where the capsule cannot say it."""
    dtype = None
    try:
        if hasattr(tensor, "detach"):
            require_memory(tensor)
            return sys.modules["torch"].utils.dlpack.to_dlpack(tensor.detach()), None
        if hasattr(tensor, "__array_interface__") and tensor.dtype.isbuiltin == 2:
            dtype = tensor.dtype.name
            tensor = tensor.view(f"u{tensor.itemsize}")
        return tensor.__dlpack__(), dtype
    except (AttributeError, BufferError, RuntimeError) as error:
        raise ValueError(f"a {type(tensor).__name__} cannot be used here: {error}") from error
