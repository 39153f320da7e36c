"""The tensors that a model is given."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from knowtrace.data.devices import sent

FOLDS = 10


@dataclass(frozen=True)
class Tensors:
    def to(self, device: torch.device) -> Self:
        return self if device.type == "cpu" else self.renewed(lambda _, tensor: sent(tensor, device))

    def renewed(self, function: Callable[[str, Tensor], Tensor], path: str = "") -> Self:
        """With `function(path, tensor)` in the place of each tensor, however deep it lies."""
        return type(self)(
            *(
                part.renewed(function, f"{path}{name}.")
                if isinstance(part, Tensors)
                else function(path + name, part)
                for name, part in vars(self).items()
            )
        )


@dataclass(frozen=True)
class Items(Tensors):
    """All that is known of events before they are answered, in any leading shape.

    `question` and `concepts` index embedding tables, with 0 for whatever training never saw. The keys
    tell cold names apart as well; there 0 means none.
    """

    question: Tensor  # [...]
    question_key: Tensor  # [...]
    concepts: Tensor  # [..., K], padded with 0
    concept_keys: Tensor  # [..., K]
    weights: Tensor  # [..., K]: equal shares over an item's concepts, which sum to 1; 0 on padding
    time: Tensor  # [...], float64 seconds; 0 in a log without times
    before: Tensor  # [..., extras known before the answer]
    fold: Tensor  # [...]: 1..FOLDS for a training learner in training, else 0; for out-of-fold tables


@dataclass(frozen=True)
class Events(Tensors):
    """A run of answered events, [rows, steps]. Padding is on the right, in the last rows."""

    items: Items
    correct: Tensor  # int64, 0 or 1
    after: Tensor  # [rows, steps, extras known after the answer]
    real: Tensor  # false on padding

    @property
    def steps(self) -> int:
        return self.correct.shape[1]


@dataclass(frozen=True)
class Targets(Tensors):
    """Items to predict, [targets], sorted by row and then by `seen`. They hold no answer."""

    items: Items
    row: Tensor
    seen: Tensor  # how many of its row's events in this run a target may see
