"""The sLSTM's loop over time."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor


def plain_slstm(
    input_forget: Tensor, value_output: Tensor, recurrent: Tensor, memory: Tensor, peak: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Every h [B, T, H * D], and the last memory and peak.

    The inputs to the gates come in pairs [B, T, H * 2D], and `recurrent` [H, 4D, D] feeds i, f, z and o.
    `memory` [B, 3, H * D] is h, the cell and its normaliser; `peak` [B, H * D] is the stabiliser m.
    """
    heads = (len(recurrent), -1)
    h, cell, total = memory.unflatten(-1, heads).unbind(1)
    peak = peak.unflatten(-1, heads)
    outputs = []
    for gates in torch.cat([input_forget.unflatten(-1, heads), value_output.unflatten(-1, heads)], -1).unbind(
        1
    ):
        i, f, z, o = (gates + torch.einsum("bhi,hoi->bho", h, recurrent)).chunk(4, -1)
        faded = F.logsigmoid(f) + peak
        peak = torch.maximum(faded, i).detach()  # It cancels in cell / total.
        write, keep = (i - peak).exp(), (faded - peak).exp()
        cell = keep * cell + write * z.tanh()
        total = keep * total + write
        h = o.sigmoid() * cell / total
        outputs.append(h)
    return torch.stack(outputs, 1).flatten(2), torch.stack([h, cell, total], 1).flatten(2), peak.flatten(1)


slstm = plain_slstm
