"""Layer and group normalisation with a gain and an optional bias."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from knowtrace.kernels.launch import Fused, Job, Kernel, fusable, share, split
from knowtrace.kernels.simd import LANES, Grid, get, given, put, splat, total

EPSILON = 1e-5


def plain_norm(x: Tensor, gain: Tensor, groups: int, bias: Tensor | None = None) -> Tensor:
    """Standardise each group of the last axis, then scale by 1 + gain."""
    grouped = torch.unflatten(x, -1, (groups, -1))
    y = F.layer_norm(grouped, grouped.shape[-1:], eps=EPSILON).flatten(-2) * (1 + gain)
    return y if bias is None else y + bias


def norm(x: Tensor, gain: Tensor, groups: int, bias: Tensor | None = None) -> Tensor:
    """`plain_norm`, fused where the groups are whole Vectors."""
    row = x.shape[-1:]
    fits = x.shape[-1] % (groups * LANES) == 0 and fusable(x, gain, bias, shapes=(x.shape, row, row))
    y: Tensor = (_Norm.run if fits else plain_norm)(x, gain, groups, bias)
    return y


def bound_norm(gain: Tensor, groups: int, bias: Tensor | None) -> Callable[[Tensor], Tensor]:
    """`norm` without gradients, with the choice of kernel for one row [1, 1, width] made in advance."""
    general, width = partial(norm, gain=gain, groups=groups, bias=bias), len(gain)
    if width % (groups * LANES) or not fusable(gain, bias):
        return general
    one_row = torch.Size([1, 1, width])

    def normalise(x: Tensor) -> Tensor:
        if x.shape != one_row or x.dtype is not torch.float32:
            return general(x)
        y = x.new_empty(one_row)
        _forward(1, y, x.new_empty(2 * groups), x, gain, bias, 1, groups, width // groups)
        return y

    return normalise


@Kernel
def _forward(
    job: Job, y: Grid, moments: Grid, x: Grid, gain: Grid, bias: Grid, rows: int, groups: int, size: int
) -> None:
    """`moments` [rows, 2 * groups] receives each group's mean and inverse deviation."""
    first, last = share(job, rows)
    for row in range(first, last):
        for group in range(groups):
            start, end = group * size, (group + 1) * size
            summed, squares = splat(0), splat(0)
            for j in range(start, end, LANES):
                summed += x[row, j]
            mean = total(summed) / size
            for j in range(start, end, LANES):
                squares += (x[row, j] - mean) * (x[row, j] - mean)
            put(moments, row, 2 * group, mean)
            put(moments, row, 2 * group + 1, 1 / math.sqrt(total(squares) / size + EPSILON))
    # A loop of its own lets the CPU overlap the slow sums and roots of many rows.
    for row in range(first, last):
        for group in range(groups):
            mean, inverse = get(moments, row, 2 * group), get(moments, row, 2 * group + 1)
            for j in range(group * size, (group + 1) * size, LANES):
                scaled = (x[row, j] - mean) * inverse * (1 + gain[0, j])
                y[row, j] = scaled + bias[0, j] if given(bias) else scaled


@Kernel
def _backward(
    job: Job,
    dx: Grid,
    dgains: Grid,
    dbiases: Grid,
    dy: Grid,
    moments: Grid,
    x: Grid,
    gain: Grid,
    rows: int,
    groups: int,
    size: int,
) -> None:
    first, last = share(job, rows)
    for row in range(first, last):
        for group in range(groups):
            start, end = group * size, (group + 1) * size
            mean, inverse = get(moments, row, 2 * group), get(moments, row, 2 * group + 1)
            shift, stretch = splat(0), splat(0)
            for j in range(start, end, LANES):
                standard, dstandard = (x[row, j] - mean) * inverse, dy[row, j] * (1 + gain[0, j])
                dgains[job.part, j] += dy[row, j] * standard
                if given(dbiases):
                    dbiases[job.part, j] += dy[row, j]
                shift += dstandard
                stretch += dstandard * standard
            dmean, dscale = total(shift) / size, total(stretch) / size * inverse
            for j in range(start, end, LANES):
                dx[row, j] = (dy[row, j] * (1 + gain[0, j]) - dmean - (x[row, j] - mean) * dscale) * inverse


class _Norm(Fused):
    @staticmethod
    def forward(ctx: Any, x: Tensor, gain: Tensor, groups: int, bias: Tensor | None) -> Tensor:
        width = x.shape[-1]
        rows = x.numel() // width
        y, moments = x.new_empty(x.shape), x.new_empty(rows, 2 * groups)
        ctx.parts, ctx.sizes = split(rows, 64 * width), (rows, groups, width // groups)
        _forward(ctx.parts, y, moments, x, gain, bias, *ctx.sizes)
        ctx.biased = bias is not None
        ctx.save_for_backward(moments, x, gain)
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        dx, dgains = dy.new_empty(dy.shape), dy.new_zeros(ctx.parts, dy.shape[-1])
        dbiases = torch.zeros_like(dgains) if ctx.biased else None
        _backward(ctx.parts, dx, dgains, dbiases, dy, *ctx.saved_tensors, *ctx.sizes)
        return dx, dgains.sum(0), None, None if dbiases is None else dbiases.sum(0)
