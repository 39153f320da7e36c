"""How far a model's predictions on a log can be trusted."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from knowtrace.data.log import Floats, Mask
from knowtrace.evaluation.breakdown import kinds_of_event, scored_events
from knowtrace.evaluation.figures import CALIBRATION_BINS
from knowtrace.evaluation.metrics import auc, metrics, paired_difference
from knowtrace.report.answers import Answers, shrunk, wilson

BASELINE_FOLDS = 5
ROC_POINTS = 100
LARGEST_GROUPS = 30
MODEL, BASELINE = "model", "question average"


class Quality:
    """Scores the answers that `evaluate` would. If the model was trained on all of them, it scores those."""

    def __init__(self, answers: Answers, p: Floats, trained: Mask, groups: pl.Series | None) -> None:
        log = self.log = answers.log
        later = scored_events(log)
        self.held_out = bool((later & ~trained).any())
        self.scored = later & ~trained if self.held_out else later
        self.trained_learners, self.groups = int(trained[log.offsets[:-1]].sum()), groups
        self.correct, self.row = log.correct[self.scored], answers.events["row"].to_numpy()[self.scored]
        self.chances = {MODEL: p[self.scored], BASELINE: question_average(answers)[self.scored]}

    @cached_property
    def summary(self) -> dict[str, Any]:
        model, baseline = self.chances.values()
        return {
            "held_out": self.held_out,
            "learners": int(np.count_nonzero(self.log.count(self.scored))),
            "trained_learners": self.trained_learners,
            "model": metrics(self.correct, model),
            "baseline": metrics(self.correct, baseline),
            "gain": paired_difference(self.correct, model, baseline, self.row) if len(model) else None,
        }

    def accuracy(self) -> pl.DataFrame:
        parts = {(by, name): members[self.scored] for by, name, members in kinds_of_event(self.log)}
        if self.groups is not None:
            sizes = self.groups.alias("group").drop_nulls().value_counts().sort("count", "group")
            for name in sizes["group"].tail(LARGEST_GROUPS).sort():
                parts["group", name] = self.groups.eq_missing(name).to_numpy()[self.row]
        rows = []
        for labels, part in parts.items():
            if part.any():
                correct, p, row = self.correct[part], self.chances[MODEL][part], self.row[part]
                figures = metrics(correct, p, row)
                interval = figures["intervals"]["auc"] or (None, None)
                baseline = auc(correct, self.chances[BASELINE][part])
                rows.append(
                    (*labels, figures["events"], figures["accuracy"], figures["auc"], *interval, baseline)
                )
        shares = dict.fromkeys(("accuracy", "auc", "low", "high", "baseline_auc"), pl.Float64())
        return pl.DataFrame(
            rows, {"by": pl.String(), "part": pl.String(), "answers": pl.Int64(), **shares}, orient="row"
        )

    def calibration(self) -> pl.DataFrame:
        table = pl.DataFrame({"p": self.chances[MODEL], "correct": self.correct})
        # Tied predictions share a bin.
        place = ((pl.col("p").rank("min") - 1).cast(pl.Int64) * CALIBRATION_BINS // pl.len()).alias("bin")
        bins = table.group_by(place).agg(
            predicted=pl.col("p").mean(), right=pl.col("correct").mean(), answers=pl.len()
        )
        low, high = wilson(pl.col("right"), pl.col("answers"))
        return bins.sort("bin").drop("bin").with_columns(low=low, high=high)

    def roc(self) -> pl.DataFrame:
        curves = []
        for name, p in self.chances.items():
            cuts = np.unique([*np.sort(p)[:: len(p) // ROC_POINTS + 1], 2.0])[::-1]
            wrong, right = (np.sort(p[self.correct == answer]) for answer in (0, 1))
            false, true = (1 - np.searchsorted(side, cuts) / max(len(side), 1) for side in (wrong, right))
            curves.append(pl.DataFrame({"predictor": name, "false_positive": false, "true_positive": true}))
        return pl.concat(curves)


def question_average(answers: Answers) -> Floats:
    """For each answer, the share right on its question among the learners of the other folds."""
    log, item = answers.log, answers.events["item"].to_numpy().astype(np.int64)
    cell = item * BASELINE_FOLDS + np.repeat(log.shuffled_ranks(0) % BASELINE_FOLDS, log.lengths)
    shape = (item.max() + 1, BASELINE_FOLDS)
    own = (np.bincount(cell, weights, np.prod(shape)).reshape(shape) for weights in (log.correct, None))
    right, tries = (table.sum(axis=1, keepdims=True) - table for table in own)
    return shrunk(right, tries, shrunk(right.sum(axis=0), tries.sum(axis=0), 0.5)).take(cell)
