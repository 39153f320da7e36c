"""Which learners validate and what is asked of them, by default and under a paper's protocol."""

from __future__ import annotations

import numpy as np

from knowtrace.data.encoding import Examples
from knowtrace.data.log import Log, Mask
from knowtrace.models.registry import AnyModel

VALIDATION_SHARE = 0.1
VALIDATION_PER_ROOT = 50  # events: in a large log, more do more good in training


class Recipe:
    """The steps of `fit` that a paper's protocol may change."""

    def validation_learners(self, log: Log, new: Mask, seed: int) -> Mask:
        return validation_learners(log, new, seed)

    def posed(self, examples: Examples) -> Examples:
        """Which events are asked about, and what each may see."""
        return examples

    def adapted(self, model: AnyModel) -> AnyModel:
        return model


def validation_learners(log: Log, new: Mask, seed: int) -> Mask:
    """A seeded choice that spans short and long histories alike."""
    sizes = log.count(new)
    by_size = np.lexsort((log.shuffled_ranks(seed), sizes))[np.count_nonzero(sizes == 0) :]
    # A learner with most of the answers is needed for training.
    by_size = by_size[sizes[by_size] <= max(sizes.sum() / 3, sizes[by_size[0]])]
    count = max(1, round(len(by_size) * min(VALIDATION_SHARE, VALIDATION_PER_ROOT / np.sqrt(sizes.sum()))))
    strata = np.arange(count + 1) * len(by_size) // count
    held = np.zeros(log.learner_count, bool)
    held[by_size[np.random.default_rng(seed).integers(strata[:-1], strata[1:])]] = True
    return held
