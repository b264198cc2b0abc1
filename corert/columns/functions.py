"""The user's own functions: finding them by name, and a digest that changes when they do."""

import functools
import hashlib
import importlib
import inspect
import os
import pickle
import socket
import sys
import sysconfig
import types
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from corert.errors import RefusedError
from corert.user_code import UserCodeError, users_code

_LIBRARIES = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})


@dataclass(frozen=True)
class NamedFunction:
    """A function from a module or a file. A file travels with it, so workers need no copy."""

    module: str
    name: str
    source: bytes | None

    def resolve(self) -> Callable[..., Any]:
        return functools.reduce(getattr, self.name.split("."), _load(self.module, self.source))

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return resolved(self)(*arguments, **keywords)


def find_function(given: str | Callable[..., Any], option: str) -> Callable[..., Any]:
    """From module:function or path/file.py:function. A module may lie in the working folder."""
    if callable(given):
        return given
    module, _, name = str(given).rpartition(":")
    if not module or not name:
        raise RefusedError(f"{option} must be module:function or file.py:function, not {given!r}.")
    path = Path(module if module.endswith(".py") else module.replace(".", os.sep) + ".py")
    try:
        with users_code():
            if module.endswith(".py") or path.is_file():
                function = NamedFunction(str(path.absolute()), name, path.read_bytes())
            else:
                function = NamedFunction(module, name, None)
            if not callable(function.resolve()):
                raise TypeError(f"{name} is not a function")
    except UserCodeError as error:
        raise RefusedError(f"{option} {given} cannot be loaded: {error}.") from error
    return function


@functools.cache
def _load(module: str, source: bytes | None) -> Any:
    if source is None:
        return importlib.import_module(module)
    loaded = types.ModuleType(f"corert_user_{Path(module).stem}")
    loaded.__file__ = module
    sys.modules[loaded.__name__] = loaded
    # As for a script, the file's neighbours can be imported.
    if (folder := str(Path(module).parent)) not in sys.path:
        sys.path.append(folder)
    exec(compile(source, module, "exec"), vars(loaded))
    return loaded


def resolved(function: Callable[..., Any]) -> Callable[..., Any]:
    """A function that a worker cannot load is no row's fault, so it stops the run."""
    if not isinstance(function, NamedFunction):
        return function
    try:
        with users_code():
            return function.resolve()
    except UserCodeError as error:
        raise RefusedError(
            f"{function.module}:{function.name} cannot be loaded on {socket.gethostname()}: "
            f"{error}. Every node needs the modules that it imports."
        ) from error


def function_digest(function: Callable[..., Any], stored: str | None = None) -> str:
    """Covers its code, the values that it captures or names, and the user's functions it calls."""
    return hashlib.sha256(repr(_describe(resolved(function), set())).encode()).hexdigest()[:32]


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
