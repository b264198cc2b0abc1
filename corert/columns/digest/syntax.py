"""A function's syntax as text that no version of Python, comment or layout changes."""

import __future__

import ast
import dis
import functools
import linecache
import warnings
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import pairwise
from types import CodeType, FunctionType
from typing import Any
from weakref import WeakKeyDictionary

SOURCE = "__source__"
"""The global in which a module keeps its source, where its file may be gone or changed."""

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_WITH_DOCSTRING = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_NO_EFFECT = ("annotation", "returns", "type_comment", "type_params", "kind", "ctx", "simple")

# The file may be edited while the code that was loaded from it goes on running.
_known: WeakKeyDictionary[CodeType, str] = WeakKeyDictionary()


def syntax_of(function: FunctionType) -> str | None:
    """Without its name, decorators and defaults. None if no source compiles to its code."""
    code = function.__code__
    if code not in _known and (node := _definition(code, _source(function))):
        given = node.args
        groups = (given.posonlyargs, given.args, [given.vararg], given.kwonlyargs, [given.kwarg])
        body = node.body if isinstance(node, ast.Lambda) else _without_docstring(node.body)
        _known[code] = type(node).__name__ + as_text([*groups, body], _local_names(node, code))
    return _known.get(code)


def as_text(tree: Any, local_names: Collection[str] = ()) -> str:
    """Fields that later versions add are empty in code that earlier ones could read."""
    numbers: dict[str, int] = {}
    words, pending = [], [tree]
    while pending:
        item = pending.pop()
        if isinstance(item, ast.Name) and item.id in local_names:
            words.append(f"local {numbers.setdefault(item.id, len(numbers))}")
        elif isinstance(item, ast.AST):
            fields = dict(sorted(_fields(item)))
            words.append(f"{type(item).__name__}({','.join(fields)})")
            pending += reversed(fields.values())
        elif isinstance(item, list):
            words.append(f"list {len(item)}")
            pending += reversed(item)
        else:
            words.append(ascii(item))
    return " ".join(words)


def parsed(source: str | bytes) -> ast.Module:
    """Empty if it is not Python. Its warnings were given when it was loaded."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source)
    except (SyntaxError, ValueError):
        return ast.Module([], [])


def code_objects(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from code_objects(constant)


def global_names(code: CodeType) -> dict[str, bool]:
    """Those that it reads, and whether it does more with one than to take its attributes."""
    names: dict[str, bool] = {}
    for inner in code_objects(code):
        steps = [one for one in dis.get_instructions(inner) if one.opname != "EXTENDED_ARG"]
        for step, following in pairwise(steps):
            if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
                whole = following.opname not in ("LOAD_ATTR", "LOAD_METHOD")
                names[step.argval] = names.get(step.argval, False) or whole
    return names


def imports(code: CodeType) -> set[tuple[str, tuple[str, ...]]]:
    """The modules that it imports when it runs, with dots before a relative one, and the names."""
    found = set()
    for inner in code_objects(code):
        steps = [one for one in dis.get_instructions(inner) if one.opname != "EXTENDED_ARG"]
        for level, names, step in zip(steps, steps[1:], steps[2:], strict=False):
            if step.opname == "IMPORT_NAME":
                found.add(("." * level.argval + step.argval, names.argval or ()))
    return found


def _fields(node: ast.AST) -> Iterator[tuple[str, Any]]:
    for name, value in ast.iter_fields(node):
        if name == "body" and isinstance(node, _WITH_DOCSTRING):
            value = _without_docstring(value)
        elif isinstance(node, ast.JoinedStr):  # Some versions leave empty strings in these.
            value = [part for part in value if getattr(part, "value", None) != ""]
        if name not in _NO_EFFECT and value is not None and value != []:
            yield name, value


def _without_docstring(body: list[ast.stmt]) -> list[ast.stmt]:
    first = body[0]
    return body[isinstance(first, ast.Expr) and isinstance(first.value, ast.Constant) :]


def _local_names(node: ast.AST, code: CodeType) -> set[str]:
    """Those that could be renamed with no effect."""
    stored, fixed = set(), {*global_names(code), *code.co_freevars}
    for inner in ast.walk(node):
        if isinstance(inner, ast.Name) and isinstance(inner.ctx, ast.Store):
            stored.add(inner.id)
        elif isinstance(inner, ast.arg):
            fixed.add(inner.arg)
        elif isinstance(inner, ast.Global | ast.Nonlocal):
            fixed.update(inner.names)
        elif isinstance(inner, ast.ClassDef):
            return set()  # What its body assigns are attributes.
    return stored - fixed


def _source(function: FunctionType) -> str | bytes:
    file, namespace = function.__code__.co_filename, function.__globals__
    if SOURCE in namespace and namespace.get("__file__") == file:
        return namespace[SOURCE]
    linecache.checkcache(file)
    return "".join(linecache.getlines(file, namespace))


def _definition(
    code: CodeType, source: str | bytes
) -> ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda | None:
    for alone in (False, True):
        parents, nodes = _compiled(
            source, code.co_flags & __future__.annotations.compiler_flag, alone
        )
        for step in dis.get_instructions(parents[code]) if code in parents else ():
            if isinstance(step.argval, CodeType) and step.argval == code and step.positions:
                return nodes.get((step.positions.lineno, step.positions.col_offset))
    return None


@functools.lru_cache(32)
def _compiled(
    source: str | bytes, flags: int, alone: bool
) -> tuple[dict[CodeType, CodeType], dict[Any, Any]]:
    """The code that defines each code object, and the definitions by line and column.

    A notebook compiles each statement `alone`, which gives other bytecode.
    """
    tree = parsed(source)
    parents: dict[CodeType, CodeType] = {}
    flags |= ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    for body in [[statement] for statement in tree.body] if alone else [tree.body]:
        with warnings.catch_warnings(action="ignore"), suppress(SyntaxError):
            whole = compile(ast.Module(body, []), "", "exec", flags, dont_inherit=True)
            for outer in code_objects(whole):
                parents |= {one: outer for one in outer.co_consts if isinstance(one, CodeType)}
    nodes = (node for node in ast.walk(tree) if isinstance(node, _DEFINITIONS))
    return parents, {(node.lineno, node.col_offset): node for node in nodes}
