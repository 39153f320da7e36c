"""A weighted mean of all steps so far: causal attention whose scores do not depend on who asks."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from knowtrace.kernels.launch import Fused, Job, Kernel, fusable, share, split
from knowtrace.kernels.simd import LANES, Grid, get, put, splat, total
from knowtrace.kernels.switch import gpu_or


def plain_running_mean(x: Tensor, shares: Tensor, mean: Tensor) -> tuple[Tensor, Tensor]:
    """The mean before each step [B, T, W], and after the last. Step t moves it `shares[:, t]` towards x."""
    means = []
    for value, pull in zip(x.unbind(1), shares.unbind(1), strict=True):
        means.append(mean)
        mean = mean + pull[:, None] * (value - mean)
    return torch.stack(means, 1), mean


def running_mean(x: Tensor, shares: Tensor, mean: Tensor) -> tuple[Tensor, Tensor]:
    """`plain_running_mean`, with no gradient through the carried mean where it is fused."""
    rows, steps, width = x.shape
    fits = width % LANES == 0 and fusable(x, shares, mean, shapes=(x.shape, (rows, steps), (rows, width)))
    means, mean = (_RunningMean.run if fits else gpu_or(plain_running_mean))(x, shares, mean)
    return means, mean


@Kernel
def _forward(
    job: Job, means: Grid, held: Grid, x: Grid, shares: Grid, rows: int, steps: int, width: int
) -> None:
    first, last = share(job, rows)
    for row in range(first, last):
        for step in range(steps):
            at, pull = row * steps + step, get(shares, row, step)
            for j in range(0, width, LANES):
                means[at, j] = mean = held[row, j]
                held[row, j] = mean + pull * (x[at, j] - mean)


@Kernel
def _backward(
    job: Job, dx: Grid, dshares: Grid, dheld: Grid, dmeans: Grid, means: Grid, x: Grid, shares: Grid,
    rows: int, steps: int, width: int,
) -> None:  # fmt: skip
    first, last = share(job, rows)
    for row in range(first, last):
        for step in range(steps - 1, -1, -1):
            at, pull, dpull = row * steps + step, get(shares, row, step), splat(0)
            for j in range(0, width, LANES):
                dafter = dheld[row, j]
                dx[at, j] = pull * dafter
                dpull += dafter * (x[at, j] - means[at, j])
                dheld[row, j] = (1 - pull) * dafter + dmeans[at, j]
            put(dshares, row, step, total(dpull))


class _RunningMean(Fused):
    @staticmethod
    def forward(ctx: Any, x: Tensor, shares: Tensor, mean: Tensor) -> tuple[Tensor, Tensor]:
        means, after = x.new_empty(x.shape), mean.clone(memory_format=torch.contiguous_format)
        ctx.parts = split(len(x), 16 * x[0].numel())
        _forward(ctx.parts, means, after, x, shares, *x.shape)
        ctx.save_for_backward(means, x, shares)
        ctx.mark_non_differentiable(after)
        return means, after

    @staticmethod
    def backward(ctx: Any, dmeans: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        means, x, shares = ctx.saved_tensors
        dx, dshares, dheld = x.new_empty(x.shape), x.new_empty(shares.shape), x.new_zeros(len(x), x.shape[2])
        _backward(ctx.parts, dx, dshares, dheld, dmeans, means, x, shares, *x.shape)
        return dx, dshares, None
