"""Outputs whose fingerprint has no `results_version`, which corert wrote under other defaults.

Such an output goes on under those defaults, so that no result of another meaning is mixed in.
Where its results were wrong it cannot go on, and `why_outdated` says why.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from corert.columns.defaults import NO_LIMIT, Defaults, library_defaults, text_defaults
from corert.columns.heads import POOLED_OUTPUTS, TOKEN_OUTPUTS
from corert.columns.options import ScoringOptions
from corert.columns.task_choice import class_scores
from corert.columns.tokenizer import TextEncoder
from corert.errors import RefusedError
from corert.models import ModelFiles
from corert.models.architecture import (
    architecture,
    first_position,
    is_timm,
    model_type,
    stated_task,
)
from corert.models.graph import endings
from corert.models.sentence import Modules, TextSettings, is_reranker, modules_in_graph
from corert.runtime.program import Signature

VERSION = {"results_version": 2}

Fingerprint = Mapping[str, Any]

_CLASSIFIERS = ("ForSequenceClassification", "ForImageClassification", "WithTeacher")
_OFFSET_POSITIONS = ("roberta", "xlm-roberta", "camembert", "mpnet")
_SEEN_THROUGH = ("Identity", "Cast", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "ZipMap")
_PROBE = "The Café is DRY, isn't it? 東京 42"


def is_first_version(stored: Fingerprint) -> bool:
    return bool(stored) and VERSION.keys().isdisjoint(stored)


def options_as_before(options: ScoringOptions, stored: Fingerprint) -> ScoringOptions:
    """A decimal comma was then only for the columns of --type."""
    types_only = stored.get("decimal") == "comma" and "feature_decimal" not in stored
    return replace(options, decimal=None) if types_only else options


def fingerprint_as_before(fingerprint: Fingerprint) -> dict[str, Any]:
    """Every embedding then had unit length, so only another length is a setting."""
    implied = VERSION | {"normalize": True}
    return {name: value for name, value in fingerprint.items() if implied.get(name) != value}


def defaults_as_before(
    options: ScoringOptions, files: ModelFiles, model: Signature, kind: str, pair: bool
) -> Defaults:
    outputs = model.outputs
    if files.source_digest:
        later = {"text_embeds", "image_embeds", *["pooler_output"] * (kind == "text")}
        outputs = tuple(spec for spec in outputs if spec.name not in later)
    names = [spec.name for spec in outputs]
    defaults = Defaults(
        options.task or _task(options, files, model, set(options.model_output or names)),
        outputs=tuple(names) if files.source_digest else (),
        text=_text(files) if kind == "text" else None,
        tokenizer_as_written=True,
        half_floats=True,
    )
    if defaults.task == "embed":
        tokens = [s.name for s in outputs if s.name in TOKEN_OUTPUTS and len(s.shape or "...") == 3]
        usual = tokens if options.pooling else [*POOLED_OUTPUTS, *tokens, "pooler_output"]
        mode = (*modules_in_graph(files).pooling, "mean")[0].removesuffix("_sqrt_len_tokens")
        usual = [name for name in usual if name in names]
        return replace(defaults, outputs=tuple(usual), modules=Modules((mode,)))
    if defaults.task == "classify":
        config = files.settings("config.json")
        named = (config.get("sentence_transformers") or {}).get("activation_fn")
        named = named or config.get("sbert_ce_default_activation_function", "")
        one_score = len(config.get("id2label") or "1") == 1
        return replace(
            defaults,
            endings=_seen_endings(files, model),
            activation="none" if one_score and str(named).endswith("Identity") else None,
            numbered_classes=is_timm(files) and bool(files.source_digest),
        )
    return defaults


def why_outdated(
    options: ScoringOptions,
    files: ModelFiles,
    model: Signature,
    kind: str,
    stored: Fingerprint,
    now: Fingerprint,
) -> str | None:
    """`now` is the fingerprint of the options under the earlier defaults."""
    if any(now.get(name) != stored.get(name) for name in ("model", "task", "columns")):
        return None
    task, output, pair = stored["task"], stored["model_output"][0], len(stored["columns"]) == 2
    later = stated_task(files)
    if not options.task and later in ("generate", "transcribe") and output in TOKEN_OUTPUTS:
        return f"They are the hidden states of a model whose task is {later}."
    if task == "embed" and class_scores(options, files, model) == output:
        return "They are a classifier's scores made of unit length, and not its features."
    if kind == "text" and (reason := _wrong_tokens(files, model, stored, pair)):
        return reason
    given = any(value for name, value in vars(options).items() if name.startswith("image_"))
    pictures = (name for name in {*now, *stored} if name.startswith("image_"))
    if not given and any(now.get(name) != stored.get(name) for name in pictures):
        return "Pictures were prepared without the defaults of the model's image processor."
    # Neither the original of a copy nor the modules of an embedding bear on what follows.
    asked = replace(options, task="classify" if task == "classify" else "raw")
    try:
        today = library_defaults(asked, replace(files, card=None), model, kind, pair=True)
    except RefusedError:
        return None
    if today.standardize_audio:
        return "The sound was not standardised as the model's do_normalize asks."
    return _wrong_scores(options, files, model, today, stored) if task == "classify" else None


def _wrong_tokens(
    files: ModelFiles, model: Signature, stored: Fingerprint, pair: bool
) -> str | None:
    tokens = next((spec for spec in model.inputs if spec.name == "input_ids"), model.inputs[0])
    names = {spec.name for spec in model.inputs}
    fixed = tokens.shape and isinstance(tokens.shape[-1], int)
    if not fixed and model_type(files).startswith("siglip"):
        return "The texts lacked the padding that the model was trained with."
    if "position_ids" in names and first_position(files):
        return "The tokens' positions started at 0, and this model's start later."
    before, today = (
        TextEncoder(files, 1 + pair, stored.get("max_length"), as_written)
        for as_written in (True, False)
    )
    probe = " ".join([_PROBE, *today.added_words()])
    probe = probe.lower() if stored.get("lower_case") else probe
    segments = not names.isdisjoint(("token_type_ids", "segment_ids"))
    if before.behaviour(probe, segments) != today.behaviour(probe, segments):
        return "The tokens were not those that transformers makes from the model's files."
    return None


def _wrong_scores(
    options: ScoringOptions,
    files: ModelFiles,
    model: Signature,
    today: Defaults,
    stored: Fingerprint,
) -> str | None:
    output, applied = stored["model_output"][0], stored["activation"]
    ending = today.endings.get(output)
    if ending and applied != "none" and output not in _seen_endings(files, model):
        harmless = ending == "log_softmax" and applied == "softmax"
        asked = options.activation and ending not in ("softmax", "sigmoid")
        if not harmless and not asked:
            return f"A {applied} was applied to scores that the graph had already activated."
    if today.reranker and is_reranker(files):
        if len(stored["columns"]) == 1:
            return "They are a reranker's scores for single texts, and it takes pairs."
        if len(stored["labels"]) == 1 and today.activation not in (None, applied):
            return "The reranker's own activation_fn was ignored."
    return None


def _task(options: ScoringOptions, files: ModelFiles, model: Signature, names: set[str]) -> str:
    classifier = architecture(files).endswith(_CLASSIFIERS) or is_timm(files)
    if model.metadata.get("corert.probabilities") in names or ("logits" in names and classifier):
        return "classify"
    if files.path("labels.json") and not options.model_output:
        return "classify"
    encoder = files.path("modules.json") or architecture(files).endswith("Model")
    return "embed" if encoder and names & {*TOKEN_OUTPUTS, *POOLED_OUTPUTS} else "raw"


def _text(files: ModelFiles) -> TextSettings:
    config, own = files.settings("config.json"), files.settings("sentence_bert_config.json")
    positions = config.get("max_position_embeddings") or config.get("n_positions")
    if isinstance(positions, int) and positions > 0:
        positions -= 2 * (config.get("model_type") in _OFFSET_POSITIONS)
    else:
        positions = None
    tokenizer = files.settings("tokenizer_config.json")
    limits = (own.get("max_seq_length") or tokenizer.get("model_max_length"), positions)
    return replace(
        text_defaults(files, files),
        max_length=min((int(size) for size in limits if size and size < NO_LIMIT), default=None),
        lower_case=bool(own.get("do_lower_case")),
        padded=False,
        truncation_side=None,
    )


def _seen_endings(files: ModelFiles, model: Signature) -> dict[str, str]:
    """Only a Softmax or a Sigmoid with nothing but changes of shape or type behind it was seen."""
    if "corert.probabilities" in model.metadata or not (found := endings(files.onnx)):
        return {}
    from corert.models.tracing import Tracer

    tracer = Tracer(files.onnx)
    makers = {name: tracer.maker(name, _SEEN_THROUGH) for name in found}
    return {
        name: found[name]
        for name, node in makers.items()
        if node and node.op_type in ("Softmax", "Sigmoid")
    }
