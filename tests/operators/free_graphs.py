"""Random graphs whose inputs have free lengths, and which compute with their own sizes."""

from math import prod

import numpy as np
from onnx import helper

from tests.operators.graphs import DoesNotApplyError, Grower, resized
from tests.operators.kit import Fed, i64

VOCABULARY = 40


def _derived(name):
    def method(self, other):
        number = getattr(int, name)(self, other)
        return Free(number, (name, self.origin, getattr(other, "origin", other)))

    return method


class Free(int):
    """A size that follows from a free one. It equals only those that are derived alike."""

    def __new__(cls, typical, origin):
        size = super().__new__(cls, typical)
        size.origin = origin
        return size

    def __eq__(self, other):
        return self.origin == getattr(other, "origin", None)

    def __hash__(self):
        return hash(self.origin)

    def __mod__(self, other):
        raise DoesNotApplyError

    __add__, __sub__, __mul__, __rmul__, __floordiv__ = map(
        _derived, ["__add__", "__sub__", "__mul__", "__rmul__", "__floordiv__"]
    )


LENGTH, WIDTH = Free(8, "length"), Free(8, "width")


class FreeGrower(Grower):
    """With `tokens`, the one input holds ids, and most moves leave the tokens apart."""

    def __init__(self, seed, tokens=False):
        super().__init__(seed)
        self.tokens = tokens

    def start(self):
        if self.tokens:
            ids = self.free_input(np.zeros((1, 8), np.int64), (LENGTH,))
            self.add((LENGTH, 16), "Gather", self.numbers(VOCABULARY, 16), ids)
            return
        shape = self.pick((LENGTH, 16), (4, LENGTH), (3, LENGTH, WIDTH), (32, LENGTH, 9))
        for _ in range(self.pick(1, 1, 2)):
            self.shapes[self.free_input(np.zeros((1, *shape), np.float32), shape)] = shape

    def free_input(self, array, shape):
        name = self.net.value(Fed(array))
        for size, declared in zip(shape, self.declared()[1:], strict=True):
            if isinstance(size, Free):
                declared.dim_param = size.origin
        return name

    def declared(self):
        return self.net.inputs[-1].type.tensor_type.shape.dim

    def feeds(self, rows, length):
        sizes = {"batch": rows, "length": length, "width": self.pick(3, 8, 13)}
        shape = [sizes.get(size.dim_param, size.dim_value) for size in self.declared()]
        return {
            name: self.random.integers(0, VOCABULARY, shape)
            if self.tokens
            else self.numbers(*shape)
            for name in self.net.feeds
        }

    def moves(self):
        own = [getattr(self, name) for name in vars(FreeGrower) if name.startswith("with_")]
        if not self.tokens:
            return super().moves() + own
        apart = [self.with_dense, self.with_activation, self.with_binary, self.with_attention]
        return own + apart * 3 + [self.with_first_token, self.with_layer_norm]

    def numbers(self, *shape, scale=1.0):
        if any(isinstance(size, Free) for size in shape):
            raise DoesNotApplyError
        return super().numbers(*shape, scale=scale)

    def size(self, x, axis):
        return self.net.add("Gather", self.net.add("Shape", x), i64(axis))

    def arithmetic(self, x, shape):
        """A whole number from a size. At small sizes it is mostly constant, or the size itself."""
        size = self.size(x, int(self.random.integers(len(shape) + 1)))
        op, number = self.pick("Div", "Min", "Max", "Mod"), self.pick(4, 8, 12, 100, 130)
        return self.net.add(op, size, i64(number))

    def with_dense(self, x, shape):
        self.dense(x, shape, self.pick(16, 16, 5))

    def with_slice(self, x, shape):
        axis = self.axis(shape)
        end, step = self.pick(1, 5, 12, 100, 9999), self.pick(1, 1, 2, 100)
        size = len(range(shape[axis])[:end:step])
        size = Free(size, (shape[axis], end, step)) if isinstance(shape[axis], Free) else size
        bounds = i64(0), i64(end), i64(axis + 1), i64(step)
        self.add(resized(shape, axis, size), "Slice", x, *bounds)

    def with_coarse_pool(self, x, shape):
        if len(shape) == 2:
            stride = self.pick(12, 100)
            new = shape[0], (shape[1] - 1) // stride + 1
            self.add(new, "AveragePool", x, kernel_shape=[1], strides=[stride])

    def with_size_as_a_number(self, x, shape):
        number = self.net.add("Cast", self.arithmetic(x, shape), to=1)
        self.add(shape, self.pick("Add", "Mul"), x, self.net.add("Cos", number))

    def with_computed_slice(self, x, shape):
        axis = self.axis(shape)
        end = self.net.add("Add", self.arithmetic(x, shape), i64(1))
        self.add(resized(shape, axis, Free(4, end)), "Slice", x, i64(0), end, i64(axis + 1))

    def with_computed_pad(self, x, shape):
        axis = self.axis(shape)
        after = self.net.add("Mod", self.arithmetic(x, shape), i64(4))
        pads = self.net.add("Concat", i64(0), after, axis=0)
        self.add(resized(shape, axis, Free(8, pads)), "Pad", x, pads, None, i64(axis + 1))

    def with_computed_reshape(self, x, shape):
        """Merges axes, perhaps with the rows, and parts them again."""
        last = self.size(x, len(shape))
        target = self.pick([i64(-1), last], [self.size(x, 0), i64(-1)], [last, i64(-1)])
        flat = self.net.add("Reshape", x, self.net.add("Concat", *target, axis=0))
        changed = self.net.add(self.pick("Tanh", "Softmax"), flat)
        self.add(shape, "Reshape", changed, self.net.add("Shape", x))

    def with_flattening(self, x, shape):
        self.add((prod(shape),), "Reshape", x, i64(0, -1))

    def with_positions(self, x, shape):
        axis = self.pick(0, 1, 1, 1)
        count = self.net.add("Squeeze", self.size(x, axis), i64(0))
        places = self.net.add("Range", np.array(0), count, np.array(1))
        coarse = self.net.add("Cast", self.net.add("Div", places, i64(self.pick(1, 4, 12))), to=1)
        along = i64(-1, *[1] * (len(shape) - axis))
        self.add(shape, "Add", x, self.net.add("Reshape", self.net.add("Cos", coarse), along))

    def with_filling(self, x, shape):
        ones = self.net.add("Expand", np.float32(0.5), self.net.add("Shape", x))
        self.add(shape, "Add", x, ones)

    def with_mean(self, x, shape):
        if len(shape) > 1:
            axis = self.axis(shape)
            self.add(shape[:axis] + shape[axis + 1 :], "ReduceMean", x, i64(axis + 1), keepdims=0)

    def with_choice(self, x, shape):
        def branch(op):
            name = f"{op}{len(self.net.nodes)}"
            result = helper.make_tensor_value_info(name, 1, None)
            return helper.make_graph([helper.make_node(op, [x], [name])], name, [], [result])

        large = self.net.add("Greater", self.arithmetic(x, shape), i64(self.pick(0, 11)))
        self.add(shape, "If", large, then_branch=branch("Neg"), else_branch=branch("Tanh"))

    def with_pole(self, x, shape):
        """NaN and infinities that arise inside the graph, in a few elements."""
        if self.chance(0.3):
            shifted = self.net.add("Add", x, np.float32(self.pick(2.5, 3.5)))
            self.add(shape, "Log", self.net.add(self.pick("Relu", "Identity"), shifted))
