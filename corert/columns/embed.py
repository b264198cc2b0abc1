"""The embed head: one vector for each row."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from corert.columns.arrays import equal_lists, from_numpy
from corert.columns.batch import Batch, Findings, Reader
from corert.columns.defaults import Defaults
from corert.columns.heads import NOT_FINITE, list_field, one_output, row_sizes
from corert.columns.options import ScoringOptions
from corert.columns.pooling import BY_THE_ENGINE, pool
from corert.columns.text import TextReader
from corert.errors import RefusedError
from corert.models.layers import Normalize
from corert.models.sentence import Modules
from corert.runtime.program import TensorSpec


class Finish:
    """All that follows pooling: the model's layers, the cut, and unit length."""

    def __init__(self, options: ScoringOptions, modules: Modules, width: int) -> None:
        """A `width` of -1 is unknown."""
        self.layers = list(modules.layers)
        for layer in self.layers:
            width = layer.width(width)
        if options.dimensions and 0 <= width < options.dimensions:
            raise RefusedError(
                f"--dimensions is {options.dimensions}, but the model's vectors have only {width}."
            )
        wanted = options.dimensions or modules.dimensions
        self.cut = wanted if wanted and (wanted < width or width < 0) else None
        self.width = self.cut if self.cut and width >= 0 else width
        # The library cuts after its last module, so a vector that is cut is shorter than 1.
        usual = (modules.normalizes and not self.cut) or not modules.listed
        self.unit = usual if options.normalize is None else bool(options.normalize)
        if modules.normalizes and (self.unit or options.normalize is False):
            self.layers.pop()

    def __call__(self, vectors: np.ndarray) -> np.ndarray:
        for layer in self.layers:
            vectors = layer(vectors)
        vectors = vectors[:, : self.cut]
        return Normalize()(vectors) if self.unit else vectors


class EmbedHead:
    def __init__(
        self,
        options: ScoringOptions,
        defaults: Defaults,
        outputs: Sequence[TensorSpec],
        reader: Reader,
    ) -> None:
        spec, modules = one_output(options, outputs, defaults.outputs, "embed"), defaults.modules
        sizes = row_sizes(spec)
        if sizes is None or not sizes or (len(sizes) > 2 and set(sizes[1:]) != {1}):
            raise RefusedError(
                f"--task embed needs a vector, or one for each token, but {spec.name!r} has the "
                f"shape {list(spec.shape or ['unknown'])}. Try --model-output or --task raw."
            )
        self._skipped = 0
        if isinstance(reader, TextReader) and not modules.include_prompt:
            self._skipped = reader.prefix_tokens()
        if options.pooling and len(sizes) != 2:
            raise RefusedError(f"The model has already pooled {spec.name!r}. Leave --pooling out.")
        if self._skipped and len(sizes) != 2:
            raise RefusedError(
                f"The model leaves a prompt out of its pooling, but {spec.name!r} is already "
                "pooled. Export it with an output for each token, or give --prefix ''."
            )
        modes = (options.pooling,) if options.pooling else modules.pooling
        self._modes = modes = modes if len(sizes) == 2 else ()
        # The engine takes every token for a real one, so padded rows are pooled here.
        self._mask = reader.mask if reader.padded else None
        simple = len(modes) == 1 and modes[0] in BY_THE_ENGINE
        self.outputs = [spec.name]
        self.pooling = {spec.name: modes[0]} if simple and not (self._mask or self._skipped) else {}
        width = max(sizes[1] * len(modes), -1) if modes else sizes[0]
        self._finish = finish = Finish(options, modules, width)
        self.fields = [list_field("embedding", pa.float32(), [finish.width])]
        self.settings: dict[str, Any] = {
            "pooling": "+".join(modes) or None,
            "unpooled_tokens": self._skipped or None,
            "modules": [layer.identity for layer in finish.layers] or None,
            "dimensions": finish.cut,
            "normalize": finish.unit,
        }
        how = " and ".join(modes) or "the model's own"
        steps = [
            f"{how} pooling of {spec.name}",
            *(type(layer).__name__ for layer in finish.layers),
            *([f"the first {finish.cut} dimensions"] if finish.cut else []),
            "unit length" if finish.unit else "not of unit length",
        ]
        self.summary = ", ".join(["embed", *steps])

    def columns(
        self, outputs: Mapping[str, Any], batch: Batch, findings: Findings
    ) -> list[pa.Array]:
        vectors, count = outputs[self.outputs[0]], len(batch.rows)
        with np.errstate(all="ignore"):
            if self._modes and not self.pooling:
                rows = [vectors[row] for row in range(count)]
                if self._mask:
                    masks = np.asarray(batch.feeds[self._mask]) != 0
                    rows = [tokens[real] for tokens, real in zip(rows, masks, strict=True)]
                vectors = np.stack([pool(tokens, self._modes, self._skipped) for tokens in rows])
            vectors = self._finish(vectors.reshape(count, -1).astype(np.float32, copy=False))
        findings.fail(batch.rows[~np.isfinite(vectors).all(axis=1)], NOT_FINITE)
        return [equal_lists(from_numpy(vectors), count)]
