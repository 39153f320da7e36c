"""What a model carries from one run of events to the next."""

from __future__ import annotations

from dataclasses import dataclass, field

import torch
from torch import Tensor


@dataclass
class State:
    """Named tensors with one row per learner. It starts empty; each layer says what it starts from.

    Gradients stop at a state. Rows whose run ended in padding are never advanced again, so a layer need
    not protect them. Such rows come last, and drop out by lowering `rows`.
    """

    rows: int
    device: torch.device
    tensors: dict[str, Tensor] = field(default_factory=dict)
    prefix: str = ""

    def carried(
        self, name: str, *shape: int, fill: float = 0.0, dtype: torch.dtype = torch.float32
    ) -> Tensor:
        """What was last kept under a name, or at the start `fill` in the shape [rows, *shape]."""
        kept = self.tensors.get(self.prefix + name)
        if kept is None:
            return torch.full((self.rows, *shape), fill, dtype=dtype, device=self.device)
        return kept if len(kept) == self.rows else kept[: self.rows]

    def keep(self, name: str, value: Tensor) -> None:
        # A view would hold a whole run's activations alive.
        self.tensors[self.prefix + name] = value.detach().contiguous()

    def scope(self, name: str) -> State:
        """The part of this state that belongs to one layer."""
        return type(self)(self.rows, self.device, self.tensors, f"{self.prefix}{name}.")

    def fork(self) -> State:
        """A copy that advances on its own."""
        copies = {name: value.clone() for name, value in self.tensors.items()}
        return State(self.rows, self.device, copies, self.prefix)


def resumed(state: State, name: str, initial: Tensor) -> Tensor:
    """What the state holds under a name, or a learned `initial` in its first run."""
    started = state.carried(f"{name}_started", *[1] * initial.dim())
    state.keep(f"{name}_started", torch.ones_like(started))
    return torch.where(started > 0, state.carried(name, *initial.shape), initial)


def delayed(state: State, name: str, x: Tensor) -> Tensor:
    """x [rows, steps, ...] one event later, with zeros before a learner's first."""
    joined = torch.cat([state.carried(name, *x.shape[2:], dtype=x.dtype)[:, None], x], 1)
    state.keep(name, joined[:, -1])
    return joined[:, :-1]
