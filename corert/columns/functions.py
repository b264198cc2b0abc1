"""The user's own functions: finding them by name, and a digest that changes when they do."""

import functools
import importlib
import os
import socket
import sys
import types
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from corert.errors import RefusedError
from corert.user_code import UserCodeError, users_code

if TYPE_CHECKING:
    from corert.columns.digest.run import Digests

_run: ContextVar[list["Digests"]] = ContextVar("run")
"""Empty until the run meets a function: most runs have none, and need not load that code."""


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
    function = given if callable(given) else _named_function(str(given), option)
    if _run.get(None) is not None:
        function_digest(function)  # The run must see it before it has been called.
    return function


def _named_function(given: str, option: str) -> NamedFunction:
    module, _, name = given.rpartition(":")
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
    vars(loaded).update(__file__=module, __source__=source)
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


@contextmanager
def one_run() -> Iterator[None]:
    """What the user's functions alter within it, such as a cache, is no change of theirs."""
    digests: list[Digests] = []
    token = _run.set(digests)
    try:
        yield
    finally:
        _run.reset(token)
        for one in digests:
            one.close()


def function_digest(function: Callable[..., Any], stored: str | None = None) -> str:
    """Covers its code, the values that it captures or names, and the functions that it calls.

    `stored`, an output's digest, is returned if it stands for this function in an earlier format.
    """
    from corert.columns.digest.run import Digests

    digests = _run.get([])
    if not digests:
        digests.append(Digests())
    return digests[0].of(resolved(function), stored)
