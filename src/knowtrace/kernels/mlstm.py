"""One chunk of the mLSTM."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor

EPSILON = 1e-6


def plain_mlstm(
    query: Tensor, key: Tensor, value: Tensor, gates: Tensor, memory: Tensor, peak: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Every h [B, T, H * D], and the last memory and peak.

    Query, key and value are [B, T, H * D]; `gates` [B, T, 2H] holds the input gates, then the forget gates.
    `memory` [B, H, D + 1, D] is the matrix M with the normaliser as its last row; `peak` [B, H] is m.
    """
    steps, heads = query.shape[1], peak.shape[1]
    q, k, v = (part.unflatten(-1, (heads, -1)).transpose(1, 2) for part in (query, key, value))
    k = k * k.shape[-1] ** -0.5
    v = F.pad(v, (0, 1), value=1.0)  # The normaliser is the memory of a constant.
    i, f = gates.transpose(1, 2).chunk(2, 1)  # [B, H, T]
    fade = F.logsigmoid(f)
    causal = torch.ones(steps, steps, dtype=torch.bool, device=query.device).tril()
    # Summing each span by itself keeps the digits that a difference of running sums would lose.
    spans = (fade[..., None] * causal.tril(-1)).cumsum(-2)
    written = (spans + i[..., None, :]).masked_fill(~causal, -torch.inf)  # [B, H, T, T]
    carried = (fade.cumsum(-1) + peak[..., None])[..., None]
    peaks = torch.maximum(carried, written.amax(-1, keepdim=True)).detach()  # They cancel in h.
    write, keep = (written - peaks).exp(), (carried - peaks).exp()
    read = (q @ k.mT * write) @ v + keep * (q @ memory.mT)
    h = read[..., :-1] / (torch.maximum(read[..., -1:].abs(), (-peaks).exp()) + EPSILON)
    memory = keep[:, :, -1:] * memory + (v.mT * write[:, :, -1:]) @ k
    return h.transpose(1, 2).flatten(2), memory, peaks[:, :, -1, 0]


mlstm = plain_mlstm
