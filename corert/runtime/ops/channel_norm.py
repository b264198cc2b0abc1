"""Group, instance and local response normalisation."""

from math import prod

from corert.runtime.binder import Binder
from corert.runtime.operator import all_but_batch, first_input, operator
from corert.runtime.tensor import Tensor, channels_last


@operator("group_norm", all_but_batch)
def group_norm(
    b: Binder, x: Tensor, scale: Tensor, shift: Tensor, *, groups: int | None, epsilon: float
) -> Tensor:
    """Without `groups` each channel is one. Scale and shift are per channel, or per group."""
    batch, channels, space = *x.shape[:2], prod(x.shape[2:])
    groups = channels if groups is None else groups
    vectors = []
    for vector in scale, shift:
        if groups < 1 or channels % groups or vector.shape not in ((channels,), (groups,)):
            raise ValueError(
                f"{list(vector.shape)} does not fit {channels} channels in {groups} groups"
            )
        spread = b.reshape(vector, (vector.size, 1)).broadcast(
            (vector.size, channels // vector.size)
        )
        vectors.append(b.arrange(b.reshape(spread, (channels,))))
    last = channels > 1 and x.strides[1] == 1
    order = channels_last(x.rank) if last else tuple(range(x.rank))
    dense = b.arrange(x, order).permuted(order)
    block = b.reshape(dense, (batch, space, channels) if last else (batch, channels, space))
    result = b.step(
        "group_norm",
        [block, *vectors],
        block.shape,
        x.dtype,
        groups=groups,
        epsilon=epsilon,
        channels_last=last,
    )
    return b.reshape(result, dense.shape).unpermuted(order)


@operator("response_norm", first_input(lambda x, attributes: [1]))
def response_norm(b: Binder, x: Tensor, **attributes: float) -> Tensor:
    order = channels_last(x.rank)
    dense = b.arrange(x, order).permuted(order)
    pixels = b.rows(dense)
    result = b.step("response_norm", [pixels], pixels.shape, x.dtype, None, **attributes)
    return b.reshape(result, dense.shape).unpermuted(order)
