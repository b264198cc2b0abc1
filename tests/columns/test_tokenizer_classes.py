"""The tokens are those of transformers, wherever the tokenizer's files agree or differ."""

import json
import pickle

import pytest
import transformers
from huggingface_hub import snapshot_download
from tokenizers import Tokenizer, models, pre_tokenizers

from corert import RefusedError
from corert.columns.tokenizer import TextEncoder
from corert.models.files import ModelFiles

TEXTS = ["The Café is DRY", " a  tent, 東京 ", "a [MASK] <mask> <new> is[SEP]", "``the'' " * 9, ""]
LETTERS = [*'acdefhinrstyACDRTY,"東京é']
SPECIAL = ["<s>", "<pad>", "</s>", "<unk>", "<mask>", "[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
WORD_PIECES = [*SPECIAL, "the", "The", "cafe", "café", *LETTERS, *(f"##{c}" for c in LETTERS)]
BYTES = [*SPECIAL, *sorted(pre_tokenizers.ByteLevel.alphabet()), "he", "Ġt"]
PIECES = [(piece, -1.0) for piece in (*SPECIAL, "▁", "▁the", "▁The", "▁tent,", *LETTERS)]


def numbered(words):
    return {word: index for index, word in enumerate(words)}


WORD_PIECE = {"vocab": numbered(WORD_PIECES)}
BPE = {"vocab": numbered(BYTES), "merges": [("h", "e"), ("Ġ", "t")]}
UNIGRAM = {"vocab": PIECES}
CLASSES = {
    **dict.fromkeys(("Bert", "DistilBert", "MPNet"), WORD_PIECE),
    **dict.fromkeys(("Roberta", "Deberta", "GPT2", "GPTNeoX", "Qwen2"), BPE),
    "Llama": {"vocab": numbered([*SPECIAL, "▁", *LETTERS, "▁t"]), "merges": [("▁", "t")]},
    **dict.fromkeys(("XLMRoberta", "Camembert", "Albert", "DebertaV2"), UNIGRAM),
    "T5": UNIGRAM | {"extra_ids": 0},
}
NEW_WORD = {"content": "<new>", "lstrip": True, "normalized": False, "special": False}
CHANGES = [
    {},
    *(
        {key: value}
        for key in ("do_lower_case", "strip_accents", "add_prefix_space", "tokenize_chinese_chars")
        for value in (True, False)
    ),
    {"keep_accents": True, "split_by_punct": True, "legacy": True},
    {"split_special_tokens": True},
    {"truncation_side": "left"},
    {"add_bos_token": True, "add_eos_token": True},
    {"cls_token": "[MASK]", "bos_token": "<mask>"},
    {"additional_special_tokens": ["<new>"]},
    {"added_tokens_decoder": {"900": NEW_WORD}},
    {"model_input_names": ["input_ids"]},
    {"tokenizer_class": "PreTrainedTokenizerFast", "do_lower_case": False},
]


def files_in(folder):
    return ModelFiles(str(folder), folder, folder / "model.onnx", tuple(folder.iterdir()))


def assert_same_tokens(folder, note=None):
    library = transformers.AutoTokenizer.from_pretrained(folder)
    for rows in ([(text,) for text in TEXTS], [(text, TEXTS[0]) for text in TEXTS]):
        encoder = pickle.loads(pickle.dumps(TextEncoder(files_in(folder), len(rows[0]), 30)))
        for row in rows:
            wanted = library(*row, truncation=True, max_length=30)
            tokens, segments, _, _ = encoder.encode([row])
            assert tokens == wanted["input_ids"], (note, row)
            # A graph has this input only if the model's tokenizer makes it, or else gets zeros.
            if "token_type_ids" in wanted or "model_input_names" in (note or {}):
                assert segments == wanted.get("token_type_ids", [0] * len(tokens)), (note, row)


def save(folder, name):
    getattr(transformers, f"{name}Tokenizer")(**CLASSES[name]).save_pretrained(folder)
    (folder / "config.json").write_text("{}")
    return json.loads((folder / "tokenizer_config.json").read_text())


@pytest.mark.parametrize("name", CLASSES)
def test_each_setting_of_each_class(tmp_path, name):
    config = save(tmp_path, name)
    for change in CHANGES:
        (tmp_path / "tokenizer_config.json").write_text(json.dumps(config | change))
        assert_same_tokens(tmp_path, change)


def test_the_older_files_and_the_class_that_the_model_implies(tmp_path):
    save(tmp_path, "Bert")
    written = json.loads((tmp_path / "tokenizer.json").read_text())
    written["normalizer"]["lowercase"], written["post_processor"] = False, None
    written["truncation"] = {"direction": "Left", "max_length": 5, "strategy": "LongestFirst"}
    written["truncation"]["stride"] = 0
    files = {
        "tokenizer.json": written,
        "tokenizer_config.json": {},
        "config.json": {"model_type": "bert"},
        "special_tokens_map.json": {"sep_token": {"content": "</s>"}},
        "added_tokens.json": {"<new>": len(WORD_PIECES)},
    }
    for name, content in files.items():
        (tmp_path / name).write_text(json.dumps(content))
    assert_same_tokens(tmp_path)
    (tmp_path / "tokenizer.json").unlink()
    (tmp_path / "vocab.txt").write_text("\n".join(WORD_PIECES))
    assert_same_tokens(tmp_path)


def test_berts_class_makes_word_pieces_of_a_vocabulary_of_words(tmp_path):
    save(tmp_path, "Bert")
    words = Tokenizer(models.WordLevel(numbered(WORD_PIECES), "[UNK]"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    words.save(str(tmp_path / "tokenizer.json"))
    assert_same_tokens(tmp_path)


def test_a_disagreement_in_an_unknown_class_is_refused(tmp_path):
    config = save(tmp_path, "Bert") | {"tokenizer_class": "FunnelTokenizer", "do_lower_case": False}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    with pytest.raises(RefusedError, match="disagree on do_lower_case"):
        TextEncoder(files_in(tmp_path), 1, None)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "Xenova/all-MiniLM-L6-v2",
        "sentence-transformers/all-mpnet-base-v2",
        "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
        "google-bert/bert-base-cased",
        "dslim/bert-base-NER",
        "FacebookAI/roberta-base",
        "FacebookAI/xlm-roberta-base",
        "answerdotai/ModernBERT-base",
        "facebook/bart-large-mnli",
        "google/flan-t5-small",
        "openai-community/gpt2",
        "HuggingFaceTB/SmolLM2-135M-Instruct",
    ],
)
def test_the_hubs_tokenizers(tmp_path, name):
    snapshot_download(name, allow_patterns=["*.json", "*.txt"], local_dir=tmp_path)
    assert_same_tokens(tmp_path)
