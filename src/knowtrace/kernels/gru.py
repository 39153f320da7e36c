"""The GRU's loop over time."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from knowtrace.kernels.dense import weight_gradient
from knowtrace.kernels.launch import Fused, Job, Kernel, fusable, helper, share
from knowtrace.kernels.lstm import previous, split_rows
from knowtrace.kernels.matmul import TILE_ROWS, matmul
from knowtrace.kernels.simd import LANES, Grid, sigmoid, tanh
from knowtrace.kernels.switch import gpu_or


def plain_gru(inputs: Tensor, recurrent: Tensor, h: Tensor) -> Tensor:
    """Every state [B, T, W] from h [B, W].

    `inputs` [B, T, 3W] and `recurrent` [W + 1, 3W], whose last row is its bias, feed the gates r, z and n.
    """
    states = []
    for step in inputs.unbind(1):
        (r, z, n), (hr, hz, hn) = step.chunk(3, -1), recurrent[-1].addmm(h, recurrent[:-1]).chunk(3, -1)
        candidate = torch.tanh(n + torch.sigmoid(r + hr) * hn)
        h = candidate + torch.sigmoid(z + hz) * (h - candidate)
        states.append(h)
    return torch.stack(states, 1)


def gru(inputs: Tensor, recurrent: Tensor, h: Tensor) -> Tensor:
    """`plain_gru`, with no gradient for h where it is fused."""
    (rows, steps, _), width = inputs.shape, h.shape[-1]
    shapes = (rows, steps, 3 * width), (width + 1, 3 * width), (rows, width)
    fits = width % LANES == 0 and fusable(inputs, recurrent, h, shapes=shapes)
    states: Tensor = (_GRU.run if fits else gpu_or(plain_gru))(inputs, recurrent, h)
    return states


@helper
def gru_step(
    h: Grid, gates: Grid, before: Grid, inputs: Grid, recurrent: Grid, rows: int, width: int
) -> None:
    """`gates` [rows, 4W] receives r, z, the state's term in n, and n. `h` may be `before`."""
    matmul(gates, recurrent[width::0, 0:], before, recurrent, False, rows, 3 * width, width)
    for row in range(rows):
        for j in range(0, width, LANES):
            gates[row, j] = r = sigmoid(inputs[row, j] + gates[row, j])
            gates[row, width + j] = z = sigmoid(inputs[row, width + j] + gates[row, width + j])
            gates[row, 3 * width + j] = n = tanh(inputs[row, 2 * width + j] + r * gates[row, 2 * width + j])
            h[row, j] = n + z * (before[row, j] - n)


@Kernel
def _forward(
    job: Job,
    hs: Grid,
    trace: Grid,
    inputs: Grid,
    recurrent: Grid,
    start: Grid,
    rows: int,
    steps: int,
    width: int,
) -> None:
    first, last = share(job, rows)
    for top in range(first, last, TILE_ROWS):
        count, before = min(TILE_ROWS, last - top), start[top:, 0:]
        for at in range(top * steps, (top + 1) * steps):
            h = hs[at::steps, 0:]
            gru_step(h, trace[at::steps, 0:], before, inputs[at::steps, 0:], recurrent, count, width)
            before = h


@Kernel
def _backward(
    job: Job, dinputs: Grid, dterms: Grid, dstart: Grid, dhs: Grid, befores: Grid, trace: Grid,
    transposed: Grid, rows: int, steps: int, width: int,
) -> None:  # fmt: skip
    """`dterms` is the gradient of the state's terms in the three gates."""
    first, last = share(job, rows)
    for top in range(first, last, TILE_ROWS):
        count, dheld = min(TILE_ROWS, last - top), dstart[top:, 0:]
        for at in range((top + 1) * steps - 1, top * steps - 1, -1):
            gates, dinput, dterm = trace[at::steps, 0:], dinputs[at::steps, 0:], dterms[at::steps, 0:]
            for row in range(count):
                for j in range(0, width, LANES):
                    r, z, n = gates[row, j], gates[row, width + j], gates[row, 3 * width + j]
                    dh, before = dheld[row, j] + dhs[at + row * steps, j], befores[at + row * steps, j]
                    dinput[row, 2 * width + j] = dn = dh * (1 - z) * (1 - n * n)
                    dterm[row, 2 * width + j] = dn * r
                    dinput[row, j] = dterm[row, j] = dn * gates[row, 2 * width + j] * r * (1 - r)
                    dinput[row, width + j] = dterm[row, width + j] = dh * (before - n) * z * (1 - z)
                    dheld[row, j] = dh * z
            matmul(dheld, dheld, dterm, transposed, False, count, width, 3 * width)


class _GRU(Fused):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, recurrent: Tensor, h: Tensor) -> Tensor:
        hs, trace = (inputs.new_empty(*inputs.shape[:2], count * h.shape[1]) for count in (1, 4))
        _forward(split_rows(hs, recurrent), hs, trace, inputs, recurrent, h, *hs.shape)
        ctx.save_for_backward(hs, trace, recurrent, h)
        return hs

    @staticmethod
    def backward(ctx: Any, dhs: Tensor) -> tuple[Tensor | None, ...]:
        hs, trace, recurrent, h = ctx.saved_tensors
        dinputs, dterms = (hs.new_empty(*hs.shape[:2], recurrent.shape[1]) for _ in range(2))
        befores, weight = previous(hs, h), recurrent[:-1]
        outputs = dinputs, dterms, h.new_zeros(h.shape)
        _backward(split_rows(hs, recurrent), *outputs, dhs, befores, trace, weight.T, *hs.shape)
        return dinputs, torch.cat([weight_gradient(befores, dterms, weight), dterms.sum((0, 1))[None]]), None
