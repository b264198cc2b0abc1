"""The task, the labels and the inputs are those of the library's pipeline, or it is refused."""

import json

import numpy as np
import pyarrow as pa
import pytest

from corert import RefusedError, Scorer
from corert.job.spec import make_spec
from tests.columns import tiny

TEXTS = pa.table({"text": ["a b", "c"]})
LATER = {
    "T5ForConditionalGeneration": "generate",
    "GPT2LMHeadModel": "generate",
    "LlamaForCausalLM": "generate",
    "MarianMTModel": "generate",
    "WhisperForConditionalGeneration": "transcribe",
    "Wav2Vec2ForCTC": "transcribe",
    "BertForTokenClassification": "entities",
    "BertForQuestionAnswering": "answer",
    "DetrForObjectDetection": "detect",
}


def config(architecture, **more):
    kind = "whisper" if "Whisper" in architecture else "own"
    return {"config.json": {"architectures": [architecture], "model_type": kind, **more}}


@pytest.mark.parametrize("architecture", LATER)
def test_a_task_that_corert_lacks_is_refused_by_name(tmp_path, capfd, architecture):
    model = tiny.encoder(tmp_path, files=config(architecture))
    assert "last_hidden_state" in Scorer(model, task="raw")(TEXTS).column_names
    refusal = f"the task {LATER[architecture]},"
    with pytest.raises(RefusedError, match=refusal):
        Scorer(model)(TEXTS)
    (model / "model.onnx").replace(model / "model.safetensors")
    with pytest.raises(RefusedError, match=refusal):
        Scorer(model)(TEXTS)
    assert "Exporting" not in capfd.readouterr().err


def test_a_graph_of_both_towers_is_refused_by_name(tmp_path):
    graph = """g (int64[n,t] input_ids, float[n,3] pixel_values) => (float[n,3] y) {
        y = Neg(pixel_values) }"""
    with pytest.raises(RefusedError, match="zero-shot"):
        Scorer(tiny.save(tmp_path, graph))(pa.table({"image": [b""]}))


@pytest.mark.parametrize("task", [*dict.fromkeys(LATER.values()), "zero-shot"])
def test_such_a_task_cannot_be_asked_for(task):
    with pytest.raises(RefusedError, match=f"the task {task} yet"):
        make_spec({"input": "in", "model": "model", "task": task})


@pytest.mark.parametrize(
    ("given", "read"), [("yes", True), ("No", False), (True, True), (False, False), (None, None)]
)
def test_normalize_takes_words_and_booleans(given, read):
    assert make_spec({"input": "in", "model": "model", "normalize": given}).normalize is read


@pytest.mark.parametrize(
    ("architecture", "options", "place"),
    [("ModernBertForMaskedLM", {}, slice(None)), ("LlamaForCausalLM", {"task": "embed"}, [-1])],
)
def test_a_language_model_is_pooled_as_sentence_transformers_would(
    tmp_path, architecture, options, place
):
    model = tiny.encoder(tmp_path, files=config(architecture))
    expected = [tiny.unit(tiny.token_vectors(model, text)[place].mean(0)) for text in ("a b", "c")]
    tiny.assert_close(Scorer(model, **options)(TEXTS)["embedding"].to_pylist(), expected)


def test_a_chat_template_is_not_passed_over(tmp_path):
    model = tiny.encoder(tmp_path, files=config("LlamaModel") | {"chat_template.jinja": "{{ x }}"})
    with pytest.raises(RefusedError, match="chat template"):
        Scorer(model)(TEXTS)


def pooled_by_itself(folder, output):
    graph = f"""g (int64[n,t] input_ids) => (float[n,4] {output}) {{
        tokens = Gather(w, input_ids) {output} = ReduceSum<keepdims=0>(tokens, axis) }}"""
    kinds = enumerate(["Transformer", "Pooling", "LSTM" if "sentence" in output else "Dropout"])
    modules = [
        {"type": f"sentence_transformers.models.{kind}", "path": "1_Pooling" * (n == 1)}
        for n, kind in kinds
    ]
    files = {"modules.json": modules, "1_Pooling/config.json": {"pooling_mode": "cls"}}
    files["tokenizer.json"] = tiny.tokenizer().to_str()
    return tiny.save(folder, graph, {"w": (len(tiny.WORDS), 4), "axis": [1]}, files)


