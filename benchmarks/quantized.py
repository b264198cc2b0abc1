"""Time quantised models on one core, and measure how far they are from float32.

python -m benchmarks.quantized DATA [CASE...]
"""

import argparse
import os
import shutil
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import onnx
import pyarrow as pa
from onnx import numpy_helper

import corert
import corert.backend
from benchmarks import inputs
from benchmarks.agreement import row_errors
from benchmarks.engines import interleaved
from benchmarks.machine import describe_machine
from benchmarks.measure import RunError
from benchmarks.peers.engines import ENGINES, Engine
from benchmarks.peers.scoring import KINDS
from benchmarks.results import machine_line, markdown
from benchmarks.store import root, stored
from benchmarks.zoo import model_folder
from corert.runtime.model import Model

Score = Callable[[Any], np.ndarray]

CALIBRATION_PICTURES = range(200, 208)
CHECKED_PICTURES, TIMED_PICTURES, PICTURE_BATCHES = 32, 4, (1, 2, 4)
CHECKED_TEXTS, TIMED_TEXTS, TEXT_BATCHES = 128, 64, (1, 4, 8)
BINARY_LAYERS = (64, 56), (128, 28), (256, 14), (512, 7)  # ResNet's channels and sides

# Options of ONNX Runtime's quantiser. It advises 7-bit weights for CPUs without VNNI.
PICTURE_CASES: dict[str, tuple[str, dict[str, Any]]] = {
    "resnet-50": ("resnet-50", {"per_channel": True}),
    "resnet-50-7-bit": ("resnet-50", {"per_channel": True, "reduce_range": True}),
    "mobilenet-v3": ("mobilenet-v3", {"per_channel": True}),
}
CASES = [*PICTURE_CASES, "minilm", "binary"]


def _glue(kind: str, folder: Path, engine: Engine, batch: int) -> Score:
    """The peers' way from an Arrow column to results."""
    score = KINDS[kind](SimpleNamespace(model=folder, batch=batch, kind=kind), engine)  # type: ignore[arg-type]
    return lambda column: score([column])


def _open(engine: str, folder: Path) -> Engine:
    return ENGINES[engine](str(folder / "model.onnx"), 1, str(root() / "openvino"))


def pixels(data: Path, rows: range) -> np.ndarray:
    unchanged = Engine(["x"], lambda feeds: [feeds["x"]])
    return _glue("image", data, unchanged, 1)(pa.array(inputs.pictures(data, rows)["image"]))


def statically_quantized(case: str, data: Path) -> Path:
    network, options = PICTURE_CASES[case]

    def build(folder: Path) -> None:
        from onnxruntime.quantization import QuantType, quantize_static

        samples = ({"pixel_values": each[None]} for each in pixels(data, CALIBRATION_PICTURES))
        quantize_static(
            model_folder(network) / "model.onnx",
            folder / "model.onnx",
            SimpleNamespace(get_next=partial(next, samples, None)),
            activation_type=QuantType.QUInt8,
            weight_type=QuantType.QInt8,
            **options,
        )

    return stored(f"quantized/{case}", build)


def quantized_minilm() -> Path:
    def build(folder: Path) -> None:
        from huggingface_hub import hf_hub_download

        for settings in model_folder("minilm").glob("*.json"):
            shutil.copy(settings, folder)
        model = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx")
        shutil.copyfile(model, folder / "model.onnx")

    return stored("quantized/minilm", build)


def race(
    case: str, scores: dict[str, dict[int, Score]], rows: Any, expected: np.ndarray, timed: int
) -> list[list[str]]:
    """An engine is timed at its fastest batch size. It is checked at 1, where rows are alone."""
    calls = {
        f"{engine} {batch}": partial(score, rows[:timed])
        for engine, by_batch in scores.items()
        for batch, score in by_batch.items()
    }
    for call in calls.values():
        call()
    taken = interleaved(calls, rounds=3, seconds=0.3)
    seconds = {name: min(taken[f"{name} {n}"] for n in each) for name, each in scores.items()}
    lines = []
    for engine, by_batch in scores.items():
        errors = row_errors(by_batch[1](rows), expected)
        speed = f"{seconds[engine] / timed * 1e3:.2f}", f"{seconds[engine] / seconds['corert']:.2f}"
        lines.append([case, engine, *speed, f"{errors.mean():.4f}", f"{errors.max():.4f}"])
    return lines


