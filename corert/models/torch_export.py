"""The script that exports a folder of safetensors: torch_export.py SOURCE TARGET TOWER.

Only architectures that transformers or timm themselves ship are built, so no code from the model's
folder runs. On failure the last line on stderr is the reason.
"""

import inspect
import json
import sys
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

_HEADS = (
    "Classification",
    "ClassificationWithTeacher",
    "QuestionAnswering",
    "ObjectDetection",
    "SemanticSegmentation",
    "CTC",
)
_OUTPUTS = (
    "logits",
    "start_logits",
    "end_logits",
    "pred_boxes",
    "last_hidden_state",
    "pooler_output",
    "text_embeds",
    "image_embeds",
)
_ONE_TOWER = ("TextModel", "VisionModel", "WithProjection")
_TORCHVISION = (
    "torchvision",
    "torchvision.datasets",
    "torchvision.models.feature_extraction",
    "torchvision.ops.misc",
    "torchvision.transforms",
    "torchvision.transforms.functional",
)

Examples = dict[str, tuple[torch.Tensor, dict[int, str]]]
"""For each input, an example and the names of its free axes."""


class Selected(torch.nn.Module):
    """A transformers model with positional inputs and a tuple of chosen outputs."""

    def __init__(self, model: Any, inputs: list[str], outputs: list[str]) -> None:
        super().__init__()
        self.model, self.inputs, self.outputs = model, inputs, outputs

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        result = self.model(**dict(zip(self.inputs, tensors, strict=True)))
        return tuple(result[name] for name in self.outputs)


class Tower(torch.nn.Module):
    """The projected vector of one side of a model such as CLIP."""

    def __init__(self, model: Any, input_name: str) -> None:
        super().__init__()
        self.model, self.config, self.main_input_name = model, model.config, input_name
        self.side = "text" if input_name == "input_ids" else "image"

    def forward(self, **inputs: torch.Tensor) -> dict[str, torch.Tensor]:
        vector = getattr(self.model, f"get_{self.side}_features")(**inputs)
        return {f"{self.side}_embeds": getattr(vector, "pooler_output", vector)}


def has_pooling_module(source: Path) -> bool:
    """sentence-transformers then loads the model without its head."""
    path = source / "modules.json"
    return path.exists() and len(json.loads(path.read_bytes())) > 1


def load_transformers(source: Path, target: Path, tower: str) -> tuple[Any, Examples, list[str]]:
    import transformers

    config = transformers.AutoConfig.from_pretrained(source, trust_remote_code=False)
    config.use_cache = False
    architecture = (config.architectures or [""])[0]
    safe = {"config": config, "use_safetensors": True, "trust_remote_code": False}
    has_head = architecture.endswith(_HEADS) and not has_pooling_module(source)
    named = has_head or architecture.endswith((*_ONE_TOWER, "EncoderModel"))
    model, loading = getattr(transformers, architecture if named else "AutoModel").from_pretrained(
        source, dtype=torch.float32, output_loading_info=True, **safe
    )
    if tower:
        model = Tower(model, tower)
    elif config.is_encoder_decoder and not has_head:
        model = model.get_encoder()
    examples = make_examples(model, source, target)
    result = model(**{name: tensor for name, (tensor, _) in examples.items()})
    outputs = [name for name in _OUTPUTS if name in result]
    if has_head:
        outputs = [name for name in outputs if name != "last_hidden_state"]
    # Weights that the files lack are random, so nothing that is exported may depend on them.
    lacking = [key for key in loading["missing_keys"] if not key.endswith("masked_spec_embed")]
    pooled_apart = "input_ids" in examples and not architecture.endswith(_ONE_TOWER)
    if not has_head and (pooled_apart or any("pooler" in key for key in lacking)):
        outputs = [name for name in outputs if name != "pooler_output"]
        lacking = [key for key in lacking if "pooler" not in key]
    if lacking:
        raise ValueError(f"its files lack the weights {', '.join(sorted(lacking)[:3])}")
    if not outputs:
        raise ValueError(f"it has none of the outputs {', '.join(_OUTPUTS)}")
    return Selected(model, list(examples), outputs), examples, outputs


def write_tokenizer(source: Path, target: Path) -> list[str]:
    """Saves it as transformers builds it, under the generic class. Gives the inputs it makes."""
    import transformers

    path = target / "tokenizer_config.json"
    settings = json.loads(path.read_bytes()) if path.exists() else {}
    if (
        settings.get("tokenizer_class") == "SiglipTokenizer"
        and (source / "tokenizer.json").exists()
    ):
        # That class has no tokenizers backend, and tokenizer.json is its conversion.
        return ["input_ids"]
    tokenizer = transformers.AutoTokenizer.from_pretrained(source, trust_remote_code=False)
    tokenizer.backend_tokenizer.save(str(target / "tokenizer.json"))
    settings |= {
        "tokenizer_class": "TokenizersBackend",
        "added_tokens_decoder": {},
        "model_input_names": tokenizer.model_input_names,
        "padding_side": tokenizer.padding_side,
        "pad_token": tokenizer.pad_token,
    }
    path.write_text(json.dumps(settings))
    return tokenizer.model_input_names


