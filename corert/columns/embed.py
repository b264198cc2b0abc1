"""The embed head: one vector of unit length for each row."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from corert.columns.arrays import equal_lists, from_numpy
from corert.columns.batch import Batch, Findings, Reader
from corert.columns.heads import NOT_FINITE, list_field, one_output, row_sizes
from corert.columns.options import ScoringOptions
from corert.errors import ModelError, RefusedError
from corert.models import ModelFiles
from corert.runtime.program import TensorSpec

TOKEN_OUTPUTS = ("last_hidden_state", "token_embeddings")
POOLED_OUTPUTS = ("sentence_embedding", "text_embeds", "image_embeds", "embedding")
_MODES = {
    "cls": "cls",
    "cls_token": "cls",
    "mean": "mean",
    "mean_tokens": "mean",
    # It differs from the mean by a factor, which unit length removes.
    "mean_sqrt_len_tokens": "mean",
    "max": "max",
    "max_tokens": "max",
    "lasttoken": "last",
}


class EmbedHead:
    def __init__(
        self,
        options: ScoringOptions,
        files: ModelFiles,
        outputs: Sequence[TensorSpec],
        reader: Reader,
    ) -> None:
        by_token = [
            s.name for s in outputs if s.name in TOKEN_OUTPUTS and len(s.shape or "...") == 3
        ]
        usual = by_token if options.pooling else [*POOLED_OUTPUTS, *by_token, "pooler_output"]
        spec = one_output(options, outputs, usual, "embed")
        sizes = row_sizes(spec)
        if sizes is None or not sizes or (len(sizes) > 2 and set(sizes[1:]) != {1}):
            raise RefusedError(
                f"--task embed needs a vector, or one for each token, but {spec.name!r} has the "
                f"shape {list(spec.shape or ['unknown'])}. Try --model-output or --task raw."
            )
        if options.pooling and len(sizes) != 2:
            raise RefusedError(f"The model has already pooled {spec.name!r}. Leave --pooling out.")
        self._pooling = None
        if len(sizes) == 2:
            self._pooling = options.pooling or _stated_pooling(files, reader.settings.get("prefix"))
        # The engine takes every token for a real one, so padded rows are pooled here.
        self._mask = reader.mask if reader.padded and self._pooling else None
        self.outputs = [spec.name]
        self.pooling = {spec.name: self._pooling} if self._pooling and not self._mask else {}
        width = sizes[1] if self._pooling else sizes[0]
        self.fields = [list_field("embedding", pa.float32(), [width])]
        self.settings: dict[str, Any] = {"pooling": self._pooling}
        how = f"{self._pooling} pooling" if self._pooling else "the model's own pooling"
        self.summary = f"embed, {how} of {spec.name}, unit length"

    def columns(
        self, outputs: Mapping[str, Any], batch: Batch, findings: Findings
    ) -> list[pa.Array]:
        vectors = outputs[self.outputs[0]]
        with np.errstate(all="ignore"):
            if self._mask:
                vectors = _pool(vectors, np.asarray(batch.feeds[self._mask]) != 0, self._pooling)
            vectors = vectors.reshape(len(batch.rows), -1).astype(np.float32, copy=False)
            norms = np.sqrt(np.einsum("ij,ij->i", vectors, vectors, dtype=np.float64))
            findings.fail(batch.rows[~np.isfinite(norms)], NOT_FINITE)
            unit = vectors / np.maximum(norms, 1e-12).astype(np.float32)[:, None]
        return [equal_lists(from_numpy(unit), len(unit))]


def _pool(tokens: np.ndarray, real: np.ndarray, pooling: str | None) -> np.ndarray:
    if pooling == "mean":
        return tokens.sum(axis=1, where=real[..., None]) / real.sum(axis=1, keepdims=True)
    if pooling == "max":
        return tokens.max(axis=1, where=real[..., None], initial=-np.inf)
    place = real.argmax(axis=1) if pooling == "cls" else -1 - real[:, ::-1].argmax(axis=1)
    return tokens[np.arange(len(tokens)), place]


def _stated_pooling(files: ModelFiles, prefix: str | None) -> str:
    """What sentence-transformers' files say, else mean."""
    modules = files.settings("modules.json", list)
    folders = {module.get("type", "").rpartition(".")[2]: module.get("path") for module in modules}
    if others := folders.keys() - {"Transformer", "Pooling", "Normalize"}:
        raise ModelError(
            f"modules.json lists a {min(others)} module, which is not in the ONNX graph. Export "
            "the whole sentence-transformers model, or give --pooling to do without that module."
        )
    name = f"{folders.get('Pooling', '1_Pooling')}/config.json"
    config = files.settings(name)
    if not config:
        if "Pooling" in folders:
            raise ModelError(f"The model lacks {name}. Add it, or give --pooling.")
        return "mean"
    modes = config.get("pooling_mode") or [
        key.removeprefix("pooling_mode_")
        for key, used in config.items()
        if key.startswith("pooling_mode_") and used
    ]
    modes = [modes] if isinstance(modes, str) else modes
    if prefix and not config.get("include_prompt", True):
        modes = [*modes, "leaving out the prompt"]
    if len(modes) != 1 or modes[0] not in _MODES:
        raise ModelError(f"corert does not implement {name}'s pooling, {modes}. Give --pooling.")
    return _MODES[modes[0]]
