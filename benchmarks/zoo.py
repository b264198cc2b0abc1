"""The benchmarks' models, each built once: python -m benchmarks.zoo [NAME...]"""

import json
import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.store import stored

Feeds = dict[str, np.ndarray]
Build = Callable[[Path, Feeds], None]

IMAGENET_PREPROCESSING = {
    "image_processor_type": "ConvNextImageProcessor",
    "size": {"shortest_edge": 224},
    "crop_pct": 0.875,
    "resample": 3,
    "do_resize": True,
    "do_normalize": True,
    "image_mean": [0.485, 0.456, 0.406],
    "image_std": [0.229, 0.224, 0.225],
}


@dataclass(frozen=True)
class Entry:
    build: Build
    shapes: dict[str, tuple[int, ...]]  # the batch on which the engines are timed


def _hub(repository: str) -> Build:
    """The model as `--model hf://...` gets it."""

    def build(folder: Path, feeds: Feeds) -> None:
        from corert.models import locate

        files = locate(f"hf://{repository}")
        for settings in files.folder.glob("*.json"):
            shutil.copyfile(settings, folder / settings.name)
        for data in files.onnx.parent.glob(f"{files.onnx.name}?data"):
            shutil.copyfile(data, folder / data.name)
        shutil.copyfile(files.onnx, folder / "model.onnx")

    return build


def _export(model: Any, folder: Path, feeds: Feeds, outputs: list[str], dynamo: bool) -> None:
    import torch

    axes = {
        name: {0: "batch", 1: "tokens"} if array.dtype == np.int64 else {0: "batch"}
        for name, array in feeds.items()
    }
    # The exporter fixes any dimension that is 1 in its sample.
    sample = tuple(torch.from_numpy(np.concatenate([a[:1], a[:1]])) for a in feeds.values())
    shapes = tuple(axes.values())
    free: dict[str, Any] = {"dynamic_axes": axes | {name: {0: "batch"} for name in outputs}}
    if dynamo:
        free = {"dynamic_shapes": (shapes,) if hasattr(model, "outputs") else shapes}
    torch.onnx.export(
        model.eval(),
        sample,
        folder / "model.onnx",
        input_names=list(feeds),
        output_names=outputs,
        dynamo=dynamo,
        external_data=False,
        verbose=False,
        **free,
    )


def _pretrained(repository: str, part: str = "") -> Build:
    def build(folder: Path, feeds: Feeds) -> None:
        from transformers import AutoModel

        from benchmarks.networks import NamedOutputs

        model = AutoModel.from_pretrained(repository).get_submodule(part)
        outputs = ["last_hidden_state"]
        _export(NamedOutputs(model, list(feeds), outputs), folder, feeds, outputs, dynamo=True)

    return build


def _detr(folder: Path, feeds: Feeds) -> None:
    from benchmarks.networks import NamedOutputs, detr

    model = detr()
    outputs = ["logits", "pred_boxes"]
    _export(NamedOutputs(model, list(feeds), outputs), folder, feeds, outputs, dynamo=True)


def _seeded(network: str, *arguments: int, dynamo: bool = True) -> Build:
    def build(folder: Path, feeds: Feeds) -> None:
        import torch

        from benchmarks import networks

        torch.manual_seed(0)
        model = getattr(networks, network)(*arguments)
        networks.settle_normalisation(model, *map(torch.from_numpy, feeds.values()))
        _export(model, folder, feeds, ["y"], dynamo)
        if "pixel_values" in feeds:
            (folder / "preprocessor_config.json").write_text(json.dumps(IMAGENET_PREPROCESSING))

    return build


