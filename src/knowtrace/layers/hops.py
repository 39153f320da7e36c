"""SKVMN's Hop-LSTM (Abdelrahman and Wang, 2019)."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from knowtrace.data.tensors import Targets
from knowtrace.kernels.dense import linear
from knowtrace.kernels.hops import hops
from knowtrace.kernels.lstm import plain_lstm
from knowtrace.layers.lstm import LSTM
from knowtrace.layers.state import State, resumed


class HopLSTM(nn.Module):
    """Each step goes on from the latest of the last `reach` with its own code, or else from the very last."""

    def __init__(self, width: int, reach: int) -> None:
        super().__init__()
        self.reach = reach
        self.cell = LSTM(width, width)
        self.initial = nn.Parameter(torch.randn(2 * width) * (2 / width) ** 0.5)

    def parents(self, codes: Tensor, wanted: Tensor, latest: Tensor) -> Tensor:
        """For each `wanted` code, the place among `codes` [..., places] to go on from, up to `latest`."""
        place = torch.arange(codes.shape[-1], device=codes.device, dtype=torch.int32)
        near = (place <= latest[..., None]) & (place > latest[..., None] - self.reach)
        found = (((codes == wanted[..., None]) & near) * (place + 1)).amax(-1)
        return torch.where(found > 0, found - 1, latest).long()

    def forward(
        self, x: Tensor, code: Tensor, target_x: Tensor, target_code: Tensor, targets: Targets, state: State
    ) -> Tensor:
        """Steps through x [rows, steps, width], and gives each target the h of one more. No code is 0."""
        cell, steps = self.cell, x.shape[1]
        codes = torch.cat([state.carried("codes", 1, dtype=torch.int64), code], 1)
        known = codes.shape[1] - steps
        latest = torch.arange(known - 1, known - 1 + steps, device=x.device, dtype=torch.int32)
        memories = hops(
            linear(x, cell.weight, cell.bias),
            cell.recurrent,
            resumed(state, "memories", self.initial[None]),
            self.parents(codes[:, None], code, latest),
        )
        state.keep("codes", codes[:, -self.reach :])
        state.keep("memories", memories[:, -self.reach :])
        parent = self.parents(
            codes.index_select(0, targets.row), target_code, (known - 1 + targets.seen).int()
        )
        before = memories.flatten(0, 1).index_select(0, targets.row * (known + steps) + parent)
        return plain_lstm(linear(target_x, cell.weight, cell.bias)[:, None], cell.recurrent, before)[0][:, 0]
