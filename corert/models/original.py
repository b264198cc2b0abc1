"""The settings that an ONNX copy lacks, from the model that its card names as `base_model`."""

import os
import shutil
from dataclasses import replace
from pathlib import Path

from corert import cache
from corert.errors import CorertError, ModelError
from corert.models.files import ModelFiles
from corert.models.layout import CARD, ORIGINAL_SETTINGS, is_bare_copy, matching
from corert.versions import code_version

_MOST_COPIES_OF_COPIES = 4


def original_of(files: ModelFiles, remedy: str) -> ModelFiles | None:
    """The original's config.json and sentence-transformers files. None if the card names none.

    They are kept for as long as the copy stays the same. The hub is asked only for a model that
    came from it; for any other, the original must be in the hub client's cache.
    """
    if files.card is None:
        return None
    if not files.card.exists():
        raise ModelError(
            f"{files.reference} lacks sentence-transformers' files, and its {CARD}, which may name "
            f"the model that has them, is not in the local hub cache. Run once where the hub can "
            f"be reached and its cache written, or give {remedy}."
        )
    card, online = files.card.read_bytes(), files.reference.startswith("hf://")
    if b"base_model" not in card:
        return None

    def build(target: Path) -> None:
        from corert.models.hub import fetch_settings

        text = card
        for _ in range(_MOST_COPIES_OF_COPIES):
            if not (names := _base_models(text)):
                return
            try:
                if len(names) > 1:
                    raise CorertError("The card names several.")
                folder, listing = fetch_settings(names[0], online)
            except CorertError as error:
                raise ModelError(
                    f"{files.reference} lacks sentence-transformers' files, and those of its "
                    f"base_model, {', '.join(names)}, cannot be read. {error} Put that model's "
                    f"files (modules.json and the others) beside this one, or give {remedy}."
                ) from None
            if not is_bare_copy(listing) or CARD not in listing:
                break
            text = (folder / CARD).read_bytes()
        for name in matching(listing, ORIGINAL_SETTINGS):
            (target / name).parent.mkdir(exist_ok=True)
            shutil.copyfile(folder / name, target / name)

    key = repr(
        (
            code_version("models/original.py"),
            ORIGINAL_SETTINGS,
            card,
            online and files.reference,
            os.environ.get("HF_ENDPOINT"),
        )
    )
    folder = cache.entry("originals", key, build)
    found = tuple(path for path in folder.rglob("*") if path.is_file())
    return replace(files, folder=folder, onnx=folder / "model.onnx", files=found) if found else None


def _base_models(card: bytes) -> list[str]:
    import yaml

    try:
        header = next(yaml.safe_load_all(card.removeprefix(b"---").partition(b"\n---")[0]), None)
    except yaml.YAMLError:
        return []
    names = header.get("base_model") if isinstance(header, dict) else None
    return [str(name) for name in ([names] if isinstance(names, str) else names or ())]
