"""Models whose defaults have changed since fingerprints had no `results_version`.

first_version.json holds what corert gave for them at commit 1428951. To add a case, run this file
with that corert: python -m tests.columns.first_version, from a folder that holds only tests/.
"""

import json
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa

from corert import Scorer
from tests.columns import tiny

RECORD = Path(__file__).with_suffix(".json")
TEXTS = pa.table({"text": ["a B c", "d e f g h a b c d e f"]})
PAIRS = TEXTS.append_column("passage", pa.array(["a", "h g"]))
NUMBERS = pa.table({"v": [[1.0, -2.0, 0.5], [0.0, 3.0, 1.0]]})
TWO_COLUMNS = {"column": ["text", "passage"]}


def modules(*kinds, **pooling):
    entries = [
        {"type": f"sentence_transformers.models.{kind}", "path": f"{index}_{kind}" * bool(index)}
        for index, kind in enumerate(["Transformer", *kinds])
    ]
    return {"modules.json": entries, "1_Pooling/config.json": pooling or {"pooling_mode": "cls"}}


def named(architecture, **config):
    return {"config.json": {"architectures": [architecture], **config}}


def encoder(files):
    return lambda folder: tiny.encoder(folder, files=files)


def numbers(body, output="float[n,3] logits", files=None, name="x"):
    graph = f"g (float[n,3] {name}) => ({output}) {{ z = MatMul({name}, w) {body} }}"
    weights = {"w": (3, 3), "scale": np.float32(1 / 255), "zero": np.uint8(0)}
    return lambda folder: tiny.save(folder, graph, weights, files)


def reranker(activation):
    graph = """g (int64[n,t] input_ids) => (float[n,1] logits) {
        tokens = Gather(w, input_ids) logits = ReduceSum<keepdims=0>(tokens, axis) }"""
    files = named("BertForSequenceClassification", id2label={0: "LABEL_0"})
    files["tokenizer.json"] = tiny.tokenizer().to_str()
    settings = {"model_type": "CrossEncoder", "activation_fn": f"torch.nn.{activation}"}
    files["config_sentence_transformers.json"] = settings
    return lambda folder: tiny.save(folder, graph, {"w": (len(tiny.WORDS), 1), "axis": [1]}, files)


def word_pieces(lowercase):
    import tokenizers

    words = {word: index for index, word in enumerate(tiny.WORDS)}
    return {
        "tokenizer.json": tokenizers.BertWordPieceTokenizer(words, lowercase=lowercase).to_str(),
        "tokenizer_config.json": {"tokenizer_class": "BertTokenizer", "do_lower_case": True},
    }


CLASSIFIER = named("XForSequenceClassification")
QUANTISED = numbers(
    "p = Sigmoid(z) q = QuantizeLinear(p, scale, zero) logits = DequantizeLinear(q, scale, zero)",
    files=CLASSIFIER,
)
CUT = {"config_sentence_transformers.json": {"truncate_dim": 2}}
LIMIT = {"sentence_bert_config.json": {"tokenizer_args": {"model_max_length": 4}}}

# For each: what makes the model, the rows, and the options.
GO_ON = {
    "unchanged": (encoder(word_pieces(True)), TEXTS, {}),
    "no Normalize": (encoder(modules("Pooling")), TEXTS, {}),
    "truncate_dim": (encoder(modules("Pooling", "Normalize") | CUT), TEXTS, {}),
    "square root": (encoder(modules("Pooling", pooling_mode="mean_sqrt_len_tokens")), TEXTS, {}),
    "Dense left out": (encoder(modules("Pooling", "Dense")), TEXTS, {"pooling": "max"}),
    "limit": (encoder(LIMIT), TEXTS, {"prefix": "query: "}),
    "a copy": (encoder({"README.md": "---\nbase_model: acme/absent\n---\n"}), TEXTS, {}),
    "masked language model": (encoder(named("ModernBertForMaskedLM")), TEXTS, {}),
    "entities": (encoder(named("BertForTokenClassification")), TEXTS, {}),
    "raw, asked for": (encoder(named("LlamaForCausalLM")), TEXTS, {"task": "raw"}),
    "embed, asked for": (encoder(named("LlamaForCausalLM")), TEXTS, {"task": "embed"}),
    "reranker with a label": (reranker("Sigmoid"), PAIRS, TWO_COLUMNS),
    "activation given": (reranker("Identity"), PAIRS, TWO_COLUMNS | {"activation": "sigmoid"}),
    "numbered classes": (numbers("logits = Identity(z)", files=CLASSIFIER), NUMBERS, {}),
    "own sigmoid": (numbers("logits = Sigmoid(z)", files=CLASSIFIER), NUMBERS, {}),
    "log softmax": (numbers("logits = LogSoftmax(z)", files=CLASSIFIER), NUMBERS, {}),
    "no activation": (QUANTISED, NUMBERS, {"activation": "none"}),
    "float16": (numbers("y = Cast<to=10>(z)", "float16[n,3] y"), NUMBERS, {}),
}
# By some words of the reason.
WRONG = {
    "already activated": (QUANTISED, NUMBERS, {}),
    "activation_fn": (reranker("Identity"), PAIRS, TWO_COLUMNS),
    "takes pairs": (reranker("Sigmoid"), TEXTS, {}),
    "tokens were not": (encoder(word_pieces(False)), TEXTS, {}),
    "padding": (encoder(named("SiglipModel", model_type="siglip")), TEXTS, {}),
    "hidden states": (encoder(named("GPT2LMHeadModel")), TEXTS, {}),
    "not its features": (numbers("logits = Identity(z)"), NUMBERS, {"task": "embed"}),
    "do_normalize": (
        numbers(
            "logits = Identity(z)",
            files={"preprocessor_config.json": {"do_normalize": True}},
            name="input_values",
        ),
        NUMBERS,
        {},
    ),
}


def described(bound, table):
    return {
        "fingerprint": bound.fingerprint,
        "schema": pa.schema(list(bound.output_schema)[:-1]).to_string(),
        "results": bound.results(table).to_pydict(),
    }


if __name__ == "__main__":
    lines = []
    for name, (make, table, options) in (GO_ON | WRONG).items():
        with tempfile.TemporaryDirectory() as folder:
            record = described(Scorer(make(Path(folder)), **options).bind(table.schema), table)
        lines.append(f"{json.dumps(name)}: {json.dumps(record)}")
    RECORD.write_text("{\n" + ",\n".join(lines) + "\n}\n")
