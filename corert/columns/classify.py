"""The classify head: labels and their probabilities, multi-label scores, or regression values."""

import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from corert.columns.arrays import equal_lists, from_numpy, lists
from corert.columns.batch import Batch, Findings
from corert.columns.defaults import Defaults
from corert.columns.heads import NOT_FINITE, list_field, one_output, row_sizes
from corert.columns.options import ScoringOptions
from corert.columns.selection import listed
from corert.errors import ModelError, RefusedError
from corert.models import ModelFiles
from corert.models.layers import ACTIVATIONS, sigmoid
from corert.runtime.program import TensorSpec
from corert.runtime.rows import offsets_of

_PROBABILITIES = ("softmax", "sigmoid")


class ClassifyHead:
    def __init__(
        self,
        options: ScoringOptions,
        files: ModelFiles,
        defaults: Defaults,
        outputs: Sequence[TensorSpec],
        metadata: Mapping[str, str],
    ) -> None:
        probabilities = metadata.get("corert.probabilities")
        spec = one_output(options, outputs, (probabilities, "logits", "probabilities"), "classify")
        labels = class_labels(options, files, metadata, defaults.numbered_classes)
        width = _width(spec, labels)
        if not labels and len(defaults.labels) == width:
            labels = list(defaults.labels)
        ending = "softmax" if spec.name == probabilities else defaults.endings.get(spec.name)
        margins = "corert.label" in metadata and probabilities is None
        if margins or ending == "scaled":
            usual = "none"
        elif ending:
            usual = ending.removeprefix("log_")
        else:
            usual = defaults.activation or _pipeline_activation(files, width)
        self._activation = self._kind = options.activation or usual
        # A graph that ends in its own activation has already made the scores, or their logs.
        if made := ending in _PROBABILITIES:
            self._activation = "none"
        elif ending == f"log_{self._kind}":
            self._activation = "exp"
        self._regression = self._kind not in _PROBABILITIES and not made
        if defaults.reranker and width == 1 and len(labels) < 2:
            self._regression = True  # Its one score stands for no class.
        self._binary = width == 1 and len(labels) != 1 and not self._regression
        self._multi_label = self._kind == "sigmoid" and width > 1
        if self._activation == "softmax" and width == 1:
            raise RefusedError(f"{spec.name!r} is one number, so its softmax is always 1.")
        classes = 2 if self._binary else width
        labels = labels or [str(index) for index in range(classes)]
        if len(labels) != classes:
            raise wrong_label_count(classes, len(labels))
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
            if self._activation == "sigmoid" and self._binary:
                return sigmoid(np.hstack([-scores, scores]))
            scores = (ACTIVATIONS | {"exp": np.exp})[self._activation](scores)
        return np.hstack([1 - scores, scores]) if self._binary else scores

    def _names(self, indices: np.ndarray) -> pa.Array:
        return self._labels.take(from_numpy(indices))


def class_labels(
    options: ScoringOptions, files: ModelFiles, metadata: Mapping[str, str], numbered: bool = False
) -> list[Any]:
    """The user's, else the model's own. With `numbered`, id2label does not count."""
    config = files.settings("config.json")
    own = json.loads(metadata.get("corert.labels", "[]")) or config.get("label_names")
    if not own or not isinstance(own, list):
        by_index = own or ({} if numbered else config.get("id2label") or {})
        own = [by_index.get(str(index), f"LABEL_{index}") for index in range(len(by_index))]
    given = list(options.labels) or files.settings("labels.json", list)
    source = "--labels" if options.labels else "labels.json"
    if len({type(label) for label in given}) > 1 or any(
        not isinstance(label, str | int | float) for label in given
    ):
        raise RefusedError(f"{source} must list the classes as texts, or as numbers. Mend it.")
    names, known = list(map(str, given)), list(map(str, own))
    if names != known and sorted(names) == sorted(known):
        raise RefusedError(
            f"{source} has the model's own classes in another order, which would swap them. "
            f"The model's order is {listed(known)}."
        )
    return given or own


def wrong_label_count(classes: int, labels: int) -> RefusedError:
    return RefusedError(
        f"The model scores {classes} classes, but there are {labels} labels. "
        "Give --labels once for each class, in order."
    )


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


def _pipeline_activation(files: ModelFiles, width: int) -> str:
    problem = files.settings("config.json").get("problem_type")
    if problem == "regression":
        return "none"
    return "sigmoid" if width == 1 or problem == "multi_label_classification" else "softmax"
