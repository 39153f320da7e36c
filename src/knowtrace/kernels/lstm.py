"""The LSTM's loop over time."""

from __future__ import annotations

import torch
from torch import Tensor


def plain_lstm(
    x: Tensor, weight: Tensor, recurrent: Tensor, bias: Tensor, h: Tensor, cell: Tensor
) -> tuple[Tensor, Tensor]:
    """From x [B, T, in] and a state [B, W], every h [B, T, W] and the last cell. Gates are i, f, z, o."""
    outputs = []
    for gates in (x @ weight.T + bias).unbind(1):
        i, f, z, o = torch.addmm(gates, h, recurrent.T).chunk(4, -1)
        cell = f.sigmoid() * cell + i.sigmoid() * z.tanh()
        h = o.sigmoid() * cell.tanh()
        outputs.append(h)
    return torch.stack(outputs, 1), cell


lstm = plain_lstm
