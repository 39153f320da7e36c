"""`plain_memories` in Triton."""

from __future__ import annotations

from typing import Any

import torch
import triton.language as tl
from torch import Tensor

from knowtrace.kernels.gpu.parts import (
    MOST_NUMBERS,
    WIDEST,
    Tile,
    get,
    get_matrix,
    kernel,
    launch_matrices,
    padded,
    program,
    put,
    put_matrix,
    squares,
    tanh,
    times,
    weight_gradient,
)
from knowtrace.kernels.launch import Fused


@kernel
def _forward(
    memories: Tile, signals: Tile, summaries: Tile, recalled: Tile, start: Tile, address: Tile, gates: Tile,
    keyed: Tile, weights: Tile, steps: Tile,
    N: tl.constexpr, W: tl.constexpr, LINES: tl.constexpr, PADDED: tl.constexpr,
) -> None:  # fmt: skip
    """`signals` receives the erase and add vectors, and `recalled` the steps' own reads."""
    row, n, j = program(), tl.arange(0, LINES), tl.arange(0, PADDED)
    held = get_matrix(start, row, n, N, j, W)
    put_matrix(memories, row * (steps + 1), held, n, N, j, W)
    for step in range(steps):
        at = row * steps + step
        w, erase, add = (
            get(address, at, n, N)[:, None],
            get(gates, 2 * at, j, W),
            get(gates, 2 * at + 1, j, W),
        )
        if weights is not None:
            read = tl.sum(w * held, 0)
            summary = tanh(get(keyed, at, j, W) + times(read, weights, 0, j, W))
            put(recalled, at, read, j, W)
            put(summaries, at, summary, j, W)
            erase += times(summary, weights, 1, j, W)
            add += times(summary, weights, 2, j, W)
        erase, add = tl.sigmoid(erase), tanh(add)
        put(signals, 2 * at, erase, j, W)
        put(signals, 2 * at + 1, add, j, W)
        held += w * (add[None, :] - erase[None, :] * held)
        put_matrix(memories, at + row + 1, held, n, N, j, W)


@kernel
def _backward(
    dstart: Tile, daddress: Tile, dgates: Tile, dkeyed: Tile, dmemories: Tile, dsummaries: Tile,
    memories: Tile, signals: Tile, summaries: Tile, address: Tile, weights: Tile, steps: Tile,
    N: tl.constexpr, W: tl.constexpr, LINES: tl.constexpr, PADDED: tl.constexpr,
) -> None:  # fmt: skip
    row, n, j = program(), tl.arange(0, LINES), tl.arange(0, PADDED)
    dheld = get_matrix(dmemories, row * (steps + 1) + steps, n, N, j, W)
    for back in range(steps):
        at = (row + 1) * steps - 1 - back
        held, w = get_matrix(memories, at + row, n, N, j, W), get(address, at, n, N)[:, None]
        erase, add = get(signals, 2 * at, j, W), get(signals, 2 * at + 1, j, W)
        dw, dwritten = dheld * (add[None, :] - erase[None, :] * held), w * dheld
        derase = -tl.sum(dwritten * held, 0) * erase * (1 - erase)
        dadd = tl.sum(dwritten, 0) * (1 - add * add)
        put(dgates, 2 * at, derase, j, W)
        put(dgates, 2 * at + 1, dadd, j, W)
        dheld += get_matrix(dmemories, at + row, n, N, j, W) - dwritten * erase[None, :]
        if weights is not None:
            summary = get(summaries, at, j, W)
            dsummary = get(dsummaries, at, j, W) + times(derase, weights, 1, j, W)
            dsummary = (dsummary + times(dadd, weights, 2, j, W)) * (1 - summary * summary)
            put(dkeyed, at, dsummary, j, W)
            dread = times(dsummary, weights, 0, j, W)[None, :]
            dw += dread * held
            dheld += w * dread
        put(daddress, at, tl.sum(dw, 1), n, N)
    put_matrix(dstart, row, dheld, n, N, j, W)


class Scan(Fused):
    @staticmethod
    def fits(
        start: Tensor, address: Tensor, gates: Tensor, keyed: Tensor | None, feedback: Tensor | None
    ) -> bool:
        (rows, slots, width), steps = start.shape, address.shape[1]
        if keyed is None or feedback is None:
            echo_fits = keyed is feedback
        else:
            echo_fits = (keyed.shape, feedback.shape) == ((rows, steps, width), (width, 3 * width))
            echo_fits &= width <= WIDEST
        return (
            echo_fits
            and padded(slots) * padded(width) <= MOST_NUMBERS
            and (address.shape, gates.shape) == ((rows, steps, slots), (rows, steps, 2 * width))
        )

    @staticmethod
    def forward(
        ctx: Any, start: Tensor, address: Tensor, gates: Tensor, keyed: Tensor | None, feedback: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        (rows, slots, width), steps = start.shape, address.shape[1]
        memories, signals = start.new_empty(rows, steps + 1, slots, width), start.new_empty(gates.shape)
        summaries, recalled = (start.new_empty(rows, 0 if keyed is None else steps, width) for _ in range(2))
        weights = None if feedback is None else squares(feedback)
        results = memories, signals, summaries, recalled
        launch_matrices(_forward, rows, slots, width, *results, start, address, gates, keyed, weights, steps)
        ctx.save_for_backward(memories, signals, summaries, address, recalled, weights)
        return memories, summaries

    @staticmethod
    def backward(ctx: Any, dmemories: Tensor, dsummaries: Tensor) -> tuple[Tensor | None, ...]:
        *saved, recalled, weights = ctx.saved_tensors
        memories, signals, summaries, address = saved
        (rows, steps, slots), width = address.shape, memories.shape[-1]
        dstart, daddress, dgates, dkeyed = (
            memories.new_empty(part.shape) for part in (memories[:, 0], address, signals, summaries)
        )
        inputs = dmemories, dsummaries, *saved, None if weights is None else weights.mT, steps
        launch_matrices(_backward, rows, slots, width, dstart, daddress, dgates, dkeyed, *inputs)
        if weights is None:
            return dstart, daddress, dgates, None, None
        dfeedback = torch.cat([weight_gradient(recalled, dkeyed), weight_gradient(summaries, dgates)], 1)
        return dstart, daddress, dgates, dkeyed, dfeedback
