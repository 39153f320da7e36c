"""Dense and block-diagonal linear maps."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from knowtrace.kernels.launch import Fused, Job, Kernel, fusable, share, split
from knowtrace.kernels.matmul import matmul
from knowtrace.kernels.simd import LANES, Grid, given, nothing

# Rows taken at a time, so that they stay in the nearest cache.
_BAND = 64
# The kernel does not repack its weights, so larger ones are better left to PyTorch's BLAS.
_MOST_WEIGHTS = 512 * 512


def plain_linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """x [..., G * in] through one block [in, out], or G blocks [G, in, out], to [..., G * out]."""
    if weight.dim() == 2:
        return F.linear(x, weight.T, bias)
    blocks, inputs, outputs = weight.shape
    y = torch.bmm(x.reshape(-1, blocks, inputs).transpose(0, 1), weight)
    y = y.transpose(0, 1).reshape(*x.shape[:-1], blocks * outputs)
    return y if bias is None else y + bias


def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """`plain_linear`, fused where that is faster.

    Contiguous blocks of whole Vectors are fused even for one row. A row then has the same bits in any batch,
    and no rounding differs for a recurrence to amplify.
    """
    blocks, inputs, outputs = _sizes(weight)
    shapes = (*x.shape[:-1], blocks * inputs), weight.shape, (blocks * outputs,)
    if inputs * outputs > _MOST_WEIGHTS or not fusable(x, weight, bias, shapes=shapes):
        return plain_linear(x, weight, bias)
    repays_copy = x.numel() >= LANES * blocks * inputs
    y: Tensor
    if inputs % LANES == outputs % LANES == 0 and (repays_copy or weight.is_contiguous()):
        y = _Linear.run(x, weight, bias)
    elif repays_copy and inputs == outputs and LANES % inputs == 0 and blocks * inputs % LANES == 0:
        y = _Linear.run(x, _merged(weight), bias)
    elif repays_copy and blocks == 1 and inputs % LANES == 0:
        padding = (0, -outputs % LANES)
        y = _Linear.run(x, F.pad(weight, padding), None if bias is None else F.pad(bias, padding))
        y = y[..., :outputs].contiguous()
    else:
        y = plain_linear(x, weight, bias)
    return y


def bound_linear(weight: Tensor, bias: Tensor | None) -> Callable[[Tensor], Tensor]:
    """`linear` without gradients, with the choice of kernel for one row [1, 1, inputs] made in advance."""
    general, plain = (partial(function, weight=weight, bias=bias) for function in (linear, plain_linear))
    weight = weight.detach()
    blocks, inputs, outputs = _sizes(weight)
    if inputs == outputs < LANES and LANES % inputs == blocks * inputs % LANES == 0:
        weight = _merged(weight)
        blocks, inputs, outputs = _sizes(weight)
    if inputs % LANES or outputs % LANES or inputs * outputs > _MOST_WEIGHTS or not fusable(weight, bias):
        return plain
    one_row = torch.Size([1, 1, blocks * inputs])

    def project(x: Tensor) -> Tensor:
        if x.shape != one_row or x.dtype is not torch.float32:
            return general(x)
        y = x.new_empty((1, 1, blocks * outputs))
        _forward(1, y, x, weight, bias, 1, blocks, inputs, outputs)
        return y

    return project


def weight_gradient(x: Tensor, dy: Tensor, weight: Tensor) -> Tensor:
    """The gradient of `linear(x, weight)`'s weight, for blocks whose sides are multiples of LANES."""
    return _gradients(x, dy, weight, None, False)[0]


def _sizes(weight: Tensor) -> tuple[int, int, int]:
    shape = weight.shape
    return shape[0] if len(shape) == 3 else 1, shape[-2], shape[-1]


def _merged(weight: Tensor) -> Tensor:
    """Small square blocks, laid along the diagonals of blocks as wide as a Vector."""
    size = weight.shape[-1]
    count = LANES // size
    diagonal = torch.eye(count, dtype=weight.dtype, device=weight.device).view(count, 1, count, 1)
    return (weight.reshape(-1, count, size, 1, size) * diagonal).reshape(-1, LANES, LANES)


@Kernel
def _forward(
    job: Job, y: Grid, x: Grid, weight: Grid, bias: Grid, rows: int, blocks: int, inputs: int, outputs: int
) -> None:
    first, last = share(job, rows)
    for row in range(first, last, _BAND):
        band = min(_BAND, last - row)
        for block in range(blocks):
            i, o = block * inputs, block * outputs
            start = bias[0::0, o:] if given(bias) else nothing()
            matmul(y[row:, o:], start, x[row:, i:], weight[i:, 0:], False, band, outputs, inputs)


@Kernel
def _backward(
    job: Job,
    dx: Grid,
    dweights: Grid,
    dbiases: Grid,
    dy: Grid,
    x: Grid,
    transposed: Grid,
    rows: int,
    blocks: int,
    inputs: int,
    outputs: int,
) -> None:
    first, last = share(job, rows)
    for row in range(first, last, _BAND):
        band = min(_BAND, last - row)
        for block in range(blocks):
            i, o = block * inputs, block * outputs
            dweight, incoming = dweights[job.part * blocks * inputs + i :, 0:], dy[row:, o:]
            matmul(
                dweight,
                dweight if row > first else nothing(),
                x[row:, i:],
                incoming,
                True,
                inputs,
                outputs,
                band,
            )
            if given(dx):
                matmul(dx[row:, i:], nothing(), incoming, transposed[o:, 0:], False, band, inputs, outputs)
        if given(dbiases):
            for column in range(0, blocks * outputs, LANES):
                summed = dbiases[job.part, column]
                for line in range(row, row + band):
                    summed += dy[line, column]
                dbiases[job.part, column] = summed


def _gradients(
    x: Tensor, dy: Tensor, weight: Tensor, dx: Tensor | None, biased: bool
) -> tuple[Tensor, Tensor | None]:
    rows = x.numel() // x.shape[-1]
    # Each part has a gradient of its own to write and add up, which a few rows would not repay.
    parts = split(max(rows // 256, 1), 256 * (weight.numel() + 16 * dy.shape[-1]))
    dweights = x.new_empty(parts, *weight.shape)
    dbiases = x.new_zeros(parts, dy.shape[-1]) if biased else None
    _backward(parts, dx, dweights, dbiases, dy, x, None if dx is None else weight.mT, rows, *_sizes(weight))
    return dweights.sum(0), None if dbiases is None else dbiases.sum(0)


class _Linear(Fused):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        x, rows = x.contiguous(), x.numel() // x.shape[-1]
        blocks, inputs, outputs = _sizes(weight)
        y = x.new_empty(*x.shape[:-1], blocks * outputs)
        _forward(split(rows, weight.numel()), y, x, weight, bias, rows, blocks, inputs, outputs)
        ctx.save_for_backward(x, weight)
        ctx.biased = bias is not None
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        dx = torch.empty_like(x) if ctx.needs_input_grad[0] else None
        return dx, *_gradients(x, dy, weight, dx, ctx.biased)
