"""Small copies of real architectures, as each of torch's exporters writes them."""

from collections import Counter

import numpy as np
import pytest
import torch
import transformers

import corert
from tests.graphs import assert_close, assert_rows_as_alone, checked_steps, judge, noise

pytestmark = pytest.mark.filterwarnings("ignore")

LAYERS = 2
SIZES = {
    "hidden_size": 32,
    "num_hidden_layers": LAYERS,
    "num_attention_heads": 2,
    "initializer_range": 0.2,
}
TEXT = {**SIZES, "vocab_size": 99, "intermediate_size": 64}
EXPORTERS = [(None, "sdpa"), (17, "sdpa"), (14, "eager")]
"""The opset for the TorchScript exporter, or None for the current one, and the kind of attention."""


class FirstOutput(torch.nn.Module):
    def __init__(self, model, names):
        super().__init__()
        self.model, self.names = model, names

    def forward(self, first, second=None):
        return self.model(**dict(zip(self.names, (first, second), strict=False)))[0]


def export(tmp_path, kind, config, feeds, opset, free=("batch",), **options):
    torch.manual_seed(0)
    model = FirstOutput(
        getattr(transformers, kind).from_config(config, **options), list(feeds)
    ).eval()
    axes = dict(enumerate(free))
    how = {"dynamo": False, "opset_version": opset, "dynamic_axes": dict.fromkeys(feeds, axes)}
    path = tmp_path / "model.onnx"
    torch.onnx.export(
        model,
        tuple(map(torch.from_numpy, feeds.values())),
        path,
        input_names=list(feeds),
        output_names=["y"],
        verbose=False,
        **(how if opset else {"dynamic_shapes": [axes or None] * len(feeds)}),
    )
    return path


def native_steps(path, feeds):
    steps = checked_steps(path, feeds)
    assert not [step for step in steps if step.long_tail or step.implementation.startswith("ref")]
    return Counter(step.op.replace("gemm", "dense") for step in steps)


def tokens():
    mask = (np.arange(9) < np.array([[9], [4], [6]])).astype(np.int64)
    return {"input_ids": np.random.default_rng(0).integers(3, 99, (3, 9)), "attention_mask": mask}


def assert_packed_as_alone(path):
    model, alone = corert.compile(path), judge(path)
    assert model.program.packed, model.program.declined
    rows = [np.random.default_rng(length).integers(0, 99, length) for length in (3, 40, 1, 17)]
    results = model.run_sequences(
        {"input_ids": np.concatenate(rows)}, list(map(len, rows)), "attention_mask"
    )
    for index, row in enumerate(rows):
        expected = alone({"input_ids": row[None], "attention_mask": np.ones_like(row)[None]})
        assert_close(results["y"][index], expected["y"][0])


@pytest.mark.parametrize(("opset", "attention"), EXPORTERS)
def test_distilbert(tmp_path, opset, attention):
    config = transformers.DistilBertConfig(**SIZES, vocab_size=99, hidden_dim=64)
    kind, free = "AutoModelForSequenceClassification", ("batch", "tokens")
    path = export(tmp_path, kind, config, tokens(), opset, free, attn_implementation=attention)
    steps = native_steps(path, tokens())
    assert (steps["attention"], steps["dense+gelu"], steps["layer_norm"]) == (
        LAYERS,
        LAYERS,
        2 * LAYERS + 1,
    )
    assert (steps["dense+sum"] + steps["dense+add"], steps["dense"]) == (2 * LAYERS, LAYERS + 1)
    assert_packed_as_alone(path)


@pytest.mark.parametrize(("opset", "attention"), EXPORTERS)
def test_vit(tmp_path, opset, attention):
    config = transformers.ViTConfig(**SIZES, intermediate_size=64, image_size=32, patch_size=8)
    feeds = {"pixel_values": noise(3, 3, 32, 32)}
    path = export(
        tmp_path,
        "AutoModelForImageClassification",
        config,
        feeds,
        opset,
        attn_implementation=attention,
    )
    steps = native_steps(path, feeds)
    assert (steps["attention"], steps["dense+gelu"], steps["layer_norm"]) == (
        LAYERS,
        LAYERS,
        2 * LAYERS + 1,
    )
    assert assert_rows_as_alone(path, feeds).program.rows.obstacle is None


@pytest.mark.parametrize(("opset", "free"), [(None, ("batch",)), (13, ("batch",)), (None, ())])
def test_resnet(tmp_path, opset, free):
    config = transformers.ResNetConfig(embedding_size=16, hidden_sizes=[128, 128], depths=[2, 1])
    feeds = {"pixel_values": noise(3, 3, 64, 64)}
    path = export(tmp_path, "AutoModelForImageClassification", config, feeds, opset, free)
    steps = native_steps(path, feeds)
    assert (
        steps["convolution+sum+relu"] + steps["sparse+sum+relu"],
        steps["winograd+relu"],
        steps["reorder"],
    ) == (3, 2, 1)
    assert not steps.keys() & {"add", "mul", "relu"}
    assert corert.compile(path).program.rows.obstacle is None


@pytest.mark.slow
@pytest.mark.parametrize(("opset", "attention"), EXPORTERS)
@pytest.mark.parametrize(
    ("family", "extra"),
    [
        ("bert", {}),
        ("roberta", {}),
        ("albert", {"embedding_size": 16}),
        ("modernbert", {"local_attention": 16, "pad_token_id": 0}),
        ("gpt2", {"use_cache": False}),
        ("llama", {"use_cache": False, "num_key_value_heads": 1}),
    ],
)
def test_other_text_models_are_packed(tmp_path, family, extra, opset, attention):
    config = transformers.AutoConfig.for_model(family, **TEXT, **extra)
    assert_packed_as_alone(
        export(
            tmp_path,
            "AutoModel",
            config,
            tokens(),
            opset,
            ("batch", "tokens"),
            attn_implementation=attention,
        )
    )
