"""Each kernel against its plain twin run in float64: outputs, the state left, and gradients."""

import math

import pytest
import torch

from knowtrace.kernels import (
    conv,
    dense,
    dimkt,
    embedding,
    gating,
    gru,
    iekt,
    lstm,
    mlstm,
    norm,
    running_mean,
    slstm,
)

# Rows and steps on both sides of the tiles' and Vectors' edges. The last is split between threads.
RUNS = [(1, 1), (2, 2), (3, 16), (5, 17), (9, 47), (21, 100)]
SHORT_RUNS = [(1, 1), (3, 2), (5, 17), (26, 60)]


def learned(*shape, scale=1.0, shift=0.0):
    return (scale * torch.randn(shape) + shift).requires_grad_()


@pytest.mark.parametrize("rows", [16, 67, 2050])
@pytest.mark.parametrize("biased", [True, False])
@pytest.mark.parametrize("shape", [(16, 16), (64, 112), (48, 96), (64, 1), (384, 4), (3, 32, 64), (32, 4, 4)])
def test_linear(check, rows, biased, shape):
    blocks = math.prod(shape[:-2])
    bias = learned(blocks * shape[-1]) if biased else None
    check(dense.linear, dense.plain_linear, learned(rows, blocks * shape[-2]), learned(*shape), bias)


def test_linear_takes_strided_tensors_and_a_constant_input(check):
    x, weight, bias = torch.randn(32, 5, 9).permute(2, 1, 0), learned(48, 32).T, learned(96)[::2]
    check(dense.linear, dense.plain_linear, x, weight, bias)


@pytest.mark.parametrize("shape", [(10, 16), (2, 12, 24), (5, 3, 3)])
def test_linear_leaves_other_shapes_to_the_twin(check, shape):
    x = learned(40, math.prod(shape[:-1]))
    check(dense.linear, dense.plain_linear, x, learned(*shape), None, fused=False)


@pytest.mark.parametrize("width", [1, 16, 70, 263])
@pytest.mark.parametrize("bag", [None, 1, 3])
def test_embedding(check, width, bag):
    ids = torch.randint(11, (30, 40, bag or 1)).transpose(0, 1)
    weights = (torch.rand(ids.shape) - 0.3).relu() if bag else None
    check(embedding.embedding, embedding.plain_embedding, learned(12, width), ids, weights)


@pytest.mark.parametrize(("rows", "steps"), RUNS)
@pytest.mark.parametrize("width", [16, 48, 64])
def test_lstm(check, rows, steps, width):
    inputs, recurrent = learned(rows, steps, 4 * width, scale=2), learned(width, 4 * width, scale=0.2)
    check(lstm.lstm, lstm.plain_lstm, inputs, recurrent, torch.randn(rows, 2 * width))


@pytest.mark.parametrize(("rows", "steps"), RUNS)
@pytest.mark.parametrize(("heads", "size"), [(1, 16), (2, 32), (3, 48)])
def test_slstm(check, rows, steps, heads, size):
    width = heads * size
    pairs = [learned(rows, steps, 2 * width, scale=3) for _ in range(2)]
    mass = torch.randn(rows, width)
    mass[1::2] = slstm.NO_MASS
    recurrent = learned(2, heads, size, 2 * size, scale=0.2)
    check(slstm.slstm, slstm.plain_slstm, *pairs, recurrent, torch.randn(rows, 2 * width), mass)


@pytest.mark.parametrize(("rows", "steps"), RUNS)
@pytest.mark.parametrize(("heads", "size"), [(1, 16), (2, 64), (3, 48)])
@pytest.mark.parametrize("shift", [-2.0, 3.0], ids=["forgetful", "retentive"])
def test_mlstm(check, rows, steps, heads, size, shift):
    projections = [learned(rows, steps, heads * size, scale=0.7) for _ in range(3)]
    state = torch.randn(rows, heads, size + 1, size) / size**0.5, torch.randn(rows, heads)
    gates = learned(rows, steps, 2 * heads, shift=shift)
    # Dividing by a sum of signed terms costs float32 a digit.
    check(mlstm.mlstm, mlstm.plain_mlstm, *projections, gates, *state, tolerance=1e-4)


@pytest.mark.parametrize(("rows", "steps"), RUNS)
@pytest.mark.parametrize(("taps", "width"), [(2, 16), (4, 128), (7, 48)])
def test_conv(check, rows, steps, taps, width):
    arguments = learned(rows, steps, width), learned(taps, width), learned(width)
    check(conv.conv_silu, conv.plain_conv_silu, *arguments, torch.randn(rows, taps - 1, width))


