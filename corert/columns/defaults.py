"""What the model's own library would do wherever an option is left out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from corert.columns.heads import POOLED_OUTPUTS, TOKEN_OUTPUTS, one_output, row_sizes
from corert.columns.options import ScoringOptions
from corert.columns.task_choice import task_of_model
from corert.errors import ModelError, RefusedError
from corert.models import ModelFiles
from corert.models import architecture as stated
from corert.models.graph import endings
from corert.models.layers import Normalize, activation_named
from corert.models.original import original_of
from corert.models.sentence import (
    Modules,
    TextSettings,
    check_transformer,
    is_reranker,
    modules_in_graph,
    read_modules,
    read_text_settings,
    reranker_activation,
)
from corert.runtime.program import Signature, TensorSpec

NO_LIMIT = 1_000_000
"""transformers writes a huge number where a tokenizer has no limit."""
_LABEL_KEYS = {"label_names", "id2label"}
_WAVEFORMS = "Wav2Vec2FeatureExtractor"
_IMAGENET_SIZES = (1000, 11221, 11821, 21841, 21842, 21843)
# How these make their own pooled vector from last_hidden_state.
_VISION_POOLING = {
    **dict.fromkeys(("dinov2", "dinov2_with_registers", "dinov3_vit", "vit", "deit"), "cls"),
    **dict.fromkeys(("swin", "swinv2", "ijepa"), "mean"),
}
# Of any other encoder-decoder, sentence-transformers pools the decoder's output.
_EMBED_WITH_ENCODER = ("t5", "mt5", "umt5", "longt5", "m2m_100", "marian", "pegasus", "whisper")


@dataclass(frozen=True)
class Defaults:
    task: str
    outputs: tuple[str, ...] = ()
    """For embed, the outputs in order of preference. For raw, those written, if not all."""
    text: TextSettings | None = None
    """Its `max_length` is the model's limit, wherever that is stated."""
    modules: Modules = field(default_factory=Modules)
    endings: Mapping[str, str] = field(default_factory=dict)
    """The outputs that the graph has activated, and how."""
    activation: str | None = None
    labels: Sequence[Any] = ()
    """The names that the library makes up, for a model whose files have none."""
    numbered_classes: bool = False
    """config.json's id2label is passed over."""
    reranker: bool = False
    standardize_audio: bool = False
    tokenizer_as_written: bool = False
    """tokenizer.json alone counts, whatever transformers would make of the other files."""
    half_floats: bool = False


def library_defaults(
    options: ScoringOptions, files: ModelFiles, model: Signature, kind: str, pair: bool
) -> Defaults:
    """`kind` is what the model is fed, and `pair` says whether that is two texts."""
    task = task_of_model(options, files, model)
    inputs = {spec.name for spec in model.inputs}
    tokens = kind == "text" or "input_ids" in inputs
    source = _settings_source(options, files, task) if tokens else files
    defaults = Defaults(task, text=text_defaults(files, source) if kind == "text" else None)
    if kind == "numbers" and (audio := _audio_settings(files, inputs)):
        defaults = replace(defaults, standardize_audio=audio.get("do_normalize", True))
    if task == "embed":
        if files.source_digest and stated.stated_task(files) != "classify":
            check_encoder(options, files)
        pictures = kind == "images" or "pixel_values" in inputs
        name, modules = embedding_defaults(options, files, source, model.outputs, pictures)
        return replace(defaults, outputs=(name,), modules=modules)
    if task == "classify":
        tabular = "corert.probabilities" in model.metadata and not options.model_output
        defaults = replace(defaults, endings={} if tabular else endings(files.onnx))
        sizes = row_sizes(model.outputs[0]) if len(model.outputs) == 1 else None
        width = max(sizes[-1], 0) if sizes else 0
        return class_defaults(defaults, options, files, source, kind, pair, width)
    return defaults


