"""A model's files on this machine."""

import json
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

from corert.errors import ModelError

_TYPES: dict[str, Any] = {
    "architectures": list,
    "default_prompt_name": str,
    "id2label": dict,
    "label_names": list | dict,
    "max_seq_length": int,
    "model_max_length": int | float,
    "modality_config": dict,
    "pretrained_cfg": dict,
    "processing_kwargs": dict,
    "prompts": dict,
    "sentence_transformers": dict,
    "text_config": dict,
    "truncate_dim": int,
}


@dataclass(frozen=True)
class ModelFiles:
    """`onnx` and every one of `files` lie under `folder`, so that they can be copied as a tree."""

    reference: str
    """What finds this same model again. A hub model's is pinned: hf://owner/name@commit."""
    folder: Path
    onnx: Path
    files: tuple[Path, ...]
    source_digest: str | None = None
    """For an export, the hash of what it was made from. Two exports need not match in bytes."""
    card: Path | None = None
    """README.md, where it may name the model of which this is a copy. It is not among `files`."""

    def relocated(self, folder: str | Path) -> "ModelFiles":
        """The same model, once its files have been copied to another folder."""

        def move(path: Path) -> Path:
            return Path(folder) / path.relative_to(self.folder)

        files = tuple(map(move, self.files))
        return replace(self, folder=Path(folder), onnx=move(self.onnx), files=files)

    def path(self, name: str) -> Path | None:
        """The settings file of this name, if the model has one. One beside the graph wins."""
        places = (self.onnx.parent / name, self.folder / name)
        return next((path for path in places if path in self.files), None)

    def settings(self, name: str, kind: type = dict) -> Any:
        """The content of a JSON settings file, or an empty `kind` where there is no such file.

        It is read once, so callers must not change it.
        """
        if name not in self._read:
            path = self.path(name)
            self._read[name] = read_settings(path, kind) if path else kind()
        return self._read[name]

    @cached_property
    def _read(self) -> dict[str, Any]:
        return {}


class Purpose(Protocol):
    """What a model is wanted for. The checks get its settings files, and raise to refuse it."""

    def before_download(self, files: ModelFiles) -> None: ...

    def before_export(self, files: ModelFiles) -> None: ...

    def tower(self) -> str:
        """Of a model such as CLIP, the input of the side that is wanted."""


def read_settings(path: Path, kind: Any = dict) -> Any:
    try:
        content: Any = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise ModelError(f"{path} cannot be read as JSON: {error}. Mend or remove it.") from None
    if not isinstance(content, kind):
        expected = "object" if kind is dict else "list"
        raise ModelError(f"{path} must hold a JSON {expected}. Mend or remove it.")
    if path.name == "modules.json" and not all(isinstance(item, dict) for item in content):
        raise ModelError(f"{path} must hold a list of JSON objects. Mend or remove it.")
    for key, kinds in _TYPES.items() if "config" in path.name else ():
        if not isinstance(content.get(key), kinds | None):
            raise ModelError(f"{path} has a malformed {key}: {content[key]!r:.60}. Mend it.")
    return content
