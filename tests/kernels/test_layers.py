"""What the layers promise: PyTorch's results, in one pass or in pieces, whatever else is in the batch."""

import copy

import pytest
import torch
from torch import nn

from knowtrace.layers.basic import Dropout, Embedding, Linear
from knowtrace.layers.lstm import LSTM
from knowtrace.layers.state import State
from knowtrace.layers.xlstm import XLSTM

# Widths and heads that are not whole Vectors run on the plain twins.
LAYERS = {
    "lstm": (64, lambda: LSTM(64, 64)),
    "xlstm": (64, lambda: XLSTM(64, ["slstm", "mlstm"])),
    "plain-lstm": (24, lambda: LSTM(24, 24)),
    "plain-xlstm": (40, lambda: XLSTM(40, ["mlstm", "slstm"], heads=8, kernel=1)),
}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(params=LAYERS)
def layer_and_width(request, seeded):
    """With noise on every weight, since many start at zero."""
    width, build = LAYERS[request.param]
    layer = build()
    with torch.no_grad():
        for weight in layer.parameters():
            weight.add_(0.05 * torch.randn_like(weight))
    return layer, width


def in_pieces(layer, x, lengths):
    state = State(len(x), x.device)
    return torch.cat([layer(piece, state) for piece in x.split(lengths, 1)], 1)


def close(actual, expected, bound=1e-5):
    torch.testing.assert_close(actual, expected, rtol=0, atol=bound)


@torch.inference_mode()
def test_stepping_equals_long_runs_after_2000_steps(layer_and_width):
    layer, width = layer_and_width
    x = torch.randn(2, 2000, width)
    close(in_pieces(layer, x, 1), in_pieces(layer, x, 125))


@torch.no_grad()
def test_uneven_pieces_equal_one_pass(layer_and_width):
    layer, width = layer_and_width
    x = torch.randn(5, 128, width)
    close(in_pieces(layer, x, [2, 1, 17, 3, 64, 41]), in_pieces(layer, x, 128))


@torch.no_grad()
def test_a_row_ignores_its_batch_mates_and_its_future(layer_and_width):
    layer, width = layer_and_width
    x = 100 * torch.randn(7, 60, width)
    x[5, :40] /= 100
    close(in_pieces(layer, x, 60)[5:6, :40], in_pieces(layer, x[5:6, :40], 60))


@torch.no_grad()
def test_rows_drop_out_of_a_state_and_a_fork_is_left_alone(layer_and_width):
    layer, width = layer_and_width
    x, state = torch.randn(6, 30, width), State(6, torch.device("cpu"))
    layer(x[:, :10], state)
    fork, expected = state.fork(), in_pieces(layer, x, 30)[:, 10:]
    state.rows = 3
    close(layer(x[:3, 10:], state), expected[:3])
    close(layer(x[:, 10:], fork), expected)


def test_weights_scaled_50_fold_stay_finite(layer_and_width):
    layer, width = layer_and_width
    with torch.no_grad():
        for weight in layer.parameters():
            weight.mul_(50)
        assert in_pieces(layer, 50 * torch.randn(3, 1000, width), 125).isfinite().all()
    # Gradients through a chaotic recurrence grow with every step, so this run is short.
    in_pieces(layer, torch.randn(3, 20, width), 10).square().mean().backward()
    assert all(weight.grad.isfinite().all() for weight in layer.parameters())


def test_a_state_of_another_batch_is_refused(layer_and_width):
    layer, width = layer_and_width
    with pytest.raises(RuntimeError):
        layer(torch.randn(5, 4, width), State(3, torch.device("cpu")))


@pytest.mark.parametrize("name", ["lstm", "xlstm"])
def test_export_goes_through_the_twins(name):
    class Run(nn.Sequential):
        def forward(self, x):
            return in_pieces(self[0], x, 1)

    width, build = LAYERS[name]
    run, x = Run(build()), torch.randn(1, 2, width)
    close(torch.export.export(run, (torch.zeros_like(x),)).module()(x), run(x))


