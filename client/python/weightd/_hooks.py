"""Replaces functions of a library for the length of one call, and for its thread alone."""

import contextlib
import functools
import inspect
import os
import threading
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

TESTED_VERSIONS = "weightd is tested with transformers 5.27 and diffusers 0.44"

Hook = Callable[..., Any]

_request: ContextVar[Any] = ContextVar("weightd_request", default=None)
_lock = threading.RLock()
_hooks: dict[tuple[Any, str], Hook] = {}
# While a call runs in any thread: each of the library's members, and what stands in its place.
_installed: dict[tuple[Any, str], tuple[Any, Any]] = {}
_running_threads: list[int] = []  # Once for each call.


def parameters(owner: Any, name: str) -> list[str]:
    """Of a library's function or class. Empty if this version lacks it."""
    return list(inspect.signature(getattr(owner, name)).parameters) if name in vars(owner) else []


def replaces(owner: Any, name: str, *needed: str) -> Callable[[Hook], None]:
    """Within `lending`, calls `hook(request, original, ...)` in place of a library's function.

    `needed` are the function's parameters that the hook relies on.
    """
    found = parameters(owner, name)
    if not found or not set(needed) <= set(found):
        raise ImportError(
            f"this version of the library has no {owner.__name__}.{name}({', '.join(needed)}); "
            f"{TESTED_VERSIONS}, so install that version"
        )

    def register(hook: Hook) -> None:
        with _lock:
            _hooks[owner, name] = hook

    return register


@contextlib.contextmanager
def lending(request: Any) -> Iterator[None]:
    thread = threading.get_ident()
    with _lock:
        for (owner, name), hook in _hooks.items():
            if (owner, name) not in _installed:
                member = vars(owner)[name]
                stand_in = _stand_in(member, hook)
                _installed[owner, name] = member, stand_in
                setattr(owner, name, stand_in)
        _running_threads.append(thread)
    token = _request.set(request)
    try:
        yield
    finally:
        _request.reset(token)
        with _lock:
            _running_threads.remove(thread)
            _restore_if_idle()


def _restore_if_idle() -> None:
    while _installed and not _running_threads:
        (owner, name), (member, stand_in) = _installed.popitem()
        if vars(owner)[name] is stand_in:
            setattr(owner, name, member)


def _forget_other_threads() -> None:
    _running_threads[:] = [each for each in _running_threads if each == threading.get_ident()]
    _restore_if_idle()
    _lock.release()


os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_forget_other_threads
)


def _stand_in(member: Any, hook: Hook) -> Any:
    original = getattr(member, "__func__", member)

    @functools.wraps(original)
    def dispatch(*args: Any, **kwargs: Any) -> Any:
        if (request := _request.get()) is None:
            return original(*args, **kwargs)
        return hook(request, original, *args, **kwargs)

    return type(member)(dispatch) if isinstance(member, staticmethod | classmethod) else dispatch
