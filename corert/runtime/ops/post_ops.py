"""Emits a layer with weights together with the elementwise work that was fused after it."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

from corert.runtime.binder import Binder
from corert.runtime.operator import Mixing, all_axes
from corert.runtime.ops.elementwise import ACTIVATIONS, binary, rectifies, unary
from corert.runtime.program import Shape
from corert.runtime.tensor import Tensor, dense_strides, is_per_channel

PostOp = tuple[str, float, float]
"""A function, alpha and beta. A binary one takes the layer's next extra input, times alpha."""

FIRST_EXTRA = 3
"""A layer's inputs are its data, weights and bias, and then the extras."""

_ONEDNN_KERNELS = ("convolution", "deconvolution", "dense")
_ONEDNN_NEEDS_FINITE = (*ACTIVATIONS.difference(["linear"]), "prelu", "max", "min")
_OWN_EPILOGUE_LACKS = ("abs", "elu", "mish", "softplus", "tanh")
OWN_ACTIVATIONS = ACTIVATIONS.difference(_OWN_EPILOGUE_LACKS)


def layer_mixes(axes: Callable[[Tensor], Collection[int]]) -> Mixing:
    def mixes(index: int, arguments: Sequence[Any], attributes: dict[str, Any]) -> Collection[int]:
        if index == 0:
            return axes(arguments[0])
        return all_axes(index, arguments, attributes) if index < FIRST_EXTRA else ()

    return mixes


@dataclass
class Layer:
    """What a kernel is about to compute. Its own view of the output has channels on axis 1."""

    kernel: str
    operands: tuple[Tensor, Tensor, Tensor | None]
    shape: Shape
    """Of the node's output."""
    order: Shape
    channel_axis: int
    kernel_shape: Shape
    kernel_order: Shape
    attributes: dict[str, Any]
    trailing: tuple[Tensor | None, ...] = ()
    """Operands that follow those of the post-ops."""
    dtype: Any = "float32"

    def kernel_view(self, x: Tensor) -> Tensor:
        return x.view(self.kernel_shape, dense_strides(self.kernel_shape, self.kernel_order))


def emit_layer(b: Binder, layer: Layer, post: Sequence[PostOp], extras: Sequence[Tensor]) -> Tensor:
    """Post-ops whose operands turn out not to fit the kernel run as steps of their own."""
    waiting, remaining = list(extras), list(post)
    fused: list[PostOp] = []
    operands: list[Tensor] = []
    output = None
    lacking: Sequence[str] = _OWN_EPILOGUE_LACKS
    if layer.kernel in _ONEDNN_KERNELS:
        lacking = () if b.expects_finite(layer.operands[0]) else _ONEDNN_NEEDS_FINITE
    while remaining and remaining[0][0] not in lacking:
        name, alpha, beta = remaining[0]
        if (name, alpha) == ("leaky_relu", 0):  # oneDNN would take it for ReLU, even at infinity.
            break
        if name not in ACTIVATIONS:
            extra = waiting[0]
            if extra.dtype != layer.dtype:
                break
            if extra.shape == layer.shape and name != "prelu":
                dense = b.arrange(extra, layer.order)
                others = [*layer.operands, *layer.trailing, *waiting[1:], *operands]
                if (
                    name == "add"
                    and output is None
                    and b.may_overwrite(dense)
                    and not any(
                        other and other.buffer.root is dense.buffer.root for other in others
                    )
                ):
                    name, output = "sum", dense
                elif alpha == 1:
                    operands.append(layer.kernel_view(dense))
                else:
                    break
            elif alpha == 1 and (vector := _channel_vector(b, extra, layer)):
                operands.append(vector)
            else:
                break
            waiting.pop(0)
        fused.append((name, alpha, beta))
        remaining.pop(0)

    sources = [*layer.operands, *operands, *layer.trailing]
    output = output or b.empty(layer.shape, layer.dtype, sources, layer.order)
    if output.size:
        b.emit(
            layer.kernel,
            [*layer.operands, layer.kernel_view(output), *operands, *layer.trailing],
            post=[name for name, _, _ in fused],
            alphas=[float(alpha) for _, alpha, _ in fused],
            betas=[float(beta) for _, _, beta in fused],
            pack=layer.operands[1].known and not output.known,
            **layer.attributes,
        )
    output.buffer.rectified = bool(fused) and rectifies(*fused[-1][:2])
    return apply_post_ops(b, output, remaining, waiting)


def apply_post_ops(
    b: Binder, x: Tensor, post: Sequence[PostOp], extras: Sequence[Tensor]
) -> Tensor:
    waiting = iter(extras)
    for name, alpha, beta in post:
        if name in ACTIVATIONS:
            x = unary(name, b, x, alpha=alpha, beta=beta)
        else:
            extra = next(waiting)
            x = binary(name, b, x, extra if alpha == 1 else unary("linear", b, extra, alpha=alpha))
    return x


def _channel_vector(b: Binder, extra: Tensor, layer: Layer) -> Tensor | None:
    """A value for each channel, or a single one, as the kernel takes it."""
    rank, channels = len(layer.shape), layer.shape[layer.channel_axis]
    if not is_per_channel(extra.shape, rank, layer.channel_axis, channels):
        return None
    vector = b.arrange(b.reshape(extra, (extra.size,)).broadcast((channels,)))
    shape = (1, channels) + (1,) * (len(layer.kernel_shape) - 2)
    return vector.view(shape, dense_strides(shape))