@pytest.mark.parametrize("output", ["sentence_embedding", "vector"])
def test_a_graph_that_holds_every_module_is_taken_at_its_word(tmp_path, output):
    model = pooled_by_itself(tmp_path, output)
    expected = [tiny.alone(model, input_ids=ids)[0] for ids in ([2, 6, 7, 3], [2, 8, 3])]
    tiny.assert_close(Scorer(model)(TEXTS)["embedding"].to_pylist(), expected)


def test_berts_pooler_is_not_the_embedding_of_sentence_transformers(tmp_path):
    with pytest.raises(RefusedError, match="an output for each token"):
        Scorer(pooled_by_itself(tmp_path, "pooler_output"))(TEXTS)


def picture_encoder(folder, architecture, kind):
    graph = """g (float[n,3,2,2] pixel_values) => (float[n,3,4] last_hidden_state) {
        last_hidden_state = Reshape(pixel_values, shape) }"""
    return tiny.save(folder, graph, {"shape": [-1, 3, 4]}, config(architecture, model_type=kind))


def test_a_picture_encoder_without_its_pooled_output(tmp_path):
    pixels = np.arange(12.0).reshape(3, 2, 2)
    table = pa.table({"pixel_values": [pixels.tolist()]})
    scored = Scorer(picture_encoder(tmp_path / "a", "Dinov2Model", "dinov2"))(table)
    tiny.assert_close(scored["embedding"].to_pylist(), [tiny.unit(pixels[0].ravel())])
    with pytest.raises(RefusedError, match="own pooled vector"):
        Scorer(picture_encoder(tmp_path / "b", "SiglipVisionModel", "siglip_vision_model"))(table)
    with pytest.raises(RefusedError, match="projection"):
        Scorer(picture_encoder(tmp_path / "c", "CLIPModel", "clip"))(table)


def test_position_numbers_start_where_the_model_starts_them(tmp_path):
    graph = """g (int64[n,t] input_ids, int64[n,t] position_ids) => (int64[n,t] y) {
        y = Identity(position_ids) }"""
    files = config("RobertaModel", model_type="roberta", pad_token_id=1)
    model = tiny.save(tmp_path, graph, files=files | {"tokenizer.json": tiny.tokenizer().to_str()})
    assert Scorer(model)(TEXTS)["y"].to_pylist() == [[2, 3, 4, 5], [2, 3, 4]]


def test_siglip_gets_its_fixed_padding(tmp_path):
    files = config("SiglipModel", model_type="siglip", text_config={"max_position_embeddings": 6})
    files["tokenizer.json"] = tiny.tokenizer().to_str()
    files["tokenizer_config.json"] = {"pad_token": "[SEP]", "model_max_length": 1e30}
    scored = Scorer(tiny.identity(tmp_path, "n,t", "int64", files=files), task="raw")(TEXTS)
    assert scored["y"].to_pylist() == [[2, 6, 7, 3, 3, 3], [2, 8, 3, 3, 3, 3]]


def test_siglip_pads_as_tokenizer_json_does_where_nothing_else_gives_a_length(tmp_path):
    tokenizer = tiny.tokenizer()
    tokenizer.enable_padding(length=5)
    files = config("SiglipModel", model_type="siglip") | {"tokenizer.json": tokenizer.to_str()}
    scored = Scorer(tiny.identity(tmp_path, "n,t", "int64", files=files), task="raw")(TEXTS)
    assert scored["y"].to_pylist() == [tokenizer.encode(text).ids for text in ("a b", "c")]


