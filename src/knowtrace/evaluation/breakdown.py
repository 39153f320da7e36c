"""A log's predictions, scored as a whole and by kind of event."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np

from knowtrace.data.log import Floats, Ints, Log, Mask
from knowtrace.evaluation.metrics import metrics

HISTORY_BANDS = {"1-9": 1, "10-49": 10, "50-199": 50, "200+": 200}  # each with its fewest earlier answers


def scored_events(log: Log) -> Mask:
    """The events behind headline figures: each learner's answers from the second on, as in published ones."""
    return log.each_event(lambda part: part.answered & (part.history_lengths() > 0))


def kinds_of_event(log: Log) -> Iterator[tuple[str, str, Mask]]:
    """The groups by `history` and by `attempt`, one at a time: grouping, name and members."""

    def band_of(part: Log) -> Ints:
        return np.digitize(part.history_lengths(), list(HISTORY_BANDS.values())).astype(np.int8)

    band = log.each_event(band_of)
    for number, name in enumerate(HISTORY_BANDS, 1):
        yield "history", name, band == number
    first = log.each_event(Log.first_tries)
    yield "attempt", "first try", first
    yield "attempt", "retry", ~first


def score(log: Log, p: Floats, cold: Mask, eligible: Mask, *, with_intervals: bool = True) -> dict[str, Any]:
    """The figures of the eligible scored events, and under `breakdown` those of each group that has any.

    `p`, `cold` and `eligible` have one entry per event of the log.
    """

    def figures(group: Mask) -> dict[str, Any]:
        counts = log.count(group)
        learner = np.repeat(np.arange(len(counts), dtype=np.int32), counts) if with_intervals else None
        return metrics(log.correct[group], p[group], learner) | {"learners": int(np.count_nonzero(counts))}

    scored = scored_events(log) & eligible
    headline = figures(scored)
    breakdown: dict[str, dict[str, Any]] = {"attempt": {}, "history": {}, "question": {}}
    by_question = [("question", "known", ~cold), ("question", "cold", cold)]
    for grouping, name, members in chain(kinds_of_event(log), by_question):
        if events := np.count_nonzero(group := members & scored):
            breakdown[grouping][name] = dict(headline) if events == headline["events"] else figures(group)
    return headline | {"breakdown": breakdown}
