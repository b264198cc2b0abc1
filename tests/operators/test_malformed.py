"""A malformed model, or bad input, gives one of corert's errors: never a crash or a traceback."""

from collections import Counter

import pytest
from onnx import helper

from corert import InputError, ModelError, backend
from corert.compiler import translator
from corert.compiler.source import Source
from corert.runtime import binder
from corert.runtime.ops import control
from tests.operators.fuzzing import damaged
from tests.operators.kit import floats, parse

QUICK = 3000


def attempt(seed, path):
    data, feeds = damaged(seed)
    path.write_bytes(data)
    try:
        backend.prepare(Source.read(path).proto).model.run(feeds)
    except (ModelError, InputError) as error:
        return type(error).__name__
    return "ran"


@pytest.mark.parametrize(
    "seeds", [range(QUICK), pytest.param(range(QUICK, 12_000), marks=pytest.mark.slow)], ids=len
)
def test_damaged_models_run_or_are_refused(seeds, tmp_path, monkeypatch):
    # A damaged size may be a valid one. These keep such a model small.
    monkeypatch.setattr(binder, "LARGEST_TENSOR_BYTES", 1 << 24)
    monkeypatch.setattr(control, "MOST_ITERATIONS", 100)
    outcomes = Counter()
    for seed in seeds:
        try:
            outcomes[attempt(seed, tmp_path / "model.onnx")] += 1
        except Exception as error:
            error.add_note(f"The damage's seed is {seed}.")
            raise
    assert min(outcomes[kind] for kind in ("ran", "ModelError", "InputError")) > len(seeds) / 50


@pytest.mark.parametrize(
    ("body", "opset", "message"),
    [
        ("y = Add (x, missing)", 21, "nothing computes 'missing'"),
        ("a = Relu (y) y = Relu (a)", 21, "depends on itself"),
        ("y = Add (x)", 21, "lacks its input B"),
        ("y = Relu (x, x)", 21, "cannot have 2 inputs"),
        ("y = Softmax <axis = 1.5> (x)", 21, "axis is not of type INT"),
        ("y = Softmax <axes = 1> (x)", 21, "no attribute 'axes'"),
        ("y = Softmax <axis = 5> (x)", 21, "axis 5 is outside"),
        ("y = Concat (x, x)", 21, "lacks its attribute axis"),
        ("y = MatMul (x, x)", 21, "do not multiply"),
        ("u = Cast <to = 4> (x) y = MaxPool <kernel_shape = [1]> (u)", 21, "not uint16"),
        ("y = Add (x, x)", 6, "uses opset 6"),
        ("y = Add (x, x)", 999, "uses opset 999"),
    ],
)
def test_the_message_names_the_fault(body, opset, message):
    with pytest.raises(ModelError, match=message):
        backend.prepare(parse(f"g (float[2, 3] x) => (float[2, 3] y) {{ {body} }}", opset))


def nested_functions(depth, calls):
    model = parse("g (float[2] x) => (float[2] y) { y = own.f0 (x) }")
    for level in range(depth):
        op, domain = (f"f{level + 1}", "own") if level + 1 < depth else ("Neg", "")
        nodes = [
            helper.make_node(op, [f"v{n}"], [f"v{n + 1}"], domain=domain) for n in range(calls)
        ]
        model.functions.append(
            helper.make_function(
                "own", f"f{level}", ["v0"], [f"v{calls}"], nodes, model.opset_import
            )
        )
    return model


def test_functions_are_inlined_up_to_a_limit(monkeypatch):
    monkeypatch.setattr(translator, "MOST_NODES", 1000)
    x = floats(2)
    assert (backend.run_model(nested_functions(3, 3), [x]).y == -x).all()
    with pytest.raises(ModelError, match="more than 32 deep"):
        backend.prepare(nested_functions(40, 1))
    with pytest.raises(ModelError, match="more than 1,000 nodes"):
        backend.prepare(nested_functions(30, 2))
