"""The key-value memory of Zhang et al., "Dynamic Key-Value Memory Networks for Knowledge Tracing", 2017."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from knowtrace.data.tensors import Targets
from knowtrace.kernels.dense import linear
from knowtrace.kernels.memory import memory
from knowtrace.layers.basic import Linear
from knowtrace.layers.state import State, resumed


class Memory(nn.Module):
    """Slots with fixed keys, whose values each event partly erases and adds to."""

    def __init__(self, slots: int, width: int) -> None:
        super().__init__()
        self.keys = nn.Parameter(nn.init.kaiming_normal_(torch.empty(slots, width)))
        self.initial = nn.Parameter(nn.init.kaiming_normal_(torch.empty(slots, width)))
        self.erase_add = Linear(width, 2 * width)
        self.summary = Linear(2 * width, width)  # of a read and its key

    def address(self, key: Tensor) -> Tensor:
        """w, [..., slots]."""
        return linear(key, self.keys.T, None).softmax(-1)

    def forward(
        self,
        key: Tensor,
        value: Tensor,
        target_key: Tensor,
        targets: Targets,
        state: State,
        echo: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """Writes each event's value at its key, both [rows, steps, width], and gives the targets' summaries.

        With `echo` [width, width], an event's own summary times `echo` is added to its value, and the events'
        summaries are given as well.
        """
        keyed = feedback = None
        if echo is not None:
            from_read, from_key = self.summary.weight.T.chunk(2)
            keyed = linear(key, from_key, self.summary.bias)
            feedback = torch.cat([from_read, echo @ self.erase_add.weight.T], 1)
        reads, summaries, last = memory(
            resumed(state, "values", self.initial),
            self.address(key),
            self.erase_add(value),
            self.address(target_key),
            targets.row,
            targets.seen,
            keyed,
            feedback,
        )
        state.keep("values", last)
        return self.summary(torch.cat([reads, target_key], -1)).tanh(), summaries
