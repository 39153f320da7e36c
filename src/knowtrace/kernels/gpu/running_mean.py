"""`plain_running_mean` in Triton."""

from __future__ import annotations

from typing import Any

import triton.language as tl
from torch import Tensor

from knowtrace.kernels.gpu.parts import (
    MOST_NUMBERS,
    Tile,
    get,
    kernel,
    launch,
    padded,
    program,
    put,
)
from knowtrace.kernels.launch import Fused


@kernel
def _forward(
    means: Tile, last: Tile, x: Tile, shares: Tile, start: Tile,
    steps: Tile, W: tl.constexpr, PADDED: tl.constexpr,
) -> None:  # fmt: skip
    j = tl.arange(0, PADDED)
    mean = get(start, program(), j, W)
    for step in range(steps):
        at = program() * steps + step
        put(means, at, mean, j, W)
        mean += tl.load(shares + at) * (get(x, at, j, W) - mean)
    put(last, program(), mean, j, W)


@kernel
def _backward(
    dx: Tile, dshares: Tile, dmeans: Tile, means: Tile, x: Tile, shares: Tile,
    steps: Tile, W: tl.constexpr, PADDED: tl.constexpr,
) -> None:  # fmt: skip
    j, dmean = tl.arange(0, PADDED), tl.zeros([PADDED], tl.float32)
    for back in range(steps):
        at = (program() + 1) * steps - 1 - back
        share = tl.load(shares + at)
        put(dx, at, share * dmean, j, W)
        tl.store(dshares + at, tl.sum(dmean * (get(x, at, j, W) - get(means, at, j, W)), 0))
        dmean = (1 - share) * dmean + get(dmeans, at, j, W)


class Scan(Fused):
    """No gradient passes the carried mean."""

    @staticmethod
    def fits(x: Tensor, shares: Tensor, mean: Tensor) -> bool:
        return x.shape[2] <= MOST_NUMBERS and (shares.shape, mean.shape) == (x.shape[:2], x.shape[::2])

    @staticmethod
    def forward(ctx: Any, x: Tensor, shares: Tensor, mean: Tensor) -> tuple[Tensor, Tensor]:
        (rows, steps, width), means, last = x.shape, x.new_empty(x.shape), x.new_empty(mean.shape)
        launch(_forward, rows, padded(width), means, last, x, shares, mean, steps, width, padded(width))
        ctx.save_for_backward(means, x, shares)
        ctx.mark_non_differentiable(last)
        return means, last

    @staticmethod
    def backward(ctx: Any, dmeans: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        rows, steps, width = dmeans.shape
        dx, dshares = dmeans.new_empty(rows, steps, width), dmeans.new_empty(rows, steps)
        launch(
            _backward,
            rows,
            padded(width),
            dx,
            dshares,
            dmeans,
            *ctx.saved_tensors,
            steps,
            width,
            padded(width),
        )
        return dx, dshares, None
