"""Mamba's selective scan."""

from __future__ import annotations

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from knowtrace.kernels.launch import Fused, Job, Kernel, fusable, share, split, workers
from knowtrace.kernels.scan import flushed, writable
from knowtrace.kernels.simd import LANES, Grid, fade, get, logaddexp, put, sigmoid, splat, total
from knowtrace.kernels.switch import gpu_or


def plain_selective(
    x: Tensor, delta: Tensor, bc: Tensor, rates: Tensor, memory: Tensor
) -> tuple[Tensor, Tensor]:
    """C.S after each step [B, T, E], and the last S [B, N, E].

    `delta` [B, T, E] comes before its softplus, `bc` [B, T, 2N] is B and C, and `rates` [N, E] is -A > 0.
    """
    outputs = []
    for step in range(x.shape[1]):
        size, (b, c) = F.softplus(delta[:, step, None]), bc[:, step, :, None].chunk(2, 1)
        memory = torch.exp(-size * rates) * memory + b * size * x[:, step, None]
        outputs.append((c * memory).sum(1))
    return torch.stack(outputs, 1), memory


def selective(x: Tensor, delta: Tensor, bc: Tensor, rates: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
    """`plain_selective`, with no gradient through the memory where it is fused."""
    (rows, steps, width), size = x.shape, rates.shape[0]
    shapes = x.shape, x.shape, (rows, steps, 2 * size), (size, width), (rows, size, width)
    fits = width % LANES == 0 and fusable(x, delta, bc, rates, memory, shapes=shapes)
    y, memory = (_Selective.run if fits else gpu_or(plain_selective))(x, delta, bc, rates, memory)
    return y, memory


@Kernel
def _forward(
    job: Job,
    y: Grid,
    memory: Grid,
    x: Grid,
    delta: Grid,
    bc: Grid,
    rates: Grid,
    rows: int,
    steps: int,
    width: int,
    size: int,
) -> None:
    first, last = share(job, rows)
    for at in range(first * steps, last * steps):
        held = memory[at // steps * size :, 0:]
        for j in range(0, width, LANES):
            length = logaddexp(delta[at, j], splat(0))
            fed, summed = length * x[at, j], splat(0)
            for n in range(size):
                held[n, j] = value = fade(length * rates[n, j]) * held[n, j] + get(bc, at, n) * fed
                summed += get(bc, at, size + n) * value
            y[at, j] = summed


@Kernel
def _backward(
    job: Job,
    dx: Grid,
    ddelta: Grid,
    dbc: Grid,
    drates: Grid,
    scratch: Grid,
    dy: Grid,
    x: Grid,
    delta: Grid,
    bc: Grid,
    rates: Grid,
    memory: Grid,
    rows: int,
    steps: int,
    width: int,
    size: int,
) -> None:
    """Channels are independent, so the states of one row and one Vector of them are rebuilt at a time."""
    lines = (steps + 2) * size
    states = scratch[4 * job.worker * lines :, 0:]
    decays, dbs, dcs = states[lines:, 0:], states[2 * lines :, 0:], states[3 * lines :, 0:]
    dheld, drate = states[lines - size :, 0:], drates[job.part * size :, 0:]
    first, last = share(job, rows)
    for row in range(first, last):
        for line in range(steps * size):
            dbs[line, 0] = dcs[line, 0] = splat(0)
        for j in range(0, width, LANES):
            for n in range(size):
                states[n, 0], dheld[n, 0] = memory[row * size + n, j], splat(0)
            for step in range(steps):
                at = row * steps + step
                ddelta[at, j] = length = logaddexp(delta[at, j], splat(0))
                fed = length * x[at, j]
                for n in range(size):
                    line = step * size + n
                    decays[line, 0] = decay = fade(length * rates[n, j])
                    states[line + size, 0] = decay * states[line, 0] + get(bc, at, n) * fed
            for step in range(steps - 1, -1, -1):
                at = row * steps + step
                length, incoming, dfed, dlength = ddelta[at, j], dy[at, j], splat(0), splat(0)
                fed = length * x[at, j]
                for n in range(size):
                    line = step * size + n
                    dvalue = flushed(dheld[n, 0] + get(bc, at, size + n) * incoming)
                    dcs[line, 0] += incoming * states[line + size, 0]
                    dbs[line, 0] += dvalue * fed
                    dfed += dvalue * get(bc, at, n)
                    dheld[n, 0] = dbefore = dvalue * decays[line, 0]
                    dexponent = dbefore * states[line, 0]
                    dlength -= dexponent * rates[n, j]
                    drate[n, j] -= dexponent * length
                dx[at, j] = dfed * length
                ddelta[at, j] = (dlength + dfed * x[at, j]) * sigmoid(delta[at, j])
        for step in range(steps):
            for n in range(size):
                put(dbc, row * steps + step, n, total(dbs[step * size + n, 0]))
                put(dbc, row * steps + step, size + n, total(dcs[step * size + n, 0]))


class _Selective(Fused):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, delta: Tensor, bc: Tensor, rates: Tensor, memory: Tensor
    ) -> tuple[Tensor, Tensor]:
        y, last = x.new_empty(x.shape), writable(memory)
        ctx.parts = split(len(x), 32 * x.shape[1] * rates.numel())
        _forward(ctx.parts, y, last, x, delta, bc, rates, *x.shape, len(rates))
        ctx.save_for_backward(x, delta, bc, rates, memory)
        ctx.mark_non_differentiable(last)
        return y, last

    @staticmethod
    def backward(ctx: Any, dy: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        x, delta, bc, rates, _ = ctx.saved_tensors
        gradients, drates = (
            [x.new_empty(part.shape) for part in (x, delta, bc)],
            x.new_zeros(ctx.parts, *rates.shape),
        )
        scratch = x.new_empty(workers(ctx.parts), 4, x.shape[1] + 2, len(rates), LANES)
        _backward(ctx.parts, *gradients, drates, scratch, dy, *ctx.saved_tensors, *x.shape, len(rates))
        return *gradients, drates.sum(0), None
