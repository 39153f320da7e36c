"""`plain_selective` in Triton."""

from __future__ import annotations

from typing import Any

import triton.language as tl
from torch import Tensor

from knowtrace.kernels.gpu.parts import (
    MOST_NUMBERS,
    Tile,
    get,
    get_matrix,
    kernel,
    launch_matrices,
    padded,
    program,
    put,
    put_matrix,
    softplus,
)
from knowtrace.kernels.launch import Fused


@kernel
def _forward(
    y: Tile, befores: Tile, last: Tile, x: Tile, delta: Tile, bc: Tile, rates: Tile, memory: Tile,
    steps: Tile, N: tl.constexpr, W: tl.constexpr, LINES: tl.constexpr, PADDED: tl.constexpr,
) -> None:  # fmt: skip
    """`befores` [B, T, N, W] receives the state before each step."""
    n, j = tl.arange(0, LINES), tl.arange(0, PADDED)
    held, rate = get_matrix(memory, program(), n, N, j, W), get_matrix(rates, 0, n, N, j, W)
    for step in range(steps):
        at = program() * steps + step
        put_matrix(befores, at, held, n, N, j, W)
        length = softplus(get(delta, at, j, W))
        fed = length * get(x, at, j, W)
        held = tl.exp(-length[None, :] * rate) * held + get(bc, 2 * at, n, N)[:, None] * fed[None, :]
        put(y, at, tl.sum(get(bc, 2 * at + 1, n, N)[:, None] * held, 0), j, W)
    put_matrix(last, program(), held, n, N, j, W)


@kernel
def _backward(
    dx: Tile, ddelta: Tile, dbc: Tile, drates: Tile, dy: Tile, befores: Tile, x: Tile, delta: Tile, bc: Tile,
    rates: Tile, steps: Tile, N: tl.constexpr, W: tl.constexpr, LINES: tl.constexpr, PADDED: tl.constexpr,
) -> None:  # fmt: skip
    """`drates` [B, N, W] receives each learner's part."""
    n, j = tl.arange(0, LINES), tl.arange(0, PADDED)
    rate = get_matrix(rates, 0, n, N, j, W)
    dheld, drate = tl.zeros([LINES, PADDED], tl.float32), tl.zeros([LINES, PADDED], tl.float32)
    for back in range(steps):
        at = (program() + 1) * steps - 1 - back
        raw, value, incoming = get(delta, at, j, W), get(x, at, j, W), get(dy, at, j, W)[None, :]
        length, b = softplus(raw), get(bc, 2 * at, n, N)[:, None]
        decay, fed = tl.exp(-length[None, :] * rate), (length * value)[None, :]
        decayed = decay * get_matrix(befores, at, n, N, j, W)
        dheld += get(bc, 2 * at + 1, n, N)[:, None] * incoming
        put(dbc, 2 * at, tl.sum(dheld * fed, 1), n, N)
        put(dbc, 2 * at + 1, tl.sum(incoming * (decayed + b * fed), 1), n, N)
        dfed, dexponent = tl.sum(dheld * b, 0), dheld * decayed
        put(dx, at, dfed * length, j, W)
        put(ddelta, at, (dfed * value - tl.sum(dexponent * rate, 0)) * tl.sigmoid(raw), j, W)
        drate -= dexponent * length[None, :]
        dheld *= decay
    put_matrix(drates, program(), drate, n, N, j, W)


class Scan(Fused):
    """No gradient passes the memory."""

    @staticmethod
    def fits(x: Tensor, delta: Tensor, bc: Tensor, rates: Tensor, memory: Tensor) -> bool:
        (rows, steps, width), size = x.shape, len(rates)
        return (
            padded(size) * padded(width) <= MOST_NUMBERS
            and (delta.shape, bc.shape) == (x.shape, (rows, steps, 2 * size))
            and memory.shape == (rows, *rates.shape) == (rows, size, width)
        )

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, delta: Tensor, bc: Tensor, rates: Tensor, memory: Tensor
    ) -> tuple[Tensor, Tensor]:
        (rows, steps, width), size = x.shape, len(rates)
        y, befores, last = (
            x.new_empty(shape) for shape in (x.shape, (rows, steps, size, width), memory.shape)
        )
        launch_matrices(_forward, rows, size, width, y, befores, last, x, delta, bc, rates, memory, steps)
        ctx.save_for_backward(befores, x, delta, bc, rates)
        ctx.mark_non_differentiable(last)
        return y, last

    @staticmethod
    def backward(ctx: Any, dy: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        befores, *inputs, rates = ctx.saved_tensors
        rows, steps, size, width = befores.shape
        gradients, drates = [dy.new_empty(part.shape) for part in inputs], dy.new_empty(rows, size, width)
        launch_matrices(_backward, rows, size, width, *gradients, drates, dy, befores, *inputs, rates, steps)
        return *gradients, drates.sum(0), None
