"""`plain_gru` in Triton."""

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
    squares,
    tanh,
    times,
    weight_gradient,
)
from knowtrace.kernels.launch import Fused
from knowtrace.kernels.lstm import previous


@kernel
def _forward(
    hs: Tile, trace: Tile, inputs: Tile, weights: Tile, bias: Tile, start: Tile,
    steps: Tile, W: tl.constexpr, PADDED: tl.constexpr,
) -> None:  # fmt: skip
    """`trace` [B, T, 4, W] receives r, z, the state's term in n, and n."""
    j = tl.arange(0, PADDED)
    h = get(start, program(), j, W)
    for step in range(steps):
        at = program() * steps + step
        r = tl.sigmoid(get(inputs, 3 * at, j, W) + get(bias, 0, j, W) + times(h, weights, 0, j, W))
        z = tl.sigmoid(get(inputs, 3 * at + 1, j, W) + get(bias, 1, j, W) + times(h, weights, 1, j, W))
        term = get(bias, 2, j, W) + times(h, weights, 2, j, W)
        n = tanh(get(inputs, 3 * at + 2, j, W) + r * term)
        h = n + z * (h - n)
        put(hs, at, h, j, W)
        put(trace, 4 * at, r, j, W)
        put(trace, 4 * at + 1, z, j, W)
        put(trace, 4 * at + 2, term, j, W)
        put(trace, 4 * at + 3, n, j, W)


@kernel
def _backward(
    dinputs: Tile, dterms: Tile, dhs: Tile, befores: Tile, trace: Tile, weights: Tile,
    steps: Tile, W: tl.constexpr, PADDED: tl.constexpr,
) -> None:  # fmt: skip
    """`dterms` [B, T, W] is the gradient of the state's term in n."""
    j, dh = tl.arange(0, PADDED), tl.zeros([PADDED], tl.float32)
    for back in range(steps):
        at = (program() + 1) * steps - 1 - back
        r, z, n = get(trace, 4 * at, j, W), get(trace, 4 * at + 1, j, W), get(trace, 4 * at + 3, j, W)
        dh += get(dhs, at, j, W)
        dn = dh * (1 - z) * (1 - n * n)
        dr = dn * get(trace, 4 * at + 2, j, W) * r * (1 - r)
        dz = dh * (get(befores, at, j, W) - n) * z * (1 - z)
        put(dinputs, 3 * at, dr, j, W)
        put(dinputs, 3 * at + 1, dz, j, W)
        put(dinputs, 3 * at + 2, dn, j, W)
        put(dterms, at, dn * r, j, W)
        dh = dh * z + times(dr, weights, 0, j, W) + times(dz, weights, 1, j, W)
        dh += times(dn * r, weights, 2, j, W)


class Scan(Fused):
    """h gets no gradient."""

    @staticmethod
    def fits(inputs: Tensor, recurrent: Tensor, h: Tensor) -> bool:
        rows, width = h.shape
        return width <= WIDEST and (inputs.shape[::2], recurrent.shape) == (
            (rows, 3 * width),
            (width + 1, 3 * width),
        )

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, recurrent: Tensor, h: Tensor) -> Tensor:
        (rows, width), steps, weights = h.shape, inputs.shape[1], squares(recurrent[:-1])
        hs, trace = (inputs.new_empty(rows, steps, count * width) for count in (1, 4))
        launch_rows(_forward, rows, width, hs, trace, inputs, weights, recurrent[-1], h, steps)
        ctx.save_for_backward(hs, trace, weights, h)
        return hs

    @staticmethod
    def backward(ctx: Any, dhs: Tensor) -> tuple[Tensor | None, ...]:
        hs, trace, weights, h = ctx.saved_tensors
        (rows, steps, width), befores = hs.shape, previous(hs, h)
        dinputs, dterms = (hs.new_empty(rows, steps, count * width) for count in (3, 1))
        launch_rows(_backward, rows, width, dinputs, dterms, dhs, befores, trace, weights.mT, steps)
        dgates = torch.cat([dinputs[..., : 2 * width], dterms], -1)
        return dinputs, torch.cat([weight_gradient(befores, dgates), dgates.sum((0, 1))[None]]), None