def race_pictures(case: str, data: Path) -> list[list[str]]:
    def batched(engine: Engine, size: int, batch: np.ndarray) -> np.ndarray:
        parts = np.split(batch, range(size, len(batch), size))
        return np.concatenate([engine.run({"pixel_values": part})[0].copy() for part in parts])

    folder, rows = statically_quantized(case, data), pixels(data, range(CHECKED_PICTURES))
    expected = batched(_open("onnxruntime", model_folder(PICTURE_CASES[case][0])), 1, rows)
    model = corert.compile(folder / "model.onnx")
    output = model.outputs[0].name
    scores: dict[str, dict[int, Score]] = {
        "corert": {1: lambda batch: model.run_rows({"pixel_values": batch})[output]}
    }
    for name in ENGINES:
        engine = _open(name, folder)
        scores[name] = {size: partial(batched, engine, size) for size in PICTURE_BATCHES}
    return race(case, scores, rows, expected, TIMED_PICTURES)


def race_texts(data: Path) -> list[list[str]]:
    """From text to pooled embedding. The peers sort texts by length, to pad little."""
    folder, rows = quantized_minilm(), pa.array(inputs.news(data, range(CHECKED_TEXTS))["text"])
    expected = _glue("text", folder, _open("onnxruntime", model_folder("minilm")), 1)(rows)
    scorer = corert.Scorer(str(folder), column="text", task="embed")

    def embed(column: pa.Array) -> np.ndarray:
        embeddings = scorer(pa.table({"text": column}))["embedding"].combine_chunks()
        return embeddings.flatten().to_numpy().reshape(len(column), -1)

    scores: dict[str, dict[int, Score]] = {"corert": {1: embed}}
    for name in ENGINES:
        engine = _open(name, folder)
        scores[name] = {size: _glue("text", folder, engine, size) for size in TEXT_BATCHES}
    return race("minilm", scores, rows, expected, TIMED_TEXTS)


def _convolution(weights: np.ndarray, side: int, first: str) -> onnx.ModelProto:
    shape = f"float[batch, {side}, {side}, {len(weights)}]"
    model = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 20]> layer ({shape} x) => ({shape} y) {{
            planes = Transpose<perm = [0, 3, 1, 2]>(x)
            given = {first}(planes)
            sums = Conv<pads = [1, 1, 1, 1]>(given, weights)
            y = Transpose<perm = [0, 2, 3, 1]>(sums)
        }}""")
    model.graph.initializer.append(numpy_helper.from_array(weights, "weights"))
    return model


def race_binary(channels: int, side: int) -> list[str]:
    """The time on bits includes taking the input's sign. The float32 layer is given the signs."""
    random = np.random.default_rng(0)
    weights = random.choice(np.float32([-1, 1]), (channels, channels, 3, 3))
    x = random.choice(np.float32([-1, 1]), (2, side, side, channels))
    binary, plain = (_convolution(weights, side, first) for first in ("Sign", "Identity"))
    program = corert.backend.prepare(plain).model.program
    models = {
        "bits": corert.backend.prepare(binary).model,
        "direct": Model(program, implementations={"Conv": "direct"}),
        "fastest": Model(program),
    }
    calls: dict[str, Any] = {name: partial(model.run, {"x": x}) for name, model in models.items()}
    results = {name: call()["y"] for name, call in calls.items()}
    reference = ENGINES["onnxruntime"](binary.SerializeToString(), 1, "")  # type: ignore[arg-type]
    if not np.array_equal(results["bits"], reference.run({"x": x})[0]):
        raise RunError("the binary convolution differs from ONNX Runtime's result")
    seconds = interleaved(calls, rounds=3, seconds=0.1)
    return [
        f"3x3, {channels} channels, {side}x{side}",
        f"{seconds['bits'] / len(x) * 1e3:.2f}",
        *(f"{seconds[name] / seconds['bits']:.1f}x" for name in ("direct", "fastest")),
    ]


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"cases: {', '.join(CASES)}")
    parser.add_argument("data", type=Path, help="a folder with news.csv and images/")
    parser.add_argument("cases", nargs="*", default=CASES, metavar="CASE")
    options = parser.parse_args(arguments)
    if unknown := set(options.cases) - set(CASES):
        parser.error(f"no such case: {', '.join(sorted(unknown))}")
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    lines = []
    for case in options.cases:
        if case != "binary":
            lines += (
                race_texts(options.data) if case == "minilm" else race_pictures(case, options.data)
            )
    if lines:
        header = ["model", "engine", "ms a row", "times corert's", "mean error", "worst error"]
        print(markdown(header, lines), end="\n\n")
    if "binary" in options.cases:
        header = ["convolution", "ms an image", "against direct float32", "against the default"]
        print(markdown(header, [race_binary(*layer) for layer in BINARY_LAYERS]), end="\n\n")
    print(machine_line(describe_machine(1)))
    return 0


if __name__ == "__main__":
    sys.exit(main())
