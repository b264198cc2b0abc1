"""Ops without a kernel: inlined, run in NumPy, or refused."""

import numpy as np
import pytest

from corert import InputError, ModelError, backend
from corert.compiler.fallback import LONG_TAIL
from corert.runtime import binder
from tests.operators.kit import (
    Fed,
    batches_rows,
    check,
    check_rows,
    f32,
    floats,
    i64,
    ops_of,
    rows,
    single,
)

WORDS = Fed(np.array([["a b", "The"], ["c", "d e f"], ["", "g"]], object))
IMAGE = rows(3, 2, 4, 5)
GRAMS = {"min_gram_length": 1, "max_gram_length": 2, "max_skip_count": 0, "mode": "TF"}
GRAMS |= {"ngram_counts": [0, 2], "ngram_indexes": [0, 1, 2], "pool_int64s": [1, 2, 1, 2]}

# op: (inputs, attributes)
CASES = {
    "BitCast": ([IMAGE], {"to": 6, "opset": 26}),
    "Col2Im": ([rows(3, 8, 9), i64(4, 4), i64(2, 2)], {}),
    "CumProd": ([IMAGE, np.array(2)], {"opset": 26}),
    "DFT": ([rows(3, 8, 1)], {}),
    "DeformConv": ([IMAGE, floats(2, 2, 2, 2), rows(3, 8, 3, 4)], {"opset": 22}),
    "Det": ([rows(3, 4, 4)], {}),
    "GridSample": ([IMAGE, rows(3, 3, 3, 2)], {}),
    "MaxUnpool": (
        [rows(1, 1, 2, 2), Fed(i64([[[5, 7], [13, 15]]]))],
        {"kernel_shape": [2, 2], "strides": [2, 2]},
    ),
    "MelWeightMatrix": ([Fed(8, None), *map(np.array, (16, 8192)), *np.float32([0, 4096])], {}),
    "STFT": ([rows(3, 32, 1), np.array(4), floats(8)], {}),
    "StringConcat": ([WORDS, np.array(["x", "y"], object)], {}),
    "StringSplit": ([WORDS], {"outputs": 2}),
    "TensorScatter": ([IMAGE, rows(3, 2, 1, 5), Fed(i64(0, 3, 1))], {"opset": 24}),
    "TfIdfVectorizer": ([Fed(i64([1, 2, 3], [2, 1, 2], [0, 0, 1]))], GRAMS),
    "Unique": ([Fed(i64(3, 1, 3, 2, 1))], {"outputs": 4, "sorted": 0}),
}


@pytest.mark.parametrize("op", LONG_TAIL)
def test_the_long_tail_agrees_with_onnx_runtime(op):
    inputs, attributes = CASES[op]
    model, feeds = single(op, *inputs, **attributes)
    compiled = check(model, feeds)
    assert compiled.long_tail_seconds > 0
    if LONG_TAIL[op] and inputs[0] is not WORDS:
        assert batches_rows(compiled)
        check_rows(model, feeds, compiled)


ONE, PLACE = rows(1, 1, 1, 1), Fed(i64([[[0]]]))


@pytest.mark.parametrize(
    ("op", "inputs", "attributes"),
    [
        ("Col2Im", [rows(1, 1, 1), i64(200, 200), i64(1, 1)], {"strides": [200, 200]}),
        ("DFT", [rows(1, 8, 1), np.array(40_000)], {}),
        ("GridSample", [rows(1, 200, 1, 1), rows(1, 10, 10, 2)], {}),
        ("MaxUnpool", [ONE, PLACE], {"kernel_shape": [200, 200]}),
        ("MaxUnpool", [ONE, PLACE, i64(1, 1, 200, 200)], {"kernel_shape": [1, 1]}),
        ("MelWeightMatrix", [Fed(80, None), *map(np.array, (512, 8192)), *f32(0, 4096)], {}),
        ("STFT", [rows(1, 400, 1), np.array(1), floats(200)], {}),
        ("TfIdfVectorizer", [Fed(i64([1, 2]))], GRAMS | {"ngram_indexes": [0, 1, 40_000]}),
    ],
)
def test_the_long_tail_keeps_to_the_largest_tensor(op, inputs, attributes, monkeypatch):
    monkeypatch.setattr(binder, "LARGEST_TENSOR_BYTES", 1 << 16)
    model, feeds = single(op, *inputs, **attributes)
    with pytest.raises(InputError, match=f"node {op}:n0_0.*cannot be held"):
        backend.run_model(model, feeds)


def test_an_op_that_the_standard_defines_by_others_runs_natively():
    labels = Fed(i64(0, 3, 1))
    compiled = check(*single("SoftmaxCrossEntropyLoss", rows(3, 4), labels, reduction="none"))
    assert "reference" not in ops_of(compiled)


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "reason"),
    [
        ("RandomNormalLike", [IMAGE], {}, "random"),
        ("Bernoulli", [IMAGE], {}, "random"),
        ("Dropout", [IMAGE, np.float32(0.5), np.array(True)], {}, "training"),
        ("Frobnicate", [IMAGE], {}, "register_op"),
        ("BitCast", [Fed(np.ones(2, np.float16))], {"to": 5, "opset": 26}, "half-precision"),
    ],
)
def test_a_refusal_names_the_node_and_the_reason(op, inputs, attributes, reason):
    model, _ = single(op, *inputs, **attributes)
    with pytest.raises(ModelError, match=f"node {op}:n0_0.*{reason}"):
        backend.prepare(model)
    assert not backend.is_compatible(model)
