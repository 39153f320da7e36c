"""A comparison's figures, table and plot."""

from __future__ import annotations

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from knowtrace.api.storage import MANIFEST
from knowtrace.api.tracer import Tracer, load
from knowtrace.data.log import Floats, Log
from knowtrace.errors import InputError
from knowtrace.evaluation.breakdown import scored_events
from knowtrace.evaluation.metrics import auc, metrics, paired_difference
from knowtrace.studies.runs import MODEL, PREDICTIONS, Run, Tested


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """Made by `compare`. `summary` is what the command prints with --json."""

    summary: dict[str, Any]

    def __repr__(self) -> str:
        return repr(self.table())

    def table(self) -> pl.DataFrame:
        """One row of headline figures per model."""
        return pl.DataFrame(
            {
                "model": name,
                "mean_auc": result["mean_auc"],
                "auc": result["all"]["auc"],
                "first_try_auc": result["first_tries"]["auc"],
                "log_loss": result["all"]["log_loss"],
                "ece": result["all"]["ece"],
                "fit_seconds": result["fit_seconds"],
                "peak_mb": result["peak_mb"],
            }
            for name, result in self.summary["models"].items()
        )

    def plot(self) -> Any:
        """Each model's pooled AUC and, beside it, its difference from the first one's, with 95% intervals."""
        from knowtrace.report import plots

        aucs, differences = [], []
        for name, result in self.summary["models"].items():
            for events in ("all", "first_tries"):
                labels = {"model": name, "events": events.replace("_", " ")}
                aucs.append(labels | {"AUC": result[events]["auc"]})
                if paired := result[events]["against_baseline"]:
                    low, high = paired["auc"]["interval"] or (None, None)
                    differences.append(
                        labels | {"difference": paired["auc"]["difference"], "low": low, "high": high}
                    )
        chart = plots.dots(pl.DataFrame(aucs), "AUC", "model", colour="events")
        if not differences:
            return chart
        titles = {"difference": f"AUC less that of {self.summary['baseline']}"}
        table = pl.DataFrame(differences)
        return chart | plots.dots(
            table,
            "difference",
            "model",
            colour="events",
            interval=("low", "high"),
            reference=0,
            titles=titles,
        )

    def predictions(self, model: str) -> pl.DataFrame:
        """Every test event, as from `Tracer.predict`, and its `fold`."""
        return pl.concat(
            pl.read_parquet(folder / PREDICTIONS, glob=False).with_columns(fold=fold)
            for fold, folder in self._folders(model).items()
        )

    def load(self, model: str, fold: int) -> Tracer:
        """The model that was tested on a fold, after `compare(..., keep_models=True)`."""
        folder = self._folders(model).get(fold)
        if folder is None or not (folder / MODEL / MANIFEST).is_file():
            raise InputError(f"No {model} model was kept for fold {fold}. Compare it with keep_models=True.")
        return load(folder / MODEL)

    def _folders(self, model: str) -> dict[int, Path]:
        if model not in self.summary["models"]:
            raise InputError(f"{model!r} is not among those compared: {', '.join(self.summary['models'])}.")
        return {run["fold"]: Path(run["folder"]) for run in self.summary["models"][model]["folds"]}


def scores_by_model(
    tests: Sequence[Log], chances: Mapping[str, Sequence[Floats]]
) -> dict[str, dict[str, Any]]:
    """Each fold's AUC, and figures over all folds' events with their differences from the first model's."""
    scored_by_fold = [scored_events(test) for test in tests]
    scored, correct = np.concatenate(scored_by_fold), np.concatenate([test.correct for test in tests])
    lengths = np.concatenate([test.lengths for test in tests])
    learner = np.repeat(np.arange(len(lengths)), lengths)
    groups = {"all": scored, "first_tries": scored & np.concatenate([test.first_tries() for test in tests])}
    baseline = np.concatenate(next(iter(chances.values())))
    scores: dict[str, dict[str, Any]] = {}
    for place, (name, by_fold) in enumerate(chances.items()):
        p, folds = np.concatenate(by_fold), zip(tests, by_fold, scored_by_fold, strict=True)
        scores[name] = {"aucs": [auc(test.correct[kept], own[kept]) for test, own, kept in folds]}
        for label, group in groups.items():
            paired = correct[group], p[group], baseline[group], learner[group]
            against = paired_difference(*paired) if place and group.any() else None
            scores[name][label] = metrics(correct[group], p[group]) | {"against_baseline": against}
    return scores


def result_of(scores: dict[str, Any], done: Sequence[tuple[Run, Tested]]) -> dict[str, Any]:
    folds: list[dict[str, Any]] = [
        {
            "fold": run.fold,
            "fit_seconds": tested.fit_seconds,
            "peak_mb": tested.peak_mb,
            "reused": tested.reused,
            "folder": str(run.folder),
            "auc": value,
        }
        for (run, tested), value in zip(done, scores["aucs"], strict=True)
    ]
    defined = [value for value in scores["aucs"] if value is not None]
    return {
        "mean_auc": statistics.fmean(defined) if defined else None,
        "all": scores["all"],
        "first_tries": scores["first_tries"],
        "fit_seconds": statistics.fmean(run["fit_seconds"] for run in folds),
        "peak_mb": max((run["peak_mb"] for run in folds if run["peak_mb"]), default=None),
        "folds": folds,
    }
