"""The classify head: labels and their probabilities, multi-label scores, or regression values."""

import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from corert.columns.arrays import equal_lists, from_numpy, lists
from corert.columns.batch import Batch, Findings
from corert.columns.heads import NOT_FINITE, list_field, one_output, row_sizes
from corert.columns.options import ScoringOptions
from corert.errors import ModelError, RefusedError
from corert.models import ModelFiles
from corert.models.graph import last_operators
from corert.runtime.program import TensorSpec
from corert.runtime.rows import offsets_of


class ClassifyHead:
    def __init__(
        self,
        options: ScoringOptions,
        files: ModelFiles,
        outputs: Sequence[TensorSpec],
        metadata: Mapping[str, str],
    ) -> None:
        probabilities = metadata.get("corert.probabilities")
        spec = one_output(options, outputs, (probabilities, "logits", "probabilities"), "classify")
        labels = _labels(options, files, metadata)
        width = _width(spec, labels)
        last = "Softmax" if spec.name == probabilities else last_operators(files).get(spec.name)
        margins = "corert.label" in metadata and probabilities is None
        usual = "none" if margins else _stated_activation(files, width, last)
        self._kind = options.activation or usual
        # A graph that ends in its own activation has already made the scores.
        self._activation = "none" if last in ("Softmax", "Sigmoid") else self._kind
        self._regression = self._kind == "none" and last not in ("Softmax", "Sigmoid")
        self._binary = width == 1 and len(labels) != 1 and not self._regression
        self._multi_label = self._kind == "sigmoid" and width > 1
        if self._activation == "softmax" and width == 1:
            raise RefusedError(f"{spec.name!r} is one number, so its softmax is always 1.")
        classes = 2 if self._binary else width
        labels = labels or [str(index) for index in range(classes)]
        if len(labels) != classes:
            raise RefusedError(
                f"The model scores {classes} classes, but there are {len(labels)} labels. "
                "Give --labels once for each class, in order."
            )
        self._labels = from_numpy(np.array(labels))
        self.is_exclusive = not (self._regression or self._multi_label)
        """Whether a row's scores are the probabilities of classes that rule each other out."""
        self._top = min(options.top_k or 0, classes)
        # A tabular model's own verdict stands: it settles ties, and may not be the likeliest.
        self._verdict = metadata.get("corert.label")
        self.outputs = [spec.name, *filter(None, [self._verdict])]
        self.pooling: dict[str, str] = {}
        self.fields = self._fields(labels)
        self.settings: dict[str, Any] = {"activation": self._kind, "labels": labels}
        self.settings["top_k"] = self._top or None
        how = "as the model gives it" if self._activation == "none" else f"with {self._activation}"
        self.summary = f"classify, {spec.name} {how}"

    def _fields(self, labels: list[Any]) -> list[pa.Field]:
        label, score = self._labels.type, pa.float32()
        if self._regression and len(labels) == 1:
            return [pa.field("score", score)]
        fields = [pa.field("label", label), pa.field("score", score)]
        if len(labels) == 2 and not self._regression:
            names = labels if len({str(name).casefold() for name in labels}) == 2 else (0, 1)
            fields += [pa.field(f"probability_{name}", score) for name in names]
        if self._multi_label:
            fields.append(pa.field("labels", pa.list_(label)))
        if self._multi_label or self._regression:
            fields.append(list_field("scores", score, [len(labels)]))
        if self._top:
            fields.append(list_field("top_labels", label, [self._top]))
            fields.append(list_field("top_scores", score, [self._top]))
        return fields

    def columns(
        self, outputs: Mapping[str, Any], batch: Batch, findings: Findings
    ) -> list[pa.Array]:
        rows = len(batch.rows)
        scores = self._scores(outputs[self.outputs[0]].reshape(rows, -1))
        classes = len(self._labels)
        if scores.shape[1] != classes:
            raise ModelError(f"The model gave {scores.shape[1]} scores for {classes} labels.")
        if not np.isfinite(scores).all():
            findings.fail(batch.rows[~np.isfinite(scores).all(axis=1)], NOT_FINITE)
        if self._regression and classes == 1:
            return [from_numpy(scores)]
        best = outputs[self._verdict].reshape(rows) if self._verdict else scores.argmax(axis=1)
        columns = [self._names(best), from_numpy(np.take_along_axis(scores, best[:, None], 1))]
        if classes == 2 and not self._regression:
            columns += [from_numpy(column) for column in scores.T]
        if self._multi_label:
            likely = scores >= 0.5
            columns.append(
                lists(self._names(np.nonzero(likely)[1]), offsets_of(likely.sum(axis=1)))
            )
        if self._multi_label or self._regression:
            columns.append(equal_lists(from_numpy(scores), rows))
        if self._top:
            top = np.argsort(-scores, axis=1, kind="stable")[:, : self._top]
            columns.append(equal_lists(self._names(top), rows))
            columns.append(equal_lists(from_numpy(np.take_along_axis(scores, top, 1)), rows))
        return columns

    def probabilities(self, outputs: Mapping[str, Any], rows: int) -> pa.Array:
        """Of every class, whichever of them are written."""
        scores = self._scores(outputs[self.outputs[0]].reshape(rows, -1))
        return equal_lists(from_numpy(scores), rows)

    def _scores(self, output: np.ndarray) -> np.ndarray:
        scores = output.astype(np.float32, copy=False)
        with np.errstate(over="ignore", invalid="ignore"):
            if self._activation == "softmax":
                scores = np.exp(scores - scores.max(axis=1, keepdims=True))
                return scores / scores.sum(axis=1, keepdims=True)
            if self._activation == "sigmoid":
                return 1 / (1 + np.exp(np.hstack([scores, -scores]) if self._binary else -scores))
        return np.hstack([1 - scores, scores]) if self._binary else scores

    def _names(self, indices: np.ndarray) -> pa.Array:
        return self._labels.take(from_numpy(indices))


def _labels(options: ScoringOptions, files: ModelFiles, metadata: Mapping[str, str]) -> list[Any]:
    config = files.settings("config.json")
    labels = (
        list(options.labels)
        or files.settings("labels.json", list)
        or json.loads(metadata.get("corert.labels", "[]"))
        or config.get("label_names")
    )
    if labels and isinstance(labels, list):
        return labels
    by_index = labels or config.get("id2label") or {}
    return [by_index.get(str(index), f"LABEL_{index}") for index in range(len(by_index))]


def _width(spec: TensorSpec, labels: list[Any]) -> int:
    """How many numbers the output holds for each row."""
    sizes = row_sizes(spec)
    if sizes is not None and -1 not in sizes and sum(size != 1 for size in sizes) <= 1:
        return math.prod(sizes)
    if sizes is None or len(sizes) == 1:
        if labels:
            return len(labels)
        raise RefusedError("The model does not say how many classes it has. Give --labels.")
    raise RefusedError(
        f"--task classify needs one score for each class, but {spec.name!r} has the shape "
        f"{list(spec.shape or ())}. Choose another --model-output, or use --task raw."
    )


def _stated_activation(files: ModelFiles, width: int, last: str | None) -> str:
    """As the graph, then sentence-transformers, then the transformers pipeline would have it."""
    if last in ("Softmax", "Sigmoid"):
        return last.lower()
    config = files.settings("config.json")
    named = (config.get("sentence_transformers") or {}).get("activation_fn") or config.get(
        "sbert_ce_default_activation_function", ""
    )
    problem = config.get("problem_type")
    if problem == "regression" or (width == 1 and str(named).endswith("Identity")):
        return "none"
    return "sigmoid" if width == 1 or problem == "multi_label_classification" else "softmax"
