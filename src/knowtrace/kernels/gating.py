"""The products that gate the xLSTM blocks' down projections, each in one pass over memory."""

from __future__ import annotations

from typing import Any

import torch.nn.functional as F
from torch import Tensor

from knowtrace.kernels.launch import Fused, Job, Kernel, fusable, share, split
from knowtrace.kernels.simd import LANES, Grid, given, sigmoid, where_above


def plain_gated(gate: Tensor, x: Tensor, skip: Tensor | None = None, skipped: Tensor | None = None) -> Tensor:
    """relu(gate) * x, or with a skip [W] beside inputs [..., W], silu(gate) * (x + skip * skipped)."""
    if skip is None or skipped is None:
        return gate.relu() * x
    return F.silu(gate) * x.addcmul(skip, skipped)


def gated(gate: Tensor, x: Tensor, skip: Tensor | None = None, skipped: Tensor | None = None) -> Tensor:
    """`plain_gated`, fused for inputs large enough to repay a launch."""
    tensors, shape = (gate, x, skip, skipped), x.shape
    fits = x.numel() > 4096 and shape[-1] % LANES == 0 and (skip is None) == (skipped is None)
    run = _Gated.run if fits and fusable(*tensors, shapes=(shape, shape, shape[-1:], shape)) else plain_gated
    y: Tensor = run(*tensors)
    return y


@Kernel
def _forward(
    job: Job, y: Grid, gate: Grid, x: Grid, skip: Grid, skipped: Grid, rows: int, width: int
) -> None:
    first, last = share(job, rows)
    for row in range(first, last):
        for j in range(0, width, LANES):
            z = gate[row, j]
            if given(skip):
                y[row, j] = z * sigmoid(z) * (x[row, j] + skip[0, j] * skipped[row, j])
            else:
                y[row, j] = where_above(z, 0, z * x[row, j])


@Kernel
def _backward(
    job: Job,
    dgate: Grid,
    dx: Grid,
    dskips: Grid,
    dskipped: Grid,
    dy: Grid,
    gate: Grid,
    x: Grid,
    skip: Grid,
    skipped: Grid,
    rows: int,
    width: int,
) -> None:
    first, last = share(job, rows)
    for row in range(first, last):
        for j in range(0, width, LANES):
            z, incoming = gate[row, j], dy[row, j]
            if given(skip):
                opened, joined = sigmoid(z), x[row, j] + skip[0, j] * skipped[row, j]
                dgate[row, j] = incoming * joined * opened * (1 + z * (1 - opened))
                dx[row, j] = djoined = incoming * z * opened
                dskips[job.part, j] += djoined * skipped[row, j]
                dskipped[row, j] = djoined * skip[0, j]
            else:
                dgate[row, j] = where_above(z, 0, incoming * x[row, j])
                dx[row, j] = where_above(z, 0, incoming * z)


class _Gated(Fused):
    @staticmethod
    def forward(ctx: Any, gate: Tensor, x: Tensor, skip: Tensor | None, skipped: Tensor | None) -> Tensor:
        y, rows, width = x.new_empty(x.shape), x.numel() // x.shape[-1], x.shape[-1]
        ctx.parts, ctx.sizes = split(rows, 32 * width), (rows, width)
        _forward(ctx.parts, y, gate, x, skip, skipped, rows, width)
        ctx.save_for_backward(gate, x, skip, skipped)
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        inputs = ctx.saved_tensors
        dgate, dx, dskips, dskipped = dy.new_empty(dy.shape), dy.new_empty(dy.shape), None, None
        if inputs[2] is not None:
            dskips, dskipped = dy.new_zeros(ctx.parts, dy.shape[-1]), dy.new_empty(dy.shape)
        _backward(ctx.parts, dgate, dx, dskips, dskipped, dy, *inputs, *ctx.sizes)
        return dgate, dx, None if dskips is None else dskips.sum(0), dskipped
