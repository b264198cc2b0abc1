"""The digest that outputs of corert 0.1.0 hold. It must give the same value for ever."""

import functools
import hashlib
import inspect
import pickle
import sys
import sysconfig
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

_LIBRARIES = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})


def first_format_digest(function: Callable[..., Any]) -> str:
    return hashlib.sha256(repr(_describe(function, set())).encode()).hexdigest()[:32]


def _describe(value: Any, seen: set[int]) -> Any:
    if value is None or isinstance(value, bool | int | float | str | bytes | Path):
        return repr(value)
    if id(value) in seen:
        return "cycle"
    seen = seen | {id(value)}

    def each(*items: Any) -> list[Any]:
        return [_describe(item, seen) for item in items]

    if isinstance(value, list | tuple):
        return each(*value)
    if isinstance(value, set | frozenset):
        return sorted(map(repr, each(*value)))
    if isinstance(value, dict):
        return each(*value.items())
    if isinstance(value, types.CodeType):
        return each(value.co_code, value.co_consts, value.co_names)
    if isinstance(value, functools.partial):
        return each(value.func, value.args, value.keywords)
    if isinstance(value, types.MethodType):
        return each(value.__func__, value.__self__)
    if isinstance(value, types.ModuleType):
        return Path(value.__file__ or "").read_bytes() if _is_users(value) else value.__name__
    if isinstance(value, types.FunctionType) and _is_users(value):
        captured = inspect.getclosurevars(value).nonlocals
        named = {n: value.__globals__[n] for n in _names(value.__code__) if n in value.__globals__}
        return each(value.__code__, value.__defaults__, value.__kwdefaults__, captured, named)
    if isinstance(value, type) and _is_users(value):
        kept = {
            name: item for name, item in vars(value).items() if name[0] != "_" or callable(item)
        }
        return each(value.__bases__, kept)
    if hasattr(value, "__wrapped__"):
        return each(value.__wrapped__)
    if hasattr(value, "__qualname__"):
        return value.__qualname__
    if _is_users(type(value)) and hasattr(value, "__dict__"):
        return each(type(value), vars(value))
    try:
        return hashlib.sha256(pickle.dumps(value, protocol=5)).hexdigest()
    except Exception:
        # Such as a lock or a connection: it has no content that could be compared.
        return type(value).__qualname__


def _names(code: types.CodeType) -> list[str]:
    inner = [constant for constant in code.co_consts if isinstance(constant, types.CodeType)]
    return [*code.co_names, *(name for constant in inner for name in _names(constant))]


def _is_users(value: Any) -> bool:
    if isinstance(value, types.ModuleType):
        path = getattr(value, "__file__", None)
        return bool(path) and value.__name__ != "corert" and not str(path).startswith(_LIBRARIES)
    module = sys.modules.get(value.__module__)
    return module is None or module.__name__ == "__main__" or _is_users(module)
