"""Folds of learners for cross-validation."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from knowtrace.data.log import Log
from knowtrace.errors import InputError

USUAL_FOLDS = 5


def with_folds(log: Log, count: int | None, seed: int) -> tuple[Log, list[int]]:
    """The log with a fold for each learner, and the folds to test on.

    Of the log's own folds, `count` takes the first. Otherwise it deals that many, and 1 is the first of five.
    """
    if count is not None and count < 1:
        raise InputError(f"--folds must be at least 1, not {count}.")
    fold = log.fold
    if fold is None:
        dealt = USUAL_FOLDS if count in (None, 1) else count
        if log.learner_count < dealt:
            raise InputError(f"{dealt} folds need as many learners, and the log has {log.learner_count}.")
        fold = log.shuffled_ranks(seed) % dealt
    folds: list[int] = np.unique(fold).tolist()
    if len(folds) < max(count or 0, 2):
        raise InputError(
            f"The log's fold column has only {len(folds)} different values. "
            "Ask for fewer --folds, or ignore the column with --fold-column none."
        )
    return replace(log, fold=fold), folds[:count]