@pytest.mark.parametrize("more", [{}, {"num_labels": 1}, {"id2label": {0: "LABEL_0"}}])
def test_one_unnamed_score_for_a_pair_has_no_label(tmp_path, more):
    graph = """g (int64[n,t] input_ids) => (float[n,1] logits) {
        each = Gather(w, input_ids) logits = ReduceSum<keepdims=0>(each, axis) }"""
    files = config("BertForSequenceClassification", **more)
    files["tokenizer.json"] = tiny.tokenizer().to_str()
    model = tiny.save(tmp_path, graph, {"w": (len(tiny.WORDS), 1), "axis": [1]}, files)
    scored = Scorer(model, column=["q", "p"], keep="")(pa.table({"q": ["a"], "p": ["b"]}))
    assert scored.column_names == ["score", "error"]
    logit = tiny.alone(model, input_ids=tiny.tokenizer().encode("a", "b").ids)[0]
    tiny.assert_close(scored["score"].to_pylist(), 1 / (1 + np.exp(-logit)))


@pytest.mark.parametrize("name", ["input_values", "audio"])
@pytest.mark.parametrize("normalize", [True, False])
def test_sound_is_fed_as_its_feature_extractor_feeds_it(tmp_path, normalize, name):
    from transformers import Wav2Vec2FeatureExtractor

    extractor = Wav2Vec2FeatureExtractor(do_normalize=normalize)
    extractor.save_pretrained(tmp_path)
    tiny.save(tmp_path, f"g (float[n,t] {name}) => (float[n,t] y) {{ y = Neg({name}) }}")
    clips = [[0.5, 0.25, -1.0, 4.0], [3.0, 3.0], [1.0, 2.0, 3.0, 9.0]]
    scored = Scorer(tmp_path)(pa.table({"sound": clips}))["y"].to_pylist()
    for row, clip in zip(scored, clips, strict=True):
        tiny.assert_close([row], -extractor(clip, sampling_rate=16000)["input_values"][0][None])


def classifier(folder, files, classes=2):
    graph = f"g (float[n,2] x) => (float[n,{classes}] logits) {{ logits = MatMul(x, w) }}"
    return tiny.save(folder, graph, {"w": (2, classes)}, files)


ROW = pa.table({"v": [[1.0, 2.0]]})


def test_a_projection_of_another_name_is_known_by_its_size(tmp_path):
    for size in (3, 4):
        files = {"config.json": {"architectures": ["CLIPModel"], "projection_dim": size}}
        tiny.linear(tmp_path / str(size), 2, 3, files=files)
    expected = tiny.unit(tiny.alone(tmp_path / "3", x=np.float32([1, 2]))[0])
    scored = Scorer(tmp_path / "3", task="embed")(ROW)
    tiny.assert_close(scored["embedding"].to_pylist(), [expected])
    with pytest.raises(RefusedError, match="projected vector"):
        Scorer(tmp_path / "4", task="embed")(ROW)


def test_unnamed_classes_have_the_pipelines_names(tmp_path):
    scored = Scorer(classifier(tmp_path, config("BertForSequenceClassification")))(ROW)
    assert "probability_LABEL_1" in scored.column_names


def test_imagenets_classes_are_not_numbered(tmp_path):
    files = {"config.json": {"pretrained_cfg": {}, "num_classes": 1000}}
    with pytest.raises(RefusedError, match=r"labels\.json"):
        Scorer(classifier(tmp_path, files, 1000))(ROW)


@pytest.mark.parametrize(
    ("labels", "message"), [(["spam", "ham"], "another order"), ([["a"], ["b"]], "as texts")]
)
def test_labels_that_would_mislead_are_refused(tmp_path, labels, message):
    model = classifier(tmp_path, config("XForImageClassification", id2label={0: "ham", 1: "spam"}))
    (model / "labels.json").write_text(json.dumps(labels))
    with pytest.raises(RefusedError, match=message):
        Scorer(model)(ROW)


@pytest.mark.parametrize(("kind", "code"), [("float16", 10), ("bfloat16", 16)])
def test_half_floats_are_written_as_float32(tmp_path, kind, code):
    graph = f"g (float[n,2] x) => ({kind}[n,2] y) {{ y = Cast<to={code}>(x) }}"
    scored = Scorer(tiny.save(tmp_path, graph))(ROW)
    assert (scored["y"].type, scored["y"].to_pylist()) == (pa.list_(pa.float32()), [[1, 2]])
