"""Rows of a table, alone or in weighted sums."""

from __future__ import annotations

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from knowtrace.kernels.launch import Fused, Job, Kernel, fusable, share, split
from knowtrace.kernels.simd import LANES, Grid, get, given, integer, put


def plain_embedding(table: Tensor, ids: Tensor, weights: Tensor | None) -> Tensor:
    """The rows for ids [...], or with weights [..., K] beside ids [..., K] their weighted sum."""
    rows = F.embedding(ids, table)
    return rows if weights is None else (rows * weights.detach()[..., None]).sum(-2)


def embedding(table: Tensor, ids: Tensor, weights: Tensor | None) -> Tensor:
    """`plain_embedding`, with a backward that adds in one fixed order."""
    if not fusable(table, weights) or ids.dtype is not torch.int64 or ids.dim() == 0:
        return plain_embedding(table, ids, weights)
    if weights is not None and weights.shape != ids.shape:
        return plain_embedding(table, ids, weights)
    rows: Tensor = _Embedding.run(table, ids, weights)
    return rows


@Kernel
def _backward(
    job: Job, dtable: Grid, dy: Grid, ids: Grid, weights: Grid, rows: int, bag: int, width: int
) -> None:
    """Parts share out the columns, so that no two add to one entry."""
    first, last = share(job, -(-width // LANES))
    whole, end = min(last, width // LANES) * LANES, min(last * LANES, width)
    for row in range(rows):
        for entry in range(row * bag, (row + 1) * bag):
            target, weight = integer(ids, entry), get(weights, 0, entry) if given(weights) else 1.0
            if weight != 0:
                for column in range(first * LANES, whole, LANES):
                    dtable[target, column] += weight * dy[row, column]
                for column in range(whole, end):
                    put(dtable, target, column, get(dtable, target, column) + weight * get(dy, row, column))


class _Embedding(Fused):
    @staticmethod
    def forward(ctx: Any, table: Tensor, ids: Tensor, weights: Tensor | None) -> Tensor:
        # PyTorch's look-ups are fast, and they check the ids that the backward kernel trusts.
        ctx.save_for_backward(ids, weights)
        ctx.shape = table.shape
        if weights is None:
            return F.embedding(ids, table)
        bag = ids.shape[-1]
        sums = F.embedding_bag(
            ids.reshape(-1, bag),
            table.detach(),
            mode="sum",
            per_sample_weights=weights.detach().reshape(-1, bag),
        )
        return sums.view(*ids.shape[:-1], -1).detach()

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        ids, weights = ctx.saved_tensors
        dtable, bag = dy.new_zeros(ctx.shape), 1 if weights is None else ids.shape[-1]
        width = dy.shape[-1]
        parts = split(max(width // 128, 1), 2048 * ids.numel())
        _backward(parts, dtable, dy, ids, weights, ids.numel() // bag, bag, width)
        return dtable, None, None
