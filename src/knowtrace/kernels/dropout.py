"""Dropout whose mask is a hash of a seed and the position, so that it is never stored."""

from __future__ import annotations

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from knowtrace.kernels.launch import Fused, Job, Kernel, fusable, share, split
from knowtrace.kernels.simd import LANES, Grid, random_bits, where_above

_LEVELS = 2**24


def dropout(x: Tensor, rate: float) -> Tensor:
    """`F.dropout` in training, which is its twin, with another stream of random numbers."""
    dropped = round(rate * _LEVELS)
    if not (0 < dropped < _LEVELS and fusable(x)):
        return F.dropout(x, rate)
    y: Tensor = _Dropout.run(x, int(torch.randint(2**63 - 1, ())), dropped)
    return y


@Kernel
def _mask(job: Job, y: Grid, x: Grid, vectors: int, seed: int, dropped: int) -> None:
    first, last = share(job, vectors)
    scale = _LEVELS / (_LEVELS - dropped)
    for at in range(first * LANES, last * LANES, LANES):
        y[0, at] = where_above(random_bits(seed, at), dropped - 1, x[0, at] * scale)


def _masked(x: Tensor, seed: int, dropped: int) -> Tensor:
    size = x.numel()
    if size % LANES:
        return _masked(F.pad(x.flatten(), (0, -size % LANES)), seed, dropped)[:size].view(x.shape).clone()
    y = x.new_empty(x.shape)
    _mask(split(size, 32), y, x, size // LANES, seed, dropped)
    return y


class _Dropout(Fused):
    @staticmethod
    def forward(ctx: Any, x: Tensor, seed: int, dropped: int) -> Tensor:
        ctx.mask = seed, dropped
        return _masked(x, seed, dropped)

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        return _masked(dy, *ctx.mask), None, None
