"""Graphs as ONNX Runtime's optimisers write them, against ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
import pytest
import transformers
from onnxruntime.quantization import quantize_dynamic
from onnxruntime.transformers.fusion_options import FusionOptions
from onnxruntime.transformers.optimizer import optimize_model

import corert
from tests.columns import tiny
from tests.compiler.test_exports import (
    LAYERS,
    TEXT,
    assert_packed_as_alone,
    export,
    native_steps,
    tokens,
)
from tests.graphs import assert_close, assert_rows_as_alone, checked_steps, noise

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    config, folder = transformers.BertConfig(**TEXT), tmp_path_factory.mktemp("bert")
    free = "batch", "tokens"
    return export(folder, "AutoModel", config, tokens(), 14, free, attn_implementation="eager")


def optimised(source, folder, level=0, **settings):
    options = FusionOptions("bert")
    vars(options).update(settings)
    sizes = TEXT["num_attention_heads"], TEXT["hidden_size"]
    model = optimize_model(str(source), "bert", *sizes, options, level)
    model.save_model_to_file(str(folder / "model.onnx"))
    return folder / "model.onnx"


def op_types(path):
    return {node.op_type for node in onnx.load(path).graph.node}


@pytest.mark.parametrize(
    ("settings", "ops"),
    [
        ({}, {"EmbedLayerNormalization", "Attention", "SkipLayerNormalization", "BiasGelu"}),
        ({"enable_gelu_approximation": True, "attention_mask_format": 0}, {"FastGelu"}),
        ({"enable_embed_layer_norm": False, "level": 2}, {"LayerNormalization", "Attention"}),
        ({"use_multi_head_attention": True}, {"MultiHeadAttention"}),
        ({"enable_attention": False, "enable_bias_gelu": False}, {"Gelu"}),
    ],
)
def test_an_optimised_encoder_is_fused_and_packed(bert, tmp_path, settings, ops):
    path = optimised(bert, tmp_path, **settings)
    assert ops <= op_types(path)
    steps = native_steps(path, tokens())
    assert (steps["attention"], steps["layer_norm"]) == (LAYERS, 2 * LAYERS + 1)
    assert steps["dense+gelu"] + steps["dense+gelu_tanh"] == LAYERS
    assert_packed_as_alone(path)
    assert_rows_as_alone(path, tokens())


def test_an_optimised_encoder_that_was_then_quantised(bert, tmp_path):
    path, alone = tmp_path / "int8.onnx", {"input_ids": tokens()["input_ids"][:1]}
    options = {"DefaultTensorType": onnx.TensorProto.FLOAT}
    quantize_dynamic(optimised(bert, tmp_path), path, extra_options=options)
    assert {"QAttention", "QEmbedLayerNormalization"} <= op_types(path)
    alone["attention_mask"] = np.ones_like(alone["input_ids"])
    original, theirs = (onnxruntime.InferenceSession(p).run(None, alone)[0] for p in (bert, path))
    model = corert.compile(path)
    assert model.program.packed, model.program.declined
    ours = model.run(alone)["y"]
    assert np.linalg.norm(ours - original) <= 1.2 * np.linalg.norm(theirs - original)


def microsoft(folder, graph, **weights):
    path = tiny.save(folder, graph, weights) / "model.onnx"
    model = onnx.load(path)
    model.opset_import.add(domain="com.microsoft", version=1)
    onnx.save(model, path)
    return path


@pytest.mark.parametrize(
    ("mask", "attributes"),
    [
        (np.array([5, 2, 4]), "qkv_hidden_sizes=[4,4,16]"),
        (np.array([[1, 0, 1, 1, 0]] * 3), "scale=0.7, mask_filter_value=-3.0"),
        (np.array([[1, 0, 1, 1, 0]] * 3), "unidirectional=1"),
        (np.tile(np.eye(5) + np.eye(5, k=2), (3, 1, 1)), "unidirectional=0"),
    ],
)
def test_each_form_of_attention(tmp_path, mask, attributes):
    shape = ",".join(["n", "t", "t"][: mask.ndim])
    graph = f"""g (float[n,t,6] x, int32[{shape}] mask, float[n,2,t,t] more) => (float[n,t,?] y) {{
        y = com.microsoft.Attention<num_heads=2, {attributes}>(x, w, b, mask, "", more)
    }}"""
    feeds = {"x": noise(3, 5, 6), "mask": mask.astype(np.int32), "more": noise(3, 2, 5, 5)}
    checked_steps(microsoft(tmp_path, graph, w=(6, 24), b=(24,)), feeds)


@pytest.mark.parametrize("rest", ["", ", ids", ", ids, ids"], ids=["plain", "mask", "positions"])
def test_each_form_of_embedding(tmp_path, rest):
    graph = f"""g (int32[n,t] ids) => (float[n,t,4] y, int32[n] counts, float[n,t,4] sum) {{
        y, counts, sum = com.microsoft.EmbedLayerNormalization(ids, "", w, p, "", u, v{rest})
    }}"""
    path = microsoft(tmp_path, graph, w=(3, 4), p=(9, 4), u=(4,), v=(4,))
    checked_steps(path, {"ids": np.array([[1, 2, 1, 0], [0, 1, 0, 0]], np.int32)})


def test_a_mask_of_starts_and_ends_is_not_misread(tmp_path):
    graph = """g (float[1,5,6] x, int32[2] mask) => (float[1,5,8] y) {
        y = com.microsoft.Attention<num_heads=2>(x, w, b, mask)
    }"""
    with pytest.raises(corert.ModelError, match="Attention"):
        corert.compile(microsoft(tmp_path, graph, w=(6, 24), b=(24,)))


@pytest.mark.parametrize(
    "nodes",
    [
        "y = com.microsoft.QuickGelu(x)",
        "y = SimplifiedLayerNormalization<epsilon=0.1>(x, v)",
        'a, "", "", b = com.microsoft.SkipLayerNormalization(x, x, v, u, v) y = Sub(a, b)',
        "y = com.microsoft.SkipSimplifiedLayerNormalization<epsilon=0.1>(x, x, v, u)",
        "y = com.microsoft.FusedMatMul<alpha=0.5, transA=1>(x, x)",
        "y = com.microsoft.FusedMatMul<transB=1, transBatchA=1, transBatchB=1>(x, x)",
        "y = com.microsoft.MultiHeadAttention<num_heads=2, unidirectional=1>(x, x, x, w)",
        "f = Flatten<axis=2>(x) y = com.microsoft.FusedGemm<transB=1, "
        'activation="LeakyRelu", activation_alpha=0.3>(f, f)',
        'y = com.microsoft.FusedConv<activation="Clip", activation_params=[-0.5, 1.0]>(x, k, "", x)',
    ],
)
def test_the_other_fused_ops(tmp_path, nodes):
    rank = "?,?" if "Gemm" in nodes else "?,?,?"
    graph = f"g (float[n,3,4] x) => (float[{rank}] y) {{ {nodes} }}"
    path = microsoft(tmp_path, graph, u=(4,), v=(4,), w=(12,), k=(3, 3, 1))
    checked_steps(path, {"x": noise(2, 3, 4)})


@pytest.mark.slow
@pytest.mark.parametrize("half", [False, True])
def test_minilm_as_optimum_optimises_it(tmp_path, half):
    from huggingface_hub import hf_hub_download

    source = tmp_path / "source.onnx"
    onnx.save(onnx.load(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")), source)
    fused = optimize_model(str(source), "bert", 12, 384, opt_level=2)
    if half:
        fused.convert_float_to_float16(keep_io_types=True)
    fused.save_model_to_file(str(path := tmp_path / "model.onnx"))
    assert {"Attention", "SkipLayerNormalization", "BiasGelu"} <= op_types(path)
    feeds = tokens() | {"token_type_ids": tokens()["input_ids"] * 0}
    model = corert.compile(path)
    assert model.program.packed, model.program.declined
    (ours,), (theirs,) = (
        model.run(feeds).values(),
        onnxruntime.InferenceSession(source).run(None, feeds),
    )
    if half:
        assert np.linalg.norm(ours - theirs) <= 5e-3 * np.linalg.norm(theirs)
    else:
        assert_close(ours, theirs)
