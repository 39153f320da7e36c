"""`plain_lstm` in Triton."""

from __future__ import annotations

from typing import Any

import triton.language as tl
from torch import Tensor

from knowtrace.kernels.gpu.parts import (
    WIDEST,
    Tile,
    get,
    helper,
    kernel,
    launch_rows,
    program,
    put,
    squares,
    tanh,
    times,
    weight_gradient,
)
from knowtrace.kernels.launch import Fused
from knowtrace.kernels.lstm import previous


@helper
def lstm_step(
    h: Tile, cell: Tile, trace: Tile, inputs: Tile, weights: Tile, at: Tile, j: Tile, W: tl.constexpr
) -> Tile:
    """The next h and cell. `trace` [B, T, 5, W] receives the gates and the cell before the step."""
    i = tl.sigmoid(get(inputs, 4 * at, j, W) + times(h, weights, 0, j, W))
    f = tl.sigmoid(get(inputs, 4 * at + 1, j, W) + times(h, weights, 1, j, W))
    z = tanh(get(inputs, 4 * at + 2, j, W) + times(h, weights, 2, j, W))
    o = tl.sigmoid(get(inputs, 4 * at + 3, j, W) + times(h, weights, 3, j, W))
    put(trace, 5 * at, i, j, W)
    put(trace, 5 * at + 1, f, j, W)
    put(trace, 5 * at + 2, z, j, W)
    put(trace, 5 * at + 3, o, j, W)
    put(trace, 5 * at + 4, cell, j, W)
    after = f * cell + i * z
    return o * tanh(after), after


@helper
def lstm_step_back(
    dh: Tile, dcell: Tile, dinputs: Tile, trace: Tile, weights: Tile, at: Tile, j: Tile, W: tl.constexpr
) -> Tile:
    """The gradients of the h and the cell before the step."""
    i, f, z = get(trace, 5 * at, j, W), get(trace, 5 * at + 1, j, W), get(trace, 5 * at + 2, j, W)
    o, before = get(trace, 5 * at + 3, j, W), get(trace, 5 * at + 4, j, W)
    squashed = tanh(f * before + i * z)
    dafter = dcell + dh * o * (1 - squashed * squashed)
    di, df = dafter * z * i * (1 - i), dafter * before * f * (1 - f)
    dz, do = dafter * i * (1 - z * z), dh * squashed * o * (1 - o)
    put(dinputs, 4 * at, di, j, W)
    put(dinputs, 4 * at + 1, df, j, W)
    put(dinputs, 4 * at + 2, dz, j, W)
    put(dinputs, 4 * at + 3, do, j, W)
    dbefore = times(di, weights, 0, j, W) + times(df, weights, 1, j, W)
    return dbefore + times(dz, weights, 2, j, W) + times(do, weights, 3, j, W), dafter * f


@kernel
def _forward(
    hs: Tile, trace: Tile, last: Tile, memory: Tile, inputs: Tile, weights: Tile,
    steps: Tile, W: tl.constexpr, PADDED: tl.constexpr,
) -> None:  # fmt: skip
    row, j = program(), tl.arange(0, PADDED)
    h, cell = get(memory, 2 * row, j, W), get(memory, 2 * row + 1, j, W)
    for step in range(steps):
        h, cell = lstm_step(h, cell, trace, inputs, weights, row * steps + step, j, W)
        put(hs, row * steps + step, h, j, W)
    put(last, 2 * row, h, j, W)
    put(last, 2 * row + 1, cell, j, W)


@kernel
def _backward(
    dinputs: Tile, dhs: Tile, trace: Tile, weights: Tile, steps: Tile, W: tl.constexpr, PADDED: tl.constexpr
) -> None:
    j = tl.arange(0, PADDED)
    dh, dcell = tl.zeros([PADDED], tl.float32), tl.zeros([PADDED], tl.float32)
    for back in range(steps):
        at = (program() + 1) * steps - 1 - back
        dh, dcell = lstm_step_back(dh + get(dhs, at, j, W), dcell, dinputs, trace, weights, at, j, W)


class Scan(Fused):
    """No gradient passes the memory."""

    @staticmethod
    def fits(inputs: Tensor, recurrent: Tensor, memory: Tensor) -> bool:
        width = len(recurrent)
        gates = inputs.shape[2] == recurrent.shape[1] == 4 * width
        return width <= WIDEST and gates and memory.shape == (len(inputs), 2 * width)

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, recurrent: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        (rows, steps, _), width, weights = inputs.shape, len(recurrent), squares(recurrent)
        h, trace = (inputs.new_empty(rows, steps, count * width) for count in (1, 5))
        last = memory.new_empty(memory.shape)
        launch_rows(_forward, rows, width, h, trace, last, memory, inputs, weights, steps)
        ctx.save_for_backward(h, trace, weights, memory)
        ctx.mark_non_differentiable(last)
        return h, last

    @staticmethod
    def backward(ctx: Any, dh: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        h, trace, weights, memory = ctx.saved_tensors
        rows, steps, width = h.shape
        dinputs = h.new_empty(rows, steps, 4 * width)
        launch_rows(_backward, rows, width, dinputs, dh, trace, weights.mT, steps)
        return dinputs, weight_gradient(previous(h, memory), dinputs), None
