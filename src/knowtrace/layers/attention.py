"""The one attention layer."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from knowtrace.kernels.attention import Rule
from knowtrace.layers.basic import Projection
from knowtrace.layers.windows import View


@dataclass(frozen=True)
class Form:
    """A kind of attention. `top`, `mass` and `boost` are those of `Rule`."""

    width: int
    heads: int
    dropout: float = 0.0  # of the weights
    tied: bool = False  # one projection for queries and keys
    decay: Callable[[Tensor], Tensor] | None = None  # from gamma to theta, for monotonic attention
    linear_bias: bool = False
    top: int = 0
    mass: float = 0.0
    boost: bool = False


def slopes_for(heads: int) -> list[float]:
    """The linear bias of each head."""
    whole = 1 << heads.bit_length() - 1
    steps = [*range(2, 2 * whole + 1, 2), *range(1, 2 * whole, 2)]
    return [2 ** (-4 * step / whole) for step in steps[:heads]]


class Attention(nn.Module):
    """A token sees the events before it, and with `own` itself: the papers' masks "<" and "≤"."""

    slopes: Tensor | None

    def __init__(self, form: Form, own: bool) -> None:
        super().__init__()
        d, heads = form.width, form.heads
        self.rule = Rule(heads, own, form.top, form.mass, form.boost)
        self.dropout, self.decay = form.dropout, form.decay
        self.query = None if form.tied else Projection.uniform(d, d, xavier=True)
        self.key, self.value = Projection.uniform(d, d, xavier=True), Projection.uniform(d, d, xavier=True)
        self.out = Projection.uniform(d, d)
        if form.decay:
            self.gamma = nn.Parameter((2 * torch.rand(heads) - 1) * math.sqrt(6 / (heads + 1)))
        slopes = torch.tensor(slopes_for(heads)) if form.linear_bias else None
        self.register_buffer("slopes", slopes, persistent=False)

    def forward(self, asking: Tensor, keys: Tensor, values: Tensor, view: View) -> Tensor:
        """`asking` is [tokens, d], or [n, d] to ask the same n things at every step.

        Without `own`, keys and values need rows for the events only.
        """
        k = self.key(keys)
        q = k if self.query is None and asking is keys else (self.query or self.key)(asking)
        if len(q) < len(view.position):
            q = q.repeat(view.events, 1)
        theta = self.decay(self.gamma) if self.decay else None
        rule = self.rule._replace(dropout=self.dropout) if self.training else self.rule
        v = self.value(values) if len(values) else values
        mixed: Tensor = self.out(view.attend(q, k, v, theta, self.slopes, rule))
        return mixed
