"""The settings that say how a table is scored. Options and job files are made from these fields."""

# ruff: noqa: RUF009

import math
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from numbers import Real
from typing import Any, Literal, get_args

from corert.errors import RefusedError
from corert.repeats import refuse_repeated_keys

TASKS = ("embed", "classify", "raw")
LATER_TASKS = ("entities", "answer", "zero-shot", "detect", "transcribe", "generate")
"""Tasks of the models' own libraries that corert refuses by name."""
Pooling = Literal["mean", "cls", "max", "last"]
Activation = Literal["softmax", "sigmoid", "none"]
Resample = Literal["nearest", "lanczos", "bilinear", "bicubic", "box", "hamming"]
Precision = Literal["f32", "int16", "bf16", "int8"]
Missing = Literal["error", "nan"]
DecimalMark = Literal["point", "comma"]


def option(default: Any, help: str, group: str, metavar: str | None = None) -> Any:
    return field(default=default, metadata={"help": help, "group": group, "metavar": metavar})


@dataclass(frozen=True, kw_only=True)
class ScoringOptions:
    """A tuple field also takes one value or a list, and a KEY=VALUE field also takes a mapping."""

    model: str = field(
        metadata={
            "help": "An .onnx file, a model folder (local, s3:// or gs://), "
            "or hf://owner/name[@revision].",
            "group": "model",
            "metavar": "MODEL",
        }
    )
    column: tuple[str, ...] = option(
        (),
        "The input column. Repeat it or give a glob for feature columns, or twice for text pairs. "
        "INPUT=COLUMN feeds a named model input. May be left out where only one column fits.",
        "model",
        "COLUMN",
    )
    task: str | None = option(
        None,
        "embed writes `embedding`, classify writes `label` and `score`, raw writes each model "
        "output. Default: what the model's files say, else raw.",
        "model",
        "|".join(TASKS),
    )
    keep: tuple[str, ...] | None = option(
        None,
        "Input columns to carry to the output (repeat, or glob; '' for none). "
        "Default: all but the image bytes.",
        "model",
        "COLUMN",
    )

    max_batch: int | None = option(
        None, "The most rows in one model call. Default: chosen for speed.", "speed", "ROWS"
    )
    threads: int = option(1, "Threads for each worker.", "speed", "N")
    tolerance: float = option(
        0.0, "Relative error per row accepted in exchange for speed. 0 is float32.", "speed", "X"
    )
    precision: Precision | None = option(
        None, "Force every layer that can onto this rung. Default: as --tolerance allows.", "speed"
    )
    deduplicate: bool = option(True, "Score identical texts or images in a unit once.", "speed")
    implementations: tuple[str, ...] = option(
        (),
        "An order of preference for a node or an op type, such as Conv=winograd,direct.",
        "speed",
        "NODE=NAME,NAME",
    )

    pooling: Pooling | None = option(
        None, "How embed pools the tokens. Default: as the model's own library does.", "results"
    )
    normalize: bool | str | None = option(
        None,
        "Whether embeddings are of unit length. "
        "Default: yes, unless the model's sentence-transformers files say otherwise.",
        "results",
        "yes|no",
    )
    dimensions: int | None = option(
        None,
        "Keep only the first N numbers of each embedding. Default: the model's truncate_dim.",
        "results",
        "N",
    )
    top_k: int | None = option(
        None, "Also write the K likeliest classes as `top_labels` and `top_scores`.", "results", "K"
    )
    activation: Activation | None = option(
        None,
        "What turns the model's output into scores: softmax, sigmoid (multi-label) or none. "
        "Default: as the model and its files say, else softmax.",
        "results",
    )
    labels: tuple[str, ...] = option(
        (), "The class names in order (repeat). Default: the model's own.", "results", "NAME"
    )
    model_output: tuple[str, ...] = option(
        (), "The model outputs to use (repeat). Default: all, or the task's.", "results", "NAME"
    )
    output_prefix: str = option("", "Put this before each result column's name.", "results", "TEXT")

    prefix: str | None = option(
        None, "Put this before each text, such as 'query: ' for e5.", "text", "TEXT"
    )
    prompt_name: str | None = option(
        None,
        "Put the model's own prompt of this name before each text. Default: its default prompt.",
        "text",
        "NAME",
    )
    max_length: int | None = option(
        None, "Cut texts to this many tokens. Default: the model's limit.", "text", "TOKENS"
    )

    image_resize: str | None = option(
        None,
        "Resize the shorter side to N, or the whole image to HEIGHTxWIDTH. "
        "Default: as the model's files say.",
        "images",
        "N|HxW",
    )
    image_crop: str | None = option(
        None, "Keep this much of the centre after resizing.", "images", "N|HxW"
    )
    image_resample: Resample | None = option(None, "Pillow's filter for resizing.", "images")
    image_mean: tuple[float, ...] = option(
        (), "Subtracted from pixels scaled to 0..1: one number, or one a channel.", "images", "X"
    )
    image_std: tuple[float, ...] = option(
        (), "Divides the pixels after the mean is subtracted.", "images", "X"
    )
    max_pixels: int = option(100_000_000, "A larger image is a bad row.", "images", "N")
    allow: tuple[str, ...] = option(
        (),
        "A folder, s3:// or gs:// prefix, or http(s):// address that a column of image paths may "
        "point into (repeat). Nothing else is fetched.",
        "images",
        "PLACE",
    )
    fetch_timeout: float = option(30.0, "Time allowed for one image download.", "images", "SECONDS")

    missing: Missing | None = option(
        None,
        "A null feature is a bad row (error) or is fed as NaN (nan). "
        "Default: nan where the model itself handles missing values, else error.",
        "numbers",
    )
    decimal: DecimalMark | None = option(
        None,
        "The decimal mark of features that are text. With it, thousands separators are read too.",
        "numbers",
    )
    state: tuple[str, ...] = option(
        (),
        "Feed a model output back as an input on the key's next row (repeat).",
        "numbers",
        "INPUT=OUTPUT",
    )
    sequence_key: str | None = option(
        None, "The column whose adjacent rows share state, starting from zero.", "numbers", "COLUMN"
    )

    preprocess: str | Callable[..., Any] | None = option(
        None,
        "Your function from an Arrow table of input rows to the table that the model reads.",
        "your code",
        "MODULE:FUNCTION",
    )
    postprocess: str | Callable[..., Any] | None = option(
        None,
        "Your function from an Arrow table of results to the results that are written.",
        "your code",
        "MODULE:FUNCTION",
    )
    custom_ops: tuple[str, ...] = option(
        (),
        "Your function for an operator that corert lacks (repeat).",
        "your code",
        "DOMAIN.OP=MODULE:FUNCTION",
    )

    def __post_init__(self) -> None:
        def put(name: str, value: Any) -> None:
            object.__setattr__(self, name, value)

        if not isinstance(self.model, str | os.PathLike) or not os.fspath(self.model):
            raise RefusedError("--model must be an .onnx file, a model folder or hf://owner/name.")
        put("model", os.fspath(self.model))
        for name in _LISTS:
            if name != "keep" or self.keep is not None:
                put(name, _strings(getattr(self, name)))
        for name in ("image_mean", "image_std"):
            put(name, _numbers(name, getattr(self, name)))
        for name in ("image_resize", "image_crop"):
            if (size := getattr(self, name)) is not None:
                put(name, "x".join(_strings(size)))
        if self.task is not None:
            put("task", str(self.task).strip().lower())
        if self.normalize is not None:
            put("normalize", _yes_or_no("normalize", self.normalize))
        self._check_scoring_values()
        put("tolerance", float(self.tolerance))

    def _check_scoring_values(self) -> None:
        if self.task in LATER_TASKS:
            raise RefusedError(
                f"corert does not have the task {self.task} yet. "
                "--task raw writes the graph's own outputs."
            )
        if self.task not in (None, *TASKS):
            raise bad_value("task", self.task, "one of " + ", ".join(TASKS))
        if self.prefix is not None and self.prompt_name is not None:
            raise RefusedError("--prefix and --prompt-name each set the prompt. Give one of them.")
        for name, kind in _CHOICES.items():
            if getattr(self, name) not in (None, *get_args(kind)):
                raise bad_value(name, getattr(self, name), "one of " + ", ".join(get_args(kind)))
        for name in ("max_batch", "threads", "top_k", "dimensions", "max_length", "max_pixels"):
            value = getattr(self, name)
            if value is not None and (type(value) is not int or value < 1):
                raise bad_value(name, value, "a whole number of at least 1")
        if not isinstance(self.tolerance, Real) or not 0 <= self.tolerance < 1:
            raise bad_value("tolerance", self.tolerance, "0, or a number below 1 such as 0.001")
        if not isinstance(self.fetch_timeout, int | float) or not self.fetch_timeout > 0:
            raise bad_value("fetch_timeout", self.fetch_timeout, "a positive number of seconds")
        for name in ("state", "implementations", "custom_ops"):
            for item in getattr(self, name):
                if not all(item.partition("=")):
                    raise bad_value(name, item, "of the form KEY=VALUE")
            keys = (item.partition("=")[0] for item in getattr(self, name))
            refuse_repeated_keys(flag(name), keys)
        if bool(self.state) != bool(self.sequence_key):
            raise RefusedError("--state and --sequence-key go together. Give both or neither.")

    @property
    def forced_rung(self) -> str | None:
        return None if self.precision == "f32" else self.precision

    @property
    def may_lower(self) -> bool:
        """Whether any layer may run below float32."""
        return bool(self.forced_rung if self.precision else self.tolerance)

    def scoring_options(self) -> "ScoringOptions":
        """These settings without those that a subclass adds."""
        return ScoringOptions(**{f.name: getattr(self, f.name) for f in fields(ScoringOptions)})


