"""Refuses a model or a setting from the settings files alone, before a download or an export."""

import numpy as np
import pyarrow as pa

from corert.columns.arrays import is_tensor, is_text
from corert.columns.classify import class_labels, wrong_label_count
from corert.columns.defaults import (
    Defaults,
    check_encoder,
    class_defaults,
    embedding_defaults,
    text_defaults,
)
from corert.columns.embed import Finish
from corert.columns.image_settings import check_image_files, describes_images
from corert.columns.kept import check_names, kept_columns
from corert.columns.options import ScoringOptions
from corert.columns.plan import check_options_fit
from corert.columns.selection import expand, listed, split_by_input
from corert.columns.task_choice import task_of_files
from corert.columns.text import ROLES, choose_limit, choose_prefix, text_columns
from corert.columns.tokenizer import TextEncoder, has_tokenizer
from corert.errors import RefusedError
from corert.models import ModelFiles
from corert.models.architecture import has_two_towers, is_projected, stated_task, text_config
from corert.runtime.program import TensorSpec

_INPUTS = (*ROLES, "pixel_values", "input_values", "input_features")
_WRITTEN = {"embed": ["embedding"], "classify": ["score"]}
_OUTPUTS = (
    *("logits", "start_logits", "end_logits", "pred_boxes"),
    *("last_hidden_state", "pooler_output", "text_embeds", "image_embeds"),
)


class EarlyChecks:
    """`schema` is that of what the model reads. The plan checks it all again, with the graph."""

    def __init__(self, options: ScoringOptions, schema: pa.Schema) -> None:
        self._options, self._schema = options, schema

    def tower(self) -> str:
        """Text cells are pictures' paths only where --allow says where they may point."""
        texts = all(map(is_text, self._types())) if self._options.column else not self._pictures()
        return "input_ids" if texts and not self._options.allow else "pixel_values"

    def before_download(self, files: ModelFiles) -> None:
        task_of_files(self._options, files, exported=False)

    def before_export(self, files: ModelFiles) -> None:
        options, schema = self._options, self._schema
        task, kind = task_of_files(options, files, exported=True), self._kind(files)
        if not task or not kind or (files.path("labels.json") and not options.task):
            return  # The graph's inputs and outputs decide.
        check_options_fit(options, kind, task)
        if unknown := [name for name in options.model_output if name not in _OUTPUTS]:
            raise RefusedError(
                f"The model has no output {listed(unknown)}. An export has some of "
                f"{listed(_OUTPUTS)}."
            )
        pair, pictures = False, []
        if kind == "text":
            count, text = len(text_columns(self._patterns(), schema)), text_defaults(files, files)
            choose_prefix(options, text)
            limit = choose_limit(options.max_length, files, text, None)
            if files.path("tokenizer.json") and options.max_length:
                TextEncoder(files, count, limit, as_written=True)
            pair = count == 2
        elif kind == "images":
            from corert.columns.images import image_column

            pictures = [image_column(options, self._patterns(), schema)]
            check_image_files(options, files.settings)
        if task == "embed":
            self._check_embedding(files, kind)
        if task == "classify":
            self._check_classes(files, kind, pair)
        if not options.preprocess:
            kept = kept_columns(options.keep, schema, pictures)
            written = [] if options.postprocess else _WRITTEN.get(task, [])
            check_names(kept, [options.output_prefix + name for name in written])

    def _check_embedding(self, files: ModelFiles, kind: str) -> None:
        options, floats = self._options, np.dtype(np.float32)
        if stated_task(files) == "classify":
            if options.pooling:
                raise RefusedError("A classifier's features are pooled. Leave --pooling out.")
            return
        check_encoder(options, files)
        if options.model_output:
            return
        width = text_config(files).get("hidden_size", -1) if kind == "text" else -1
        outputs = [
            TensorSpec("last_hidden_state", floats, ("rows", "tokens", width)),
            TensorSpec("text_embeds" if is_projected(files) else "pooler_output", floats, ()),
        ]
        name, modules = embedding_defaults(options, files, files, outputs, kind == "images")
        count = 1 if options.pooling else len(modules.pooling)
        Finish(options, modules, max(width * count, -1) if name == "last_hidden_state" else -1)

    def _check_classes(self, files: ModelFiles, kind: str, pair: bool) -> None:
        options = self._options
        if stated_task(files) not in ("classify", "raw"):
            raise RefusedError(
                "--task classify needs a model with a classification head, and this one has none."
            )
        defaults = class_defaults(Defaults("classify"), options, files, files, kind, pair)
        classes = len(files.settings("config.json").get("id2label") or defaults.labels)
        given = len(class_labels(options, files, {})) or classes
        if classes and given != classes and (classes, given) != (1, 2):
            raise wrong_label_count(classes, given)

    def _kind(self, files: ModelFiles) -> str | None:
        named = not self._options.column and not set(_INPUTS).isdisjoint(self._schema.names)
        if named or all(map(is_tensor, self._types())):
            return "numbers"
        if has_two_towers(files):
            return "text" if self.tower() == "input_ids" else "images"
        if describes_images(files):
            return "images"
        listens = files.path("preprocessor_config.json") or files.path("processor_config.json")
        reads = has_tokenizer(files) or "vocab_size" in files.settings("config.json")
        return "text" if reads and not listens else None

    def _patterns(self) -> list[str]:
        named, unnamed = split_by_input(self._options.column, self._schema, _INPUTS)
        return [*unnamed, *(pattern for patterns in named.values() for pattern in patterns)]

    def _types(self) -> list[pa.DataType]:
        schema = self._schema
        names = [name for one in self._patterns() for name in expand(one, schema, "--column")]
        return [schema.field(name).type for name in names] or schema.types

    def _pictures(self) -> bool:
        from corert.columns.images import holds_images

        return any(map(holds_images, self._schema.types))
