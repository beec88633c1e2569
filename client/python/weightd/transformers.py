"""`from_pretrained` for transformers, with the parameters in shared memory."""

import inspect
import os
import warnings
from typing import Any

import torch
from transformers import PreTrainedModel, modeling_utils

from weightd._hooks import TESTED_VERSIONS, lending, replaces
from weightd._lending import Request, StoredWeights, torch_dtype
from weightd._tracing import UntraceableError
from weightd._versions import unchanged

try:
    from weightd._transformers_conversion import load
except ImportError:
    _KNOWS_LOADER = False
else:
    _KNOWS_LOADER = True

__all__ = ["from_pretrained"]


def from_pretrained(
    model_class: Any,
    path: str | os.PathLike[str],
    device: Any = "cpu",
    dtype: Any = None,
    fusion_config: Any = None,
    **kwargs: Any,
) -> Any:
    """`model_class.from_pretrained(path, ...)` for a concrete or an Auto class.

    `path` is a folder or a Hub id. Further arguments go to the library.
    """
    if kwargs.get("device_map") is not None:
        raise ValueError("a shared model lies on one device; pass `device`, not `device_map`")
    if dtype is not None:
        kwargs["dtype"] = torch_dtype(dtype)
    if fusion_config is not None:
        kwargs["fusion_config"] = fusion_config
    request = Request(torch.device(device))
    with lending(request):
        result = model_class.from_pretrained(os.fspath(path), **kwargs)
    if request.device.type != "cpu":
        # What the checkpoint does not hold, such as rotary frequencies, is still on the host.
        torch.nn.Module.to(result[0] if isinstance(result, tuple) else result, request.device)
    return result


@replaces(modeling_utils, "load_state_dict")
def _read_dtypes(request: Request, original: Any, file: Any, *args: Any, **kwargs: Any) -> Any:
    """The library looks at a file's tensors when a config names no dtype."""
    if not request.is_archived(file):
        return original(file, *args, **kwargs)
    weights = StoredWeights(request, [file])
    try:
        return weights.symbols()
    except UntraceableError:
        return weights.as_stored()


@replaces(
    PreTrainedModel, "_load_pretrained_model", "state_dict", "checkpoint_files", "load_config"
)
def _load_weights(request: Request, original: Any, *args: Any, **kwargs: Any) -> Any:
    call = inspect.signature(original).bind(*args, **kwargs).arguments
    # The files are opened for their header, and again for their tensors.
    with unchanged(call["checkpoint_files"] or ()):
        return _load(request, original, call)


def _load(request: Request, original: Any, call: dict[str, Any]) -> Any:
    if _KNOWS_LOADER:
        return load(request, original, **call)
    if call["state_dict"] is None and call["checkpoint_files"]:
        warnings.warn(
            "with this version of transformers, each worker has its own copy of any weight that is "
            f"cast or converted; {TESTED_VERSIONS}",
            stacklevel=1,
        )
        call["state_dict"] = StoredWeights(request, call["checkpoint_files"]).as_stored()
    return original(**call)
