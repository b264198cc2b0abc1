"""Tiny models, saved by sentence-transformers in each configuration, against its own results.

They share one graph, since an export takes long. test_exports.py has the exports.
"""

import json
import shutil
import warnings

import pyarrow as pa
import pytest
import torch
import transformers
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.sentence_transformer import modules as parts

from corert import RefusedError, Scorer
from tests.columns import tiny

WIDTH = 8
TEXTS = ["a b c", "", "H a", "query: d e f g a b c d e f g h a b c d e", "b [SEP] unknown"]
PAIRS = [[text, other] for text in TEXTS[:4] for other in ("c d", TEXTS[3])]
PROMPTS = {"prompts": {"query": "query: ", "other": "a b "}}


def save_bert(folder, kind, output, **config):
    """The weights and the tokenizer, and beside the folder their graph."""
    torch.manual_seed(0)
    sizes = {"num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    sizes |= {"hidden_size": WIDTH, "max_position_embeddings": 16, "initializer_range": 0.5}
    words = {word: index for index, word in enumerate([*tiny.WORDS, "[MASK]"])}
    model = kind(transformers.BertConfig(vocab_size=len(words), **sizes, **config)).eval()
    model.save_pretrained(folder)
    transformers.BertTokenizer(words, do_lower_case=False).save_pretrained(folder)
    names = ["input_ids", "attention_mask", "token_type_ids"]

    class Graph(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = model

        def forward(self, *tensors):
            return self.model(**dict(zip(names, tensors, strict=True)))[output]

    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            Graph().eval(),
            tuple(torch.ones(2, 5, dtype=torch.long) for _ in names),
            folder.with_suffix(".onnx"),
            input_names=names,
            output_names=[output],
            dynamic_axes={name: {0: "rows", 1: "tokens"} for name in names},
            dynamo=False,
        )
    return folder


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bert") / "weights"
    return save_bert(folder, transformers.BertModel, "last_hidden_state")


@pytest.fixture(scope="module")
def ranker(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranker") / "weights"
    return save_bert(folder, transformers.BertForSequenceClassification, "logits", num_labels=1)


def with_graph(model, weights, folder, files=None):
    """Each of `files` is merged into the saved one."""
    model.save(str(folder), create_model_card=False)
    shutil.copyfile(weights.with_suffix(".onnx"), folder / "model.onnx")
    for name, content in (files or {}).items():
        saved = json.loads((folder / name).read_text())
        (folder / name).write_text(
            json.dumps(content(saved) if callable(content) else saved | content)
        )
    return folder


def saved(bert, folder, *after, first=None, files=None, **settings):
    torch.manual_seed(1)
    modules = [parts.Transformer(str(bert), **first or {}), *(make() for make in after)]
    return with_graph(SentenceTransformer(modules=modules, **settings), bert, folder, files)


def pooling(mode="mean", **settings):
    return lambda: parts.Pooling(WIDTH, mode, **settings)


def dense(given=WIDTH, made=6, **settings):
    return lambda: parts.Dense(given, made, **settings)


def layer_norm():
    module = parts.LayerNorm(WIDTH)
    torch.nn.init.normal_(module.norm.weight)
    torch.nn.init.normal_(module.norm.bias)
    return module


def assert_agrees(folder, options=None, **arguments):
    expected = SentenceTransformer(str(folder)).encode(TEXTS, batch_size=1, **arguments)
    scored = Scorer(folder, **options or {})(pa.table({"text": TEXTS}))
    tiny.assert_close(scored["embedding"].to_pylist(), expected)
    assert scored.schema.field("embedding").metadata[b"shape"] == b"[%d]" % expected.shape[1]


MODULES = {
    **{mode: [pooling(mode)] for mode in parts.Pooling.POOLING_MODES},
    "several poolings": [pooling(["max", "cls", "weightedmean"]), parts.Normalize],
    "dense": [pooling("cls"), dense(), parts.Normalize],
    "two dense": [pooling(), dense(bias=False, activation_function=None), dense(6, 4)],
    "dense on two poolings": [pooling(["mean", "max"]), dense(2 * WIDTH)],
    "residual": [pooling(), dense(use_residual=True), dense(6, 6, use_residual=True)],
    "normalised first": [pooling(), parts.Normalize, dense()],
    "layer norm": [pooling(), parts.Dropout, layer_norm],
    **{
        name: [pooling(), dense(activation_function=getattr(torch.nn, name)())]
        for name in ("GELU", "ReLU", "SiLU", "Sigmoid")
    },
}


@pytest.mark.parametrize("name", MODULES)
def test_modules(bert, tmp_path, name):
    assert_agrees(saved(bert, tmp_path, *MODULES[name]))


@pytest.mark.parametrize("mode", parts.Pooling.POOLING_MODES)
def test_a_prompt_left_out_of_the_pooling(bert, tmp_path, mode):
    module = pooling(mode, include_prompt=False)
    folder = saved(bert, tmp_path, module, default_prompt_name="query", **PROMPTS)
    assert_agrees(folder)
    assert_agrees(folder, {"prefix": ""}, prompt="")


OLD_POOLING = {"word_embedding_dimension": WIDTH, "pooling_mode_mean_tokens": True}
SETTINGS = {
    "truncate_dim": {"truncate_dim": 3},
    "truncate_dim above the width": {"truncate_dim": 30},
    "default prompt": {"default_prompt_name": "other", **PROMPTS},
    "limit": {"first": {"max_seq_length": 6}},
    "limit in processing_kwargs": {"first": {"processing_kwargs": {"text": {"max_length": 5}}}},
    "padding": {"first": {"processing_kwargs": {"text": {"padding": "max_length"}}}},
    "left truncation": {"files": {"tokenizer_config.json": {"truncation_side": "left"}}},
    "no limit but the positions": {"files": {"tokenizer_config.json": {"model_max_length": 1e30}}},
    "as on the hub": {
        "files": {
            "sentence_bert_config.json": lambda _: {"max_seq_length": 7, "do_lower_case": True},
            "1_Pooling/config.json": lambda _: OLD_POOLING | {"pooling_mode_cls_token": True},
            "modules.json": lambda modules: [
                one | {"type": "sentence_transformers.models." + one["type"].rpartition(".")[2]}
                for one in modules
            ],
        }
    },
    "tokenizer_args": {
        "files": {"sentence_bert_config.json": {"tokenizer_args": {"model_max_length": 4}}}
    },
}


@pytest.mark.parametrize("name", SETTINGS)
def test_settings(bert, tmp_path, name):
    assert_agrees(saved(bert, tmp_path, pooling(), parts.Normalize, **SETTINGS[name]))


def test_a_prompt_longer_than_the_limit_is_left_out_as_far_as_it_is_read(bert, tmp_path):
    prompts = {"prompts": {"query": "a b c d e f g "}, "default_prompt_name": "query"}
    module = pooling(include_prompt=False)
    assert_agrees(saved(bert, tmp_path, module, first={"max_seq_length": 5}, **prompts))


@pytest.mark.parametrize("kind", ["SentenceTransformer", None])
def test_an_encoder_that_was_trained_from_a_reranker_is_not_one(bert, tmp_path, kind):
    files = {
        "config.json": {"sbert_ce_default_activation_function": "torch.nn.Identity"},
        "config_sentence_transformers.json": lambda _: {"model_type": kind} if kind else {},
    }
    assert_agrees(saved(bert, tmp_path, pooling(), files=files))


def test_a_copy_without_its_pooling_folder_needs_the_option(bert, tmp_path):
    folder, table = saved(bert, tmp_path, pooling("cls"), dense()), pa.table({"text": TEXTS})
    expected = SentenceTransformer(str(folder)).encode(TEXTS)
    shutil.rmtree(folder / "1_Pooling")
    with pytest.raises(RefusedError, match="--pooling"):
        Scorer(folder)(table)
    tiny.assert_close(Scorer(folder, pooling="cls")(table)["embedding"].to_pylist(), expected)


def test_a_prompt_that_is_no_text_is_refused(bert, tmp_path):
    files = {"config_sentence_transformers.json": {"prompts": {"query": 5}}}
    with pytest.raises(RefusedError, match="no text"):
        Scorer(saved(bert, tmp_path, pooling(), files=files))(pa.table({"text": TEXTS}))


def test_options_override_the_files(bert, tmp_path):
    unit = saved(bert, tmp_path / "unit", pooling(), parts.Normalize, truncate_dim=6, **PROMPTS)
    assert_agrees(unit, {"dimensions": 4}, truncate_dim=4)
    assert_agrees(unit, {"normalize": "yes"}, normalize_embeddings=True)
    assert_agrees(unit, {"prompt_name": "other"}, prompt_name="other")
    plain = saved(bert, tmp_path / "plain", pooling(), truncate_dim=6)
    assert_agrees(plain, {"normalize": True}, normalize_embeddings=True)
    tiny.assert_close(
        Scorer(unit, normalize="no")(pa.table({"text": TEXTS}))["embedding"].to_pylist(),
        SentenceTransformer(str(plain)).encode(TEXTS),
    )


def test_without_its_files_an_encoder_is_mean_pooled_to_unit_length(bert, tmp_path):
    folder = shutil.copytree(bert, tmp_path / "model")
    shutil.copyfile(bert.with_suffix(".onnx"), folder / "model.onnx")
    assert_agrees(folder, normalize_embeddings=True)
    assert_agrees(folder, {"dimensions": 3}, normalize_embeddings=True, truncate_dim=3)
    assert_agrees(folder, {"normalize": False})


CHAT = {"message": {"method": "forward", "method_output_name": "last_hidden_state"}}
REFUSED = {
    "CNN module": ([lambda: parts.CNN(WIDTH, WIDTH, [1]), pooling()], {}),
    "works on token_embeddings": ([pooling(), dense(module_input_name="token_embeddings")], {}),
    "Dense module before Pooling": ([dense(made=WIDTH), pooling()], {}),
    "Softplus": ([pooling(), dense(activation_function=torch.nn.Softplus())], {}),
    "chat template": ([pooling()], {"sentence_bert_config.json": {"modality_config": CHAT}}),
    "config's layer_norm_eps": (
        [pooling()],
        {"sentence_bert_config.json": {"config_kwargs": {"layer_norm_eps": 1}}},
    ),
    "SparseEncoder": (
        [pooling()],
        {"config_sentence_transformers.json": {"model_type": "SparseEncoder"}},
    ),
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_is_not_implemented_is_refused_before_an_export(bert, tmp_path, capfd, message):
    modules, files = REFUSED[message]
    folder, table = saved(bert, tmp_path, *modules, files=files), pa.table({"text": TEXTS})
    assert "last_hidden_state" in Scorer(folder, task="raw")(table).column_names
    for _ in range(2):
        with pytest.raises(RefusedError, match=message):
            Scorer(folder)(table)
        (folder / "model.onnx").unlink(missing_ok=True)
    assert "Exporting" not in capfd.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dimensions": 9}, "only 8"),
        ({"prompt_name": "passage"}, "'query'"),
        ({"max_length": 17}, "at most 16"),
        ({"max_length": 2}, "at least 3"),
        ({"top_k": 2}, "--top-k is for classify"),
        ({"task": "classify"}, "has none"),
        ({"column": "txet"}, "Did you mean 'text'"),
        ({"keep": "id"}, "--keep 'id'"),
        ({"model_output": "logit"}, "no output 'logit'"),
    ],
)
def test_a_bad_setting_is_refused_before_an_export(bert, tmp_path, capfd, options, message):
    (saved(bert, tmp_path, pooling(), **PROMPTS) / "model.onnx").unlink()
    with pytest.raises(RefusedError, match=message):
        Scorer(tmp_path, **options)(pa.table({"text": TEXTS}))
    assert "Exporting" not in capfd.readouterr().err


IDENTITY = "torch.nn.modules.linear.Identity"
UNSAID = {"config_sentence_transformers.json": {"activation_fn": None}}
RERANKERS = {
    "usual": ({}, {}),
    "identity": ({"activation_fn": torch.nn.Identity()}, {}),
    "tanh": ({"activation_fn": torch.nn.Tanh()}, {}),
    "limit and prompt": ({"max_length": 9, "default_prompt_name": "query", **PROMPTS}, {}),
    "regression": ({}, {"config.json": {"problem_type": "regression"}}),
    "version 4": (
        {},
        UNSAID | {"config.json": {"sentence_transformers": {"activation_fn": IDENTITY}}},
    ),
    "version 2": ({}, UNSAID | {"config.json": {"sbert_ce_default_activation_function": IDENTITY}}),
    "regression, unsaid": ({}, UNSAID | {"config.json": {"problem_type": "regression"}}),
}


@pytest.mark.parametrize("name", RERANKERS)
def test_rerankers(ranker, tmp_path, name):
    settings, files = RERANKERS[name]
    folder = with_graph(CrossEncoder(str(ranker), **settings), ranker, tmp_path, files)
    table = pa.table(list(zip(*PAIRS, strict=True)), names=["query", "passage"])
    scored = Scorer(folder, column=table.column_names, keep="")(table)
    assert scored.column_names == ["score", "error"]
    tiny.assert_close(scored["score"].to_pylist(), CrossEncoder(str(folder)).predict(PAIRS))
    with pytest.raises(RefusedError, match="pairs"):
        Scorer(folder, column="query")(table)


def test_activation_fn_alone_marks_a_reranker(ranker, tmp_path):
    model = CrossEncoder(str(ranker), activation_fn=torch.nn.Identity())
    files = {"config_sentence_transformers.json": lambda _: {"activation_fn": IDENTITY}}
    table = pa.table(list(zip(*PAIRS, strict=True)), names=["query", "passage"])
    scored = Scorer(with_graph(model, ranker, tmp_path, files), column=table.column_names)(table)
    tiny.assert_close(scored["score"].to_pylist(), model.predict(PAIRS))


def test_a_cross_encoder_of_two_classes_without_names(tmp_path):
    weights = save_bert(tmp_path / "weights", transformers.BertForSequenceClassification, "logits")
    folder = with_graph(CrossEncoder(str(weights)), weights, tmp_path / "model", UNSAID)
    table = pa.table(list(zip(*PAIRS, strict=True)), names=["query", "passage"])
    scored = Scorer(folder, column=table.column_names)(table)
    expected = CrossEncoder(str(folder)).predict(PAIRS)
    tiny.assert_close(scored["scores"].to_pylist(), expected)
    assert scored["label"].to_pylist() == [f"LABEL_{index}" for index in expected.argmax(1)]


def test_embedding_with_a_classifier_gives_what_its_last_layer_reads(ranker, tmp_path):
    folder = with_graph(CrossEncoder(str(ranker)), ranker, tmp_path)
    model, tokenizer = CrossEncoder(str(ranker)).model, CrossEncoder(str(ranker)).tokenizer
    tokens = tokenizer(TEXTS, padding=True, truncation=True, return_tensors="pt")
    expected = model.bert(**tokens).pooler_output.detach().numpy()
    scored = Scorer(folder, task="embed", normalize="no")(pa.table({"text": TEXTS}))
    tiny.assert_close(scored["embedding"].to_pylist(), expected)
    scored = Scorer(folder, task="embed")(pa.table({"text": TEXTS}))
    tiny.assert_close(scored["embedding"].to_pylist(), list(map(tiny.unit, expected)))
