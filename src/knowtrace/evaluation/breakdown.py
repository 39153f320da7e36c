"""A log's predictions, scored as a whole and by kind of event."""

from __future__ import annotations

from typing import Any

import numpy as np

from knowtrace.data.log import Floats, Log, Mask
from knowtrace.evaluation.metrics import intervals, metrics

HISTORY_BANDS = {"1-9": (1, 9), "10-49": (10, 49), "50-199": (50, 199), "200+": (200, np.inf)}


def scored_events(log: Log) -> Mask:
    """The events behind headline figures: each learner's answers from the second on, as in published ones."""
    return log.answered & (log.history_lengths() > 0)


def score(log: Log, p: Floats, cold: Mask, eligible: Mask, *, with_intervals: bool = True) -> dict[str, Any]:
    """The figures of the eligible scored events, and under `breakdown` those of each group that has any.

    `p`, `cold` and `eligible` have one entry per event of the log.
    """
    scored = scored_events(log) & eligible
    correct, p, learner = log.correct[scored], p[scored], log.learner_of_event()[scored]

    def figures(group: Mask) -> dict[str, Any]:
        answers, chances, owners = correct[group], p[group], learner[group]
        result = metrics(answers, chances) | {"learners": int(np.count_nonzero(np.bincount(owners)))}
        if with_intervals:
            result["intervals"] = intervals(answers, chances, owners)
        return result

    headline = figures(np.ones(len(p), bool))
    first, history, cold = log.first_tries()[scored], log.history_lengths()[scored], cold[scored]
    groupings = {
        "attempt": {"first try": first, "retry": ~first},
        "history": {
            band: (history >= low) & (history <= high) for band, (low, high) in HISTORY_BANDS.items()
        },
        "question": {"known": ~cold, "cold": cold},
    }
    breakdown = {
        grouping: {
            name: dict(headline) if group.all() else figures(group)
            for name, group in groups.items()
            if group.any()
        }
        for grouping, groups in groupings.items()
    }
    return headline | {"breakdown": breakdown}
