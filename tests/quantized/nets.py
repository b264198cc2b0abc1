"""Quantised graphs whose scales are powers of two, so that every float32 step in them is exact."""

import numpy as np

from corert import backend
from corert.runtime.profile import recorded_run
from tests.operators.kit import Fed, Net, reference

ZERO = np.uint8(0)


def levels(dtype, *shape, seed=0, low=None, high=None):
    limits = np.iinfo(dtype)
    bounds = limits.min if low is None else low, limits.max if high is None else high
    return np.random.default_rng([seed, *shape]).integers(*bounds, shape, dtype, endpoint=True)


class Quantized(Net):
    def real(self, given, scale=1.0, zero=ZERO, **attributes):
        return self.add("DequantizeLinear", given, np.float32(scale), zero, **attributes)

    def level(self, x, scale, zero=ZERO, **attributes):
        return self.add("QuantizeLinear", x, np.float32(scale), zero, **attributes)

    def rounded(self, x, *grid, **attributes):
        return self.real(self.level(x, *grid, **attributes), *grid, **attributes)

    def fed(self, *shape, dtype=np.uint8, zero=0, seed=0):
        return self.real(Fed(levels(dtype, *shape, seed=seed)), 1, dtype(zero))

    def weights(self, *shape, size=127):
        """With a scale for each output channel."""
        scales = 2.0 ** -(np.arange(shape[0]) % 3 + 6)
        values = levels(np.int8, *shape, low=-size, high=size)
        return self.real(values, scales, np.zeros(shape[0], np.int8), axis=0)


def exact_steps(net, *outputs, threads=1):
    """The steps' names, once the results equal ONNX Runtime's in every bit. Copies are left out."""
    model = net.model(*outputs)
    expected = reference(model)(net.feeds)
    compiled = backend.prepare(model, threads=threads).model
    for got, wanted in zip(compiled.run(net.feeds).values(), expected, strict=True):
        assert len(np.unique(wanted)) > 2
        np.testing.assert_array_equal(got, wanted, strict=True)
    return steps_of(compiled, net.feeds)


def steps_of(compiled, feeds):
    names = [step.op for step, _ in recorded_run(compiled, feeds)]
    return [name for name in names if name not in ("copy", "reorder", "int8_input")]
