"""The sLSTM and mLSTM blocks of Beck et al., "xLSTM: Extended Long Short-Term Memory", 2024.

The choices are DKT2's: a ReLU feed-forward, and biases on the mLSTM's projections.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from knowtrace.kernels.gating import gated
from knowtrace.kernels.mlstm import mlstm
from knowtrace.kernels.slstm import NO_MASS, slstm
from knowtrace.layers.basic import CausalConv, Dropout, Norm, Projection
from knowtrace.layers.state import State


class SLSTMBlock(nn.Module):
    """A scalar memory with exponential gates, then a gated feed-forward. `depth` runs from 0 to 1."""

    def __init__(
        self,
        width: int,
        inner: int,
        heads: int,
        kernel: int,
        dropout: float,
        small: float,
        down: float,
        depth: float,
    ) -> None:
        super().__init__()
        size = width // heads
        self.norm = Norm(width)
        self.conv = CausalConv(width, kernel)
        self.input_forget = Projection.normal(heads, size, 2 * size, spread=small)
        self.value_output = Projection.normal(heads, size, 2 * size, spread=small)
        self.recurrent = nn.Parameter(torch.zeros(2, heads, size, 2 * size))
        self.dropout = Dropout(dropout)
        self.head_norm = Norm(width, heads)
        self.feed_norm = Norm(width)
        self.up_gate = Projection.normal(width, inner, spread=small, bias=False)
        self.up = Projection.normal(width, inner, spread=small, bias=False)
        self.down = Projection.normal(inner, width, spread=down, bias=False)
        forget = 5 - 12 * torch.linspace(0, 1, size) ** (0.3 + 1.3 * depth)
        self.input_forget.bias = nn.Parameter(F.pad(forget, (size, 0)).repeat(heads))

    def forward(self, x: Tensor, state: State) -> Tensor:
        width = x.shape[-1]
        u = self.norm(x)
        h, memory, mass = slstm(
            self.input_forget(self.conv(u, state)),
            self.value_output(u),
            self.recurrent,
            state.carried("memory", 2 * width),
            state.carried("mass", width, fill=NO_MASS),
        )
        state.keep("memory", memory)
        state.keep("mass", mass)
        x = x + self.head_norm(self.dropout(h))
        u = self.feed_norm(x)
        y: Tensor = x + self.down(gated(self.up_gate(u), self.up(u)))
        return y


class MLSTMBlock(nn.Module):
    """A matrix memory between an up and a down projection. Each call is one chunk."""

    def __init__(
        self,
        width: int,
        inner: int,
        heads: int,
        kernel: int,
        dropout: float,
        small: float,
        down: float,
        qkv_block: int,
    ) -> None:
        super().__init__()
        self.heads, self.size = heads, inner // heads
        self.norm = Norm(width)
        self.up = Projection.normal(width, inner, spread=small)
        self.up_gate = Projection.normal(width, inner, spread=small)
        self.conv = CausalConv(inner, kernel)
        self.query, self.key, self.value = (
            Projection.normal(inner // qkv_block, qkv_block, qkv_block, spread=small) for _ in range(3)
        )
        self.gates = Projection.normal(3 * inner, 2 * heads, spread=0.0)
        self.gates.bias = nn.Parameter(torch.cat([0.1 * torch.randn(heads), torch.linspace(3, 6, heads)]))
        self.head_norm = Norm(inner, heads)
        self.skip = nn.Parameter(torch.ones(inner))
        self.down = Projection.normal(inner, width, spread=down)
        self.dropout = Dropout(dropout)

    def forward(self, x: Tensor, state: State) -> Tensor:
        normed = self.norm(x)
        u = self.up(normed)
        mixed = self.conv(u, state)
        query, key, value = self.query(mixed), self.key(mixed), self.value(u)
        h, memory, peak = mlstm(
            query,
            key,
            value,
            self.gates(torch.cat([query, key, value], -1)),
            state.carried("memory", self.heads, self.size + 1, self.size),
            state.carried("peak", self.heads),
        )
        state.keep("memory", memory)
        state.keep("peak", peak)
        h = gated(self.up_gate(normed), self.head_norm(h), self.skip, mixed)
        y: Tensor = x + self.dropout(self.down(h))
        return y


class XLSTM(nn.Module):
    """A stack of residual blocks, then a last norm."""

    def __init__(
        self,
        width: int,
        blocks: Sequence[Literal["slstm", "mlstm"]],
        heads: int = 2,
        dropout: float = 0.0,
        kernel: int = 4,
        qkv_block: int = 4,
        factor: float = 1.3,
    ) -> None:
        super().__init__()
        inner = 64 * math.ceil(factor * width / 64)
        if width % heads or inner % heads or inner % qkv_block:
            raise ValueError(
                f"heads={heads} must divide the width {width} and the inner width {inner}, "
                f"and qkv_block={qkv_block} the inner width"
            )
        small, down = math.sqrt(2 / (5 * width)), 2 / (max(len(blocks), 1) * math.sqrt(width))
        shared = (width, inner, heads, kernel, dropout, small, down)
        self.blocks = nn.ModuleList(
            SLSTMBlock(*shared, depth=index / max(len(blocks) - 1, 1))
            if kind == "slstm"
            else MLSTMBlock(*shared, qkv_block)
            for index, kind in enumerate(blocks)
        )
        self.norm = Norm(width)

    def forward(self, x: Tensor, state: State) -> Tensor:
        """x [B, T, width] to the same shape."""
        for index, block in enumerate(self.blocks):
            x = block(x, state.scope(str(index)))
        y: Tensor = self.norm(x)
        return y
