"""Real hub models, against ONNX Runtime on each row alone and against their own libraries."""

import csv
import json
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import onnxruntime
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from huggingface_hub import snapshot_download
from PIL import Image, ImageOps

from corert import RefusedError, Scorer
from corert.models import locate
from tests.columns import tiny

MINILM, RESNET = "hf://Xenova/all-MiniLM-L6-v2", "hf://microsoft/resnet-50"
SIZES = [pytest.param(True, id="few"), pytest.param(False, id="all", marks=pytest.mark.slow)]


def news(shared_data, count=None):
    with (shared_data / "news.csv").open(newline="", encoding="utf-8") as file:
        return [f"{title}. {body}" for _, title, body in csv.reader(file)][:count]


def photographs(shared_data, count=None):
    return sorted((shared_data / "images").iterdir())[:count]


def original(reference):
    patterns = ["*.json", "*.txt", "model.safetensors"]
    return snapshot_download(reference.removeprefix("hf://"), allow_patterns=patterns)


def score_everywhere(table, folder, *options):
    """The output of the command in one process, and on Ray actors."""
    pq.write_table(table, folder / "in.parquet")
    for address in ("none", "local"):
        command = [sys.executable, "-m", "corert", "score", folder / "in.parquet", folder / address]
        printed = subprocess.check_output([*command, "--address", address, "--json", *options])
        assert (json.loads(printed)["rows"], json.loads(printed)["errors"]) == (len(table), 0)
        yield pq.read_table(folder / address)


@pytest.mark.parametrize("few", SIZES)
def test_the_command_embeds_news(shared_data, tmp_path, few):
    from tokenizers import Tokenizer

    texts, files = news(shared_data, 24 if few else None), locate(MINILM)
    tokenizer = Tokenizer.from_file(str(files.folder / "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.enable_truncation(256)  # That of the card's base_model.
    session, expected = onnxruntime.InferenceSession(files.onnx), []
    for row in map(tokenizer.encode, texts):
        feeds = {"input_ids": [row.ids], "attention_mask": [row.attention_mask]}
        tokens = session.run(None, feeds | {"token_type_ids": [row.type_ids]})[0][0]
        expected.append(tiny.unit(tokens.mean(axis=0)))
    for scored in score_everywhere(pa.table({"text": texts}), tmp_path, "--model", MINILM):
        assert scored["text"].to_pylist() == texts
        tiny.assert_close(scored["embedding"].to_pylist(), expected)


@pytest.mark.parametrize("few", SIZES)
def test_the_command_classifies_photographs(shared_data, tmp_path, few):
    from transformers import pipeline

    paths = photographs(shared_data, 6 if few else None)
    classify = pipeline("image-classification", original(RESNET))
    session, expected = onnxruntime.InferenceSession(locate(RESNET).onnx), []
    for path in paths:
        image = ImageOps.exif_transpose(Image.open(path)).convert("RGB")
        pixels = classify.image_processor(image, return_tensors="np")["pixel_values"]
        expected.append(session.run(None, {"pixel_values": pixels})[0][0])
    labels = [classify(str(path), top_k=1)[0]["label"] for path in paths]
    exponentials = np.exp(np.array(expected, float))
    probabilities = -np.sort(-exponentials / exponentials.sum(axis=1, keepdims=True))

    table = pa.table({"image": [path.read_bytes() for path in paths]})
    for scored in score_everywhere(table, tmp_path, "--model", RESNET, "--top-k", "1000"):
        assert np.mean(np.equal(scored["label"].to_pylist(), labels)) >= 0.99
        tiny.assert_close(scored["top_scores"].to_pylist(), probabilities)
    tiny.assert_close(Scorer(RESNET, task="raw")(table)["logits"].to_pylist(), expected)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "sentence-transformers/all-MiniLM-L6-v2",
        "sentence-transformers/all-mpnet-base-v2",
        "intfloat/e5-small-v2",
        "answerdotai/ModernBERT-base",
    ],
)
def test_embeddings_agree_with_sentence_transformers(shared_data, name):
    from sentence_transformers import SentenceTransformer

    texts = [*news(shared_data, 5), "", "Naïve café ☕ 東京", " ".join(news(shared_data, 20))]
    bare = "ModernBERT" in name  # It has no files that say how long its vectors are.
    expected = SentenceTransformer(original(name)).encode(texts, normalize_embeddings=bare)
    scored = Scorer(f"hf://{name}")(pa.table({"text": texts}))
    tiny.assert_close(scored["embedding"].to_pylist(), expected)


