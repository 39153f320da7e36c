"""An LSTM each of whose steps goes on from any earlier one."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from knowtrace.kernels.dense import weight_gradient
from knowtrace.kernels.launch import Fused, Job, Kernel, fusable, share, split
from knowtrace.kernels.lstm import plain_lstm
from knowtrace.kernels.matmul import matmul
from knowtrace.kernels.scan import writable
from knowtrace.kernels.simd import LANES, Grid, integer, sigmoid, tanh
from knowtrace.kernels.switch import gpu_or


def plain_hops(inputs: Tensor, recurrent: Tensor, past: Tensor, parents: Tensor) -> Tensor:
    """The memories `past` [B, P, 2W] and then each step's. Step t goes on from `parents[:, t]` < P + t."""
    rows = torch.arange(past.shape[0], device=past.device)
    for step in range(inputs.shape[1]):
        memory = plain_lstm(inputs[:, step, None], recurrent, past[rows, parents[:, step]])[1]
        past = torch.cat([past, memory[:, None]], 1)
    return past


def hops(inputs: Tensor, recurrent: Tensor, past: Tensor, parents: Tensor) -> Tensor:
    """`plain_hops`, fused where the width is whole Vectors."""
    (rows, steps), width, known = parents.shape, recurrent.shape[0], past.shape[1]
    shapes = (rows, steps, 4 * width), (width, 4 * width), (rows, known, 2 * width)
    if width % LANES or not fusable(inputs, recurrent, past, shapes=shapes):
        return gpu_or(plain_hops)(inputs, recurrent, past, parents)
    if ((parents < 0) | (parents >= known + torch.arange(steps))).any():
        raise IndexError("A step can only go on from an earlier one.")
    memories: Tensor = _Hops.run(
        inputs, recurrent, past, parents + (known + steps) * torch.arange(rows)[:, None]
    )
    return memories


@Kernel
def _forward(
    job: Job,
    memories: Grid,
    gates: Grid,
    recurrent: Grid,
    parents: Grid,
    rows: int,
    steps: int,
    known: int,
    d: int,
) -> None:
    """`gates` comes holding the inputs, and `parents` count through all rows' memories."""
    first, last = share(job, rows)
    for at in range(first * steps, last * steps):
        gate, before = gates[at:, 0:], memories[integer(parents, at) :, 0:]
        after = memories[at + (at // steps + 1) * known :, 0:]
        matmul(gate, gate, before, recurrent, False, 1, 4 * d, d)
        for j in range(0, d, LANES):
            gate[0, j], gate[0, d + j] = sigmoid(gate[0, j]), sigmoid(gate[0, d + j])
            gate[0, 2 * d + j], gate[0, 3 * d + j] = tanh(gate[0, 2 * d + j]), sigmoid(gate[0, 3 * d + j])
            after[0, d + j] = cell = gate[0, d + j] * before[0, d + j] + gate[0, j] * gate[0, 2 * d + j]
            after[0, j] = gate[0, 3 * d + j] * tanh(cell)


@Kernel
def _backward(
    job: Job,
    dgates: Grid,
    dmemories: Grid,
    memories: Grid,
    gates: Grid,
    transposed: Grid,
    parents: Grid,
    rows: int,
    steps: int,
    known: int,
    d: int,
) -> None:
    first, last = share(job, rows)
    for at in range(last * steps - 1, first * steps - 1, -1):
        own, parent = at + (at // steps + 1) * known, integer(parents, at)
        dgate, dbefore = dgates[at:, 0:], dmemories[parent:, 0:]
        for j in range(0, d, LANES):
            i, f, z, o = gates[at, j], gates[at, d + j], gates[at, 2 * d + j], gates[at, 3 * d + j]
            squashed, dh = tanh(memories[own, d + j]), dmemories[own, j]
            dcell = dmemories[own, d + j] + dh * o * (1 - squashed * squashed)
            dgate[0, j], dgate[0, d + j] = (
                dcell * z * i * (1 - i),
                dcell * memories[parent, d + j] * f * (1 - f),
            )
            dgate[0, 2 * d + j], dgate[0, 3 * d + j] = dcell * i * (1 - z * z), dh * squashed * o * (1 - o)
            dbefore[0, d + j] += dcell * f
        matmul(dbefore, dbefore, dgate, transposed, False, 1, d, 4 * d)


class _Hops(Fused):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, recurrent: Tensor, past: Tensor, parents: Tensor) -> Tensor:
        (rows, steps), width, known = parents.shape, recurrent.shape[0], past.shape[1]
        memories, gates = past.new_empty(rows, known + steps, 2 * width), writable(inputs)
        memories[:, :known] = past
        ctx.parts, ctx.sizes = split(rows, steps * recurrent.numel()), (rows, steps, known, width)
        _forward(ctx.parts, memories, gates, recurrent, parents, *ctx.sizes)
        ctx.save_for_backward(memories, gates, recurrent, parents)
        return memories

    @staticmethod
    def backward(ctx: Any, incoming: Tensor) -> tuple[Tensor | None, ...]:
        memories, gates, recurrent, parents = ctx.saved_tensors
        dgates, dmemories, (known, width) = torch.empty_like(gates), writable(incoming), ctx.sizes[2:]
        _backward(ctx.parts, dgates, dmemories, memories, gates, recurrent.T, parents, *ctx.sizes)
        before = memories.flatten(0, 1)[:, :width].index_select(0, parents.flatten())
        return dgates, weight_gradient(before, dgates, recurrent), dmemories[:, :known], None
