"""A run's events and targets as one flat list of tokens, in which nothing is computed twice."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from knowtrace.data.tensors import Events, Items, Targets


class Probes(NamedTuple):
    """Tokens that follow the first `seen` events of their row, and that no other token sees."""

    row: Tensor
    seen: Tensor

    @classmethod
    def none(cls, device: torch.device) -> Probes:
        return cls(*torch.zeros(2, 0, dtype=torch.int64, device=device))


def mapped(function: Callable[..., Tensor], *items: Items) -> Items:
    """Applies a function to each field of some items."""
    return Items(**{name: function(*(vars(each)[name] for each in items)) for name in vars(items[0])})


@dataclass(frozen=True)
class Tokens:
    """The events, row by row, and then the probes.

    A token knows its own item and the events before it. So a target with the item of the first event that
    it may not see shares that event's token. Any other target is a probe.
    """

    items: Items
    probes: Probes
    of_target: Tensor

    @classmethod
    def of(cls, events: Events, targets: Targets) -> Tokens:
        device = events.correct.device
        if not events.steps:
            place = torch.arange(len(targets.row), device=device)
            return cls(targets.items, Probes(targets.row, targets.seen), place)
        items = mapped(lambda field: field.flatten(0, 1), events.items)
        items, asked = mapped(_widened, items, targets.items), mapped(_widened, targets.items, items)
        place = targets.row * events.steps + targets.seen.clamp(max=events.steps - 1)
        apart = targets.seen == events.steps
        for ours, theirs in zip(vars(items).values(), vars(asked).values(), strict=True):
            differs = ours.index_select(0, place) != theirs
            apart |= differs.any(1) if differs.dim() > 1 else differs
        probe = apart.nonzero()[:, 0]
        place[probe] = len(items.question) + torch.arange(len(probe), device=device)
        items = mapped(lambda ours, theirs: torch.cat([ours, theirs.index_select(0, probe)]), items, asked)
        return cls(items, Probes(targets.row[probe], targets.seen[probe]), place)


def _widened(field: Tensor, other: Tensor) -> Tensor:
    missing = other.shape[1] - field.shape[1] if field.dim() > 1 else 0
    return F.pad(field, (0, missing)) if missing > 0 else field
