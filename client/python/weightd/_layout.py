"""Turns the `dtype` dict, `fusion`, `layout` and `shard` of `weightd.open` into a Layout message.

Only the spelling changes here. The daemon checks what the message means.
"""

import json
import operator
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from weightd import _native
from weightd._frameworks import dtype_name

Rule = Mapping[str, Any]
Message = dict[str, Any]

_registered_families: dict[str, Callable[..., Sequence[Rule]]] = {}

_OPERATION_KEYS = {
    "rename": (),
    "reshape": ("shape", "source_shape"),
    "transpose": ("dims",),
    "concatenate": ("dim", "sizes"),
    "split": ("dim", "sizes"),
    "stack": ("dim",),
    "unstack": ("dim",),
}
_RULE_KEYS = ("rank", "beside", "optional")
_TRANSFORM_KEYS = ("prefix", "reverse")


def register_fusion(name: str, rules: Sequence[Rule] | Callable[..., Sequence[Rule]]) -> None:
    """Adds a family for `fusion={name: ...}` in this process.

    `rules` is a list as `layout=` takes it, or a function from the family's options to one.
    """
    if name in _native.fusion_families:
        raise ValueError(f"{name!r} is a built-in fusion family; choose another name")
    if callable(rules):
        _registered_families[name] = rules
    else:
        _rules(rules)
        _registered_families[name] = lambda: rules


def encode(dtypes: Mapping[str, Any] | None, fusion: Any, layout: Any, shard: Any) -> str:
    """The message, as proto3 JSON."""
    transforms = _fusions(fusion) if fusion is not None else []
    if layout:
        options = layout if isinstance(layout, Mapping) else {"rules": layout}
        _check_keys("layout", options, ("rules", *_TRANSFORM_KEYS), required=("rules",))
        transform = {**options, "rules": _rules(options["rules"])}
        # Rules come before fusions, so their reverse comes after.
        transforms.insert(len(transforms) if options.get("reverse") else 0, transform)
    message: Message = {"transforms": transforms}
    if shard is not None:
        message["shard"] = _shard(shard)
    if dtypes is not None:
        message["dtype_overrides"] = [
            {"pattern": pattern, "dtype": dtype_name(choice)} for pattern, choice in dtypes.items()
        ]
    try:
        return json.dumps(message, default=operator.index)
    except TypeError as error:
        raise ValueError(f"a layout holds only text, integers and lists: {error}") from None


def _check_keys(
    what: str, given: Any, allowed: Collection[str], required: Collection[str] = ()
) -> None:
    if not isinstance(given, Mapping):
        raise ValueError(f"{what} must be a dict, not {given!r}")
    if unknown := [key for key in given if key not in allowed]:
        raise ValueError(f"{what} takes {', '.join(allowed)}, but not {unknown[0]!r}")
    if missing := [key for key in required if key not in given]:
        raise ValueError(f"{what} needs {missing[0]!r}")


def _fusions(fusion: Any) -> list[Message]:
    _check_keys("fusion", fusion, (*_native.fusion_families, *_registered_families))
    transforms = []
    for name, choice in fusion.items():
        if choice is False:
            continue
        if choice is not True and not isinstance(choice, Mapping):
            raise ValueError(f"fusion {name!r} takes True, False or a dict, not {choice!r}")
        options = {} if choice is True else dict(choice)
        if name in _registered_families:
            own = {key: options.pop(key) for key in list(options) if key not in _TRANSFORM_KEYS}
            try:
                rules = _registered_families[name](**own)
            except TypeError as error:
                raise ValueError(f"fusion {name!r} cannot take the options {own}") from error
            options["rules"] = _rules(rules)
        else:
            _check_keys(f"fusion {name!r}", options, (*_TRANSFORM_KEYS, "sizes", "shape"))
        transforms.append({"name": name, **options})
    return transforms


def _rules(rules: Any) -> list[Message]:
    if isinstance(rules, str) or not isinstance(rules, Sequence) or not rules:
        raise ValueError(f"rules must be a list of one or more dicts, not {rules!r}")
    return [_rule(rule) for rule in rules]


def _rule(rule: Any) -> Message:
    operations = [key for key in _OPERATION_KEYS if isinstance(rule, Mapping) and key in rule]
    if len(operations) != 1:
        raise ValueError(f"a rule is a dict with one of {', '.join(_OPERATION_KEYS)}: {rule!r}")
    (operation,) = operations
    own_keys = _OPERATION_KEYS[operation]
    required = {"reshape": ("shape",), "transpose": ()}.get(operation, ("to",))
    _check_keys(f"a {operation} rule", rule, (operation, "to", *own_keys, *_RULE_KEYS), required)

    sources, targets = _patterns(rule[operation]), _patterns(rule.get("to", ()))
    arguments = {key: rule[key] for key in own_keys if key in rule}
    if operation == "transpose":
        dims = arguments.pop("dims", (-2, -1))
        if not isinstance(dims, Sequence) or len(dims) != 2:
            raise ValueError(f"a transpose rule swaps two dims, not {dims!r}")
        arguments["dim0"], arguments["dim1"] = dims
    elif operation == "split":
        arguments.setdefault("sizes", [1] * len(targets))
    common = {key: rule[key] for key in _RULE_KEYS if key in rule}
    return {"sources": sources, "targets": targets, operation: arguments, **common}


def _patterns(patterns: Any) -> list[Any]:
    return list(patterns) if isinstance(patterns, list | tuple) else [patterns]


def _shard(shard: Any) -> Message:
    keys = ("rank", "world_size", "dims")
    if isinstance(shard, tuple | list) and len(shard) == len(keys):
        shard = dict(zip(keys, shard, strict=True))
    _check_keys("shard", shard, keys, required=keys)
    if not isinstance(shard["dims"], Mapping):
        raise ValueError('shard needs "dims" as a dict, such as {"...o_proj.weight": 1}')
    dims = [{"pattern": pattern, "dim": dim} for pattern, dim in shard["dims"].items()]
    return {**shard, "dims": dims}
