import numpy as np
import pytest

from corert import InputError, backend
from tests.operators.kit import (
    Fed,
    Net,
    assert_same,
    batches_rows,
    check,
    check_rows,
    floats,
    reference,
    single,
)

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
STEPS, DEPTH = 6, 5


def weights(op, directions, width):
    rows = GATES[op] * width
    shapes = (directions, rows, DEPTH), (directions, rows, width), (directions, 2 * rows)
    return [floats(*shape, seed=index, scale=width**-0.5) for index, shape in enumerate(shapes)]


def layer(op, batch=4, width=19, steps=STEPS, lengths=None, fed=False, **attributes):
    directions = 1 + (attributes.get("direction") == "bidirectional")
    states = [Fed(floats(directions, batch, width, seed=n), 1) for n in range(1 + (op == "LSTM"))]
    return single(
        op,
        Fed(floats(steps, batch, DEPTH), 1),
        *(Fed(each, None) if fed else each for each in weights(op, directions, width)),
        lengths and Fed(np.array(lengths, np.int32)),
        *states,
        *[floats(directions, 3 * width)] * attributes.pop("peepholes", 0),
        hidden_size=width,
        outputs=1 + len(states),
        **attributes,
    )


@pytest.mark.parametrize("op", GATES)
@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize("lengths", [None, [6, 1, 0, 4]])
def test_directions_and_lengths(op, direction, lengths):
    check(*layer(op, lengths=lengths, direction=direction))


@pytest.mark.parametrize(
    ("op", "options"),
    [
        ("LSTM", {"steps": 1, "batch": 1}),
        ("LSTM", {"peepholes": 1, "direction": "bidirectional"}),
        ("LSTM", {"batch": 1, "width": 70}),
        ("GRU", {"batch": 1, "width": 150}),
        ("LSTM", {"input_forget": 1}),
        ("LSTM", {"clip": 0.5}),
        ("LSTM", {"fed": True}),
        (
            "LSTM",
            {"activations": ["HardSigmoid", "Softsign", "ScaledTanh"]}
            | {"activation_alpha": [0.3, 1.5], "activation_beta": [0.4, 0.7]},
        ),
        ("GRU", {"linear_before_reset": 1, "direction": "bidirectional"}),
        ("GRU", {"clip": 0.5, "activations": ["Sigmoid", "Softplus"]}),
        ("RNN", {"activations": ["Relu"]}),
        ("RNN", {"activations": ["Elu"], "activation_alpha": [0.5]}),
    ],
)
def test_options(op, options):
    check(*layer(op, **options))


@pytest.mark.parametrize("op", GATES)
@pytest.mark.parametrize("threads", [1, 2])
def test_many_rows_of_a_wide_layer(op, threads):
    lengths = [1 + row % STEPS for row in range(101)]
    check(*layer(op, 101, 70, lengths=lengths, direction="bidirectional"), threads=threads)


def test_batch_first_layout_equals_the_transposed_layer():
    x, given = floats(4, STEPS, DEPTH), weights("GRU", 1, 7)
    every, last = backend.run_model(
        *single("GRU", Fed(x), *given, hidden_size=7, layout=1, outputs=2)
    )
    model, feeds = single("GRU", Fed(x.swapaxes(0, 1).copy(), 1), *given, hidden_size=7, outputs=2)
    assert_same([every.transpose(1, 2, 0, 3), last.swapaxes(0, 1)], reference(model)(feeds))


@pytest.mark.parametrize("op", GATES)
def test_rows_with_their_own_lengths_share_a_batch(op):
    net = Net()
    x = net.add("Transpose", Fed(floats(5, STEPS, DEPTH)), perm=[1, 0, 2])
    lengths = Fed(np.array([2, 6, 1, 3, 6], np.int32))
    every = net.add(op, x, *weights(op, 2, 8), lengths, hidden_size=8, direction="bidirectional")
    net.add("Transpose", every, perm=[2, 0, 1, 3])
    compiled = check(net.model(), net.feeds)
    check_rows(net.model(), net.feeds, compiled)
    assert batches_rows(compiled)


@pytest.mark.parametrize("length", [-1, STEPS + 1])
def test_a_length_outside_the_sequence_is_bad_input(length):
    with pytest.raises(InputError, match=f"length {length}"):
        backend.run_model(*layer("LSTM", lengths=[1, 2, 3, length]))
