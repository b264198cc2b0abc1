"""Damages sound models in seeded ways."""

import random
from functools import cache

import numpy as np
import onnx
from onnx import AttributeProto, numpy_helper

from tests.operators import test_control_flow as control
from tests.operators import test_layers as layers
from tests.operators import test_long_tail as long_tail
from tests.operators import test_recurrent as recurrent
from tests.operators.graphs import Grower
from tests.operators.kit import Fed, f32, floats, i64, single

ODD_INTEGERS = [0, 0, 1, -1, 2, -2, 3, 5, -7, 100, 2**31 - 1, -(2**31), 2**40, 2**63 - 1, -(2**63)]
ODD_FLOATS = [0.0, -1.0, 1e-30, 1e30, np.inf, -np.inf, np.nan]
TYPES = [np.float32, np.float64, np.float16, np.int64, np.int32, np.uint8, np.bool_]


@cache
def sound_models():
    cases = [each.values for each in layers.ROWS_APART + layers.ROWS_MIXED]
    # The long tail's other ops take sizes, and NumPy would really fill a damaged one's gigabytes.
    cases += [(op, *long_tail.CASES[op]) for op in ("BitCast", "CumProd", "Det", "Unique")]
    mask, limits = Fed(floats(4, 1, 5, 7) > 0), (i64(3), f32(0.5), f32(0))
    cases += [
        (
            "Attention",
            [layers.QUERY, layers.KEY, layers.VALUE, mask],
            {"opset": 23, "is_causal": 1},
        ),
        ("NonMaxSuppression", [Fed(floats(2, 9, 4)), Fed(floats(2, 3, 9)), *limits], {}),
        ("Range", [Fed(0, None), np.array(5), np.array(1)], {}),
        ("Expand", [layers.TABLE, i64(2, 1, 1)], {}),
        ("ConstantOfShape", [Fed(i64(2, 3), None)], {}),
    ]
    models = [single(op, *inputs, **attributes) for op, inputs, attributes in cases]
    models += [
        recurrent.layer(op, lengths=[1, 2, 3, 4], direction="reverse") for op in recurrent.GATES
    ] * 2
    models += [
        (control.without_ranks(control.SQUEEZE_IF_ONE), {"x": floats(2, 1, 3)}),
        (control.without_ranks(control.DOUBLING), {"x": floats(3, 2), "trips": np.array(3)}),
    ] * 3
    return models + [(each.grow(), each.net.feeds) for each in map(Grower, range(40))]


def damaged(seed):
    """A model's bytes, and feeds that suited it before."""
    r = random.Random(seed)
    sound, feeds = r.choice(sound_models())
    model, feeds = onnx.ModelProto.FromString(sound.SerializeToString()), dict(feeds)
    if r.random() < 0.2:
        return _damaged_bytes(r, model.SerializeToString()), feeds
    for _ in range(r.choice([1, 1, 2])):
        r.choice([_attribute, _attribute, _constant, _constant, _input, _input, _wiring])(
            r, model, feeds
        )
    return model.SerializeToString(), feeds


def _damaged_bytes(r, data):
    data = bytearray(data)
    for _ in range(r.randint(1, 3)):
        # Weights fill the middle of a file, and its structure lies at the ends.
        at = r.choice([1, -1]) * r.randrange(min(len(data), 200))
        data[at] = r.choice([r.randrange(256), data[at] ^ 1 << r.randrange(8)])
    return bytes(data[: r.randrange(len(data))] if r.random() < 0.1 else data)


def _attribute(r, model, feeds):
    node = r.choice(model.graph.node)
    schema = onnx.defs.get_schema(node.op_type)
    if not schema.attributes:
        return
    name = r.choice(sorted(schema.attributes))
    attribute = next((each for each in node.attribute if each.name == name), None)
    attribute = attribute or node.attribute.add(name=name, type=int(schema.attributes[name].type))
    attribute.i, attribute.f = r.choice(ODD_INTEGERS), r.choice(ODD_FLOATS)
    attribute.s = r.choice([b"", b"SAME_UPPER", b"cubic", b"max", b"bidirectional", b"ii,...->j"])
    if attribute.ints and r.random() < 0.7:
        attribute.ints[r.randrange(len(attribute.ints))] = attribute.i
    else:
        attribute.ints[:] = r.choices(ODD_INTEGERS, k=r.randrange(5))
    if r.random() < 0.05:
        attribute.type = r.choice(AttributeProto.AttributeType.values())


def _changed(r, array):
    if array.dtype.hasobject:
        return array.ravel()
    how, shape = r.random(), list(array.shape)
    if how < 0.4 and array.size and array.dtype in (np.int64, np.float32):
        array = array.copy()
        odd = ODD_INTEGERS if array.dtype == np.int64 else ODD_FLOATS
        array.flat[r.randrange(array.size)] = r.choice(odd)
        return array
    if how < 0.55:
        with np.errstate(all="ignore"):
            return array.astype(r.choice(TYPES))
    at = r.randrange(len(shape) + 1)
    shape[at : at + r.choice([0, 1, 1, 1, 9])] = r.choice([[], [0], [1], [2], [3]])
    return np.resize(array, shape)


def _constant(r, model, feeds):
    if model.graph.initializer:
        tensor = r.choice(model.graph.initializer)
        tensor.CopyFrom(
            numpy_helper.from_array(_changed(r, numpy_helper.to_array(tensor)), tensor.name)
        )


def _input(r, model, feeds):
    value = r.choice(model.graph.input)
    array = feeds[value.name] = _changed(r, feeds[value.name])
    shape = r.choice([None, array.shape, ["batch", *array.shape[1:]][: array.ndim]])
    element = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
    value.CopyFrom(onnx.helper.make_tensor_value_info(value.name, element, shape))


def _wiring(r, model, feeds):
    node = r.choice(model.graph.node)
    names = [
        "",
        "nowhere",
        *(name for each in model.graph.node for name in (*each.input, *each.output)),
    ]
    edges, at = r.choice([node.input, node.input, node.output]), r.randrange(3)
    edges[at : at + r.randrange(2)] = r.choices(names, k=r.randrange(2))
    if r.random() < 0.3:
        model.opset_import[0].version = r.choice([0, 6, 7, 11, 13, 18, 999, 2**62])
