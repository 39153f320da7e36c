"""The LSTM's loop over time."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from knowtrace.kernels.dense import weight_gradient
from knowtrace.kernels.launch import Fused, Job, Kernel, fusable, share, split
from knowtrace.kernels.matmul import TILE_ROWS, matmul
from knowtrace.kernels.simd import LANES, Grid, nothing, sigmoid, tanh
from knowtrace.kernels.switch import gpu_or


def plain_lstm(inputs: Tensor, recurrent: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
    """Every h [B, T, W], and the last memory [B, 2W], which is h and the cell.

    `inputs` [B, T, 4W] and `recurrent` [W, 4W] feed the gates i, f, z and o.
    """
    h, cell = memory.chunk(2, -1)
    outputs = []
    for gates in inputs.unbind(1):
        i, f, z, o = torch.addmm(gates, h, recurrent).chunk(4, -1)
        cell = f.sigmoid() * cell + i.sigmoid() * z.tanh()
        h = o.sigmoid() * cell.tanh()
        outputs.append(h)
    return torch.stack(outputs, 1), torch.cat([h, cell], -1)


def lstm(inputs: Tensor, recurrent: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
    """`plain_lstm`, with no gradient through the memory where it is fused."""
    (rows, steps, _), width = inputs.shape, recurrent.shape[0]
    shapes = (rows, steps, 4 * width), (width, 4 * width), (rows, 2 * width)
    run = (
        _LSTM.run
        if width % LANES == 0 and fusable(inputs, recurrent, memory, shapes=shapes)
        else gpu_or(plain_lstm)
    )
    h, memory = run(inputs, recurrent, memory)
    return h, memory


@Kernel
def _forward(
    job: Job,
    hs: Grid,
    trace: Grid,
    memory: Grid,
    inputs: Grid,
    recurrent: Grid,
    rows: int,
    steps: int,
    width: int,
) -> None:
    """`trace` [B * T, 5W] receives the gates and the cell before the step."""
    first, last = share(job, rows)
    for top in range(first, last, TILE_ROWS):
        count, held = min(TILE_ROWS, last - top), memory[top:, 0:]
        for at in range(top * steps, (top + 1) * steps):
            gates, h = trace[at::steps, 0:], hs[at::steps, 0:]
            matmul(gates, inputs[at::steps, 0:], held, recurrent, False, count, 4 * width, width)
            for row in range(count):
                for j in range(0, width, LANES):
                    i, f = sigmoid(gates[row, j]), sigmoid(gates[row, width + j])
                    z, o = tanh(gates[row, 2 * width + j]), sigmoid(gates[row, 3 * width + j])
                    gates[row, j], gates[row, width + j] = i, f
                    gates[row, 2 * width + j], gates[row, 3 * width + j] = z, o
                    gates[row, 4 * width + j] = before = held[row, width + j]
                    held[row, width + j] = cell = f * before + i * z
                    h[row, j] = held[row, j] = o * tanh(cell)


@Kernel
def _backward(
    job: Job,
    dinputs: Grid,
    dmemory: Grid,
    dhs: Grid,
    trace: Grid,
    transposed: Grid,
    rows: int,
    steps: int,
    width: int,
) -> None:
    first, last = share(job, rows)
    for top in range(first, last, TILE_ROWS):
        count, dheld = min(TILE_ROWS, last - top), dmemory[top:, 0:]
        for at in range((top + 1) * steps - 1, top * steps - 1, -1):
            gates, dgates, direct = trace[at::steps, 0:], dinputs[at::steps, 0:], dhs[at::steps, 0:]
            for row in range(count):
                for j in range(0, width, LANES):
                    i, f, z = gates[row, j], gates[row, width + j], gates[row, 2 * width + j]
                    o, before = gates[row, 3 * width + j], gates[row, 4 * width + j]
                    squashed, dh = tanh(f * before + i * z), direct[row, j] + dheld[row, j]
                    dcell = dheld[row, width + j] + dh * o * (1 - squashed * squashed)
                    dgates[row, j] = dcell * z * i * (1 - i)
                    dgates[row, width + j] = dcell * before * f * (1 - f)
                    dgates[row, 2 * width + j] = dcell * i * (1 - z * z)
                    dgates[row, 3 * width + j] = dh * squashed * o * (1 - o)
                    dheld[row, width + j] = dcell * f
            matmul(dheld, nothing(), dgates, transposed, False, count, width, 4 * width)


def split_rows(h: Tensor, recurrent: Tensor) -> int:
    """Parts for a recurrence with outputs h [B, T, W], each of whole tiles of rows where it can be."""
    return split(-(-len(h) // TILE_ROWS), TILE_ROWS * h.shape[1] * recurrent.numel())


def previous(h: Tensor, memory: Tensor) -> Tensor:
    """The h that each step started from, for a memory that opens with h."""
    return torch.cat([memory[:, None, : h.shape[-1]], h[:, :-1]], 1)


class _LSTM(Fused):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, recurrent: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        rows, steps, width = *inputs.shape[:2], recurrent.shape[0]
        h, trace = inputs.new_empty(rows, steps, width), inputs.new_empty(rows, steps, 5 * width)
        after = memory.clone(memory_format=torch.contiguous_format)
        _forward(split_rows(h, recurrent), h, trace, after, inputs, recurrent, *h.shape)
        ctx.save_for_backward(h, trace, recurrent, memory)
        ctx.mark_non_differentiable(after)
        return h, after

    @staticmethod
    def backward(ctx: Any, dh: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        h, trace, recurrent, memory = ctx.saved_tensors
        dinputs = h.new_empty(*h.shape[:2], recurrent.shape[1])
        _backward(
            split_rows(h, recurrent), dinputs, h.new_zeros(memory.shape), dh, trace, recurrent.T, *h.shape
        )
        return dinputs, weight_gradient(previous(h, memory), dinputs, recurrent), None