def text_defaults(files: ModelFiles, source: ModelFiles) -> TextSettings:
    """`source` has sentence-transformers' files. tokenizer.json's own limit is often a leftover."""
    text, most = read_text_settings(source), stated.position_limit(files)
    if text.max_length and not stated.has_position_table(files):
        most = None
    config = source.settings("tokenizer_config.json") or files.settings("tokenizer_config.json")
    limit = text.max_length or config.get("model_max_length") or config.get("max_len")
    # SigLIP reads its vector off the last position, and was trained with padding there.
    siglip = stated.model_type(files).startswith("siglip")
    if siglip and not (limit and limit < NO_LIMIT):
        strategy = (files.settings("tokenizer.json").get("padding") or {}).get("strategy")
        limit = strategy.get("Fixed") if isinstance(strategy, dict) else None
    limit = min((int(size) for size in (limit, most) if size and size < NO_LIMIT), default=None)
    return replace(text, max_length=limit, padded=text.padded or siglip)


def embedding_defaults(
    options: ScoringOptions,
    files: ModelFiles,
    source: ModelFiles,
    outputs: Sequence[TensorSpec],
    pictures: bool,
) -> tuple[str, Modules]:
    """The output that the embedding is made from, and how."""
    check_transformer(source)
    by_token = [s.name for s in outputs if s.name in TOKEN_OUTPUTS and len(s.shape or "...") == 3]
    whole = not options.pooling and any(spec.name == "sentence_embedding" for spec in outputs)
    try:
        modules = read_modules(source, bool(options.pooling))
    except ModelError:
        if not whole or set(options.model_output) - {"sentence_embedding"}:
            raise
        by_token, modules = [], modules_in_graph(source)
    pools_itself = pictures or any(name in stated.model_type(files) for name in ("clip", "siglip"))
    if options.pooling or modules.pooling:
        usual = [*by_token, *POOLED_OUTPUTS, "pooler_output"]
    elif pools_itself:
        usual = [*POOLED_OUTPUTS, "pooler_output", *by_token]
    else:
        usual = [*POOLED_OUTPUTS, *by_token, "pooler_output"]
    spec = one_output(options, outputs, usual, "embed")
    if spec.name == "sentence_embedding" or (modules.pooling and len(spec.shape or "...") != 3):
        _check_whole(options, spec, modules)
        modules = modules_in_graph(source)
    if options.pooling or modules.pooling:
        return spec.name, modules
    if stated.is_projected(files) and not (options.model_output or _is_projection(files, spec)):
        raise ModelError(
            "The model's embedding is its projected vector, but the graph has no text_embeds or "
            "image_embeds. Export it with its projection, or choose with --model-output."
        )
    if len(spec.shape or ()) != 3:
        return spec.name, modules
    return spec.name, replace(modules, pooling=(_usual_pooling(files, pools_itself),))


def _is_projection(files: ModelFiles, spec: TensorSpec) -> bool:
    """A graph's only vector may have any name, if it has the projection's size."""
    size = files.settings("config.json").get("projection_dim")
    fits = size is not None and row_sizes(spec) == [size]
    return spec.name in POOLED_OUTPUTS or (fits and spec.name != "pooler_output")


def _check_whole(options: ScoringOptions, spec: TensorSpec, modules: Modules) -> None:
    """An output that the graph has pooled itself stands for all of the modules."""
    if options.pooling or options.model_output:
        return
    widths = [len(layer.weight) for layer in modules.layers if not isinstance(layer, Normalize)]
    width = (spec.shape or ("?",))[-1]
    if spec.name == "pooler_output" or (widths and isinstance(width, int) and width != widths[-1]):
        raise ModelError(
            f"The graph's {spec.name!r} is not what the modules of modules.json give. Export the "
            "model with an output for each token, or choose that output with --model-output."
        )
    if modules.normalizes and options.normalize is False:
        raise RefusedError("The graph itself normalises its vectors. Leave --normalize out.")


