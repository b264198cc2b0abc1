"""Tiny generated models, and ONNX Runtime on one row at a time as the reference."""

import io
import json

import numpy as np
import onnx
import onnxruntime
import tokenizers
from PIL import Image

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", ":", "query", *"abcdefgh"]
IMAGENET = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}


def save(folder, graph, weights=None, files=None, metadata=None):
    """`graph` is in ONNX's text syntax. A tuple among the weights is the shape of random ones."""
    folder.mkdir(parents=True, exist_ok=True)
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17, "acme": 1]> {graph}')
    generator = np.random.default_rng(0)
    for name, value in (weights or {}).items():
        value = generator.normal(size=value).astype("f") if isinstance(value, tuple) else value
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), name))
    onnx.helper.set_model_props(model, metadata or {})
    onnx.save(model, folder / "model.onnx")
    for name, content in (files or {}).items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(content if isinstance(content, str) else json.dumps(content))
    return folder


def linear(folder, inputs=3, outputs=2, last="Identity", **extra):
    graph = (
        f"g (float[n,{inputs}] x) => (float[n,{outputs}] y) {{ z = MatMul(x, w) y = {last}(z) }}"
    )
    return save(folder, graph, {"w": (inputs, outputs)}, **extra)


def identity(folder, shape="n,3", kind="float", **extra):
    return save(
        folder, f"g ({kind}[{shape}] x) => ({kind}[{shape}] y) {{ y = Identity(x) }}", **extra
    )


def tokenizer():
    vocabulary = {word: index for index, word in enumerate(WORDS)}
    made = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "[UNK]"))
    made.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    made.post_processor = tokenizers.processors.TemplateProcessing(
        single="[CLS] $A [SEP]",
        pair="[CLS] $A [SEP] $B:1 [SEP]:1",
        special_tokens=[("[CLS]", 2), ("[SEP]", 3)],
    )
    return made


def encoder(folder, length="t", vocabulary=None, files=None):
    """Each token's output depends on the token, its segment, and the other real tokens."""
    graph = f"""
    g (int64[n,{length}] input_ids, int64[n,{length}] attention_mask,
       int64[n,{length}] token_type_ids) => (float[n,{length},4] last_hidden_state) {{
        word = Gather(words, input_ids)
        segment = Gather(segments, token_type_ids)
        both = Add(word, segment)
        mask = Cast<to=1>(attention_mask)
        column = Unsqueeze(mask, last)
        real = Mul(both, column)
        context = ReduceSum(real, tokens)
        bounded = Tanh(context)
        last_hidden_state = Add(both, bounded)
    }}"""
    weights = {
        "words": (vocabulary or len(WORDS), 4),
        "segments": (2, 4),
        "last": [2],
        "tokens": [1],
    }
    leftover = tokenizer()
    leftover.enable_truncation(4)
    leftover.enable_padding(length=4)
    settings = {
        "tokenizer.json": leftover.to_str(),
        "tokenizer_config.json": {"model_max_length": 8},
        "config.json": {"architectures": ["BertModel"], "max_position_embeddings": 32},
    }
    return save(folder, graph, weights, settings | (files or {}))


def alone(model, **row):
    """ONNX Runtime's outputs for one row."""
    path = model if model.suffix == ".onnx" else model / "model.onnx"
    session = onnxruntime.InferenceSession(path)
    return [
        output[0] for output in session.run(None, {k: np.asarray(v)[None] for k, v in row.items()})
    ]


def token_vectors(model, *texts, limit=8):
    reference = tokenizer()
    reference.enable_truncation(limit)
    row = reference.encode(*texts)
    feeds = {"attention_mask": row.attention_mask, "token_type_ids": row.type_ids}
    return alone(model, input_ids=row.ids, **feeds)[0]


def unit(vector):
    return vector / np.linalg.norm(vector)


def assert_close(actual, expected, tolerance=1e-4):
    """Each row's L2 distance, over the larger of its own norm and the typical one."""
    actual, expected = (np.array(rows, float).reshape(len(rows), -1) for rows in (actual, expected))
    assert actual.shape == expected.shape
    norms = np.linalg.norm(expected, axis=1)
    distances = np.linalg.norm(actual - expected, axis=1)
    assert (distances <= tolerance * np.maximum(norms, np.median(norms))).all(), distances.max()


def picture(width=48, height=40, seed=0):
    """Smooth, so that it survives compression, and without any symmetry."""
    coarse = np.random.default_rng(seed).integers(0, 256, (4, 5, 3), np.uint8)
    return Image.fromarray(coarse).resize((width, height))


def encoded(image, format="PNG", **options):
    buffer = io.BytesIO()
    image.save(buffer, format, **options)
    return buffer.getvalue()


def viewer(folder, size=16):
    """A model whose output is the pixels that it was fed, from 0 to 1."""
    processor = {
        "do_normalize": False,
        "resample": 3,
        "do_resize": True,
        "size": {"height": size, "width": size},
    }
    return identity(folder, f"n,3,{size},{size}", files={"preprocessor_config.json": processor})
