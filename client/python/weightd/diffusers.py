"""`from_pretrained` for diffusers pipelines, with the parameters in shared memory."""

import dataclasses
import importlib
import importlib.util
import inspect
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import diffusers
import torch
from diffusers import DiffusionPipeline
from diffusers.models import modeling_utils
from packaging.version import Version

import weightd
from weightd._hooks import lending, replaces
from weightd._lending import Request, StoredWeights, torch_dtype, with_private_buffers
from weightd._tracing import UntraceableError, conversion_to
from weightd._versions import unchanged

__all__ = ["from_pretrained"]

# Older releases ignore `dtype`.
_DTYPE = "dtype" if Version(diffusers.__version__).release >= (0, 44) else "torch_dtype"
# Any other argument of the loader, such as a quantiser, leaves the work to the library.
_PLAIN_ARGUMENTS = {
    "cls",
    "model",
    "state_dict",
    "resolved_model_file",
    "pretrained_model_name_or_path",
    "loaded_keys",
    "low_cpu_mem_usage",
    "dtype",
    "keep_in_fp32_modules",
    "is_parallel_loading_enabled",
    "disable_mmap",
}

if importlib.util.find_spec("transformers"):
    importlib.import_module("weightd.transformers")  # For the text and image encoders.


def from_pretrained(
    folder_or_dduf: str | os.PathLike[str],
    device: Any = "cpu",
    dtype: Any = None,
    variant: str | None = None,
    **kwargs: Any,
) -> Any:
    """`DiffusionPipeline.from_pretrained` for a folder, a Hub id or a DDUF file.

    Further arguments go to the library.
    """
    if kwargs.get("device_map") is not None:
        raise ValueError("a shared pipeline lies on one device; pass `device`, not `device_map`")
    if isinstance(dtype, Mapping):
        kwargs[_DTYPE] = {component: torch_dtype(choice) for component, choice in dtype.items()}
    elif dtype is not None:
        kwargs[_DTYPE] = torch_dtype(dtype)
    path = os.fspath(folder_or_dduf)
    device = torch.device(device)
    if os.path.isfile(path) or path.endswith(".dduf"):
        # Each component opens the archive anew.
        with unchanged([path]), tempfile.TemporaryDirectory(prefix="weightd-") as skeleton:
            _write_skeleton(path, variant, Path(skeleton))
            with lending(Request(device, Path(path), Path(skeleton), variant)):
                pipeline = DiffusionPipeline.from_pretrained(skeleton, variant=variant, **kwargs)
        pipeline.register_to_config(_name_or_path=path)
    else:
        with unchanged(_weights_in(Path(path))), lending(Request(device)):
            pipeline = DiffusionPipeline.from_pretrained(path, variant=variant, **kwargs)
    # What the checkpoints do not hold is still on the host.
    return pipeline if device.type == "cpu" else pipeline.to(device)


def _weights_in(folder: Path) -> list[Path]:
    components = (config.parent for config in folder.glob("*/config.json"))
    files = (file for component in components for file in component.iterdir())
    return [file for file in files if file.suffix in (".safetensors", ".bin")]


def _write_skeleton(archive: str, variant: str | None, folder: Path) -> None:
    """Unpacks the configs and tokenizers. Weights become empty files, which the library can find
    but which no loader can mistake for weights."""
    with weightd.open(archive, variant=variant) as checkpoint:
        if "model_index.json" not in checkpoint.files:
            raise ValueError(f"{archive!r} is no pipeline; pass a DDUF file or a pipeline's folder")
        # The daemon has refused any name that leads out of the folder.
        for name, entry in checkpoint.files.items():
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).touch()
            if not name.endswith(".safetensors"):
                with entry.as_mmap() as content:
                    (folder / name).write_bytes(content)


@replaces(modeling_utils.ModelMixin, "from_pretrained")
def _load_model(request: Request, original: Any, *args: Any, **kwargs: Any) -> Any:
    try:
        return original(*args, **kwargs)
    except UntraceableError:
        with lending(dataclasses.replace(request, as_stored=True)):
            return original(*args, **kwargs)


@replaces(modeling_utils, "load_state_dict")
def _read_unsharded(request: Request, original: Any, file: Any, *args: Any, **kwargs: Any) -> Any:
    weights = StoredWeights(request, [file])
    return weights.as_stored() if request.as_stored else weights.symbols()


@replaces(
    modeling_utils.ModelMixin,
    "_load_pretrained_model",
    *("model", "state_dict", "resolved_model_file", "dtype", "keep_in_fp32_modules"),
)
def _load_weights(request: Request, original: Any, *args: Any, **kwargs: Any) -> Any:
    call = inspect.signature(original).bind(*args, **kwargs).arguments
    model, state = call["model"], call["state_dict"]
    weights = StoredWeights(request, call["resolved_model_file"])
    if request.as_stored:
        return original(**{**call, "state_dict": state or weights.as_stored()})
    if not weights.is_one_checkpoint or any(call[name] for name in call.keys() - _PLAIN_ARGUMENTS):
        raise UntraceableError
    conversion = conversion_to(_cast(model, state or weights.symbols(), call))
    tensors = with_private_buffers(model, weights.converted(conversion))
    model.load_state_dict(tensors, strict=False, assign=True)
    # With nothing left to load, the library still reports missing and unexpected keys.
    return original(**{**call, "state_dict": {}})


def _cast(model: Any, state: Mapping[str, Any], options: Mapping[str, Any]) -> dict[str, Any]:
    """The tensors that the model needs, in the dtypes that the library would give them."""
    kept_in_float32 = set(options.get("keep_in_fp32_modules") or ())
    tensors = {}
    for name, built in model.state_dict(keep_vars=True).items():
        if name not in state:
            continue
        if options.get("dtype") is None or not state[name].is_floating_point():
            dtype = built.dtype
        else:
            dtype = torch.float32 if kept_in_float32 & set(name.split(".")) else options["dtype"]
        tensors[name] = state[name].to(dtype)
    return tensors
