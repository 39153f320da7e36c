"""The standard LSTM (Hochreiter and Schmidhuber, 1997) with a forget gate."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from knowtrace.kernels.lstm import lstm
from knowtrace.layers.state import State


class LSTM(nn.Module):
    """One layer of `nn.LSTM`, with its gate order and initial law. `bias` is the sum of its two biases."""

    def __init__(self, input_size: int, width: int) -> None:
        super().__init__()

        def uniform(*shape: int) -> Tensor:
            return torch.empty(shape).uniform_(-(width**-0.5), width**-0.5)

        self.width = width
        self.weight = nn.Parameter(uniform(4 * width, input_size))
        self.recurrent = nn.Parameter(uniform(4 * width, width))
        self.bias = nn.Parameter(uniform(4 * width) + uniform(4 * width))

    def forward(self, x: Tensor, state: State) -> Tensor:
        """x [B, T, input_size] to [B, T, width]."""
        h, cell = state.carried("h", self.width), state.carried("cell", self.width)
        h, cell = lstm(x, self.weight, self.recurrent, self.bias, h, cell)
        state.keep("h", h[:, -1])
        state.keep("cell", cell)
        return h
