"""ONNX's own node tests, through corert.backend, at the tolerances that they state."""

import re
import warnings
from collections import defaultdict
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.backend.test.loader import load_model_tests

from corert import RefusedError, backend

REFUSED = Path(__file__).with_name("refused.txt")
STANDARD_TYPES = {
    TensorProto.DataType.Value(name)
    for name in [
        "BOOL",
        "STRING",
        "FLOAT16",
        "BFLOAT16",
        "FLOAT",
        "DOUBLE",
        "INT8",
        "INT16",
        "INT32",
        "INT64",
        "UINT8",
        "UINT16",
        "UINT32",
        "UINT64",
    ]
}


def as_array(value):
    return numpy_helper.to_array(value) if isinstance(value, TensorProto) else np.asarray(value)


def is_right(actual, expected, case):
    if expected.dtype.kind in "OU":
        return actual.tolist() == expected.tolist()
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return False
    if expected.dtype.kind in "biu":
        return np.array_equal(actual, expected)
    # ONNX's own runner allows bfloat16 two units in its last place.
    relative = max(case.rtol, 2**-6 * (expected.dtype.name == "bfloat16"))
    return np.allclose(actual.astype(float), expected.astype(float), relative, case.atol, True)


def outcome(case):
    try:
        prepared = backend.prepare(case.model)
        for inputs, outputs in case.data_sets:
            results = prepared.run(list(map(as_array, inputs)))
            if not all(
                is_right(a, as_array(e), case) for a, e in zip(results, outputs, strict=True)
            ):
                return "wrong"
    except RefusedError:
        return "refused"
    return "long tail" if prepared.model.long_tail_seconds else "native"


@pytest.fixture(scope="module")
def outcomes():
    """The tests' names, by their outcome. Those on other types are kept apart."""
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        cases = load_model_tests(kind="node")
    standard, others = defaultdict(set), defaultdict(set)
    for case in cases:
        values = [*case.model.graph.input, *case.model.graph.output]
        plain = {each.type.tensor_type.elem_type for each in values} <= STANDARD_TYPES
        (standard if plain else others)[outcome(case)].add(case.name)
    print({kind: len(names) for kind, names in standard.items()})
    return standard, others


def test_no_answer_is_wrong(outcomes):
    assert [each["wrong"] for each in outcomes] == [set(), set()]


def test_nine_in_ten_pass_and_six_in_ten_natively(outcomes):
    counts = {kind: len(names) for kind, names in outcomes[0].items()}
    assert counts["native"] + counts["long tail"] >= 0.9 * sum(counts.values())
    assert counts["native"] >= 0.6 * sum(counts.values())


def test_the_refusals_are_those_listed(outcomes):
    listing = REFUSED.read_text()
    if f"onnx {onnx.__version__}" not in listing:
        pytest.skip(f"{REFUSED.name} lists the tests of another release of onnx")
    assert outcomes[0]["refused"] == set(re.findall(r"^test_\S+", listing, re.MULTILINE))


def test_the_backend_runs_a_single_node():
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    node = helper.make_node("Transpose", ["x"], ["y"])
    np.testing.assert_array_equal(backend.run_node(node, [x])["y"], x.T)
    assert backend.supports_device("CPU") and not backend.supports_device("CUDA")
