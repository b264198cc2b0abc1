"""What config.json says a model is for."""

from typing import Any

from corert.models.files import ModelFiles

# By the end of the architecture's name. The first that fits counts.
_TASKS = {
    "entities": ("ForTokenClassification",),
    "answer": ("ForQuestionAnswering", "ForQuestionAnsweringSimple"),
    "detect": ("ForObjectDetection",),
    "transcribe": ("ForCTC", "ForSpeechToText", "SpeechEncoderDecoderModel"),
    "generate": (
        *("ForCausalLM", "ForConditionalGeneration", "ForTextToText", "LMHeadModel"),
        *("WithLMHead", "DoubleHeadsModel", "MTModel", "EncoderDecoderModel"),
    ),
    "classify": (
        *("ForSequenceClassification", "ForImageClassification", "ForAudioClassification"),
        "WithTeacher",
    ),
    "embed": ("Model", "ForMaskedLM", "ForPreTraining", "WithProjection"),
    "raw": ("Classification", "ForSemanticSegmentation"),
}
_ONE_TOWER = ("TextModel", "VisionModel", "WithProjection")
_SPEECH_TO_TEXT = ("whisper", "speech_to_text", "moonshine")
# Their position numbers start after the padding token's id.
_OFFSET_POSITIONS = (
    *("roberta", "roberta-prelayernorm", "xlm-roberta", "xlm-roberta-xl", "xmod", "camembert"),
    *("mpnet", "data2vec-text", "ibert", "longformer", "luke", "esm"),
)


def architecture(files: ModelFiles) -> str:
    return str((files.settings("config.json").get("architectures") or [""])[0])


def model_type(files: ModelFiles) -> str:
    """An architecture with a pooling of its own implies its type."""
    name = architecture(files).lower()
    implied = (kind for kind in ("clip", "siglip", "dinov2") if name.startswith(kind))
    return str(files.settings("config.json").get("model_type") or next(implied, ""))


def is_timm(files: ModelFiles) -> bool:
    return "pretrained_cfg" in files.settings("config.json")


def has_two_towers(files: ModelFiles) -> bool:
    """Whether it embeds both texts and pictures, as CLIP does."""
    towers = {"text_config", "vision_config"} <= files.settings("config.json").keys()
    towers = towers or model_type(files) in ("clip", "siglip", "siglip2")
    return towers and stated_task(files) == "embed" and not architecture(files).endswith(_ONE_TOWER)


def is_projected(files: ModelFiles) -> bool:
    """Whether its embedding is a projection of the pooled vector. SigLIP's is that vector."""
    projects = has_two_towers(files) and not model_type(files).startswith("siglip")
    return projects or architecture(files).endswith("WithProjection")


def stated_task(files: ModelFiles) -> str | None:
    """The task of the library's pipeline, which corert may lack. None where the files name none."""
    if files.settings("config_sentence_transformers.json").get("model_type") == "CrossEncoder":
        return "classify"
    name = architecture(files)
    task = next((task for task, endings in _TASKS.items() if name.endswith(endings)), None)
    if modules := files.settings("modules.json", list):
        return "classify" if task == "classify" and len(modules) == 1 else "embed"
    if is_timm(files):
        return "classify" if files.settings("config.json").get("num_classes", 1) else "embed"
    return "transcribe" if task == "generate" and model_type(files) in _SPEECH_TO_TEXT else task


def text_config(files: ModelFiles) -> dict[str, Any]:
    config = files.settings("config.json")
    return config | (config.get("text_config") or {})


def first_position(files: ModelFiles) -> int:
    if model_type(files) not in _OFFSET_POSITIONS:
        return 0
    padding = text_config(files).get("pad_token_id")
    return 2 if padding is None or model_type(files) == "mpnet" else padding + 1


def position_limit(files: ModelFiles) -> int | None:
    """The most tokens that the model was built for."""
    config = text_config(files)
    positions = config.get("max_position_embeddings")
    if positions is None and "relative_attention_num_buckets" not in config:
        # A tower's settings are left out of config.json where they are the usual ones.
        usual = {"clip": 77, "siglip": 64, "siglip2": 64}.get(model_type(files))
        positions = config.get("n_positions", usual)
    if not isinstance(positions, int) or positions < 1:
        return None
    return positions - first_position(files)


def has_position_table(files: ModelFiles) -> bool:
    """Whether a text cannot run beyond `position_limit`. With rotary positions it can."""
    config = text_config(files)
    rotary = any("rope" in key.split("_") or key.startswith("rotary") for key in config)
    return not rotary and config.get("position_biased_input", True)
