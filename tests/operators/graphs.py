"""Grows random graphs out of the patterns that the compiler rewrites, and their near misses.

Every value is float32 with its rows on axis 0. Operands are often older values, so that results
are used twice, are outputs, or share memory with something that is still needed.
"""

from contextlib import suppress
from math import prod

import numpy as np

from tests.operators.kit import Fed, Net, f32, i64

_MOST_ELEMENTS = 40_000


class DoesNotApplyError(Exception):
    """A move cannot go on from this value."""


class Grower:
    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.net = Net(20)
        self.shapes = {}
        """Of one row."""

    def grow(self):
        """Gives the model. Its inputs are `net.feeds`, with one row."""
        self.start()
        moves = self.moves()
        length = len(self.net.nodes) + self.random.integers(4, 24)
        while len(self.net.nodes) < length or self.shapes.keys() <= self.net.feeds.keys():
            names = [name for name, shape in self.shapes.items() if prod(shape) < _MOST_ELEMENTS]
            x = names[-1] if self.chance(0.75) else self.pick(*names)
            with suppress(DoesNotApplyError):
                self.pick(*moves)(x, self.shapes[x])
        computed = [name for name in self.shapes if name not in self.net.feeds]
        return self.net.model(*dict.fromkeys([computed[-1], *self.some(computed)]))

    def start(self):
        shape = self.pick((3, 8, 8), (8, 6, 9), (32, 8, 8), (5, 16), (12, 32), (24,), (4, 3, 4, 5))
        for _ in range(self.pick(1, 1, 2)):
            self.shapes[self.net.value(Fed(self.numbers(1, *shape)))] = shape

    def moves(self):
        moves = [getattr(self, name) for name in vars(Grower) if name.startswith("with_")]
        return (
            moves + [self.with_layer, self.with_layer, self.with_binary, self.with_activation] * 2
        )

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def some(self, choices):
        return [self.pick(*choices) for _ in range(self.pick(0, 1, 2))]

    def chance(self, share):
        return self.random.random() < share

    def numbers(self, *shape, scale=1.0):
        return np.asarray(self.random.standard_normal(shape) * scale, np.float32)

    def add(self, shape, op, *inputs, **attributes):
        name = self.net.add(op, *inputs, **attributes)
        self.shapes[name] = tuple(shape)
        return name

    def peer(self, x):
        return self.pick(*(name for name, shape in self.shapes.items() if shape == self.shapes[x]))

    def axis(self, shape):
        return int(self.random.integers(len(shape)))

    def dense(self, x, shape, width):
        weights = self.numbers(shape[-1], width, scale=shape[-1] ** -0.5)
        x = self.add((*shape[:-1], width), "MatMul", x, weights)
        return self.add(self.shapes[x], "Add", x, self.numbers(width)) if self.chance(0.6) else x

    def convolve(self, x, shape, channels, size, stride=1, groups=1):
        kernel = (shape[0] // groups, *[size] * (len(shape) - 1))
        weights = self.numbers(channels, *kernel, scale=prod(kernel) ** -0.5)
        return self.add(
            (channels, *((n - 1) // stride + 1 for n in shape[1:])),
            "Conv",
            x,
            weights,
            self.pick(None, self.numbers(channels)),
            pads=[size // 2] * (2 * len(shape) - 2),
            strides=[stride] * (len(shape) - 1),
            group=groups,
        )

    def layer(self, x, shape, same=False):
        if not 2 <= len(shape) <= 4 or self.chance(0.8 if len(shape) == 2 else 0.1):
            return self.dense(x, shape, shape[-1] if same else self.pick(1, 7, 16, 40))
        if self.chance(0.2):
            return self.convolve(x, shape, shape[0], 3, groups=shape[0])
        channels, stride = (shape[0], 1) if same else (self.pick(4, 6, 32), self.pick(1, 1, 2))
        return self.convolve(x, shape, channels, self.pick(1, 3), stride)

    def with_layer(self, x, shape):
        self.layer(x, shape, same=self.chance(0.5))

    def with_residual(self, x, shape):
        branch = self.layer(x, shape, same=True)
        skipped = self.peer(x)
        if self.chance(0.3):
            skipped = self.add(shape, "Mul", skipped, np.float32(0.5))
        self.with_activation(
            self.add(shape, "Add", *self.random.permutation([branch, skipped]).tolist()), shape
        )

    def with_activation(self, x, shape):
        ops = (
            "Relu Relu Relu Sigmoid Tanh LeakyRelu HardSwish HardSigmoid Gelu Elu Softplus Abs Neg"
        )
        self.add(shape, self.pick(*ops.split()), x)

    def with_spelled_activation(self, x, shape):
        kind, other = self.pick("clip", "swish", "gelu"), self.pick(x, x, x, self.peer(x))
        if kind == "clip":
            self.add(shape, "Clip", x, np.float32(self.pick(0, -1)), np.float32(self.pick(1, 6)))
        elif kind == "swish":
            self.add(shape, "Mul", other, self.add(shape, "Sigmoid", x))
        else:
            curve = self.add(shape, "Erf", self.add(shape, "Div", x, np.float32(2**0.5)))
            gated = self.add(shape, "Mul", other, self.add(shape, "Add", curve, np.float32(1)))
            self.add(shape, "Mul", gated, np.float32(0.5))

    def with_binary(self, x, shape):
        self.add(shape, self.pick("Add", "Add", "Sub", "Mul", "Max"), x, self.peer(x))

    def with_constant(self, x, shape):
        axis = self.axis(shape)
        along = (shape[axis], *[1] * (len(shape) - 1 - axis))
        constant = self.numbers(
            *self.pick((), along, along, (shape[0], *[1] * (len(shape) - 1)), shape)
        )
        op = self.pick("Add", "Sub", "Mul", "Div", "PRelu")
        if op == "Div":
            self.add(shape, op, x, np.abs(constant) + np.float32(0.5))
        else:
            self.add(
                shape, op, *((x, constant) if op == "PRelu" or self.chance(0.7) else (constant, x))
            )

    def with_norm(self, x, shape):
        vectors = [self.numbers(shape[0]) for _ in range(3)]
        if len(shape) > 1 and prod(shape[1:]) > 3 and self.chance(0.3):
            self.add(shape, "InstanceNormalization", x, *vectors[:2], epsilon=0.1)
        else:
            self.add(shape, "BatchNormalization", x, *vectors, np.abs(vectors[0]) + np.float32(1))

    def with_layer_norm(self, x, shape):
        if self.chance(0.4):
            self.add(shape, "LayerNormalization", x, self.numbers(shape[-1]), epsilon=0.1)
            return
        axes, thin = i64(self.pick(-1, -1, -1, 1)), self.net.add
        centered = self.add(shape, "Sub", x, thin("ReduceMean", x, axes))
        variance = thin("ReduceMean", self.add(shape, "Pow", centered, np.float32(2)), axes)
        spread = thin("Sqrt", thin("Add", variance, np.float32(0.1)))
        self.with_constant(self.add(shape, "Div", centered, spread), shape)

    def with_attention(self, x, shape):
        if len(shape) != 2:
            return
        tokens, heads, depth = shape[0], self.pick(1, 3), self.pick(4, 8)

        def split(*order):
            wide = self.dense(x, shape, heads * depth)
            apart = self.net.add("Reshape", wide, i64(0, 0, heads, depth))
            return self.net.add("Transpose", apart, perm=[0, *order])

        square = heads, tokens, tokens
        scores = self.add(square, "MatMul", split(2, 1, 3), split(2, 3, 1))
        scores = self.add(square, "Div", scores, np.float32(depth**0.5))
        if self.chance(0.5):
            scores = self.add(square, "Add", scores, self.numbers(*square[self.pick(0, 1, 2) :]))
        weights = self.add(square, "Softmax", scores, axis=self.pick(-1, -1, -1, 2))
        mixed = self.add((heads, tokens, depth), "MatMul", weights, split(2, 1, 3))
        merged = self.add((tokens, heads, depth), "Transpose", mixed, perm=[0, 2, 1, 3])
        self.add((tokens, heads * depth), "Reshape", merged, i64(0, 0, -1))

    def with_transpose(self, x, shape):
        order = self.random.permutation(len(shape))
        self.add([shape[axis] for axis in order], "Transpose", x, perm=[0, *(order + 1).tolist()])

    def with_reshape(self, x, shape):
        first = self.pick(*(n for n in range(1, 9) if prod(shape) % n == 0))
        new = self.pick(
            (prod(shape),), (first, prod(shape) // first), (shape[0], 1, prod(shape[1:]))
        )
        self.add(new, "Reshape", x, i64(self.pick(0, -1), *new))

    def with_slice(self, x, shape):
        axis = self.axis(shape)
        start, step = int(self.random.integers(shape[axis])), self.pick(1, 1, 2, -1)
        end = self.pick(start + 1, 9999) if step > 0 else -9999
        new = resized(shape, axis, len(range(shape[axis])[start:end:step]))
        self.add(new, "Slice", x, i64(start), i64(end), i64(axis + 1), i64(step))

    def with_first_token(self, x, shape):
        if len(shape) > 1:
            self.add(shape[1:], "Gather", x, np.array(self.pick(0, 0, -1)), axis=1)

    def with_concat(self, x, shape):
        axis = self.pick(0, self.axis(shape))
        parts = [x, *(self.peer(x) for _ in range(self.pick(1, 2)))]
        self.add(resized(shape, axis, shape[axis] * len(parts)), "Concat", *parts, axis=axis + 1)

    def with_branches(self, x, shape):
        if shape[0] % 2 or not 2 <= len(shape) <= 4:
            return
        half, size = resized(shape, 0, shape[0] // 2), self.pick(1, 3)
        parts = self.net.add("Split", x, axis=1, num_outputs=2, outputs=2)
        self.shapes.update(dict.fromkeys(parts, half))
        parts = [self.convolve(part, half, 4, self.pick(size, size, 1)) for part in parts]
        self.add(resized(shape, 0, 8), "Concat", *parts[:: self.pick(1, 1, -1)], axis=1)

    def with_pool(self, x, shape):
        if 2 <= len(shape) <= 4:
            count, new = len(shape) - 1, (shape[0], *((n + 1) // 2 for n in shape[1:]))
            window = {"kernel_shape": [3] * count, "strides": [2] * count, "pads": [1] * 2 * count}
            self.add(new, self.pick("MaxPool", "AveragePool"), x, **window)

    def with_enlargement(self, x, shape):
        if len(shape) == 3:
            new, weights = (
                (shape[0], 2 * shape[1], 2 * shape[2]),
                self.numbers(shape[0], shape[0], 2, 2),
            )
            if self.chance(0.5):
                self.add(
                    new, "Resize", x, None, f32(1, 1, 2, 2), mode=self.pick("nearest", "linear")
                )
            else:
                self.add(
                    new, "ConvTranspose", x, weights / np.float32(shape[0] ** 0.5), strides=[2, 2]
                )

    def with_pad(self, x, shape):
        axis, mode = self.axis(shape), self.pick("constant", "edge")
        new = resized(shape, axis, shape[axis] + 3)
        self.add(new, "Pad", x, i64(1, 2), None, i64(axis + 1), mode=mode)

    def with_statistic(self, x, shape):
        """Now and then over the rows, which must then not share a batch."""
        axes = i64(0 if self.chance(0.15) else self.axis(shape) + 1)
        statistic = self.net.add(self.pick("ReduceMean", "ReduceMax"), x, axes)
        self.add(shape, self.pick("Add", "Mul"), self.peer(x), statistic)

    def with_softmax(self, x, shape):
        axis = 0 if self.chance(0.15) else self.axis(shape) + 1
        self.add(shape, self.pick("Softmax", "LogSoftmax"), x, axis=axis)


def resized(shape, axis, size):
    return (*shape[:axis], size, *shape[axis + 1 :])
