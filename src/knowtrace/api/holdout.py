"""Holding out learners, the future, or both."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from knowtrace.api.tracer import Tracer
from knowtrace.data.log import Log
from knowtrace.data.times import Time
from knowtrace.errors import InputError
from knowtrace.evaluation.breakdown import scored_events


@dataclass(frozen=True)
class HoldOut:
    training: Log
    test: Log | None
    since: Time | None

    def evaluate(self, tracer: Tracer, fresh: bool = True) -> dict[str, Any] | None:
        """The test figures. A `fresh` model knows only `training`, so no fingerprint need be asked."""
        return (
            None if self.test is None else tracer.evaluate(self.test, since=self.since, score_trained=fresh)
        )


def hold_out(log: Log, share: float | None, fold: int | None, since: Time | None, seed: int) -> HoldOut:
    if share is not None and fold is not None:
        raise InputError("Use --test or --test-fold, not both.")
    training, test = log, None if since is None else log
    if share is not None:
        training, test = log.split(share, seed)
    if fold is not None:
        training, test = log.split_fold(fold)
    if since is not None:
        training, _ = training.split_time(since)
    if test is not None and not (scored_events(test) & (since is None or test.since(since))).any():
        raise InputError("The held-out part has no answer that follows an earlier one. Hold out more.")
    return HoldOut(training, test, since)
