"""What counts of each kind of value: of a function, its code and all that the code reaches."""

import copyreg
import dataclasses
import functools
import importlib
import importlib.util
import inspect
import logging
import os
import random
import sys
from collections.abc import Iterator
from contextlib import suppress
from enum import Enum
from pathlib import Path, PurePath
from types import (
    BuiltinMethodType,
    CodeType,
    FunctionType,
    MappingProxyType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

from corert.columns.digest.helpers import source_behind
from corert.columns.digest.packages import Origin, file_of, installed_package, origin_of
from corert.columns.digest.syntax import SOURCE, code_objects, global_names, imports, syntax_of
from corert.columns.digest.walk import OPAQUE, Parts, Variable, combined
from corert.user_code import UserCodeError, users_code

_ABOUT_THE_MODULE = {SOURCE, "__annotations__", "__builtins__", "__cached__", "__doc__", "__file__"}
_ABOUT_THE_MODULE |= {"__loader__", "__name__", "__package__", "__path__", "__spec__"}
_OF_THE_PROCESS = (os.environ, random.random.__self__, dataclasses.MISSING)  # type: ignore[attr-defined]


class Describer:
    def __init__(self, own_package: Path | None) -> None:
        self._own_package = own_package

    def __call__(self, value: Any) -> Parts:
        if type(value) in (list, dict, MappingProxyType):
            return combined("list", list(value if type(value) is list else value.items()))
        if isinstance(value, set | frozenset):
            return combined("set", list(value), ordered=False)
        if isinstance(value, FunctionType):
            return self._whole("function", self._function(value))
        if isinstance(value, type):
            return self._whole("class", self._class(value))
        if isinstance(value, ModuleType):
            return self._whole("module", self._module(value, None))
        if (parts := _plain_parts(value)) is not None:
            return combined("plain", parts)
        return self._instance(value)

    def _origin(self, file: str | None) -> Origin:
        return origin_of(file, self._own_package)

    def _whole(self, kind: str, parts: Iterator[Any]) -> Parts:
        """The user's own things count even where they hold a lock."""
        return (yield from combined(kind, parts)).removeprefix(OPAQUE)

    def _function(self, function: FunctionType) -> Iterator[Any]:
        code, namespace = function.__code__, function.__globals__
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        captured = {name: _contents(cells[name]) for name in sorted(cells)}
        if (origin := self._origin(file_of(function))) is not Origin.OWN:
            yield self._named(function)
            if origin is Origin.HELPER:
                yield self._source(namespace["__file__"], namespace["__name__"], code.co_qualname)
            # A decorator may have put the user's function in any of these.
            yield tuple(vars(function).get(name) for name in ("__wrapped__", "registry"))
            yield tuple(one for one in captured.values() if _is_setting(one, origin))
            return
        yield syntax_of(function) or code
        yield function.__defaults__, function.__kwdefaults__, vars(function)
        attributes = {name for inner in code_objects(code) for name in inner.co_names}
        for name, value in captured.items():
            if name != "__class__":
                yield Variable(id(cells[name]), name, self._used(value, attributes))
        read = global_names(code)
        if "globals" in read or "eval" in read:
            read |= {name: True for name, value in namespace.items() if callable(value)}
        for name in sorted(read.keys() & namespace.keys() - _ABOUT_THE_MODULE):
            yield name, self._global(namespace, name, None if read[name] else attributes)
        for name, members in sorted(imports(code)):
            yield self._used(self._import(name, members, namespace), attributes)

    def _global(
        self, namespace: dict[str, Any], name: str, attributes: set[str] | None, *above: Any
    ) -> Any:
        value = namespace[name]
        if isinstance(value, ModuleType):
            return self._used(value, attributes, *above)
        return Variable(id(namespace), name, _as_if_moved(value, namespace.get("__file__")))

    def _used(self, value: Any, attributes: set[str] | None, *above: Any) -> Any:
        """Of a module, only the attributes that the code names."""
        if isinstance(value, ModuleType) and attributes is not None:
            return () if value in above else tuple(self._module(value, attributes, *above))
        return value

    def _module(
        self, module: ModuleType, attributes: set[str] | None, *above: Any
    ) -> Iterator[Any]:
        namespace = vars(module)
        file = namespace.get("__file__") or next(iter(namespace.get("__path__", ())), None)
        is_built_in = module.__name__ in sys.builtin_module_names
        origin = Origin.LIBRARY if is_built_in else self._origin(file)
        if origin is Origin.LIBRARY:
            yield module.__name__
            return
        for name in sorted(namespace.keys() - _ABOUT_THE_MODULE):
            is_module = issubclass(type(namespace[name]), ModuleType)
            # Which submodules a package has depends on what else has been imported.
            if not is_module if attributes is None else name in attributes:
                if origin is Origin.OWN or is_module:
                    yield name, self._global(namespace, name, attributes, module, *above)
                else:
                    yield self._source(file, module.__name__, name)

    def _import(self, name: str, members: tuple[str, ...], namespace: dict[str, Any]) -> Any:
        """What an import inside a function will give. A library is not loaded for this."""
        with suppress(UserCodeError), users_code():
            name = importlib.util.resolve_name(name, namespace.get("__package__"))
            spec: Any = importlib.util.find_spec(name.partition(".")[0])
            file = spec.origin if spec.has_location else spec.submodule_search_locations[0]
            if self._origin(file) is not Origin.LIBRARY:
                __import__(name, fromlist=members)
                return sys.modules[name]
        return None

    def _class(self, kind: type) -> Iterator[Any]:
        file = file_of(kind)
        if (origin := self._origin(file)) is not Origin.OWN:
            yield self._named(kind)
            if origin is Origin.HELPER:
                yield self._source(file, kind.__module__, kind.__qualname__)
            return
        yield kind.__bases__
        members = getattr(kind, "__members__", {}) if issubclass(kind, Enum) else {}
        yield tuple((name, member.value) for name, member in members.items())
        if dataclasses.is_dataclass(kind):
            yield tuple((one.name, one.default_factory) for one in dataclasses.fields(kind))
        for name, value in sorted(vars(kind).items()):
            if name not in members and self._is_written(name, value):
                yield name, _as_if_moved(value, file)

    def _is_written(self, name: str, value: Any) -> bool:
        """False for the members that Python adds to a class, which differ between its versions."""
        if name == "_abc_impl" or type(value).__name__.endswith(("_descriptor", "_tuplegetter")):
            return False
        if name == "__call__" or not (name.startswith("_") and name.endswith("_")):
            return True
        function = inspect.unwrap(value)
        return (
            isinstance(function, FunctionType)
            and not function.__code__.co_qualname.startswith(("__create_fn__", "<lambda>"))
            and self._origin(file_of(function)) is Origin.OWN
        )

    def _instance(self, value: Any) -> Parts:
        """By what pickle would keep of it."""
        kind, state = type(value), getattr(value, "__dict__", {})
        if self._origin(file_of(kind)) is Origin.OWN:
            return (yield from self._whole("own", iter([kind, _reduced(value) or state])))
        if "__wrapped__" in state:
            return (yield state["__wrapped__"])
        reduced = _reduced(value)
        if isinstance(reduced, str):
            return (yield self._named(value))
        text = OPAQUE if reduced is None else (yield reduced)
        # The rest of a client or a session that holds a lock differs in each process.
        is_client = text.startswith(OPAQUE) and not isinstance(value, dict | SimpleNamespace)
        return OPAQUE + kind.__qualname__ if is_client else text

    def _named(self, value: Any) -> tuple[Any, ...]:
        """With the bytes of its module, if that is the user's own and compiled."""
        file = file_of(value)
        is_compiled = file and file.endswith(".so") and self._origin(file) is Origin.OWN
        package = str(getattr(value, "__module__", "")).partition(".")[0].lstrip("_")
        name = getattr(value, "__qualname__", None) or _reduced(value)
        return package, name, Path(str(file)).read_bytes() if is_compiled else None

    def _source(self, file: str | None, module: str, name: str) -> tuple[str, ...]:
        package = installed_package(file)
        assert package is not None
        return tuple(source_behind(package, (*module.split("."), name.partition(".")[0])))


def _plain_parts(value: Any) -> list[Any] | None:
    """For what pickle cannot hold, or holds differently in each process or version."""
    if isinstance(value, CodeType):
        names = value.co_varnames[: value.co_argcount + value.co_kwonlyargcount]
        return [value.co_code, value.co_exceptiontable, value.co_consts, value.co_names, *names]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, BuiltinMethodType) and not isinstance(value.__self__, ModuleType):
        return [value.__name__, value.__self__]
    if isinstance(value, staticmethod | classmethod):
        return [type(value), value.__func__]
    if isinstance(value, property):
        return [value.fget, value.fset]
    if isinstance(value, functools.cached_property):
        return [value.func]
    if isinstance(value, Enum):
        return [type(value), value.name, value.value]
    if isinstance(value, PurePath):
        return [str(value)]
    if isinstance(value, logging.Logger) or any(value is one for one in _OF_THE_PROCESS):
        return []
    if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
        with suppress(RuntimeError, TypeError):  # One that is sparse or on a device.
            flat = value.detach().flatten().contiguous().view(torch.uint8)
            return [str(value.dtype), tuple(value.shape), flat.numpy().tobytes()]
    return None


