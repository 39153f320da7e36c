"""A causal, depthwise convolution followed by SiLU."""

from __future__ import annotations

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from knowtrace.kernels.launch import Fused, Job, Kernel, fusable, helper, share, split
from knowtrace.kernels.simd import LANES, Grid, Vector, sigmoid, splat


def plain_conv_silu(x: Tensor, weight: Tensor, bias: Tensor, past: Tensor) -> Tensor:
    """For x [B, T, W], after the inputs `past` [B, K - 1, W]. `weight` [K, W] has the oldest tap first."""
    joined = torch.cat([past, x], 1)
    return F.silu(sum((tap * joined[:, lag : lag + x.shape[1]] for lag, tap in enumerate(weight)), bias))


def conv_silu(x: Tensor, weight: Tensor, bias: Tensor, past: Tensor) -> Tensor:
    """`plain_conv_silu`, with no gradient to the past where it is fused."""
    (rows, _, width), taps = x.shape, weight.shape[0]
    shapes = x.shape, (taps, width), (width,), (rows, taps - 1, width)
    run = (
        _Conv.run if width % LANES == 0 and fusable(x, weight, bias, past, shapes=shapes) else plain_conv_silu
    )
    y: Tensor = run(x, weight, bias, past)
    return y


@helper
def _mix(x: Grid, past: Grid, weight: Grid, bias: Grid, taps: int, step: int, j: int) -> Vector:
    mixed = bias[0, j]
    for tap in range(taps):
        source = step + tap + 1 - taps
        mixed += weight[tap, j] * (x[source, j] if source >= 0 else past[step + tap, j])
    return mixed


@Kernel
def _forward(
    job: Job,
    ys: Grid,
    xs: Grid,
    weight: Grid,
    bias: Grid,
    pasts: Grid,
    rows: int,
    steps: int,
    width: int,
    taps: int,
) -> None:
    first, last = share(job, rows)
    for row in range(first, last):
        x, past = xs[row * steps :, 0:], pasts[row * (taps - 1) :, 0:]
        for step in range(steps):
            for j in range(0, width, LANES):
                mixed = _mix(x, past, weight, bias, taps, step, j)
                ys[row * steps + step, j] = mixed * sigmoid(mixed)


@Kernel
def _backward(
    job: Job,
    dxs: Grid,
    dparameters: Grid,
    dys: Grid,
    xs: Grid,
    weight: Grid,
    bias: Grid,
    pasts: Grid,
    rows: int,
    steps: int,
    width: int,
    taps: int,
) -> None:
    """`dparameters` [parts, K + 1, W] gathers each part's gradients of the weight and then the bias."""
    dweight = dparameters[job.part * (taps + 1) :, 0:]
    first, last = share(job, rows)
    for row in range(first, last):
        x, dx, past = xs[row * steps :, 0:], dxs[row * steps :, 0:], pasts[row * (taps - 1) :, 0:]
        for step in range(steps):
            for j in range(0, width, LANES):
                mixed = _mix(x, past, weight, bias, taps, step, j)
                gate = sigmoid(mixed)
                dmixed = dys[row * steps + step, j] * gate * (1 + mixed * (1 - gate))
                dweight[taps, j] += dmixed
                dx[step, j] = splat(0)
                for tap in range(taps):
                    source = step + tap + 1 - taps
                    if source >= 0:
                        dweight[tap, j] += dmixed * x[source, j]
                        dx[source, j] += dmixed * weight[tap, j]
                    else:
                        dweight[tap, j] += dmixed * past[step + tap, j]


class _Conv(Fused):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, past: Tensor) -> Tensor:
        y, ctx.parts = x.new_empty(x.shape), split(x.shape[0], 64 * x.shape[1] * x.shape[2])
        _forward(ctx.parts, y, x, weight, bias, past, *x.shape, weight.shape[0])
        ctx.save_for_backward(x, weight, bias, past)
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, bias, past = ctx.saved_tensors
        taps, width = weight.shape
        dx, dparameters = x.new_empty(x.shape), x.new_zeros(ctx.parts, taps + 1, width)
        _backward(ctx.parts, dx, dparameters, dy, x, weight, bias, past, *x.shape, taps)
        return dx, dparameters[:, :taps].sum(0), dparameters[:, taps].sum(0), None
