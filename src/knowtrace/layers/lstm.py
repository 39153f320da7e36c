"""The standard LSTM (Hochreiter and Schmidhuber, 1997) with a forget gate."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from knowtrace.kernels.dense import linear
from knowtrace.kernels.lstm import lstm
from knowtrace.layers.state import State


class LSTM(nn.Module):
    """One layer of `nn.LSTM`, with its weights transposed and its two biases summed."""

    def __init__(self, input_size: int, width: int) -> None:
        super().__init__()

        def uniform(*shape: int) -> Tensor:
            return torch.empty(shape).uniform_(-(width**-0.5), width**-0.5)

        self.width = width
        self.weight = nn.Parameter(uniform(input_size, 4 * width))
        self.recurrent = nn.Parameter(uniform(width, 4 * width))
        self.bias = nn.Parameter(uniform(4 * width) + uniform(4 * width))

    def forward(self, x: Tensor, state: State) -> Tensor:
        """x [B, T, input_size] to [B, T, width]."""
        memory = state.carried("memory", 2 * self.width)
        h, memory = lstm(linear(x, self.weight, self.bias), self.recurrent, memory)
        state.keep("memory", memory)
        return h
