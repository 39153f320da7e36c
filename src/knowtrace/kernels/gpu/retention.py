"""`plain_states` in Triton. A state is too large for the registers, and is taken in bands of concepts."""

from __future__ import annotations

from typing import Any

import torch
import triton.language as tl
from torch import Tensor

from knowtrace.kernels.gpu.parts import (
    Tile,
    get,
    get_matrix,
    helper,
    kernel,
    launch,
    padded,
    program,
    put,
    put_matrix,
    squares,
    times,
    weight_gradient,
)
from knowtrace.kernels.launch import Fused
from knowtrace.kernels.scan import writable

BAND = 32  # concepts
WIDEST_STATE = 64  # `tl.dot` in full precision holds more than `times` does


@helper
def _retention(held: Tile, term: Tile, on_state: Tile) -> Tile:
    """The gate. Without "ieee", `tl.dot` would round its inputs to TF32."""
    return tl.sigmoid(tl.dot(held, on_state, input_precision="ieee") + term[None, :])


@helper
def _relevance(relevance: Tile, at: Tile, k: Tile, count: Tile) -> Tile:
    return tl.load(relevance + at * count + k, k < count, 0.0)[:, None]


@kernel
def _forward(
    states: Tile, trace: Tile, inputs: Tile, weights: Tile, on_states: Tile, kept: Tile, relevance: Tile,
    steps: Tile, count: Tile, BAND: tl.constexpr, W: tl.constexpr, PADDED: tl.constexpr,
) -> None:  # fmt: skip
    """`trace` [B, T, 5, W] receives the read, the gain, its two gates, and the retention's shared term."""
    row, band, j = program(), tl.arange(0, BAND), tl.arange(0, PADDED)
    on_state = get_matrix(on_states, 0, j, W, j, W)
    for step in range(steps):
        at, reads = row * steps + step, tl.zeros([BAND, PADDED], tl.float32)
        for top in range(0, count, BAND):
            k = top + band
            reads += _relevance(relevance, at, k, count) * get_matrix(states, at + row, k, count, j, W)
        read = tl.sum(reads, 0)
        gate = tl.sigmoid(get(inputs, 3 * at, j, W) + times(read, weights, 0, j, W))
        amount = tl.sigmoid(2 * (get(inputs, 3 * at + 1, j, W) + times(read, weights, 1, j, W)))
        gain = gate * amount
        term = get(inputs, 3 * at + 2, j, W) + times(gain, weights, 2, j, W)
        put(trace, 5 * at, read, j, W)
        put(trace, 5 * at + 1, gain, j, W)
        put(trace, 5 * at + 2, gate, j, W)
        put(trace, 5 * at + 3, amount, j, W)
        put(trace, 5 * at + 4, term, j, W)
        gained = (gain * get(kept, at, j, W))[None, :]
        for top in range(0, count, BAND):
            k = top + band
            held = get_matrix(states, at + row, k, count, j, W)
            held = _relevance(relevance, at, k, count) * gained + _retention(held, term, on_state) * held
            put_matrix(states, at + row + 1, held, k, count, j, W)
        tl.debug_barrier()


