"""Builds small ONNX models, and holds corert's results against ONNX Runtime's."""

from collections import Counter

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from corert import backend


def floats(*shape, seed=0, scale=1.0):
    return (np.random.default_rng([seed, *shape]).standard_normal(shape) * scale).astype(np.float32)


def integers(low, high, *shape):
    return np.random.default_rng(shape).integers(low, high, shape)


def f32(*values):
    return np.array(values, np.float32)


def i64(*values):
    return np.array(values, np.int64)


class Fed:
    """An input of the model. Any other array is a constant. `batch` is its free axis, if any."""

    def __init__(self, array, batch=0):
        self.array, self.batch = np.asarray(array), batch


def rows(*shape, **options):
    return Fed(floats(*shape, **options))


class Net:
    def __init__(self, opset=21):
        self.opset, self.nodes, self.constants, self.inputs, self.feeds = opset, [], [], [], {}

    def value(self, given):
        if given is None or isinstance(given, str):
            return given or ""
        name = f"v{len(self.constants) + len(self.inputs)}"
        if not isinstance(given, Fed):
            self.constants.append(numpy_helper.from_array(np.asarray(given), name))
            return name
        array = self.feeds[name] = given.array
        shape = ["batch" if axis == given.batch else n for axis, n in enumerate(array.shape)]
        element = helper.np_dtype_to_tensor_dtype(array.dtype)
        self.inputs.append(helper.make_tensor_value_info(name, element, shape))
        return name

    def add(self, op, *inputs, outputs=1, **attributes):
        names = [f"n{len(self.nodes)}_{index}" for index in range(outputs)]
        self.nodes.append(helper.make_node(op, list(map(self.value, inputs)), names, **attributes))
        return names[0] if outputs == 1 else names

    def model(self, *outputs):
        declared = list(map(helper.make_empty_tensor_value_info, outputs or self.nodes[-1].output))
        graph = helper.make_graph(self.nodes, "net", self.inputs, declared, self.constants)
        opsets = [helper.make_opsetid("", self.opset)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
        inferred = onnx.shape_inference.infer_shapes(model).graph
        types = {each.name: each.type for each in (*inferred.output, *inferred.value_info)}
        for output in model.graph.output:
            output.type.tensor_type.elem_type = types[output.name].tensor_type.elem_type or 1
        return model


def single(op, *inputs, opset=21, **attributes):
    """A model of one node, and its feeds."""
    net = Net(opset)
    net.add(op, *inputs, **attributes)
    return net.model(), net.feeds


def parse(text, opset=21):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}]> {text}')


def reference(model):
    """ONNX Runtime, with none of its own rewrites."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return lambda feeds: session.run(None, feeds)


def assert_same(actual, expected, tolerance=2e-5):
    """Each element within `tolerance` of the tensor's largest."""
    for got, wanted in zip(actual, expected, strict=True):
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
        if wanted.dtype.kind == "f":
            size = float(np.abs(wanted[np.isfinite(wanted)]).max(initial=0.01))
            np.testing.assert_allclose(got, wanted, rtol=0, atol=tolerance * size)
        else:
            np.testing.assert_array_equal(got, wanted)


def channels_last(array):
    return np.moveaxis(np.moveaxis(array, 1, -1).copy(), -1, 1) if array.ndim > 2 else array


def check(model, feeds, *, tolerance=2e-5, threads=1, expected=None):
    """Optimised and not, in both layouts. Gives the optimised model."""
    expected = expected or reference(model)(feeds)
    for optimise in False, True:
        compiled = backend.prepare(model, optimise=optimise, threads=threads).model
        for given in feeds, {name: channels_last(array) for name, array in feeds.items()}:
            assert_same(compiled.run(given).values(), expected, tolerance)
    return compiled


def check_rows(model, feeds, compiled, tolerance=2e-5):
    """Each row of `run_rows` is what ONNX Runtime gives for that row alone."""
    run, results = reference(model), compiled.run_rows(feeds)
    for row in range(len(next(iter(feeds.values())))):
        alone = run({name: array[row : row + 1] for name, array in feeds.items()})
        mine = [each[row].reshape(x.shape) for each, x in zip(results.values(), alone, strict=True)]
        assert_same(mine, alone, tolerance)


def batches_rows(compiled):
    return compiled.program.rows.obstacle is None


def ops_of(compiled):
    return [node.op for node in compiled.program.graph.nodes]


def compare_all(compare, seeds):
    seen = Counter()
    for seed in seeds:
        try:
            seen.update(compare(seed))
        except Exception as error:
            error.add_note(f"The graph's seed is {seed}.")
            raise
    return seen