@pytest.mark.parametrize(("inputs", "width"), [(64, 64), (10, 32), (16, 7)])
def test_lstm_equals_pytorchs(inputs, width):
    theirs, ours = nn.LSTM(inputs, width, batch_first=True), LSTM(inputs, width)
    bias = theirs.bias_ih_l0 + theirs.bias_hh_l0
    ours.load_state_dict({"weight": theirs.weight_ih_l0.T, "recurrent": theirs.weight_hh_l0.T, "bias": bias})
    x, dy = torch.randn(6, 50, inputs), torch.randn(6, 50, width)
    actual, expected = in_pieces(ours, x, 50), theirs(x)[0]
    close(actual, expected)
    torch.autograd.backward([actual, expected], [dy, dy])
    close(ours.weight.grad, theirs.weight_ih_l0.grad.T, 1e-4)
    close(ours.recurrent.grad, theirs.weight_hh_l0.grad.T, 1e-4)
    close(ours.bias.grad, theirs.bias_ih_l0.grad, 1e-4)


@pytest.mark.parametrize("rows", [20, 2000], ids=["table projected", "events projected"])
def test_lstm_over_a_tables_rows_equals_looking_them_up(rows):
    table, layer = Embedding(rows, 32), LSTM(32, 32)
    ids, weights = torch.randint(rows, (6, 50, 2)), torch.rand(6, 50, 2).softmax(-1)
    actual = layer.over_rows(table, ids, weights, State(6, ids.device))
    expected = in_pieces(layer, table(ids, weights), 50)
    close(actual, expected)
    learned = [table.weight, *layer.parameters()]
    close(*(torch.autograd.grad(h.sum(), learned) for h in (actual, expected)), 1e-4)


def test_linear_equals_pytorchs():
    ours, theirs, x = Linear(32, 48), nn.Linear(32, 48), torch.randn(3, 40, 32)
    theirs.load_state_dict(copy.deepcopy(ours.state_dict()))
    close(ours(x), theirs(x))
    for layer in ours, theirs:
        layer(x).relu_().sum().backward()
    close(ours.weight.grad, theirs.weight.grad, 1e-4)


@pytest.mark.parametrize("bad", [-1, 5])
@pytest.mark.parametrize("weights", [None, torch.ones(1, 2)])
def test_embedding_refuses_an_id_outside_its_table(bad, weights):
    with pytest.raises((IndexError, RuntimeError)):
        Embedding(5, 16)(torch.tensor([[0, bad]]), weights)


@pytest.mark.parametrize("rate", [0.05, 0.5])
@pytest.mark.parametrize("shape", [(3200, 64), (333, 601)])
def test_dropout_drops_independently_at_its_rate(rate, shape):
    x = torch.ones(shape, requires_grad=True)
    y = Dropout(rate)(x)
    y.sum().backward()
    assert y.unique().tolist() == pytest.approx([0, 1 / (1 - rate)])
    assert torch.equal(x.grad, y)

    def standard(output):
        return ((output.flatten() == 0).double() - rate) / (rate * (1 - rate)) ** 0.5

    mask, noise = standard(y), 4.5 / x.numel() ** 0.5
    assert mask.mean().abs() < noise
    for other in standard(Dropout(rate)(x)), *(mask.roll(lag) for lag in (1, 2, 16, 64, 256, 65536)):
        assert (mask * other).mean().abs() < noise


def test_dropout_follows_the_seed_and_the_mode():
    x, dropout = torch.randn(50, 64), Dropout(0.3)
    torch.manual_seed(1)
    first = dropout(x)
    torch.manual_seed(1)
    assert torch.equal(dropout(x), first)
    assert torch.equal(dropout.eval()(x), x)
    assert not Dropout(1.0)(x).any()
