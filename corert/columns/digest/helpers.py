"""The source behind a name in an installed package, and behind the names that it uses there.

Values play no part, since another author's package may keep a time or a process id in a global.
"""

import ast
import functools
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from corert.columns.digest.syntax import as_text, parsed

Dotted = tuple[str, ...]
_LONGEST_NAME = 12
"""An import that names itself would lengthen a name for ever."""


def source_behind(package: Path, name: Dotted) -> list[str]:
    """`name` starts with that of the package, and may go on into attributes."""
    statements: dict[ast.stmt, None] = {}
    pending, seen = [name], set()
    while pending:
        name = pending.pop()
        if name in seen or name[0] != package.stem or len(name) > _LONGEST_NAME:
            continue
        seen.add(name)
        for cut in range(1, len(name)):
            module, first, rest = name[:cut], name[cut], name[cut + 1 :]
            defining, imported = _index(package.parent, module)
            pending += [(*target, *rest) for target in imported.get(first, ())]
            pending += [(*target, first, *rest) for target in imported.get("*", ())]
            for statement in defining.get(first, ()):
                if statement not in statements:
                    statements[statement] = None
                    pending += [(*module, *used) for used in _dotted_names(statement)]
    return sorted(map(as_text, statements))


@functools.cache
def _index(
    folder: Path, module: Dotted
) -> tuple[dict[str, list[ast.stmt]], dict[str, list[Dotted]]]:
    """By name, the statements that define or may change it, and where it is imported from."""
    base = folder.joinpath(*module)
    files = [file for file in (base / "__init__.py", base.with_suffix(".py")) if file.is_file()]
    if not files:
        return {}, {}
    tree = parsed(files[0].read_bytes())
    parent = module if files[0].parent == base else module[:-1]
    defining, imported = defaultdict(list), defaultdict(list)
    for statement in tree.body:
        for name in _changed_names(statement):
            defining[name].append(statement)
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            for alias in node.names:
                path = tuple(alias.name.split("."))
                imported[alias.asname or path[0]].append(path if alias.asname else path[:1])
        elif isinstance(node, ast.ImportFrom):
            start = parent[: len(parent) + 1 - node.level] if node.level else ()
            path = (*start, *filter(None, (node.module or "").split(".")))
            for alias in node.names:
                target = path if alias.name == "*" else (*path, alias.name)
                imported[alias.asname or alias.name].append(target)
    return defining, imported


def _changed_names(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        yield node.name
        return
    if isinstance(node, ast.Expr) or isinstance(getattr(node, "ctx", None), ast.Store):
        yield from (name[0] for name in _dotted_names(node))
        return
    if not (isinstance(node, ast.If) and "__main__" in ast.dump(node.test)):
        for child in ast.iter_child_nodes(node):
            yield from _changed_names(child)


def _dotted_names(tree: ast.AST) -> Iterator[Dotted]:
    for node in ast.walk(tree):
        attributes: list[str] = []
        while isinstance(node, ast.Attribute):
            attributes.insert(0, node.attr)
            node = node.value
        if isinstance(node, ast.Name):
            yield (node.id, *attributes)