def make_examples(model: Any, source: Path, target: Path) -> Examples:
    """Also writes the tokenizer or image settings with all of transformers' defaults filled in."""
    name, config = model.main_input_name, model.config
    if name == "input_ids":
        given = write_tokenizer(source, target)
        names = ["input_ids", "attention_mask"]
        accepted = inspect.signature(model.forward).parameters
        if "token_type_ids" in given and "token_type_ids" in accepted:
            names.append("token_type_ids")
        examples = {name: torch.full((2, 7), int(name != "token_type_ids")) for name in names}
        examples["attention_mask"][1, 5:] = 0
        return {name: (examples[name], {0: "batch", 1: "sequence"}) for name in names}
    if name == "pixel_values":
        from transformers.models.auto.image_processing_auto import AutoImageProcessor

        processor = AutoImageProcessor.from_pretrained(source, trust_remote_code=False)
        (target / "preprocessor_config.json").write_text(processor.to_json_string())
        sizes = {
            processor(torch.zeros(3, *size).byte().numpy())[name][0].shape
            for size in ((60, 80), (80, 60))
        }
        axes = {0: "batch"} if len(sizes) == 1 else {0: "batch", 2: "height", 3: "width"}
        return {name: (torch.zeros(2, *min(sizes)), axes)}
    if name == "input_values":
        return {name: (torch.zeros(2, 16000), {0: "batch", 1: "samples"})}
    if name == "input_features" and hasattr(config, "max_source_positions"):
        shape = (2, config.num_mel_bins, 2 * config.max_source_positions)
        return {name: (torch.zeros(shape), {0: "batch"})}
    raise ValueError(f"corert does not know what to feed its input {name}")


class Placeholder(type):
    """An empty class, each of whose public attributes is another."""

    def __getattr__(cls, name: str) -> "Placeholder":
        if name.startswith("_"):
            raise AttributeError(name)
        return Placeholder(name, (), {})


def leave_out_torchvision() -> None:
    """timm imports it for data loading, but it loads only beside one exact build of torch."""
    for name in _TORCHVISION:
        module = sys.modules[name] = ModuleType(name)
        module.__spec__ = ModuleSpec(name, None)
        vars(module)["__getattr__"] = Placeholder(name, (), {}).__getattr__


def load_timm(
    source: Path, target: Path, config: dict[str, Any]
) -> tuple[Any, Examples, list[str]]:
    leave_out_torchvision()
    import timm.data
    from safetensors.torch import load_file

    # create_model would follow a name such as hf-hub:owner/name to another repository.
    if config["architecture"] not in timm.list_models():
        raise ValueError(f"timm has no architecture {config['architecture']!r}")
    arguments = {key: config[key] for key in ("num_classes", "global_pool") if key in config}
    for key, value in config.get("model_args", {}).items():
        if "pretrained" in key or key in ("checkpoint_path", "cache_dir"):
            raise ValueError(f"its model_args load other weights, through {key}")
        arguments[key] = value
    model = timm.create_model(config["architecture"], pretrained=False, **arguments)
    if subset := timm.data.infer_imagenet_subset(config):
        classes = timm.data.ImageNetInfo(subset)
        names = map(classes.label_name_to_description, classes.label_names())
        labels = {"id2label": dict(enumerate(names))}
        (target / "config.json").write_text(json.dumps(labels | config))
    for name in _TORCHVISION:
        del sys.modules[name]
    model.load_state_dict(load_file(source / "model.safetensors"))
    example = torch.zeros(2, *config["pretrained_cfg"]["input_size"])
    output = "logits" if model.num_classes else "pooler_output"
    return model, {"pixel_values": (example, {0: "batch"})}, [output]


def export(source: Path, target: Path, tower: str) -> None:
    config = json.loads((source / "config.json").read_bytes())
    if "pretrained_cfg" in config:
        model, examples, outputs = load_timm(source, target, config)
    else:
        model, examples, outputs = load_transformers(source, target, tower)
    shapes = tuple(axes for _, axes in examples.values())
    program = torch.onnx.export(
        model.eval(),
        tuple(tensor for tensor, _ in examples.values()),
        input_names=list(examples),
        output_names=outputs,
        dynamic_shapes=(shapes,) if isinstance(model, Selected) else shapes,
        dynamo=True,
        verbose=False,
    )
    assert program is not None
    for node in program.model.graph:
        node.metadata_props.clear()
    program.save(target / "model.onnx", external_data=True)


if __name__ == "__main__":
    try:
        with torch.no_grad():
            export(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3])
    except Exception as error:
        cause = error.__cause__ or error
        sys.exit(
            "\n" + " ".join(f"{type(cause).__name__}: {cause}".split())[:400].rstrip(".") + "."
        )
