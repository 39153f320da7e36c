"""`plain_hops` in Triton."""

from __future__ import annotations

from typing import Any

import triton.language as tl
from torch import Tensor

from knowtrace.kernels.gpu.lstm import lstm_step, lstm_step_back
from knowtrace.kernels.gpu.parts import (
    WIDEST,
    Tile,
    get,
    helper,
    kernel,
    launch_rows,
    program,
    put,
    squares,
    weight_gradient,
)
from knowtrace.kernels.launch import Fused
from knowtrace.kernels.scan import writable


@helper
def _parent(parents: Tile, step: Tile, steps: Tile, known: Tile) -> Tile:
    """Counted through all rows' memories, and held among the earlier ones, since nothing else checks it."""
    parent = tl.load(parents + program() * steps + step)
    return program() * (known + steps) + tl.minimum(tl.maximum(parent, 0), known + step - 1)


@kernel
def _forward(
    memories: Tile, trace: Tile, befores: Tile, inputs: Tile, weights: Tile, parents: Tile,
    steps: Tile, known: Tile, W: tl.constexpr, PADDED: tl.constexpr,
) -> None:  # fmt: skip
    row, j = program(), tl.arange(0, PADDED)
    for step in range(steps):
        at, parent = row * steps + step, _parent(parents, step, steps, known)
        h, cell = get(memories, 2 * parent, j, W), get(memories, 2 * parent + 1, j, W)
        put(befores, at, h, j, W)
        h, cell = lstm_step(h, cell, trace, inputs, weights, at, j, W)
        own = at + (row + 1) * known
        put(memories, 2 * own, h, j, W)
        put(memories, 2 * own + 1, cell, j, W)
        tl.debug_barrier()


@kernel
def _backward(
    dinputs: Tile, dmemories: Tile, trace: Tile, weights: Tile, parents: Tile,
    steps: Tile, known: Tile, W: tl.constexpr, PADDED: tl.constexpr,
) -> None:  # fmt: skip
    row, j = program(), tl.arange(0, PADDED)
    for back in range(steps):
        step = steps - 1 - back
        at, parent = row * steps + step, _parent(parents, step, steps, known)
        own = at + (row + 1) * known
        dh, dcell = get(dmemories, 2 * own, j, W), get(dmemories, 2 * own + 1, j, W)
        dh, dcell = lstm_step_back(dh, dcell, dinputs, trace, weights, at, j, W)
        dh += get(dmemories, 2 * parent, j, W)
        dcell += get(dmemories, 2 * parent + 1, j, W)
        tl.debug_barrier()
        put(dmemories, 2 * parent, dh, j, W)
        put(dmemories, 2 * parent + 1, dcell, j, W)
        tl.debug_barrier()


class Scan(Fused):
    @staticmethod
    def fits(inputs: Tensor, recurrent: Tensor, past: Tensor, parents: Tensor) -> bool:
        width = len(recurrent)
        return (
            width <= WIDEST
            and (inputs.shape, recurrent.shape) == ((*parents.shape, 4 * width), (width, 4 * width))
            and past.shape[::2] == (len(parents), 2 * width)
        )

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, recurrent: Tensor, past: Tensor, parents: Tensor) -> Tensor:
        (rows, steps), width, known, weights = (
            parents.shape,
            len(recurrent),
            past.shape[1],
            squares(recurrent),
        )
        memories = past.new_empty(rows, known + steps, 2 * width)
        memories[:, :known] = past
        befores, trace = (inputs.new_empty(rows, steps, count * width) for count in (1, 5))
        launch_rows(_forward, rows, width, memories, trace, befores, inputs, weights, parents, steps, known)
        ctx.save_for_backward(befores, trace, weights, parents)
        return memories

    @staticmethod
    def backward(ctx: Any, incoming: Tensor) -> tuple[Tensor | None, ...]:
        befores, trace, weights, parents = ctx.saved_tensors
        rows, steps, width = befores.shape
        dinputs, dmemories = trace.new_empty(rows, steps, 4 * width), writable(incoming)
        known = incoming.shape[1] - steps
        launch_rows(_backward, rows, width, dinputs, dmemories, trace, weights.mT, parents, steps, known)
        return dinputs, weight_gradient(befores, dinputs), dmemories[:, :known], None
