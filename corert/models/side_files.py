"""The files that a user writes beside a model. A misspelt one must not go unread."""

from collections.abc import Iterable
from difflib import SequenceMatcher
from pathlib import PurePosixPath

from corert.errors import ModelError

_SIDE_FILES = ("features.json", "categories.json", "labels.json")


def refuse_misspelt(names: Iterable[str], graph: str | None) -> None:
    """`names` are the files of a model's folder, and `graph` is the one that is run."""
    folder = PurePosixPath(graph or "model").parent
    folders = (folder, folder.parent) if folder.name == "onnx" else (folder,)
    beside = {path.name for path in map(PurePosixPath, names) if path.parent in folders}
    for wanted in _SIDE_FILES:
        if wanted not in beside and (near := [n for n in sorted(beside) if _is_near(n, wanted)]):
            raise ModelError(
                f"{near[0]} lies beside the model, but corert reads only {wanted}. "
                "Rename it, or move it away if it is something else."
            )


def _is_near(name: str, wanted: str) -> bool:
    name = name.casefold().strip()
    if name in (f"{wanted}.txt", f"{wanted}.json"):
        return True
    alike = SequenceMatcher(None, name, wanted).ratio() >= 0.85
    return alike and name.endswith(".json") and abs(len(name) - len(wanted)) <= 2