def _usual_pooling(files: ModelFiles, pools_itself: bool) -> str:
    config, kind = files.settings("config.json"), stated.model_type(files)
    if pools_itself:
        if kind in _VISION_POOLING:
            return _VISION_POOLING[kind]
        problem = "The graph lacks the model's own pooled vector"
    elif files.path("chat_template.jinja") or "chat_template" in files.settings(
        "tokenizer_config.json"
    ):
        problem = "sentence-transformers would put each text in the model's chat template"
    else:
        causal = stated.architecture(files).endswith("ForCausalLM")
        return "last" if causal and config.get("is_causal", True) else "mean"
    raise ModelError(f"{problem}. Give --pooling to pool the tokens as they are.")


def check_encoder(options: ScoringOptions, files: ModelFiles) -> None:
    """Of an encoder-decoder, only the encoder is exported."""
    decodes = files.settings("config.json").get("is_encoder_decoder")
    if decodes and stated.model_type(files) not in _EMBED_WITH_ENCODER and not options.pooling:
        raise ModelError(
            "sentence-transformers embeds with this model's decoder, which corert does not run. "
            "Give --pooling to pool the encoder's output."
        )


def class_defaults(
    defaults: Defaults,
    options: ScoringOptions,
    files: ModelFiles,
    source: ModelFiles,
    kind: str,
    pair: bool,
    width: int = 0,
) -> Defaults:
    """`width` is the graph's number of scores, where that is known."""
    config = files.settings("config.json")
    names = list((config.get("id2label") or {}).values())
    if kind == "text" and is_reranker(source):
        check_transformer(source)
        if not pair:
            raise RefusedError(
                "The model is a reranker, which scores pairs of texts. Give --column twice: "
                "the query, and then the passage."
            )
        named = reranker_activation(source)
        # transformers saves no id2label for two classes without names.
        classes = len(names) or width or config.get("num_labels", 2)
        usual = "sigmoid" if classes == 1 else "none"
        activation = options.activation or (
            activation_named(named, "The reranker") if named else usual
        )
        return replace(defaults, reranker=True, activation=activation, labels=_numbered(classes))
    classes = 0
    if stated.is_timm(files):
        classes = config.get("num_classes", 0)
        has_names = options.labels or files.path("labels.json") or config.keys() & _LABEL_KEYS
        # An export, once it is made, has them from timm.
        if classes in _IMAGENET_SIZES and not has_names and files.onnx.exists():
            raise ModelError(
                "The model's classes are ImageNet's, whose names timm keeps apart from its files. "
                "List them in labels.json beside the model, or give the model's safetensors."
            )
    elif stated.stated_task(files) == "classify":
        classes = config.get("num_labels", 2)
    unnamed = names == ["LABEL_0"] or (classes > 0 and width == 1 and not names)
    return replace(defaults, labels=_numbered(classes), reranker=pair and unnamed)


def _numbered(classes: int) -> list[str]:
    return [f"LABEL_{index}" for index in range(classes)]


def _settings_source(options: ScoringOptions, files: ModelFiles, task: str) -> ModelFiles:
    """The model itself, or for a bare ONNX copy the original that has its settings."""
    one_score = len(files.settings("config.json").get("id2label") or ()) == 1
    if task == "embed" and not files.path("1_Pooling/config.json"):
        option, fits = (
            "pooling",
            lambda found: found.path("modules.json") and not is_reranker(found),
        )
    elif task == "classify" and one_score and not is_reranker(files):
        option, fits = "activation", is_reranker
    else:
        return files
    try:
        original = original_of(files, f"--{option}")
    except ModelError:
        if getattr(options, option) or set(options.model_output) & set(POOLED_OUTPUTS):
            return files
        raise
    return original if original and fits(original) else files


def _audio_settings(files: ModelFiles, inputs: set[str]) -> dict[str, Any]:
    """Those of the feature extractor that feeds a model the waveform itself."""
    nested = files.settings("processor_config.json").get("feature_extractor")
    config = nested or files.settings("preprocessor_config.json")
    kind = config.get("feature_extractor_type")
    if "input_values" in inputs:
        return config if kind in (None, _WAVEFORMS) else {}
    return config if kind == _WAVEFORMS and len(inputs) == 1 else {}