@kernel
def _backward(
    dstates: Tile, dinputs: Tile, dgates: Tile, states: Tile, trace: Tile, weights: Tile, on_states: Tile,
    kept: Tile, relevance: Tile, steps: Tile, count: Tile, BAND: tl.constexpr, W: tl.constexpr,
    PADDED: tl.constexpr,
) -> None:  # fmt: skip
    """`dstates` comes holding the gradient from outside. `dgates` receives that of each concept's gate."""
    row, band, j = program(), tl.arange(0, BAND), tl.arange(0, PADDED)
    for back in range(steps):
        at = (row + 1) * steps - 1 - back
        term = get(trace, 5 * at + 4, j, W)
        dterms, dgained = tl.zeros([BAND, PADDED], tl.float32), tl.zeros([BAND, PADDED], tl.float32)
        for top in range(0, count, BAND):
            k = top + band
            held = get_matrix(states, at + row, k, count, j, W)
            dafter = get_matrix(dstates, at + row + 1, k, count, j, W)
            retention = _retention(held, term, get_matrix(on_states, 0, j, W, j, W))
            dretention = dafter * held * retention * (1 - retention)
            put_matrix(dgates, at + row, dretention, k, count, j, W)
            dterms += dretention
            dgained += _relevance(relevance, at, k, count) * dafter
            dheld = get_matrix(dstates, at + row, k, count, j, W) + dafter * retention
            tl.debug_barrier()
            put_matrix(dstates, at + row, dheld, k, count, j, W)
        dterm = tl.sum(dterms, 0)
        dgain = tl.sum(dgained, 0) * get(kept, at, j, W) + times(dterm, weights, 2, j, W)
        dgain *= get(trace, 5 * at + 1, j, W)
        dgate, damount = (
            dgain * (1 - get(trace, 5 * at + 2, j, W)),
            2 * dgain * (1 - get(trace, 5 * at + 3, j, W)),
        )
        put(dinputs, 3 * at, dgate, j, W)
        put(dinputs, 3 * at + 1, damount, j, W)
        put(dinputs, 3 * at + 2, dterm, j, W)
        dread = (times(dgate, weights, 0, j, W) + times(damount, weights, 1, j, W))[None, :]
        tl.debug_barrier()
        for top in range(0, count, BAND):
            k = top + band
            dretention = get_matrix(dgates, at + row, k, count, j, W)
            dheld = (
                get_matrix(dstates, at + row, k, count, j, W) + _relevance(relevance, at, k, count) * dread
            )
            dheld += tl.dot(dretention, get_matrix(on_states, 1, j, W, j, W), input_precision="ieee")
            tl.debug_barrier()
            put_matrix(dstates, at + row, dheld, k, count, j, W)
        tl.debug_barrier()


def _launch(function: Any, states: Tensor, *arguments: Tensor) -> None:
    rows, known, count, width = states.shape
    launch(
        function,
        rows,
        4 * BAND * padded(width),
        states,
        *arguments,
        known - 1,
        count,
        BAND,
        width,
        padded(width),
    )


class Scan(Fused):
    """The mask and the relevance get no gradient."""

    @staticmethod
    def fits(start: Tensor, inputs: Tensor, weight: Tensor, kept: Tensor, relevance: Tensor) -> bool:
        (rows, count, width), steps = start.shape, inputs.shape[1]
        return (
            width <= WIDEST_STATE
            and (inputs.shape, weight.shape) == ((rows, steps, 3 * width), (width, 4 * width))
            and (kept.shape, relevance.shape) == ((rows, steps, width), (rows, steps, count))
        )

    @staticmethod
    def forward(
        ctx: Any, start: Tensor, inputs: Tensor, weight: Tensor, kept: Tensor, relevance: Tensor
    ) -> Tensor:
        (rows, count, width), steps, weights = start.shape, inputs.shape[1], squares(weight)
        states, trace = start.new_empty(rows, steps + 1, count, width), start.new_empty(rows, steps, 5, width)
        states[:, 0] = start
        on_states = torch.stack([weights[3].T, weights[3]])
        _launch(_forward, states, trace, inputs, weights, on_states, kept, relevance)
        ctx.save_for_backward(states, trace, weights, on_states, kept, relevance)
        return states

    @staticmethod
    def backward(ctx: Any, incoming: Tensor) -> tuple[Tensor | None, ...]:
        states, trace, weights, *rest = ctx.saved_tensors
        rows, steps, _, width = trace.shape
        dstates, dgates = writable(incoming), states.new_zeros(states.shape)
        dinputs = trace.new_empty(rows, steps, 3 * width)
        _launch(_backward, dstates, dinputs, dgates, states, trace, weights.mT, *rest)
        blocks = (
            weight_gradient(trace[:, :, 0], dinputs[..., : 2 * width]),
            weight_gradient(trace[:, :, 1], dinputs[..., 2 * width :]),
            weight_gradient(states, dgates),
        )
        return dstates[:, 0], dinputs, torch.cat(blocks, 1), None, None