@pytest.mark.parametrize(("rows", "steps"), RUNS)
@pytest.mark.parametrize(("groups", "width"), [(1, 16), (2, 128), (3, 144)])
def test_norm(check, rows, steps, groups, width):
    check(norm.norm, norm.plain_norm, learned(rows, steps, width, shift=5), learned(width), groups)


@pytest.mark.parametrize("shape", [(9, 47, 16), (21, 100, 128)])
@pytest.mark.parametrize("skips", [True, False])
def test_gated(check, shape, skips):
    skip = (learned(shape[-1]), learned(*shape)) if skips else ()
    check(gating.gated, gating.plain_gated, learned(*shape, scale=4), learned(*shape), *skip)


def test_gates_saturate_and_pass_nan_on():
    inputs = torch.tensor(
        [-torch.inf, -1e30, -200, -61, -59, -20, -1e-4, 0, 1e-4, 20, 59, 61, 200, 1e30, torch.inf, torch.nan]
    )
    arguments = inputs.repeat(4).view(1, 1, 64), torch.zeros(16, 64), torch.ones(1, 32)
    torch.testing.assert_close(lstm.lstm(*arguments), lstm.plain_lstm(*arguments), equal_nan=True)


@pytest.mark.parametrize(("rows", "steps"), SHORT_RUNS[1:])  # one step's output has no gradient
@pytest.mark.parametrize("width", [16, 48])
def test_running_mean(check, rows, steps, width):
    arguments = (
        learned(rows, steps, width),
        torch.rand(rows, steps).requires_grad_(),
        torch.randn(rows, width),
    )
    check(running_mean.running_mean, running_mean.plain_running_mean, *arguments)


@pytest.mark.parametrize(("rows", "steps"), SHORT_RUNS)
@pytest.mark.parametrize("width", [16, 48])
def test_gru(check, rows, steps, width):
    inputs, recurrent = learned(rows, steps, 3 * width, scale=2), learned(width + 1, 3 * width, scale=0.2)
    check(gru.gru, gru.plain_gru, inputs, recurrent, torch.randn(rows, width))


@pytest.mark.parametrize(("rows", "steps"), SHORT_RUNS)
@pytest.mark.parametrize(("width", "dropped"), [(16, True), (48, True), (64, False)])
def test_dimkt(check, rows, steps, width, dropped):
    inputs = [learned(rows, steps, count * width, scale=2) for count in (3, 2)]
    weights = [learned(count * width, width, scale=0.2).T for count in (3, 2)]
    kept = 2.0 * torch.randint(2, (rows, steps, width)) if dropped else None
    check(dimkt.dimkt, dimkt.plain_dimkt, *inputs, *weights, kept, learned(rows, width))


@pytest.mark.parametrize(("rows", "steps"), SHORT_RUNS)
@pytest.mark.parametrize(("d", "n"), [(16, 16), (32, 5)])
@pytest.mark.parametrize("drawn", [True, False])
def test_iekt(launches, rows, steps, d, n, drawn):
    shapes = (
        (3 * d + 1, 3 * d), (3 * d + 1, n), (3 * d, 5 * d), (n, 5 * d), (5 * d + 1,), (4, 3 * d + 1, 12 * d),
        (12 * d + 1, n), (n, 2 * d), (4 * d + 1, 3 * d), (d + 1, 3 * d),
    )  # fmt: skip
    weights = [0.15 * torch.randn(shape) for shape in shapes]
    weights[4] -= weights[4].mean()  # so that guesses go both ways
    v, h, correct = torch.randn(rows, steps, 2 * d), torch.randn(rows, d), torch.randint(2, (rows, steps))
    noise = torch.randn(rows, steps, 2, n)

    def run(function, dtype, part=slice(None)):
        cast = [weight.to(dtype) for weight in weights]
        given = v[part].to(dtype), correct[part], noise[part].to(dtype) if drawn else None, h[part].to(dtype)
        return function(iekt.Reading(*cast[:5]), iekt.Updating(*cast[5:]), *given)

    states, choices = run(iekt.iekt, torch.float32)
    assert launches
    exact_states, exact_choices = run(iekt.plain_iekt, torch.float64)
    assert torch.equal(choices, exact_choices)
    assert rows < 5 or 0 < choices[..., iekt.GUESS].float().mean() < 1
    torch.testing.assert_close(states.double(), exact_states, rtol=0, atol=1e-5)
    assert torch.equal(run(iekt.iekt, torch.float32, slice(-1, None))[0], states[-1:])
