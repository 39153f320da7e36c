"""DIMKT's loop over time."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from knowtrace.kernels.dense import weight_gradient
from knowtrace.kernels.launch import Fused, Job, Kernel, fusable, share
from knowtrace.kernels.lstm import previous, split_rows
from knowtrace.kernels.matmul import TILE_ROWS, matmul
from knowtrace.kernels.simd import LANES, Grid, given, nothing, sigmoid, tanh
from knowtrace.kernels.switch import gpu_or


def plain_dimkt(
    inner: Tensor, outer: Tensor, on_state: Tensor, on_felt: Tensor, kept: Tensor | None, h: Tensor
) -> Tensor:
    """Every state [B, T, W] from h [B, W].

    `inner` [B, T, 3W] and `on_state` [W, 3W] feed the felt difficulty's gate and value, and the retention.
    `outer` [B, T, 2W] and `on_felt` [W, 2W] feed the gain's gate and value. `kept` is a dropout mask.
    """
    states = []
    for step, (first, second) in enumerate(zip(inner.unbind(1), outer.unbind(1), strict=True)):
        gate, value, retention = torch.addmm(first, h, on_state).chunk(3, -1)
        felt = gate.sigmoid() * value.tanh()
        gate, value = torch.addmm(second, felt if kept is None else felt * kept[:, step], on_felt).chunk(
            2, -1
        )
        gain = gate.sigmoid() * value.tanh()
        h = gain + retention.sigmoid() * (h - gain)
        states.append(h)
    return torch.stack(states, 1)


def dimkt(
    inner: Tensor, outer: Tensor, on_state: Tensor, on_felt: Tensor, kept: Tensor | None, h: Tensor
) -> Tensor:
    """`plain_dimkt`, fused for a width of whole Vectors."""
    tensors, run, width = (inner, outer, on_state, on_felt, kept, h), inner.shape[:2], len(on_state)
    shapes = (
        (*run, 3 * width), (*run, 2 * width), (width, 3 * width), (width, 2 * width), (*run, width),
        (run[0], width),
    )  # fmt: skip
    fits = width % LANES == 0 and fusable(*tensors, shapes=shapes)
    states: Tensor = (_DIMKT.run if fits else gpu_or(plain_dimkt))(*tensors)
    return states


@Kernel
def _forward(
    job: Job, hs: Grid, felts: Grid, trace: Grid, inner: Grid, outer: Grid, on_state: Grid, on_felt: Grid,
    kept: Grid, start: Grid, rows: int, steps: int, width: int,
) -> None:  # fmt: skip
    """`trace` [B * T, 5W] receives the five activations."""
    first, last = share(job, rows)
    for top in range(first, last, TILE_ROWS):
        count, before = min(TILE_ROWS, last - top), start[top:, 0:]
        for at in range(top * steps, (top + 1) * steps):
            gates, felt, h = trace[at::steps, 0:], felts[at::steps, 0:], hs[at::steps, 0:]
            matmul(gates, inner[at::steps, 0:], before, on_state, False, count, 3 * width, width)
            for row in range(count):
                for j in range(0, width, LANES):
                    gate, value = sigmoid(gates[row, j]), tanh(gates[row, width + j])
                    gates[row, j], gates[row, width + j] = gate, value
                    felt[row, j] = gate * value * kept[at + row * steps, j] if given(kept) else gate * value
            gains = gates[0:, 3 * width :]
            matmul(gains, outer[at::steps, 0:], felt, on_felt, False, count, 2 * width, width)
            for row in range(count):
                for j in range(0, width, LANES):
                    gate, value = sigmoid(gains[row, j]), tanh(gains[row, width + j])
                    gains[row, j], gains[row, width + j] = gate, value
                    gates[row, 2 * width + j] = retention = sigmoid(gates[row, 2 * width + j])
                    h[row, j] = gate * value + retention * (before[row, j] - gate * value)
            before = h


@Kernel
def _backward(
    job: Job, dinner: Grid, douter: Grid, dstart: Grid, dhs: Grid, befores: Grid, trace: Grid,
    from_state: Grid, from_felt: Grid, kept: Grid, rows: int, steps: int, width: int,
) -> None:  # fmt: skip
    first, last = share(job, rows)
    for top in range(first, last, TILE_ROWS):
        count, dheld = min(TILE_ROWS, last - top), dstart[top:, 0:]
        for at in range((top + 1) * steps - 1, top * steps - 1, -1):
            gates, dgates, dgains = trace[at::steps, 0:], dinner[at::steps, 0:], douter[at::steps, 0:]
            for row in range(count):
                for j in range(0, width, LANES):
                    gate, value = gates[row, 3 * width + j], gates[row, 4 * width + j]
                    retention, dh = gates[row, 2 * width + j], dheld[row, j] + dhs[at + row * steps, j]
                    dgain = dh * (1 - retention)
                    dgates[row, 2 * width + j] = (
                        dgain * retention * (befores[at + row * steps, j] - gate * value)
                    )
                    dgains[row, j] = dgain * value * gate * (1 - gate)
                    dgains[row, width + j] = dgain * gate * (1 - value * value)
                    dheld[row, j] = dh * retention
            # The felt difficulty's gradient waits in the place of its gate's.
            matmul(dgates, nothing(), dgains, from_felt, False, count, width, 2 * width)
            for row in range(count):
                for j in range(0, width, LANES):
                    gate, value = gates[row, j], gates[row, width + j]
                    dfelt = dgates[row, j] * kept[at + row * steps, j] if given(kept) else dgates[row, j]
                    dgates[row, j] = dfelt * value * gate * (1 - gate)
                    dgates[row, width + j] = dfelt * gate * (1 - value * value)
            matmul(dheld, dheld, dgates, from_state, False, count, width, 3 * width)


class _DIMKT(Fused):
    @staticmethod
    def forward(
        ctx: Any,
        inner: Tensor,
        outer: Tensor,
        on_state: Tensor,
        on_felt: Tensor,
        kept: Tensor | None,
        h: Tensor,
    ) -> Tensor:
        run, width = inner.shape[:2], len(on_state)
        hs, felts, trace = (inner.new_empty(*run, count * width) for count in (1, 1, 5))
        _forward(
            split_rows(hs, on_state), hs, felts, trace, inner, outer, on_state, on_felt, kept, h, *hs.shape
        )
        ctx.save_for_backward(hs, felts, trace, on_state, on_felt, kept, h)
        return hs

    @staticmethod
    def backward(ctx: Any, dhs: Tensor) -> tuple[Tensor | None, ...]:
        hs, felts, trace, on_state, on_felt, kept, h = ctx.saved_tensors
        dinner, douter = (hs.new_empty(*hs.shape[:2], weight.shape[1]) for weight in (on_state, on_felt))
        dstart, befores = h.new_zeros(h.shape), previous(hs, h)
        inputs = dhs, befores, trace, on_state.T, on_felt.T, kept
        _backward(split_rows(hs, on_state), dinner, douter, dstart, *inputs, *hs.shape)
        dweights = weight_gradient(befores, dinner, on_state), weight_gradient(felts, douter, on_felt)
        return dinner, douter, *dweights, None, dstart
