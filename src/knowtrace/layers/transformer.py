"""The parts of a transformer around its attention."""

from __future__ import annotations

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu

from knowtrace.kernels.dropout import dropout
from knowtrace.layers.attention import Attention, Form
from knowtrace.layers.basic import Norm, Projection
from knowtrace.layers.windows import View


class Residual(nn.Dropout):
    """x + Drop(update)."""

    def forward(self, x: Tensor, update: Tensor) -> Tensor:  # type: ignore[override]
        return dropout(update, self.p, onto=x) if self.training and self.p else x + update


class Activation(nn.Dropout):
    """Drop(ReLU(x)), or if `smooth` Drop(GELU(x))."""

    def __init__(self, rate: float, smooth: bool) -> None:
        super().__init__(rate)
        self.smooth = smooth

    def forward(self, input: Tensor) -> Tensor:
        if self.training and self.p:
            return dropout(gelu(input) if self.smooth else input, self.p, rectify=not self.smooth)
        return gelu(input) if self.smooth else input.relu()


def hidden_layers(*widths: int, dropout: float, smooth: bool = False) -> nn.Sequential:
    """From the first width through each of the others, with an activation and dropout after each."""
    layers = nn.Sequential()
    for inputs, outputs in pairwise(widths):
        layers.extend([Projection.uniform(inputs, outputs), Activation(dropout, smooth)])
    return layers


def feed_forward(width: int, inner: int, dropout: float, smooth: bool = False) -> nn.Sequential:
    return hidden_layers(width, inner, dropout=dropout, smooth=smooth).append(
        Projection.uniform(inner, width)
    )


class Layer(nn.Module):
    """Attention and then, if `inner` is not 0, a feed-forward half. Each is added to its input and normed."""

    def __init__(self, form: Form, inner: int, dropout: float, own: bool, smooth: bool = False) -> None:
        super().__init__()
        self.attention, self.add, self.norm = (
            Attention(form, own),
            Residual(dropout),
            Norm(form.width, bias=True),
        )
        self.feed = feed_forward(form.width, inner, dropout, smooth) if inner else None
        if inner:
            self.feed_norm = Norm(form.width, bias=True)

    def attend(self, x: Tensor, keys: Tensor, values: Tensor, view: View) -> Tensor:
        update = self.attention(x, keys, values, view)
        attended: Tensor = self.norm(
            self.add(x if len(x) == len(update) else x.repeat(view.events, 1), update)
        )
        return attended

    def forward(self, x: Tensor, keys: Tensor, values: Tensor, view: View) -> Tensor:
        x = self.attend(x, keys, values, view)
        return x if self.feed is None else self.feed_norm(self.add(x, self.feed(x)))


class Stack(nn.ModuleList):
    """Layers whose queries and keys are the stream itself, as are the values unless others are given."""

    def forward(self, x: Tensor, view: View, values: Tensor | None = None) -> Tensor:
        for number, layer in enumerate(self if len(x) else ()):
            x = layer(x, x, x if values is None else values, view.scope(str(number)))
        return x


def sinusoids(count: int, width: int) -> Tensor:
    """[count, width]: the fixed position vectors of Vaswani et al."""
    angle = torch.arange(count)[:, None] / 10000 ** (torch.arange(0, width, 2) / width)
    return torch.stack([angle.sin(), angle.cos()], dim=-1).flatten(1)[:, :width].contiguous()
