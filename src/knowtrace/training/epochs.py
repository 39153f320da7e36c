"""Each epoch's figures, and what early stopping makes of them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

SMALLEST_GAIN = 1e-4  # less than this does not renew patience


@dataclass(frozen=True)
class Epoch:
    """The averaged weights' figures on validation learners after an epoch."""

    number: int
    log_loss: float
    auc: float | None

    def cost(self, stop_on: str) -> float:
        return -self.auc if stop_on == "auc" and self.auc is not None else self.log_loss


EpochCallback = Callable[[Epoch], None]


@dataclass
class Standing:
    epochs: list[Epoch]  # from epoch 0
    stop_on: str
    setback: float

    @property
    def waited(self) -> int:
        """The patience used up. Once training has gained, an epoch that is clearly worse counts double."""
        since = [epoch.cost(self.stop_on) for epoch in self.epochs[self.last_gain + 1 :]]
        if not (self.setback and self.last_gain):
            return len(since)
        return len(since) + sum(cost > self.best.cost(self.stop_on) + self.setback for cost in since)

    @property
    def best(self) -> Epoch:
        return min(self.epochs, key=lambda epoch: epoch.cost(self.stop_on))

    @property
    def last_gain(self) -> int:
        lowest = np.minimum.accumulate([epoch.cost(self.stop_on) for epoch in self.epochs])
        return int(np.flatnonzero(np.diff(lowest, prepend=np.inf) < -SMALLEST_GAIN)[-1])
