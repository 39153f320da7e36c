"""The everyday layers, on fast kernels."""

from __future__ import annotations

import math

import torch
from torch import Tensor, nn

from knowtrace.kernels.conv import conv_silu
from knowtrace.kernels.dense import linear
from knowtrace.kernels.dropout import dropout
from knowtrace.kernels.embedding import embedding
from knowtrace.kernels.norm import norm
from knowtrace.layers.state import State


def uniform(*shape: int, inputs: int) -> Tensor:
    """How the weights of a linear map with so many inputs start."""
    return torch.empty(shape).uniform_(-(inputs**-0.5), inputs**-0.5)


class Linear(nn.Linear):
    """`nn.Linear`, with the same parameters and initial law."""

    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight.T, self.bias)


class Projection(nn.Module):
    """A linear map [inputs, outputs], or block-diagonal [blocks, inputs, outputs]. Its bias starts at zero.

    Unlike `Linear`'s, its result for a row has the same bits in any batch. So a recurrence has no rounding
    to amplify, and sparse attention picks the same keys live as in a batch.
    """

    def __init__(self, weight: Tensor, bias: bool = True) -> None:
        super().__init__()
        self.weight = nn.Parameter(weight)
        self.bias = nn.Parameter(torch.zeros(weight.numel() // weight.shape[-2])) if bias else None

    @classmethod
    def uniform(cls, inputs: int, outputs: int, xavier: bool = False) -> Projection:
        bound = math.sqrt(6 / (inputs + outputs)) if xavier else inputs**-0.5
        return cls(torch.empty(inputs, outputs).uniform_(-bound, bound))

    @classmethod
    def normal(cls, *shape: int, spread: float, bias: bool = True) -> Projection:
        return cls(torch.randn(shape) * spread, bias)

    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias)


class Norm(nn.Module):
    """Layer norm within each of some groups. Its weight is 1 + `gain`."""

    def __init__(self, width: int, groups: int = 1, bias: bool = False) -> None:
        super().__init__()
        self.groups = groups
        self.gain = nn.Parameter(torch.zeros(width))
        self.bias = nn.Parameter(torch.zeros(width)) if bias else None

    def forward(self, x: Tensor) -> Tensor:
        return norm(x, self.gain, self.groups, self.bias)


class CausalConv(nn.Module):
    """A depthwise convolution over the last few steps, then SiLU."""

    def __init__(self, width: int, kernel: int) -> None:
        super().__init__()
        bound = kernel**-0.5
        self.weight = nn.Parameter(torch.empty(kernel, width).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(width).uniform_(-bound, bound))

    def forward(self, x: Tensor, state: State) -> Tensor:
        kernel, width = self.weight.shape
        past = state.carried("past", kernel - 1, width)
        recent = torch.cat([past, x.detach()[:, -kernel:]], 1)
        state.keep("past", recent[:, recent.shape[1] - kernel + 1 :])
        return conv_silu(x, self.weight, self.bias, past)


class Dropout(nn.Dropout):
    """`nn.Dropout`. It follows PyTorch's seed, whatever the number of threads."""

    def forward(self, input: Tensor) -> Tensor:
        return dropout(input, self.p) if self.training and self.p else input


class Embedding(nn.Module):
    """A table of vectors, which start at N(0, scale^2)."""

    def __init__(self, rows: int, width: int, scale: float = 1.0) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(rows, width).mul_(scale))

    def forward(self, ids: Tensor, weights: Tensor | None = None) -> Tensor:
        """The rows for ids [...], or with weights [..., K] beside ids [..., K] their weighted sum."""
        return embedding(self.weight, ids, weights)


def small_embedding(rows: int, width: int, scale: float) -> Embedding:
    """`Embedding(rows, width, scale)` from a second draw, on which some models' seeded results rest."""
    table = Embedding(rows, width)
    nn.init.normal_(table.weight, std=scale)
    return table
