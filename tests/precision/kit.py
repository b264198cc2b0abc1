"""Small networks, the error as the docs define it, and a machine on which time follows the rung."""

from collections import Counter
from types import SimpleNamespace

import numpy as np
import pyarrow as pa

from corert.job import sampling
from corert.precision import search, trials
from corert.runtime.mix import layer_name
from tests.graphs import judge, noise, save

WIDTH = 32
FIRST, SECOND, THIRD = "MatMul:a", "MatMul:c", "MatMul:y"


def network(folder, first=None, outputs=16):
    """Three layers. `first` scales the rows of the first one's weights."""
    folder.mkdir(parents=True, exist_ok=True)
    text = f"""(float[n,{WIDTH}] x) => (float[n,{outputs}] y) {{
        a = MatMul(x, u) b = Tanh(a) c = MatMul(b, v) d = Relu(c) y = MatMul(d, w) }}"""
    scale = np.ones(WIDTH) if first is None else first
    u, v, w = noise(WIDTH, 48) / 8 * scale[:, None], noise(48, 64) / 7, noise(64, outputs) / 8
    return save(folder, text, u=u, v=v, w=w)


def first_column_times(factor):
    return np.array([factor] + [1] * (WIDTH - 1), np.float32)


def table_of(x, first_id=0):
    columns = {f"f{index}": column for index, column in enumerate(x.T.copy())}
    return pa.table({"id": np.arange(len(x)) + first_id, **columns})


def errors(got, expected):
    got, expected = (np.array(rows, float).reshape(len(rows), -1) for rows in (got, expected))
    norms = np.linalg.norm(expected, axis=1)
    return np.linalg.norm(got - expected, axis=1) / np.maximum(norms, np.median(norms))


def errors_of(table, model, x):
    """Of every row, against ONNX Runtime."""
    return errors(table["y"].to_pylist(), judge(model)({"x": x})["y"])


def set_speeds(monkeypatch, slower=(), seconds_per_flop=1e-6, bf16=None, int16=0.5):
    """int16 takes half of float32's time and int8 a quarter, except in the `slower` layers.

    With `bf16`, the CPU is taken to have AMX, and bf16 takes this share of the time.
    The search's own clock stands still, so that a busy machine cannot cut it short.
    """

    def layer_seconds(record):
        seconds = Counter()
        rounded = {
            layer_name(step.origins)
            for step, _ in record
            if step.op == "round_to_bfloat16" or step.precision == "bfloat16"
        }
        for step, _ in record:
            layer = layer_name(step.origins)
            factor = {"int16": int16, "int8_": 0.25}.get(step.op[:5], 1)
            factor = bf16 if bf16 and layer in rounded else factor
            factor = 2 if factor < 1 and layer in slower else factor
            seconds[layer] += step.flops * factor * seconds_per_flop
        return seconds

    monkeypatch.setattr(trials, "layer_seconds", layer_seconds)
    cpu = SimpleNamespace(HAS_VNNI=False, HAS_BFLOAT16=bool(bf16), HAS_AMX=bool(bf16))
    monkeypatch.setattr(search, "native", cpu)
    for module in (search, sampling):
        monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: 0.0))
