"""Small ONNX models written as text, and ONNX Runtime as the judge of what they give."""

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper, parser

import corert
from corert.runtime.profile import recorded_run

PROMISED_ERROR = 1e-4


def noise(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def save(folder, text, opset=17, **constants):
    """`text` is a graph in ONNX's syntax, without its name. Numbers become float32 or int64."""
    model = parser.parse_model(f'<ir_version: 9, opset_import: ["": {opset}, "own": 1]> g {text}')
    for name, value in constants.items():
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        model.graph.initializer.append(numpy_helper.from_array(array, name))
    path = folder / "model.onnx"
    onnx.save(model, path)
    return path


def judge(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(path, options)
    names = [output.name for output in session.get_outputs()]
    return lambda feeds: dict(zip(names, session.run(None, feeds), strict=True))


def assert_close(got, expected):
    assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
    assert np.linalg.norm(got - expected) <= PROMISED_ERROR * np.linalg.norm(expected)


def checked_steps(path, feeds, **options):
    """The steps that ran, once their outputs were found to be ONNX Runtime's."""
    model = corert.compile(path, **options)
    outputs = model.run(feeds)
    for name, expected in judge(path)(feeds).items():
        assert_close(outputs[name], expected)
    return [info for info, _ in recorded_run(model, feeds)]


def work(path, feeds, **options):
    """The names of the checked steps, with every layer called `layer` and no moves of memory."""
    names = [step.op.split("+") for step in checked_steps(path, feeds, **options)]
    layers = ("convolution", "winograd", "dense", "gemm", "sparse")
    return [
        "+".join(["layer" if first in layers else first, *rest])
        for first, *rest in names
        if first not in ("reorder", "copy")
    ]


def assert_rows_as_alone(path, feeds, **options):
    model, alone = corert.compile(path, **options), judge(path)
    outputs = model.run_rows(feeds)
    for row in range(len(next(iter(feeds.values())))):
        for name, expected in alone({n: x[row : row + 1] for n, x in feeds.items()}).items():
            assert_close(outputs[name][row], expected[0])
    return model