def _boosted_trees(folder: Path, feeds: Feeds) -> None:
    """500 XGBoost trees of its default depth, 6, fitted to a function of every feature."""
    from onnxmltools import convert_xgboost
    from onnxmltools.convert.common.data_types import FloatTensorType
    from xgboost import XGBRegressor

    random = np.random.default_rng(0)
    x = random.standard_normal((30_000, feeds["x"].shape[1]), np.float32)
    y = np.tanh(x @ random.standard_normal((x.shape[1], 8)) / 4).sum(1) + x[:, 0] * x[:, 1]
    trees = XGBRegressor(n_estimators=500, learning_rate=0.05, random_state=0).fit(x, y)
    model = convert_xgboost(trees, initial_types=[("x", FloatTensorType([None, x.shape[1]]))])
    (folder / "model.onnx").write_bytes(model.SerializeToString())


_IMAGES = {"pixel_values": (2, 3, 224, 224)}
_TOKENS = {"input_ids": (4, 64), "attention_mask": (4, 64)}
_TYPED_TOKENS = _TOKENS | {"token_type_ids": (4, 64)}

ZOO = {
    "minilm": Entry(_hub("Xenova/all-MiniLM-L6-v2"), _TYPED_TOKENS),
    "mlp": Entry(_seeded("mlp", 64), {"x": (2048, 64)}),
    "resnet-50": Entry(_hub("microsoft/resnet-50"), _IMAGES),
    "vit": Entry(_hub("google/vit-base-patch16-224"), _IMAGES),
    "distilbert": Entry(
        _hub("distilbert/distilbert-base-uncased-finetuned-sst-2-english"), _TOKENS
    ),
    "resnet-18": Entry(_hub("microsoft/resnet-18"), _IMAGES),
    "mobilenet-v3": Entry(_seeded("mobilenet_v3"), _IMAGES),
    "u-net": Entry(_seeded("UNet"), {"x": (1, 3, 128, 128)}),
    "conv-3d": Entry(_seeded("convolution_3d"), {"x": (1, 3, 16, 64, 64)}),
    "lstm": Entry(_seeded("BidirectionalLSTM", dynamo=False), {"x": (16, 64, 128)}),
    "dinov2": Entry(_pretrained("facebook/dinov2-small"), _IMAGES),
    "detr": Entry(_detr, {"pixel_values": (1, 3, 480, 480)}),
    "bert": Entry(_pretrained("google-bert/bert-base-uncased"), _TYPED_TOKENS),
    "roberta": Entry(_pretrained("FacebookAI/roberta-base"), _TOKENS),
    "mpnet": Entry(_pretrained("sentence-transformers/all-mpnet-base-v2"), _TOKENS),
    "whisper": Entry(
        _pretrained("openai/whisper-tiny", "encoder"), {"input_features": (1, 80, 3000)}
    ),
    "wav2vec2": Entry(_pretrained("facebook/wav2vec2-base-960h"), {"input_values": (1, 32000)}),
    "reranker": Entry(_hub("cross-encoder/ms-marco-MiniLM-L6-v2"), _TYPED_TOKENS),
    "wide-mlp": Entry(_seeded("mlp", 2000), {"x": (256, 2000)}),
    "trees": Entry(_boosted_trees, {"x": (2048, 64)}),
}
NETWORKS = [name for name in ZOO if name not in ("reranker", "wide-mlp", "trees")]


def sample_feeds(name: str) -> Feeds:
    random = np.random.default_rng(0)
    makers: dict[str, Callable[[tuple[int, ...]], np.ndarray]] = {
        "input_ids": lambda shape: random.integers(1000, 20000, shape),
        "attention_mask": lambda shape: np.ones(shape, np.int64),
        "token_type_ids": lambda shape: np.zeros(shape, np.int64),
    }
    return {
        feed: makers[feed](shape) if feed in makers else random.standard_normal(shape, np.float32)
        for feed, shape in ZOO[name].shapes.items()
    }


def model_folder(name: str) -> Path:
    """A folder with model.onnx and its tokenizer or image settings."""
    return stored(f"models/{name}", lambda folder: ZOO[name].build(folder, sample_feeds(name)))


if __name__ == "__main__":
    for chosen in sys.argv[1:] or ZOO:
        print(model_folder(chosen) / "model.onnx", ZOO[chosen].shapes, flush=True)
