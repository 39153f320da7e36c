"""`plain_dimkt` in Triton."""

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
    hs: Tile, felts: Tile, trace: Tile, inner: Tile, outer: Tile, weights: Tile, kept: Tile, start: Tile,
    steps: Tile, W: tl.constexpr, PADDED: tl.constexpr,
) -> None:  # fmt: skip
    """`trace` [B, T, 5, W] receives the five activations."""
    j = tl.arange(0, PADDED)
    h = get(start, program(), j, W)
    for step in range(steps):
        at = program() * steps + step
        gate = tl.sigmoid(get(inner, 3 * at, j, W) + times(h, weights, 0, j, W))
        value = tanh(get(inner, 3 * at + 1, j, W) + times(h, weights, 1, j, W))
        retention = tl.sigmoid(get(inner, 3 * at + 2, j, W) + times(h, weights, 2, j, W))
        felt = gate * value * get(kept, at, j, W)
        put(felts, at, felt, j, W)
        put(trace, 5 * at, gate, j, W)
        put(trace, 5 * at + 1, value, j, W)
        put(trace, 5 * at + 2, retention, j, W)
        gate = tl.sigmoid(get(outer, 2 * at, j, W) + times(felt, weights, 3, j, W))
        value = tanh(get(outer, 2 * at + 1, j, W) + times(felt, weights, 4, j, W))
        put(trace, 5 * at + 3, gate, j, W)
        put(trace, 5 * at + 4, value, j, W)
        h = gate * value + retention * (h - gate * value)
        put(hs, at, h, j, W)


@kernel
def _backward(
    dinner: Tile, douter: Tile, dstart: Tile, dhs: Tile, befores: Tile, trace: Tile, weights: Tile,
    kept: Tile, steps: Tile, W: tl.constexpr, PADDED: tl.constexpr,
) -> None:  # fmt: skip
    j, dh = tl.arange(0, PADDED), tl.zeros([PADDED], tl.float32)
    for back in range(steps):
        at = (program() + 1) * steps - 1 - back
        gate, value = get(trace, 5 * at + 3, j, W), get(trace, 5 * at + 4, j, W)
        retention = get(trace, 5 * at + 2, j, W)
        dh += get(dhs, at, j, W)
        dgain = dh * (1 - retention)
        dretention = dgain * retention * (get(befores, at, j, W) - gate * value)
        dgate, dvalue = dgain * value * gate * (1 - gate), dgain * gate * (1 - value * value)
        put(douter, 2 * at, dgate, j, W)
        put(douter, 2 * at + 1, dvalue, j, W)
        dfelt = (times(dgate, weights, 3, j, W) + times(dvalue, weights, 4, j, W)) * get(kept, at, j, W)
        gate, value = get(trace, 5 * at, j, W), get(trace, 5 * at + 1, j, W)
        dgate, dvalue = dfelt * value * gate * (1 - gate), dfelt * gate * (1 - value * value)
        put(dinner, 3 * at, dgate, j, W)
        put(dinner, 3 * at + 1, dvalue, j, W)
        put(dinner, 3 * at + 2, dretention, j, W)
        dh = dh * retention + times(dgate, weights, 0, j, W) + times(dvalue, weights, 1, j, W)
        dh += times(dretention, weights, 2, j, W)
    put(dstart, program(), dh, j, W)


class Scan(Fused):
    @staticmethod
    def fits(
        inner: Tensor, outer: Tensor, on_state: Tensor, on_felt: Tensor, kept: Tensor | None, h: Tensor
    ) -> bool:
        (rows, width), steps = h.shape, inner.shape[1]
        return (
            width <= WIDEST
            and (inner.shape, outer.shape) == ((rows, steps, 3 * width), (rows, steps, 2 * width))
            and (on_state.shape, on_felt.shape) == ((width, 3 * width), (width, 2 * width))
            and (kept is None or kept.shape == (rows, steps, width))
        )

    @staticmethod
    def forward(
        ctx: Any, inner: Tensor, outer: Tensor, on_state: Tensor, on_felt: Tensor, kept: Tensor | None,
        h: Tensor,
    ) -> Tensor:  # fmt: skip
        (rows, width), steps, weights = h.shape, inner.shape[1], squares(torch.cat([on_state, on_felt], 1))
        hs, felts, trace = (inner.new_empty(rows, steps, count * width) for count in (1, 1, 5))
        kept = torch.ones_like(hs) if kept is None else kept
        launch_rows(_forward, rows, width, hs, felts, trace, inner, outer, weights, kept, h, steps)
        ctx.save_for_backward(hs, felts, trace, weights, kept, h)
        return hs

    @staticmethod
    def backward(ctx: Any, dhs: Tensor) -> tuple[Tensor | None, ...]:
        hs, felts, trace, weights, kept, h = ctx.saved_tensors
        (rows, steps, width), befores, dstart = hs.shape, previous(hs, h), h.new_empty(h.shape)
        dinner, douter = (hs.new_empty(rows, steps, count * width) for count in (3, 2))
        launch_rows(
            _backward, rows, width, dinner, douter, dstart, dhs, befores, trace, weights.mT, kept, steps
        )
        return dinner, douter, weight_gradient(befores, dinner), weight_gradient(felts, douter), None, dstart
