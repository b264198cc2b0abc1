"""Einstein sums, as views, reductions and matrix products."""

from collections import Counter
from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from corert.runtime.binder import Binder
from corert.runtime.operator import operator
from corert.runtime.ops.elementwise import binary
from corert.runtime.ops.linear import matmul
from corert.runtime.ops.reduction import reduce
from corert.runtime.tensor import Tensor

Labels = list[str]


def _parse(equation: str, operands: Sequence[Tensor]) -> tuple[list[Labels], Labels]:
    """A label for each axis. Those of an ellipsis are numbered from its end."""
    left, arrow, right = equation.replace(" ", "").partition("->")

    def labels(term: str, spare: int) -> Labels:
        head, dots, tail = term.partition("...")
        if not all(letter.isalpha() for letter in head + tail):
            raise ValueError(f"{equation!r} is not an equation")
        return [*head, *(f".{n}" for n in range(spare if dots else 0, 0, -1)), *tail]

    pairs = list(zip(left.split(","), operands, strict=True))
    terms = [labels(term, x.rank - len(term) + 3) for term, x in pairs]
    counts = Counter(label for term in terms for label in term)
    single = sorted(label for label, count in counts.items() if count == 1 and label[0] != ".")
    output = labels(right if arrow else "".join(["...", *single]), sum(n[0] == "." for n in counts))
    if [*map(len, terms)] != [x.rank for x in operands] or len({*output} & {*counts}) < len(output):
        raise ValueError(
            f"{equation!r} does not fit the shapes {[list(x.shape) for x in operands]}"
        )
    return terms, output


def _mixes(index: int, arguments: Sequence[Any], attributes: dict[str, Any]) -> list[int]:
    terms, output = _parse(attributes["equation"], arguments)
    term = terms[index]
    return [axis for axis, label in enumerate(term) if label not in output or term.count(label) > 1]


@operator("einsum", _mixes)
def einsum(b: Binder, *operands: Tensor, equation: str) -> Tensor:
    terms, output = _parse(equation, operands)
    every = list(dict.fromkeys([*output, *(label for term in terms for label in term)]))
    # With one axis for each label, in one order, the operands broadcast against each other.
    aligned = [_aligned(x, term, every) for x, term in zip(operands, terms, strict=True)]
    shape = np.broadcast_shapes(*(x.shape for x in aligned))
    result, *others = aligned
    while others:
        right, *others = others
        summed = [
            axis
            for axis in range(len(output), len(every))
            if result.shape[axis] == right.shape[axis] != 1
            and all(x.shape[axis] == 1 for x in others)
        ]
        result = _contract(b, result, right, summed) if summed else binary("mul", b, result, right)
    rest = np.array([axis for axis in range(len(output), len(every)) if result.shape[axis] != 1])
    total = reduce(b, result, rest, kind="sum", keep=True, empty_is_none=True)
    return b.reshape(total, shape[: len(output)])


def _aligned(x: Tensor, term: Labels, every: Labels) -> Tensor:
    """A label that is repeated walks the diagonal."""
    shape, strides = [], []
    for label in every:
        axes = [axis for axis, each in enumerate(term) if each == label]
        sizes = {x.shape[axis] for axis in axes} or {1}
        if len(sizes) > 1:
            raise ValueError(f"the axes named {label} differ in size")
        shape.append(sizes.pop())
        strides.append(sum(x.strides[axis] for axis in axes) if axes else 1)
    return x.view(shape, strides)


def _contract(b: Binder, left: Tensor, right: Tensor, summed: list[int]) -> Tensor:
    kept = [axis for axis in range(left.rank) if axis not in summed]
    batch = [axis for axis in kept if left.shape[axis] == right.shape[axis]]
    rows, columns = (
        [axis for axis in kept if axis not in batch and x.shape[axis] != 1] for x in (left, right)
    )

    def matrices(x: Tensor, *groups: list[int]) -> Tensor:
        sizes = tuple(prod(x.shape[axis] for axis in group) for group in groups)
        return b.reshape(x.permuted([axis for group in groups for axis in group]), sizes)

    product = matmul(
        b, matrices(left, batch, rows, summed), matrices(right, batch, summed, columns)
    )
    sizes = [left.shape[axis] for axis in batch + rows] + [right.shape[axis] for axis in columns]
    order = batch + rows + columns + summed
    return b.reshape(product, (*sizes, *[1] * len(summed))).unpermuted(order)