_LISTS = (
    "column",
    "keep",
    "implementations",
    "labels",
    "model_output",
    "allow",
    "state",
    "custom_ops",
)
_CHOICES = {
    "pooling": Pooling,
    "activation": Activation,
    "image_resample": Resample,
    "missing": Missing,
    "decimal": DecimalMark,
    "precision": Precision,
}


def pairs(items: tuple[str, ...]) -> dict[str, str]:
    """The KEY=VALUE items of an option, as a mapping."""
    return dict(item.split("=", 1) for item in items)


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def bad_value(name: str, value: Any, expected: str) -> RefusedError:
    return RefusedError(f"{flag(name)} must be {expected}, not {value!r}.")


def _yes_or_no(name: str, value: Any) -> bool:
    word = str(value).strip().lower()
    if word not in ("yes", "true", "no", "false"):
        raise bad_value(name, value, "yes or no")
    return word in ("yes", "true")


def _strings(value: Any) -> tuple[str, ...]:
    if value is None:
        return ()
    if isinstance(value, Mapping):
        return tuple(f"{key}={','.join(_strings(item))}" for key, item in value.items())
    if isinstance(value, str | os.PathLike | int | float):
        return (str(value),)
    return tuple(str(item) for item in value)


def _numbers(name: str, value: Any) -> tuple[float, ...]:
    try:
        numbers = tuple(float(part) for item in _strings(value) for part in item.split(","))
    except ValueError:
        raise bad_value(name, value, "numbers, such as 0.485,0.456,0.406") from None
    if not all(map(math.isfinite, numbers)):
        raise bad_value(name, value, "finite numbers")
    return numbers