def _reduced(value: Any) -> tuple[Any, ...] | str | None:
    """A name, or how to make the value again. None if it has no content that can be compared."""
    with suppress(UserCodeError), users_code():
        special = copyreg.dispatch_table.get(type(value))
        reduced = special(value) if special else value.__reduce_ex__(4)
        if isinstance(reduced, str):
            return reduced
        return (*reduced[:3], *(tuple(items) for items in reduced[3:5] if items is not None))
    return None


def _contents(cell: Any) -> Any:
    with suppress(ValueError):  # It has not been assigned yet.
        return cell.cell_contents
    return None


def _is_setting(captured: Any, origin: Origin) -> bool:
    """Whether a value that another author's function captures may be the user's choice."""
    plain = isinstance(captured, int | float | str | bytes | tuple | frozenset | list | dict | set)
    return isinstance(captured, FunctionType) or (plain and origin is Origin.HELPER)


def _as_if_moved(value: Any, file: str | None) -> Any:
    """A path in the folder of its module counts from that folder."""
    if file and (type(value) is str or isinstance(value, PurePath)):
        folder = os.path.dirname(os.path.abspath(file))  # noqa: PTH100, PTH120
        if f"{value}/".startswith(f"{folder}/"):
            return "beside its module", "" if str(value) == file else str(value)[len(folder) :]
    return value
