import numpy as np
from onnx import helper, numpy_helper


def one_node(folder, op_type, x, output_type, opset, **attributes):
    """The path of a model from any number of rows of `x` to `y`, and to a classifier's `z`."""

    def value(name, dtype, shape=None):
        code = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        return helper.make_tensor_value_info(name, code, shape)

    outputs = [value("y", output_type)]
    if op_type.endswith("Classifier"):
        outputs.append(value("z", np.float32))
    attributes = {
        name: numpy_helper.from_array(given) if isinstance(given, np.ndarray) else given
        for name, given in attributes.items()
    }
    node = helper.make_node(
        op_type, ["x"], [o.name for o in outputs], domain="ai.onnx.ml", **attributes
    )
    graph = helper.make_graph(
        [node], op_type, [value("x", x.dtype, ["rows", *x.shape[1:]])], outputs
    )
    opsets = [helper.make_opsetid("", 18), helper.make_opsetid("ai.onnx.ml", opset)]
    path = folder / "model.onnx"
    path.write_bytes(
        helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()
    )
    return path
