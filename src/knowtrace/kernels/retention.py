"""LPKT's loop over time: every concept keeps part of its state, and gains by its relevance to the event.

Concepts that a learner has not practised stay alike, so the kernels keep one shared slot for them all.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from knowtrace.kernels import retention_loops
from knowtrace.kernels.launch import Fused, split, workers
from knowtrace.kernels.scan import check_concepts, scannable, target_bounds
from knowtrace.kernels.switch import gpu_or


def plain_retention(
    start: Tensor,
    inputs: Tensor,
    weight: Tensor,
    kept: Tensor,
    spill: float,
    concepts: Tensor,
    asked: Tensor,
    row: Tensor,
    seen: Tensor,
) -> tuple[Tensor, Tensor]:
    """Each target's read [targets, W], and the last states [B, K + 1, W], whose last row is never practised.

    `concepts` [B, T, C] and `asked` [targets, C] are padded with -1. The others' relevance is `spill`.
    `inputs` [B, T, 3W] feed the gain's two gates and the retention gate. `weight` [W, 4W] maps the read to
    the first two, and the gain and a concept's state to the third. `kept` [B, T, W] is a dropout mask.
    """
    states = plain_states(start, inputs, weight, kept, _relevance(start, spill, concepts))
    return _read(states, spill, asked, row, seen)


def _relevance(start: Tensor, spill: float, concepts: Tensor) -> Tensor:
    """[B, T, K + 1]."""
    every = torch.arange(start.shape[1], device=start.device)
    return spill + (1 - spill) * (concepts[..., None] == every).to(start.dtype).sum(2)


def plain_states(start: Tensor, inputs: Tensor, weight: Tensor, kept: Tensor, relevances: Tensor) -> Tensor:
    """Every state, [B, T + 1, K + 1, W]."""
    width = start.shape[-1]
    from_read, from_gain, from_state = weight.tensor_split([2 * width, 3 * width], 1)
    states = [start]
    for step in range(inputs.shape[1]):
        h, (gates, retention) = states[-1], inputs[:, step, None].tensor_split([2 * width], -1)
        relevance = relevances[:, step, None]
        gate, amount = (gates + relevance @ h @ from_read).chunk(2, -1)
        gain = gate.sigmoid() * (1 + amount.tanh()) / 2
        retained = (retention + gain @ from_gain + h @ from_state).sigmoid() * h
        states.append(relevance.mT * gain * kept[:, step, None] + retained)
    return torch.stack(states, 1)


def _read(states: Tensor, spill: float, asked: Tensor, row: Tensor, seen: Tensor) -> tuple[Tensor, Tensor]:
    own = states[row[:, None], seen[:, None], asked.clamp(min=0)] * (asked >= 0)[..., None]
    return spill * states.sum(2)[row, seen] + (1 - spill) * own.sum(1), states[:, -1]


def retention(
    start: Tensor,
    inputs: Tensor,
    weight: Tensor,
    kept: Tensor,
    spill: float,
    concepts: Tensor,
    asked: Tensor,
    row: Tensor,
    seen: Tensor,
) -> tuple[Tensor, Tensor]:
    """`plain_retention`. Where it is fused no gradient passes the last states or the mask, and rows of
    `start` that equal its last hand their gradient to that row, which is right where they are its copies."""
    (rows, count, width), steps = start.shape, concepts.shape[1]
    if not scannable(
        width,
        (start, start.shape),
        (inputs, (rows, steps, 3 * width)),
        (weight, (width, 4 * width)),
        (kept, (*concepts.shape[:2], width)),
        (concepts, (rows, *concepts.shape[1:])),
        (row, asked.shape[:-1]),
    ):
        states = gpu_or(plain_states)(start, inputs, weight, kept, _relevance(start, spill, concepts))
        return _read(states, spill, asked, row, seen)
    check_concepts(count, concepts + 1, asked + 1)
    bounds = target_bounds(row, seen, rows, steps)
    reads, last = _Retention.run(
        start, inputs, weight, kept, start.new_full((1,), spill), concepts, asked, bounds
    )
    return reads, last


def _scratch(parts: int, kept_steps: int, steps: int, count: int, width: int) -> list[Tensor]:
    shapes = (kept_steps * (count + 1), 2 * width), (2, max(count, steps + 2)), (steps + 1, 5 * width)
    return [torch.empty(workers(parts), *shape, dtype=torch.float32, device="cpu") for shape in shapes]


class _Retention(Fused):
    @staticmethod
    def forward(ctx: Any, start: Tensor, *inputs: Tensor) -> tuple[Tensor, Tensor]:
        (rows, count, width), (steps, bag), (targets, asked_bag) = (
            start.shape,
            inputs[4].shape[1:],
            inputs[5].shape,
        )
        ctx.parts = split(rows, steps * min(count, steps) * width**2)
        ctx.sizes = rows, steps, bag, asked_bag, count, width
        reads, last = start.new_zeros(targets, width), start.new_empty(start.shape)
        retention_loops.forward(
            ctx.parts, reads, last, *_scratch(ctx.parts, 1, steps, count, width), start, *inputs, *ctx.sizes
        )
        ctx.save_for_backward(start, *inputs)
        ctx.mark_non_differentiable(last)
        return reads, last

    @staticmethod
    def backward(ctx: Any, dreads: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        start, inputs, weight = ctx.saved_tensors[:3]
        dstart, dinputs = start.new_zeros(start.shape), start.new_empty(inputs.shape)
        dweights, steps = start.new_zeros(ctx.parts, *weight.shape), inputs.shape[1]
        scratch = _scratch(ctx.parts, steps + 2, steps, *start.shape[1:])
        retention_loops.backward(
            ctx.parts, dstart, dinputs, dweights, dreads, weight.T, *scratch, *ctx.saved_tensors, *ctx.sizes
        )
        return dstart, dinputs, dweights.sum(0), *[None] * 5
