"""What a model's sentence-transformers files say, in any of the layouts that it has saved."""

from dataclasses import dataclass, replace
from typing import Any

from corert.errors import ModelError
from corert.models.files import ModelFiles
from corert.models.layers import Layer, Normalize, read_layer

# In the order in which the library joins the vectors.
_MODE_SWITCHES = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}
_FAMILIES = ("bert", "roberta", "distilbert", "camembert", "albert", "xlm-roberta", "xlnet")
_OUTPUTS = {
    "forward": ("last_hidden_state", "logits"),
    "get_text_features": ("pooler_output", None),
    "get_image_features": ("pooler_output", None),
}
# What each group of arguments may set: it changes no result, or `TextSettings` has it.
_KNOWN_ARGUMENTS = {
    "model": {"dtype", "torch_dtype", "attn_implementation"},
    "config": set(),
    "tokenizer": {"model_max_length", "padding_side", "truncation_side", "use_fast"},
    "processing": {"max_length", "padding", "truncation"},
}


@dataclass(frozen=True)
class Modules:
    """What turns a model's output into its embedding."""

    pooling: tuple[str, ...] = ()
    """Their vectors are joined. Empty where the files name none."""
    include_prompt: bool = True
    layers: tuple[Layer, ...] = ()
    dimensions: int | None = None
    listed: bool = False
    """Whether modules.json lists them. If not, the vector is made of unit length at the end."""

    @property
    def normalizes(self) -> bool:
        return bool(self.layers) and isinstance(self.layers[-1], Normalize)


@dataclass(frozen=True)
class TextSettings:
    prompts: dict[str, str]
    prompt: str
    max_length: int | None
    lower_case: bool
    padded: bool
    truncation_side: str | None


def read_text_settings(files: ModelFiles) -> TextSettings:
    model, config = files.settings("config_sentence_transformers.json"), _transformer(files)
    prompts = {name: text or "" for name, text in (model.get("prompts") or {}).items()}
    if not all(isinstance(text, str) for text in prompts.values()):
        raise ModelError("config_sentence_transformers.json has a prompt that is no text. Mend it.")
    name = model.get("default_prompt_name")
    if name is not None and name not in (*prompts, "query", "document"):
        raise ModelError(
            f"config_sentence_transformers.json has no prompt {name!r}, which is its "
            "default_prompt_name. Mend it."
        )
    arguments = _arguments(config)
    tokenizer, processing = arguments["tokenizer"], arguments["processing"]
    limits = processing.get("max_length"), tokenizer.get("model_max_length")
    return TextSettings(
        prompts,
        prompts.get(name, ""),
        next(filter(None, limits), config.get("max_seq_length")),
        bool(config.get("do_lower_case")),
        processing.get("padding") == "max_length",
        tokenizer.get("truncation_side"),
    )


def check_transformer(files: ModelFiles) -> None:
    """Refuses a model whose first module does something that corert does not."""
    config = _transformer(files)
    kind = files.settings("config_sentence_transformers.json").get("model_type")
    if kind not in (None, "SentenceTransformer", "CrossEncoder"):
        raise _unknown(f"The model is a {kind}")
    for module in files.settings("modules.json", list)[:1]:
        if str(module.get("type")).endswith(".Transformer") and module.get("path"):
            raise _unknown(f"The model's Transformer module lies in {module['path']}/")
    task = config.get("transformer_task", "feature-extraction")
    if task not in ("feature-extraction", "sequence-classification"):
        raise _unknown(f"Its transformer_task is {task}")
    for modality, call in (config.get("modality_config") or {}).items():
        if modality == "message":
            raise _unknown("The model puts each text in a chat template")
        if call.get("method_output_name") not in _OUTPUTS.get(call.get("method"), ()):
            raise _unknown(f"Its modality_config reads {call}")
    arguments = _arguments(config)
    for group, known in _KNOWN_ARGUMENTS.items():
        if others := arguments[group].keys() - known - {"trust_remote_code"}:
            raise _unknown(f"sentence_bert_config.json sets the {group}'s {min(others)}")
    truncation = arguments["processing"].get("truncation", True)
    if truncation not in (True, "longest_first"):
        raise _unknown(f"sentence_bert_config.json sets truncation to {truncation}")


