"""`corert inspect` and `corert profile`."""

import json

import pytest

from corert.cli import main
from tests.graphs import noise, save


@pytest.fixture
def model(tmp_path):
    text = """(float[n,64] x) => (float[n,64] y, float[n,64] z) {
        [product] a = MatMul(x, w) [rectify] z = Relu(a) [again] b = MatMul(z, w) [curve] c = Tanh(b) y = Add(b, c) }"""
    return str(save(tmp_path, text, w=noise(64, 64)))


def test_inspect_lists_steps_and_declined_fusions(model, capsys):
    assert main(["inspect", model, "--json"]) == 0
    description = json.loads(capsys.readouterr().out)
    assert description["inputs"] == [{"name": "x", "dtype": "float32", "shape": ["n", 64]}]
    assert description["steps"][0]["origins"] == ["MatMul:product", "Relu:rectify"]
    assert main(["inspect", model]) == 0
    text = capsys.readouterr().out
    assert "dense+relu" in text
    assert "node Tanh:curve is not fused: the result of node MatMul:again is also used" in text


def test_profile_times_each_step_and_writes_a_trace(model, tmp_path, capsys):
    trace = tmp_path / "trace.json"
    assert main(["profile", model, "--json", "--shape", "x=256,64", "--trace", str(trace)]) == 0
    steps = json.loads(capsys.readouterr().out)["steps"]
    assert sum(step["share_of_time"] for step in steps) == pytest.approx(1)
    assert steps[0]["flops"] == 2 * 256 * 64 * 64
    assert steps[0]["share_of_peak"] > 0
    events = json.loads(trace.read_text())["traceEvents"]
    assert [event["name"] for event in events] == [step["op"] for step in steps]
    assert main(["profile", model]) == 0
    assert "GFLOP/s" in capsys.readouterr().out
