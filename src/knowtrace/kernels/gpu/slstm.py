"""`plain_slstm` in Triton, with a program for each learner and head."""

from __future__ import annotations

from typing import Any

import torch
import triton.language as tl
from torch import Tensor

from knowtrace.kernels.gpu.parts import (
    WIDEST,
    Tile,
    get,
    kernel,
    launch_rows,
    program,
    put,
    softplus,
    squares,
    tanh,
    times,
)
from knowtrace.kernels.launch import Fused
from knowtrace.kernels.lstm import previous
from knowtrace.kernels.scan import writable


@kernel
def _forward(
    hs: Tile, trace: Tile, memory: Tile, masses: Tile, input_forget: Tile, value_output: Tile, weights: Tile,
    steps: Tile, H: tl.constexpr, W: tl.constexpr, PADDED: tl.constexpr,
) -> None:  # fmt: skip
    """`trace` [B, T, H, 5, W] receives the share written, 1 - f, z, o and the mean."""
    row, head, j = program() // H, program() % H, tl.arange(0, PADDED)
    h, mean = get(memory, 2 * row * H + head, j, W), get(memory, (2 * row + 1) * H + head, j, W)
    mass = get(masses, program(), j, W)
    for step in range(steps):
        at = (row * steps + step) * H + head
        i = get(input_forget, 2 * at, j, W) + times(h, weights, 4 * head, j, W)
        f = get(input_forget, 2 * at + 1, j, W) + times(h, weights, 4 * head + 1, j, W)
        z = tanh(get(value_output, 2 * at, j, W) + times(h, weights, 4 * head + 2, j, W))
        o = tl.sigmoid(get(value_output, 2 * at + 1, j, W) + times(h, weights, 4 * head + 3, j, W))
        faded = mass - softplus(-f)
        mass = tl.maximum(faded, i) + softplus(-tl.abs(i - faded))
        written = tl.sigmoid(i - faded)
        mean += written * (z - mean)
        h = o * mean
        put(hs, at, h, j, W)
        put(trace, 5 * at, written, j, W)
        put(trace, 5 * at + 1, tl.sigmoid(-f), j, W)
        put(trace, 5 * at + 2, z, j, W)
        put(trace, 5 * at + 3, o, j, W)
        put(trace, 5 * at + 4, mean, j, W)
    tl.debug_barrier()  # Every thread has read the state that this overwrites.
    put(memory, 2 * row * H + head, h, j, W)
    put(memory, (2 * row + 1) * H + head, mean, j, W)
    put(masses, program(), mass, j, W)


@kernel
def _backward(
    dinput_forget: Tile, dvalue_output: Tile, dhs: Tile, trace: Tile, weights: Tile,
    steps: Tile, H: tl.constexpr, W: tl.constexpr, PADDED: tl.constexpr,
) -> None:  # fmt: skip
    row, head, j = program() // H, program() % H, tl.arange(0, PADDED)
    dh = tl.zeros([PADDED], tl.float32)
    dmean, dmass = dh, dh
    for back in range(steps):
        at = ((row + 1) * steps - 1 - back) * H + head
        written, z = get(trace, 5 * at, j, W), get(trace, 5 * at + 2, j, W)
        o, mean = get(trace, 5 * at + 3, j, W), get(trace, 5 * at + 4, j, W)
        dh += get(dhs, at, j, W)
        dmean += dh * o
        di = written * (dmean * (z - mean) + dmass)
        dmass -= di
        df = dmass * get(trace, 5 * at + 1, j, W)
        dz, do = dmean * written * (1 - z * z), dh * mean * o * (1 - o)
        dmean *= 1 - written
        put(dinput_forget, 2 * at, di, j, W)
        put(dinput_forget, 2 * at + 1, df, j, W)
        put(dvalue_output, 2 * at, dz, j, W)
        put(dvalue_output, 2 * at + 1, do, j, W)
        dh = times(di, weights, 4 * head, j, W) + times(df, weights, 4 * head + 1, j, W)
        dh += times(dz, weights, 4 * head + 2, j, W) + times(do, weights, 4 * head + 3, j, W)


class Scan(Fused):
    """No gradient passes the state."""

    @staticmethod
    def fits(
        input_forget: Tensor, value_output: Tensor, recurrent: Tensor, memory: Tensor, mass: Tensor
    ) -> bool:
        (rows, steps, _), (_, heads, size, _) = input_forget.shape, recurrent.shape
        return (
            size <= WIDEST
            and input_forget.shape == value_output.shape == (rows, steps, 2 * heads * size)
            and recurrent.shape == (2, heads, size, 2 * size)
            and (memory.shape, mass.shape) == ((rows, 2 * heads * size), (rows, heads * size))
        )

    @staticmethod
    def forward(
        ctx: Any, input_forget: Tensor, value_output: Tensor, recurrent: Tensor, memory: Tensor, mass: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        (rows, steps, _), (_, heads, size, _) = input_forget.shape, recurrent.shape
        h, trace = (mass.new_empty(rows, steps, count * heads * size) for count in (1, 5))
        state, weights = (writable(memory), writable(mass)), squares(recurrent).transpose(0, 1)
        launch_rows(
            _forward, rows * heads, size, h, trace, *state, input_forget, value_output, weights, steps, heads
        )
        ctx.save_for_backward(h, trace, weights, memory)
        ctx.mark_non_differentiable(*state)
        return h, *state

    @staticmethod
    def backward(ctx: Any, dh: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
        h, trace, weights, memory = ctx.saved_tensors
        (rows, steps, width), heads, size = h.shape, len(weights), weights.shape[-1]
        dpairs = h.new_empty(2, rows, steps, 2 * width)
        launch_rows(_backward, rows * heads, size, *dpairs, dh, trace, weights.mT, steps, heads)
        before = previous(h, memory).view(-1, heads, size)
        drecurrent = torch.einsum("nhi,pnho->phio", before, dpairs.view(2, -1, heads, 2 * size))
        return *dpairs, drecurrent, None, None
