"""Checks the settings against a model and an input's schema, and decides how rows are scored."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

from corert.columns.arrays import is_bytes, is_spark_vector, is_tensor, is_text
from corert.columns.batch import Reader
from corert.columns.classify import ClassifyHead
from corert.columns.defaults import Defaults, library_defaults
from corert.columns.embed import EmbedHead
from corert.columns.heads import Head, RawHead
from corert.columns.image_settings import describes_images
from corert.columns.numbers import NumberReader
from corert.columns.options import ScoringOptions, pairs
from corert.columns.selection import expand, split_by_input
from corert.columns.sequences import Sequences, State
from corert.columns.text import ROLES, TextReader, text_columns
from corert.columns.tokenizer import has_tokenizer
from corert.columns.waveforms import WaveformReader
from corert.errors import ModelError, RefusedError
from corert.models import ModelFiles
from corert.runtime.program import Signature, TensorSpec

# Settings that mean something for one kind of input, or for one task, and for nothing else.
_ONLY_FOR = {
    "text": ("prefix", "prompt_name", "max_length"),
    "images": ("image_resize", "image_crop", "image_resample", "image_mean", "image_std"),
    "numbers": ("missing", "state"),
    "embed": ("pooling", "normalize", "dimensions"),
    "classify": ("top_k", "activation", "labels"),
}


@dataclass(frozen=True)
class Plan:
    kind: str
    task: str
    reader: Reader
    head: Head
    sequences: Sequences | None

    @property
    def columns(self) -> list[str]:
        key = [self.sequences.key] if self.sequences else []
        return list(dict.fromkeys([*self.reader.columns, *key]))

    @property
    def outputs(self) -> list[str]:
        states = self.sequences.states if self.sequences else ()
        return list(dict.fromkeys([*self.head.outputs, *(state.output for state in states)]))


def make_plan(
    options: ScoringOptions,
    files: ModelFiles,
    model: Signature,
    schema: pa.Schema,
    read_defaults: Callable[..., Defaults] = library_defaults,
) -> Plan:
    """`schema` is that of what the model reads, after any preprocess function."""
    states = [
        State.between(name, output, model.inputs, model.outputs)
        for name, output in pairs(options.state).items()
    ]
    inputs = [spec for spec in model.inputs if spec.name not in pairs(options.state)]
    if not inputs:
        raise ModelError("The model has no input that a column could feed.")
    named, unnamed = split_by_input(options.column, schema, [spec.name for spec in inputs])
    patterns = [*unnamed, *(pattern for patterns in named.values() for pattern in patterns)]
    kind = _input_kind(options, patterns, files, inputs, model.metadata, schema)
    pair = kind == "text" and len(text_columns(patterns, schema)) == 2
    defaults = read_defaults(options, files, model, kind, pair)
    task = defaults.task
    check_options_fit(options, kind, task)

    reader: Reader
    sequences = None
    if kind == "text":
        reader = TextReader(options, patterns, files, defaults, inputs, schema)
    elif kind == "images":
        from corert.columns.images import ImageReader

        reader = ImageReader(options, patterns, files, inputs, schema)
    else:
        read = WaveformReader if defaults.standardize_audio else NumberReader
        reader = numbers = read(options, files, inputs, model.metadata, schema)
        if defaults.standardize_audio:
            numbers.settings["do_normalize"] = True
        if options.sequence_key:
            if numbers.shapes_vary:
                raise RefusedError("--state needs inputs that have the same shape in every row.")
            sequences = Sequences(_key_column(options.sequence_key, schema), tuple(states))

    carried = set(pairs(options.state).values()) - set(options.model_output)
    outputs = [spec for spec in model.outputs if spec.name not in carried] or model.outputs
    head: Head
    if task == "embed":
        head = EmbedHead(options, defaults, outputs, reader)
    elif task == "classify":
        head = ClassifyHead(options, files, defaults, outputs, model.metadata)
    else:
        head = RawHead(options, defaults, outputs, model.metadata)
    return Plan(kind, task, reader, head, sequences)


def check_options_fit(options: ScoringOptions, kind: str, task: str) -> None:
    for owner, names in _ONLY_FOR.items():
        for name in names if owner not in (kind, task) else ():
            if getattr(options, name) not in (None, ()):
                raise RefusedError(
                    f"--{name.replace('_', '-')} is for {owner}, but this job reads {kind} and "
                    f"its task is {task}. Leave it out, or check --task and --column."
                )


def with_rows_first(model: Signature, unbatched: Collection[str] = ()) -> Signature:
    """The shapes as `run_rows` takes and gives them. All of an `unbatched` output is one row's."""

    def output(spec: TensorSpec) -> TensorSpec:
        if spec.shape and spec.name in unbatched:
            return replace(spec, shape=("rows", *spec.shape))
        named = isinstance(batch := model.batch_size, str) and batch != "?"
        return spec.rows_first(
            spec.shape.index(batch) if named and spec.shape and batch in spec.shape else 0
        )

    inputs = tuple(spec.rows_first(model.row_axes.get(spec.name, 0)) for spec in model.inputs)
    return replace(model, inputs=inputs, outputs=tuple(map(output, model.outputs)))


def _key_column(name: str, schema: pa.Schema) -> str:
    first, *others = expand(name, schema, "--sequence-key")
    if others or pa.types.is_nested(schema.field(first).type):
        raise RefusedError(f"--sequence-key must be one column of plain values, not {name!r}.")
    return first


def _input_kind(
    options: ScoringOptions,
    patterns: Sequence[str],
    files: ModelFiles,
    inputs: Sequence[TensorSpec],
    metadata: Mapping[str, str],
    schema: pa.Schema,
) -> str:
    """Text, images or numbers: from the columns' types and what the model can take."""
    names = [name for pattern in patterns for name in expand(pattern, schema, "--column")]
    types = [schema.field(name).type for name in names] if names else schema.types
    input_names = {spec.name for spec in inputs}
    if all(map(is_tensor, types)) or (not names and input_names <= _list_columns(schema)):
        return "numbers"
    if "input_ids" in input_names or (has_tokenizer(files) and inputs[0].dtype.kind in "iu"):
        if has_tokenizer(files):
            return "text"
        if any(map(is_text, types)) and input_names <= ROLES.keys():
            raise ModelError(
                f"The model takes tokens, but {files.folder} has no tokenizer.json to make them "
                "from text. Put the model's tokenizer.json there."
            )
    shape = inputs[0].shape
    if describes_images(files) or options.image_mean or options.image_resize:
        return "images"
    encoded = any(
        is_bytes(kind) or (pa.types.is_struct(kind) and not is_spark_vector(kind)) for kind in types
    )
    paths = len(names) == 1 and is_text(types[0]) and "corert.categories" not in metadata
    return "images" if (shape is None or len(shape) == 4) and (encoded or paths) else "numbers"


def _list_columns(schema: pa.Schema) -> set[str]:
    return {field.name for field in schema if is_tensor(field.type)}
