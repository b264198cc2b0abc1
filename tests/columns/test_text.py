import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from corert import RefusedError, Scorer
from corert.columns.tokenizer import TextEncoder
from corert.models import locate
from tests.columns import tiny

TEXTS = ["a b c", "", "h", "d e f g a b", "b unknown"]
POOLINGS = {
    "mean": lambda tokens: tokens.mean(0),
    "max": lambda tokens: tokens.max(0),
    "cls": lambda tokens: tokens[0],
    "last": lambda tokens: tokens[-1],
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tiny.encoder(tmp_path_factory.mktemp("encoder"))


def expected(model, texts, pooling="mean", **limit):
    return [tiny.unit(POOLINGS[pooling](tiny.token_vectors(model, t, **limit))) for t in texts]


def embed(model, texts, **options):
    return Scorer(model, **options)(pa.table({"text": texts}))["embedding"].to_pylist()


@pytest.mark.parametrize("pooling", POOLINGS)
def test_each_pooling_matches_the_row_alone(model, pooling):
    tiny.assert_close(embed(model, TEXTS, pooling=pooling), expected(model, TEXTS, pooling))


@pytest.mark.parametrize("pooling", POOLINGS)
def test_a_fixed_length_model_pools_only_real_tokens(model, tmp_path, pooling):
    fixed = tiny.encoder(tmp_path, length=8)
    tiny.assert_close(embed(fixed, TEXTS, pooling=pooling), expected(model, TEXTS, pooling))


def test_sentence_transformers_files_set_pooling_limit_and_prompt(model, tmp_path):
    files = {
        "modules.json": [
            {"type": "sentence_transformers.models.Pooling", "path": "1_Pooling"},
            {"type": "sentence_transformers.models.Normalize", "path": "2_Normalize"},
        ],
        "1_Pooling/config.json": {"pooling_mode_max_tokens": True, "pooling_mode_cls_token": False},
        "sentence_bert_config.json": {"max_seq_length": 6},
        "config_sentence_transformers.json": {
            "prompts": {"q": "query: "},
            "default_prompt_name": "q",
        },
    }
    folder = tiny.encoder(tmp_path, files=files)
    wanted = expected(model, ["query: " + text for text in TEXTS], "max", limit=6)
    tiny.assert_close(embed(folder, TEXTS), wanted)
    assert "max pooling" in Scorer(folder).bind(pa.schema({"text": pa.string()})).summary


def test_a_module_that_the_graph_lacks_is_refused(tmp_path):
    modules = [{"type": "sentence_transformers.models.Dense", "path": "2_Dense"}]
    with pytest.raises(RefusedError, match="Dense"):
        embed(tiny.encoder(tmp_path, files={"modules.json": modules}), TEXTS)


def test_texts_around_the_limit_are_cut_and_counted(model):
    over = "a " * 6 + "b"
    texts = ["", "a " * 6, over, over, "c d " * 50_000, " " * 100_000 + "e f"]
    table = pa.table({"text": texts})
    bound = Scorer(model).bind(table.schema)
    tiny.assert_close(bound.results(table)["embedding"].to_pylist(), expected(model, texts))
    assert bound.take_counters()["texts_cut"] == 3
    assert "texts_cut" not in bound.take_counters()


def test_prefix_and_max_length(model):
    texts = ["a b c d e f g h a b c"]
    wanted = expected(model, ["query: " + texts[0]], limit=12)
    tiny.assert_close(embed(model, texts, prefix="query: ", max_length=12), wanted)
    with pytest.raises(RefusedError, match="at most 32"):
        embed(model, texts, max_length=33)


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(st.integers(0, 14), st.integers(0, 14), st.integers(5, 16))
def test_pairs_are_cut_as_the_tokenizer_cuts_them(model, first, second, limit):
    pair = (" ".join(("abcdefg" * 2)[:first]), " ".join(("hgfedcb" * 2)[:second]))
    reference = tiny.tokenizer()
    reference.enable_truncation(limit)
    wanted = reference.encode(*pair)
    tokens, segments, _, _ = TextEncoder(locate(model), 2, limit).encode([pair])
    assert (tokens, segments) == (wanted.ids, wanted.type_ids)


def test_pairs_give_token_outputs_without_padding(model):
    table = pa.table({"passage": ["c d e", "h", None], "query": ["a", "b b", "a"]})
    scored = Scorer(model, column=["query", "passage"], task="raw")(table)
    rows = scored["last_hidden_state"].to_pylist()
    for row, pair in zip(rows, [("a", "c d e"), ("b b", "h")], strict=False):
        tiny.assert_close([row], [tiny.token_vectors(model, *pair)])
    assert rows[2] is None
    assert scored.schema.field("last_hidden_state").metadata == {b"shape": b"[-1, 4]"}


@pytest.mark.parametrize(
    "kind",
    [pa.large_string(), pa.string_view(), pa.binary(), pa.dictionary(pa.int8(), pa.string())],
)
def test_any_text_type_with_a_null(model, kind):
    table = pa.table({"text": pa.array(["h", "a", None, "b"], kind)}).slice(1)
    scored = Scorer(model, column="text")(table)
    first, null, last = scored["embedding"].to_pylist()
    tiny.assert_close([first, last], expected(model, ["a", "b"]))
    assert null is None
    assert scored["error"].to_pylist() == [None, "Column 'text' is null.", None]


def test_invalid_utf8_costs_one_row(model):
    texts = pa.array([b"a", b"\xff\xfe"]).view(pa.string())
    errors = Scorer(model)(pa.table({"text": texts}))["error"].to_pylist()
    assert errors == [None, "Column 'text' is not UTF-8 text."]


def test_a_token_that_the_model_lacks_costs_one_row(tmp_path):
    small = tiny.encoder(tmp_path, vocabulary=len(tiny.WORDS) - 1)
    scored = Scorer(small)(pa.table({"text": ["a", "b c", "a h", "d", "a h"]}))
    assert scored["error"].is_valid().to_pylist() == [False, False, True, False, True]
    tiny.assert_close(
        scored["embedding"].drop_null().to_pylist(), expected(small, ["a", "b c", "d"])
    )


@pytest.mark.parametrize(("deduplicate", "repeats"), [(True, 3), (False, 0)])
def test_identical_texts_are_scored_once(model, deduplicate, repeats):
    texts = ["a", "b", "a", None, "", "b", "a"]
    table = pa.table({"text": texts})
    bound = Scorer(model, deduplicate=deduplicate).bind(table.schema)
    embeddings = bound.results(table)["embedding"]
    assert np.flatnonzero(embeddings.is_null()).tolist() == [3]
    tiny.assert_close(embeddings.drop_null().to_pylist(), expected(model, texts[:3] + texts[4:]))
    assert bound.take_counters().get("repeats", 0) == repeats


def test_a_text_that_the_tokenizer_rejects_costs_one_row(tmp_path):
    strict = tiny.tokenizer().to_str().replace('"unk_token":"[UNK]"', '"unk_token":"absent"')
    model = tiny.encoder(tmp_path, files={"tokenizer.json": strict})
    scored = Scorer(model)(pa.table({"text": ["a", "unknown", "b"]}))
    assert scored["error"].is_valid().to_pylist() == [False, True, False]


def test_a_missing_tokenizer_is_named(tmp_path):
    (tiny.encoder(tmp_path) / "tokenizer.json").unlink()
    with pytest.raises(RefusedError, match=r"no tokenizer\.json"):
        embed(tmp_path, TEXTS)