@pytest.mark.slow
def test_the_reranker_agrees_with_sentence_transformers(shared_data):
    from sentence_transformers import CrossEncoder

    name = "cross-encoder/ms-marco-MiniLM-L6-v2"
    passages = [*news(shared_data, 5), " ".join(news(shared_data, 20))]
    table = pa.table({"query": ["who launched a rocket?"] * 6, "passage": passages})
    expected = CrossEncoder(original(name)).predict(
        [list(row.values()) for row in table.to_pylist()]
    )
    scored = Scorer(f"hf://{name}", column=["query", "passage"])(table)
    tiny.assert_close(scored["score"].to_pylist(), expected)
    assert scored.column_names == ["query", "passage", "score", "error"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    ["distilbert/distilbert-base-uncased-finetuned-sst-2-english", "google/vit-base-patch16-224"],
)
def test_labels_agree_with_the_transformers_pipeline(shared_data, name):
    from transformers import pipeline

    if "vit" in name:
        task, inputs = "image-classification", list(map(str, photographs(shared_data, 4)))
        scored = Scorer(f"hf://{name}", allow=shared_data)(pa.table({"path": inputs}))
    else:
        task, inputs = "text-classification", news(shared_data, 8)
        scored = Scorer(f"hf://{name}")(pa.table({"text": inputs}))
    expected = [top[0] for top in pipeline(task, original(name))(inputs, top_k=1)]
    assert scored["label"].to_pylist() == [top["label"] for top in expected]
    tiny.assert_close(scored["score"].to_pylist(), [top["score"] for top in expected])


@pytest.mark.slow
@pytest.mark.skipif(not find_spec("timm"), reason="needs `pip install --no-deps timm`")
def test_a_timm_model_finds_imagenets_own_labels(shared_data):
    with (shared_data / "images.csv").open() as file:
        classes = dict(csv.reader(file))
    paths = photographs(shared_data, 30)
    table = pa.table({"image": [path.read_bytes() for path in paths]})
    labels = Scorer("hf://timm/resnet18.a1_in1k")(table)["label"].to_pylist()
    names = json.loads(Path(original(RESNET), "config.json").read_bytes())["id2label"]
    assert np.mean(np.equal(labels, [names[classes[path.name]] for path in paths])) >= 0.7


@pytest.mark.slow
def test_the_onnx_copy_agrees_with_its_original(shared_data):
    from sentence_transformers import SentenceTransformer

    texts = [*news(shared_data, 3), " ".join(news(shared_data, 20))]
    expected = SentenceTransformer(original("sentence-transformers/all-MiniLM-L6-v2")).encode(texts)
    tiny.assert_close(Scorer(MINILM)(pa.table({"text": texts}))["embedding"].to_pylist(), expected)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["hf://facebook/dinov2-small", RESNET])
def test_picture_embeddings_are_the_pipelines_pooled_vectors(shared_data, name):
    from transformers import pipeline

    paths = list(map(str, photographs(shared_data, 3)))
    expected = pipeline("image-feature-extraction", original(name), pool=True)(paths)
    scorer = Scorer(name, task="embed", normalize=False, allow=shared_data)
    tiny.assert_close(scorer(pa.table({"path": paths}))["embedding"].to_pylist(), expected)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "task"),
    [
        ("google/flan-t5-small", "generate"),
        ("HuggingFaceTB/SmolLM2-135M-Instruct", "generate"),
        ("openai-community/gpt2", "generate"),
        ("openai/whisper-tiny", "transcribe"),
        ("facebook/wav2vec2-base-960h", "transcribe"),
        ("dslim/bert-base-NER", "entities"),
        ("distilbert/distilbert-base-cased-distilled-squad", "answer"),
        ("facebook/detr-resnet-50", "detect"),
    ],
)
def test_a_task_that_corert_lacks_is_refused_before_the_download(name, task, capfd):
    with pytest.raises(RefusedError, match=f"the task {task},"):
        Scorer(f"hf://{name}")(pa.table({"text": ["a"]}))
    assert "Downloading" not in capfd.readouterr().err
