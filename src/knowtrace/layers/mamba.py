"""The block of Gu and Dao, "Mamba: Linear-Time Sequence Modeling with Selective State Spaces", 2023."""

from __future__ import annotations

import math

import torch
from torch import Tensor, nn

from knowtrace.kernels.gating import gated
from knowtrace.kernels.selective import selective
from knowtrace.layers.basic import CausalConv, Linear
from knowtrace.layers.state import State

SHORTEST_STEP, LONGEST_STEP = 1e-3, 1e-1


class Mamba(nn.Module):
    """Lambda, D and the step's bias are learned as changes to where they start, so that weight decay pulls
    them there rather than to 0."""

    first_step: Tensor
    first_rates: Tensor

    def __init__(self, width: int, state_size: int, kernel: int = 4, expand: int = 2) -> None:
        super().__init__()
        inner, rank = expand * width, math.ceil(width / 16)
        self.up = Linear(width, inner, bias=False)
        self.up_gate = Linear(width, inner, bias=False)
        self.conv = CausalConv(inner, kernel)
        self.bc = Linear(inner, 2 * state_size, bias=False)
        self.step_down = Linear(inner, rank, bias=False)
        self.step_up = Linear(rank, inner)
        nn.init.zeros_(self.step_up.bias)
        self.log_rates = nn.Parameter(torch.zeros(state_size, inner))
        self.skip = nn.Parameter(torch.zeros(inner))
        self.down = Linear(inner, width, bias=False)
        step = torch.empty(inner).uniform_(math.log(SHORTEST_STEP), math.log(LONGEST_STEP)).exp()
        self.register_buffer("first_step", step.expm1().log())
        self.register_buffer("first_rates", torch.arange(1.0, state_size + 1)[:, None], persistent=False)

    def forward(self, u: Tensor, state: State) -> Tensor:
        """u [B, T, width] to the same shape."""
        x = self.conv(self.up(u), state)
        delta = nn.functional.linear(
            self.step_down(x), self.step_up.weight, self.step_up.bias + self.first_step
        )
        rates = self.first_rates * self.log_rates.exp()
        y, memory = selective(x, delta, self.bc(x), rates, state.carried("memory", *rates.shape))
        state.keep("memory", memory)
        output: Tensor = self.down(gated(self.up_gate(u), y, 1 + self.skip, x))
        return output