def read_modules(files: ModelFiles, pooling_given: bool) -> Modules:
    entries = _entries(files)
    if entries and entries[0][0] == "Pooling":
        name = f"{entries.pop(0)[1]}/config.json"
        if not files.path(name) and not pooling_given:
            raise ModelError(
                f"The model lacks {name}, which modules.json lists. "
                "Add it, in a folder whose name ends in _Pooling, or give --pooling."
            )
    kinds = [kind for kind, _ in entries]
    if others := [kind for kind in kinds if kind not in ("Dense", "LayerNorm", "Normalize")]:
        late = others[0] == "Pooling"
        what = f"a {kinds[0]} module before Pooling" if late else f"a {others[0]} module"
        raise _unknown(f"modules.json lists {what}")
    layers = tuple(read_layer(files, kind, folder) for kind, folder in entries)
    return replace(modules_in_graph(files), layers=layers)


def modules_in_graph(files: ModelFiles) -> Modules:
    """For a graph that holds every module. To normalise a second time changes nothing."""
    entries = _entries(files)
    name = f"{dict(entries).get('Pooling', '1_Pooling')}/config.json"
    config = files.settings(name)
    return Modules(
        _modes(config, name) if files.path(name) else (),
        bool(config.get("include_prompt", True)),
        (Normalize(),) if entries and entries[-1][0] == "Normalize" else (),
        files.settings("config_sentence_transformers.json").get("truncate_dim"),
        listed=bool(files.path("modules.json")) and not is_reranker(files),
    )


def is_reranker(files: ModelFiles) -> bool:
    """Whether the files are those of sentence-transformers' CrossEncoder."""
    model = files.settings("config_sentence_transformers.json")
    if kind := model.get("model_type"):
        return kind == "CrossEncoder"
    # An encoder that was trained from a CrossEncoder keeps its marks in config.json.
    marks = {"sentence_transformers", "sbert_ce_default_activation_function"}
    marked = "activation_fn" in model or not marks.isdisjoint(files.settings("config.json"))
    return marked and "Pooling" not in dict(_entries(files))


def reranker_activation(files: ModelFiles) -> str | None:
    """The class that a CrossEncoder applies to its logits, if the files name one."""
    if entries := _entries(files):
        raise _unknown(f"modules.json lists a {entries[0][0]} module in a reranker")
    config = files.settings("config.json")
    return (
        files.settings("config_sentence_transformers.json").get("activation_fn")
        or (config.get("sentence_transformers") or {}).get("activation_fn")
        or config.get("sbert_ce_default_activation_function")
    )


def _entries(files: ModelFiles) -> list[tuple[str, str]]:
    """The kind and the folder of each module after the first that does something."""
    entries = []
    for index, module in enumerate(files.settings("modules.json", list)):
        name = str(module.get("type"))
        kind = name.rpartition(".")[2] if name.startswith("sentence_transformers.") else name
        if kind != "Dropout" and (kind != "Transformer" or index):
            entries.append((kind, str(module.get("path"))))
    return entries


def _transformer(files: ModelFiles) -> dict[str, Any]:
    configs = (files.settings(f"sentence_{family}_config.json") for family in _FAMILIES)
    return next(filter(None, configs), {})


def _arguments(config: dict[str, Any]) -> dict[str, dict[str, Any]]:
    processing = config.get("processing_kwargs") or {}
    return {
        "model": config.get("model_args") or config.get("model_kwargs") or {},
        "config": config.get("config_args") or config.get("config_kwargs") or {},
        "tokenizer": config.get("tokenizer_args") or config.get("processor_kwargs") or {},
        "processing": {
            key: value
            for group in ("text", "image", "common")
            for key, value in (processing.get(group) or {}).items()
        },
    }


def _modes(config: dict[str, Any], name: str) -> tuple[str, ...]:
    modes = config.get("pooling_mode") or [
        mode for switch, mode in _MODE_SWITCHES.items() if config.get(switch)
    ]
    modes = [modes] if isinstance(modes, str) else modes
    if not isinstance(modes, list) or any(mode not in _MODE_SWITCHES.values() for mode in modes):
        raise _unknown(f"{name} asks for the pooling {modes}")
    return tuple("last" if mode == "lasttoken" else mode for mode in modes) or ("mean",)


def _unknown(what: str) -> ModelError:
    return ModelError(
        f"{what}, which corert does not implement, so its results would not be "
        "sentence-transformers'. --task raw writes the graph's own outputs."
    )
