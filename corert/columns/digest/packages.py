"""Where code comes from, which decides how much of it counts."""

import functools
import inspect
import os
import sys
import sysconfig
from enum import Enum, auto
from itertools import islice
from pathlib import Path
from types import FunctionType, MethodType
from typing import Any

_STANDARD = Path(sysconfig.get_path("stdlib")).resolve()
_CORERT = Path(__file__).resolve().parents[2]
_MOST_FILES = 100


class Origin(Enum):
    OWN = auto()
    """Not installed, or in the package of the function itself. Code and values count."""
    HELPER = auto()
    """A small installed package in pure Python. The source of what is used counts."""
    LIBRARY = auto()
    """Python itself, corert, and large or compiled packages. Only names count."""


def file_of(value: Any) -> str | None:
    """Of the module that defines a function or a class. None for code that was typed in."""
    if isinstance(value, FunctionType):
        return value.__globals__.get("__file__")
    name = str(getattr(value, "__module__", None) or "builtins")
    module = sys.modules.get(name) or sys.modules.get(name.partition(".")[0])
    if module is None or name == "__main__":
        return None
    return getattr(module, "__file__", None) or str(_STANDARD)


def package_of(function: Any) -> Path | None:
    """The installed code that counts as a callable's own. None if it is not installed.

    For an object of a large library, such as a fitted transformer, that is its class's module.
    """
    if isinstance(function, functools.partial):
        return package_of(function.func)
    if isinstance(function, MethodType):
        return package_of(function.__self__)
    if "__wrapped__" in getattr(function, "__dict__", ()):
        return package_of(function.__wrapped__)
    file = file_of(function)
    package = installed_package(file)
    if file and package and not (inspect.isroutine(function) or _is_small_and_pure(package)):
        return Path(file)
    return package


@functools.cache
def installed_package(file: str | None) -> Path | None:
    """The folder or the single file in site-packages that holds this file."""
    path = Path(file or "")
    folders = ("site-packages", "dist-packages")
    return next((one for one in (path, *path.parents) if one.parent.name in folders), None)


@functools.cache
def origin_of(file: str | None, own_package: Path | None) -> Origin:
    if file is None:
        return Origin.OWN
    if Path(file).resolve().is_relative_to(_CORERT):
        return Origin.LIBRARY
    package = installed_package(file)
    if package is None:
        return Origin.LIBRARY if Path(file).resolve().is_relative_to(_STANDARD) else Origin.OWN
    if own_package in (package, Path(file)):
        return Origin.OWN
    return Origin.HELPER if _is_small_and_pure(package) else Origin.LIBRARY


@functools.cache
def _is_small_and_pure(package: Path) -> bool:
    names = (name for _, _, names in os.walk(package) for name in names)
    code = (name for name in names if name.endswith((".py", ".so")))
    found = list(islice(code, _MOST_FILES + 1)) or [package.name]
    return len(found) <= _MOST_FILES and all(name.endswith(".py") for name in found)
