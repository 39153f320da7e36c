"""The sLSTM's loop over time.

The paper's cell, normaliser and stabiliser (c, n, m) matter only through `mean` = c / n and
`mass` = m + log n. In those terms a step moves the mean a share of the way to the new value, and nothing can
overflow.
"""

from __future__ import annotations

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from knowtrace.kernels.dense import plain_linear, weight_gradient
from knowtrace.kernels.launch import Fused, Job, Kernel, fusable, share
from knowtrace.kernels.lstm import previous, split_rows
from knowtrace.kernels.matmul import TILE_ROWS, matmul
from knowtrace.kernels.simd import LANES, Grid, logaddexp, nothing, sigmoid, splat, tanh
from knowtrace.kernels.switch import gpu_or

# The mass of an empty memory: far below any gate, so that the first step is written whole.
NO_MASS = -1e30


def plain_slstm(
    input_forget: Tensor, value_output: Tensor, recurrent: Tensor, memory: Tensor, mass: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Every h [B, T, W], the last memory [B, 2W], which is h and the mean, and the last mass [B, W].

    The gates' inputs come in two pairs [B, T, H * 2D], and `recurrent` [2, H, D, 2D] feeds each pair.
    """
    h, mean = memory.chunk(2, -1)

    def gates(inputs: Tensor, weight: Tensor) -> tuple[Tensor, ...]:
        pair = torch.unflatten(plain_linear(h, weight, inputs), -1, (len(weight), 2, -1))
        return pair.transpose(1, 2).flatten(2).unbind(1)

    outputs = []
    for first, second in zip(input_forget.unbind(1), value_output.unbind(1), strict=True):
        (i, f), (z, o) = gates(first, recurrent[0]), gates(second, recurrent[1])
        faded = F.logsigmoid(f) + mass
        mass = torch.maximum(faded, i) - F.logsigmoid((i - faded).abs())  # logaddexp, safe in ONNX too.
        mean = mean + (i - faded).sigmoid() * (z.tanh() - mean)
        h = o.sigmoid() * mean
        outputs.append(h)
    return torch.stack(outputs, 1), torch.cat([h, mean], -1), mass


def slstm(
    input_forget: Tensor, value_output: Tensor, recurrent: Tensor, memory: Tensor, mass: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """`plain_slstm`, with no gradient through the state where it is fused."""
    tensors = input_forget, value_output, recurrent, memory, mass
    (rows, steps, _), (_, heads, size, _) = input_forget.shape, recurrent.shape
    width = heads * size
    pair = rows, steps, 2 * width
    shapes = pair, pair, (2, heads, size, 2 * size), (rows, 2 * width), (rows, width)
    run = _SLSTM.run if size % LANES == 0 and fusable(*tensors, shapes=shapes) else gpu_or(plain_slstm)
    h, memory, mass = run(*tensors)
    return h, memory, mass


@Kernel
def _forward(
    job: Job,
    hs: Grid,
    trace: Grid,
    memory: Grid,
    masses: Grid,
    input_forget: Grid,
    value_output: Grid,
    recurrent: Grid,
    rows: int,
    steps: int,
    width: int,
    size: int,
) -> None:
    """`trace` [B * T, H * 5D] receives the share written, 1 - f, z, o and the mean."""
    first, last = share(job, rows)
    for top in range(first, last, TILE_ROWS):
        count = min(TILE_ROWS, last - top)
        for head in range(0, width, size):
            held, mass = memory[top:, head:], masses[top:, head:]
            for at in range(top * steps, (top + 1) * steps):
                gates, h = trace[at::steps, 5 * head :], hs[at::steps, head:]
                for pair in range(2):
                    inputs = (value_output if pair else input_forget)[at::steps, 2 * head :]
                    weight = recurrent[pair * width + head :, 0:]
                    matmul(gates[0:, 2 * pair * size :], inputs, held, weight, False, count, 2 * size, size)
                for row in range(count):
                    for j in range(0, size, LANES):
                        i, minus_f = gates[row, j], 0 - gates[row, size + j]
                        z, o = tanh(gates[row, 2 * size + j]), sigmoid(gates[row, 3 * size + j])
                        faded = mass[row, j] - logaddexp(splat(0), minus_f)
                        mass[row, j] = logaddexp(faded, i)
                        written, mean = sigmoid(i - faded), held[row, width + j]
                        mean += written * (z - mean)
                        gates[row, j], gates[row, size + j] = written, sigmoid(minus_f)
                        gates[row, 2 * size + j], gates[row, 3 * size + j] = z, o
                        gates[row, 4 * size + j] = held[row, width + j] = mean
                        h[row, j] = held[row, j] = o * mean


@Kernel
def _backward(
    job: Job,
    dinput_forget: Grid,
    dvalue_output: Grid,
    dstate: Grid,
    dhs: Grid,
    trace: Grid,
    transposed: Grid,
    rows: int,
    steps: int,
    width: int,
    size: int,
) -> None:
    """`dstate` [B, 3W] carries the gradients of h, the mean and the mass back in time."""
    first, last = share(job, rows)
    for top in range(first, last, TILE_ROWS):
        count = min(TILE_ROWS, last - top)
        for head in range(0, width, size):
            dheld = dstate[top:, head:]
            for at in range((top + 1) * steps - 1, top * steps - 1, -1):
                gates, direct = trace[at::steps, 5 * head :], dhs[at::steps, head:]
                dfirst, dsecond = dinput_forget[at::steps, 2 * head :], dvalue_output[at::steps, 2 * head :]
                for row in range(count):
                    for j in range(0, size, LANES):
                        written, z, o = gates[row, j], gates[row, 2 * size + j], gates[row, 3 * size + j]
                        mean, dh = gates[row, 4 * size + j], direct[row, j] + dheld[row, j]
                        dmean, dmass = dheld[row, width + j] + dh * o, dheld[row, 2 * width + j]
                        dfirst[row, j] = di = written * (dmean * (z - mean) + dmass)
                        dfirst[row, size + j] = (dmass - di) * gates[row, size + j]
                        dsecond[row, j] = dmean * written * (1 - z * z)
                        dsecond[row, size + j] = dh * mean * o * (1 - o)
                        dheld[row, width + j], dheld[row, 2 * width + j] = dmean * (1 - written), dmass - di
                matmul(dheld, nothing(), dfirst, transposed[2 * head :, 0:], False, count, size, 2 * size)
                matmul(
                    dheld, dheld, dsecond, transposed[2 * (width + head) :, 0:], False, count, size, 2 * size
                )


class _SLSTM(Fused):
    @staticmethod
    def forward(
        ctx: Any, input_forget: Tensor, value_output: Tensor, recurrent: Tensor, memory: Tensor, mass: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        rows, steps, width, size = *input_forget.shape[:2], mass.shape[1], recurrent.shape[2]
        h, trace = mass.new_empty(rows, steps, width), mass.new_empty(rows, steps, 5 * width)
        state = [part.clone(memory_format=torch.contiguous_format) for part in (memory, mass)]
        _forward(
            split_rows(h, recurrent), h, trace, *state, input_forget, value_output, recurrent, *h.shape, size
        )
        ctx.save_for_backward(h, trace, recurrent, memory)
        ctx.mark_non_differentiable(*state)
        return h, state[0], state[1]

    @staticmethod
    def backward(ctx: Any, dh: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
        h, trace, recurrent, memory = ctx.saved_tensors
        rows, steps, width = h.shape
        dpairs = [h.new_empty(rows, steps, 2 * width) for _ in range(2)]
        dstate, size, before = h.new_zeros(rows, 3 * width), recurrent.shape[2], previous(h, memory)
        _backward(
            split_rows(h, recurrent), *dpairs, dstate, dh, trace, recurrent.mT, rows, steps, width, size
        )
        return (
            *dpairs,
            torch.stack([weight_gradient(before, dpair, recurrent[0]) for dpair in dpairs]),
            None,
            None,
        )
