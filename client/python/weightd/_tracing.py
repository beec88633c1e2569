"""Finds the layout rules that do what a library's own conversion code does.

The code runs on symbols: tensors without data, which remember the operation that made them.
"""

import itertools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import torch

from weightd._frameworks import dtype_name

CASTABLE = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
# A worker casts by itself what the daemon does not cast, as long as it is as small as a buffer.
_LARGEST_PRIVATE_CAST = 1 << 20

_COPIES = {"alias", "clone", "detach"}
_RESHAPES = {"view", "_unsafe_view", "squeeze", "unsqueeze"}


class UntraceableError(BaseException):
    """Rules cannot say this conversion. No `except Exception` in a library may swallow it."""


@dataclass(eq=False)
class _Step:
    """One rule. A step without an operation stands for a stored tensor."""

    operation: str = ""
    inputs: Sequence["_Value"] = ()
    arguments: dict[str, Any] = field(default_factory=dict)
    outputs: int = 1
    stored_name: str = ""


@dataclass(frozen=True)
class _Value:
    step: _Step
    stored_dtype: torch.dtype
    index: int = 0


class Symbol(torch.Tensor):  # type: ignore[misc]
    """A tensor that is some rules applied to stored tensors, and then cast to its dtype."""

    value: _Value
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, value: _Value, shape: Sequence[int], dtype: torch.dtype) -> Self:
        symbol: Self = torch.Tensor._make_wrapper_subclass(cls, shape, dtype=dtype, device="cpu")
        symbol.value = value
        return symbol

    @classmethod
    def __torch_dispatch__(cls, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = func.overloadpacket.__name__
        values = {parameter.name: parameter.default_value for parameter in func._schema.arguments}
        values.update(zip(list(values), args, strict=False), **(kwargs or {}))
        if name in ("cat", "stack"):
            return _join(name, values["tensors"], values["dim"])
        symbol = values.get("self")
        if not isinstance(symbol, Symbol):
            raise UntraceableError(name)
        if name in _COPIES:
            return Symbol(symbol.value, symbol.shape, symbol.dtype)
        if name == "_to_copy":
            return _cast(symbol, values["dtype"] or symbol.dtype)
        if name in _RESHAPES and "dtype" not in values:
            meta = torch.empty(symbol.shape, device="meta")
            return _reshape(symbol, func(meta, *args[1:], **(kwargs or {})).shape)
        return _rearrange(name, symbol, values)


def stored_symbol(name: str, shape: Sequence[int], dtype: torch.dtype) -> Symbol:
    return Symbol(_Value(_Step(stored_name=name), dtype), shape, dtype)


def _derive(
    operation: str, inputs: Sequence[Symbol], shape: Sequence[int], /, **rest: Any
) -> Symbol:
    step = _Step(operation, [symbol.value for symbol in inputs], rest)
    return Symbol(_Value(step, inputs[0].value.stored_dtype), shape, inputs[0].dtype)


def _cast(symbol: Symbol, dtype: torch.dtype) -> Symbol:
    stored = symbol.value.stored_dtype
    if symbol.dtype not in (stored, dtype):
        raise UntraceableError("a second cast may round twice")
    by_daemon = dtype == stored or (stored in CASTABLE and dtype in CASTABLE)
    if not by_daemon and symbol.numel() > _LARGEST_PRIVATE_CAST:
        raise UntraceableError(f"a cast from {stored} to {dtype}")
    return Symbol(symbol.value, symbol.shape, dtype)


def _reshape(symbol: Symbol, shape: Sequence[int]) -> Symbol:
    if 0 in shape:
        raise UntraceableError("to a rule, a size of 0 means unchanged")
    return _derive("reshape", [symbol], shape, shape=list(shape))


def _transpose(symbol: Symbol, dim0: int, dim1: int) -> Symbol:
    shape = list(symbol.shape)
    shape[dim0], shape[dim1] = shape[dim1], shape[dim0]
    return _derive("transpose", [symbol], shape, dims=(dim0, dim1))


def _join(name: str, parts: Sequence[Any], dim: int) -> Symbol:
    if not all(isinstance(part, Symbol) for part in parts):
        raise UntraceableError("a part is not from the checkpoint")
    shape = list(parts[0].shape)
    dim %= len(shape) + (name == "stack")
    if name == "stack" and dim == len(shape):
        return _join("cat", [_reshape(part, [*shape, 1]) for part in parts], dim)

    def outline(part: Symbol) -> tuple[Any, ...]:
        sizes = part.shape if name == "stack" else (part.shape[:dim], part.shape[dim + 1 :])
        return sizes, part.dtype, part.value.stored_dtype

    if len({outline(part) for part in parts}) > 1:
        raise UntraceableError("the parts differ")
    joined = [*shape[:dim], sum(part.shape[dim] for part in parts), *shape[dim + 1 :]]
    whole = _derive("concatenate", parts, joined, dim=dim)
    return whole if name == "cat" else _reshape(whole, [*shape[:dim], len(parts), *shape[dim:]])


def _split(symbol: Symbol, dim: int, sizes: Sequence[int]) -> list[Symbol]:
    if 0 in sizes or sum(sizes) != symbol.shape[dim]:
        raise UntraceableError(f"a split into {sizes}")
    step = _Step("split", [symbol.value], {"dim": dim, "sizes": list(sizes)}, len(sizes))
    return [
        Symbol(
            _Value(step, symbol.value.stored_dtype, index),
            [*symbol.shape[:dim], size, *symbol.shape[dim + 1 :]],
            symbol.dtype,
        )
        for index, size in enumerate(sizes)
    ]


def _rearrange(name: str, symbol: Symbol, values: Mapping[str, Any]) -> Symbol | list[Symbol]:
    if name == "transpose":
        return _transpose(symbol, values["dim0"], values["dim1"])
    if name == "t":
        return _transpose(symbol, 0, -1)
    if name == "permute":
        order = list(range(symbol.ndim))
        for place, wanted in enumerate(values["dims"]):
            found = order.index(wanted % symbol.ndim)
            order[place], order[found] = order[found], order[place]
            symbol = _transpose(symbol, place, found)
        return symbol
    if name not in ("split", "split_with_sizes", "unbind", "slice"):
        raise UntraceableError(name)

    dim = values["dim"] % symbol.ndim
    extent = symbol.shape[dim]
    if name == "split":
        size = values["split_size"]
        return _split(symbol, dim, [min(size, extent - at) for at in range(0, extent, size)])
    if name == "split_with_sizes":
        return _split(symbol, dim, values["split_sizes"])
    if name == "unbind":
        shape = [*symbol.shape[:dim], *symbol.shape[dim + 1 :]]
        return [_reshape(part, shape) for part in _split(symbol, dim, [1] * extent)]
    start, stop, step = slice(values["start"], values["end"], values["step"]).indices(extent)
    if step != 1 or start >= stop:
        raise UntraceableError("a slice that skips or is empty")
    sizes = [size for size in (start, stop - start, extent - stop) if size]
    return _split(symbol, dim, sizes)[start > 0]


def _literal(name: str) -> str:
    """The pattern that matches only `name`."""
    return re.sub(r"[*#\\]|^\.", r"\\\g<0>", name)


@dataclass
class Conversion:
    """Arguments for `weightd.open`, and where to find each result. All of it is plain JSON."""

    layout: list[dict[str, Any]]
    dtype: dict[str, str | None]
    tensors: dict[str, tuple[str, str]]  # For each result, its served name and its dtype.


def conversion_to(results: Mapping[str, Any]) -> Conversion:
    """The conversion that makes `results`. Renaming needs no rule: the worker looks names up."""
    rules: list[dict[str, Any]] = []
    names: dict[_Step, list[str]] = {}
    taken: set[_Value] = set()
    numbers = itertools.count()

    def take(value: _Value) -> str:
        if value in taken:
            raise UntraceableError("a rule uses up its source, which is needed twice")
        taken.add(value)
        step = value.step
        if not step.operation:
            return step.stored_name
        if step not in names:
            sources = [_literal(take(source)) for source in step.inputs]
            names[step] = [f"~{next(numbers)}" for _ in range(step.outputs)]
            rules.append({step.operation: sources, "to": names[step], **step.arguments})
        return names[step][value.index]

    if not all(isinstance(result, Symbol) for result in results.values()):
        raise UntraceableError("a result is not from the checkpoint")
    served = {name: take(symbol.value) for name, symbol in results.items()}
    tensors = {name: (served[name], dtype_name(results[name].dtype)) for name in results}
    return Conversion(rules, _casts({served[name]: results[name] for name in results}), tensors)


def _casts(served: Mapping[str, Symbol]) -> dict[str, str | None]:
    """One dtype for all, and its exceptions, so that workers that need different tensors of a
    checkpoint still share its segments, with each other and with `weightd.open(dtype=...)`."""
    floats = {
        name: symbol
        for name, symbol in served.items()
        if symbol.value.stored_dtype in CASTABLE and symbol.dtype in CASTABLE
    }
    if all(symbol.dtype == symbol.value.stored_dtype for symbol in floats.values()):
        return {}
    usual = max(CASTABLE, key=lambda d: sum(s.numel() for s in floats.values() if s.dtype == d))
    exceptions = {
        _literal(name): dtype_name(symbol.dtype) if name in floats else None
        for name, symbol in served.items()
        if symbol.value.stored_dtype in CASTABLE and symbol.dtype != usual
    }
    return {**exceptions, "*": dtype_name(usual)}
