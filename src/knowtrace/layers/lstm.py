"""The standard LSTM (Hochreiter and Schmidhuber, 1997) with a forget gate."""

from __future__ import annotations

from torch import Tensor, nn

from knowtrace.kernels.dense import linear
from knowtrace.kernels.embedding import embedding
from knowtrace.kernels.lstm import lstm
from knowtrace.layers.basic import Embedding, uniform
from knowtrace.layers.state import State

LOOK_UP_COST = 0.3  # of a projected row, as a share of the cost of projecting one


class LSTM(nn.Module):
    """One layer of `nn.LSTM`, with its weights transposed and its two biases summed."""

    def __init__(self, input_size: int, width: int) -> None:
        super().__init__()
        self.width = width
        self.weight = nn.Parameter(uniform(input_size, 4 * width, inputs=width))
        self.recurrent = nn.Parameter(uniform(width, 4 * width, inputs=width))
        self.bias = nn.Parameter(uniform(4 * width, inputs=width) + uniform(4 * width, inputs=width))

    def forward(self, x: Tensor, state: State) -> Tensor:
        """x [B, T, input_size] to [B, T, width]."""
        return self.recur(linear(x, self.weight, self.bias), state)

    def over_rows(self, table: Embedding, ids: Tensor, weights: Tensor, state: State) -> Tensor:
        """`self(table(ids, weights), state)` for ids [B, T, K] whose weights sum to 1.

        Where events far outnumber the table's rows, it projects the rows instead of the events.
        """
        events = ids.shape[0] * ids.shape[1]
        if len(table.weight) + ids.numel() * LOOK_UP_COST >= events:
            return self.forward(table(ids, weights), state)
        return self.recur(embedding(linear(table.weight, self.weight, self.bias), ids, weights), state)

    def over_one_hot(self, ids: Tensor, weights: Tensor, state: State) -> Tensor:
        """For an input that is `weights`, which sum to 1, at `ids` [B, T, K] and 0 elsewhere."""
        return self.recur(embedding(self.weight, ids, weights) + self.bias, state)

    def recur(self, inputs: Tensor, state: State) -> Tensor:
        """For inputs [B, T, 4 * width] that have been projected already."""
        h, memory = lstm(inputs, self.recurrent, state.carried("memory", 2 * self.width))
        state.keep("memory", memory)
        return h
