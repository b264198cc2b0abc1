"""Finds a model's files: on disk, on the Hugging Face hub, or in object storage."""

import os
from pathlib import Path

from corert.errors import NotYetError, RefusedError
from corert.models.files import ModelFiles, Purpose
from corert.models.folder import open_model

__all__ = ["ModelFiles", "locate"]


def locate(reference: str | os.PathLike[str], purpose: Purpose | None = None) -> ModelFiles:
    """Fetch and export as needed, once, and say where the model lies on this machine."""
    reference = os.fspath(reference)
    scheme, separator, _ = reference.partition("://")
    if not separator:
        path = Path(reference).expanduser().absolute()
        if not path.exists():
            advice = (
                f" For a hub model write hf://{reference}." if _like_hub_name(reference) else ""
            )
            raise NotYetError(f"The model {reference} does not exist. Check --model.{advice}")
        return open_model(path, str(path), purpose)
    if scheme == "hf":
        from corert.models.hub import fetch_from_hub

        return fetch_from_hub(reference, purpose)
    if scheme in ("s3", "gs"):
        from corert.models.buckets import fetch_from_bucket

        return open_model(*fetch_from_bucket(reference), purpose)
    raise RefusedError(
        f"corert cannot fetch a model from {scheme}://. "
        "Give an .onnx file or a folder (local, s3:// or gs://), or hf://owner/name."
    )


def _like_hub_name(reference: str) -> bool:
    return reference.count("/") == 1 and reference[0].isalnum() and not reference.endswith(".onnx")
