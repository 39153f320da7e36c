"""What the experiments share: a prepared log, the chosen models, and the way from trials to a table."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any
from uuid import uuid4

import polars as pl

from knowtrace.api.preconditions import configure
from knowtrace.api.tracer import Tracer, load
from knowtrace.data.digests import digest
from knowtrace.data.log import Log
from knowtrace.models.registry import AnyModel
from knowtrace.reproduce import all_in_one
from knowtrace.reproduce.jobs import PaperJob, Test
from knowtrace.reproduce.protocols import Protocol
from knowtrace.studies.choices import settings_by_model
from knowtrace.studies.digests import code_digest, study_digest
from knowtrace.studies.jobs import importable
from knowtrace.studies.runs import MODEL
from knowtrace.studies.workers import Serial, Workers, run_all

Labels = dict[str, Any]
SCORES = ("folds", "events", "auc", "auc_sd", "accuracy", "rmse")
# Both papers train with plain Adam, and stop on AUC.
PLAIN_TRAINING = {
    "learning_rate": 1e-3,
    "patience": 10,
    "stop_on": "auc",
    "weight_decay": 0,
    "epoch_decay": 0,
    "average_epochs": 0,
    "cold_rate": 0,
    "fewest_steps": 1,
}


@cache
def code_of(kind: type[AnyModel]) -> str:
    """The digest of the code behind a model's runs. Without a file, they hold for this class alone."""
    if not importable(kind):
        return uuid4().hex
    return code_digest(PaperJob.__module__, all_in_one.__name__, kind.__module__)


@dataclass(frozen=True)
class Trial:
    """A model to train on one fold. Each of its tests has the labels of its row in the table."""

    kind: type[AnyModel]
    settings: dict[str, Any]
    protocol: Protocol
    labels: Labels
    tests: Sequence[tuple[Labels, Test]]


@dataclass(frozen=True, eq=False)
class Study:
    log: Log  # preprocessed, with the paper's folds
    data_set: str | None  # the paper's name for it, if it is one of theirs
    kinds: Sequence[type[AnyModel]]
    folds: Sequence[int]
    values: Sequence[int]  # of what the experiment varies
    length: int
    learner: str | None
    settings: Mapping[str, Any]
    epochs: int | None
    paper_settings: bool
    seed: int
    workers: Workers
    out: Path
    progress: bool
    notes: list[str] = field(default_factory=list)
    runs: list[dict[str, Any]] = field(default_factory=list)

    def settings_of(
        self, kind: type[AnyModel], usual: Mapping[str, Any], variant: Mapping[str, Any] | None = None
    ) -> dict[str, Any]:
        """The experiment's `usual` ones where the model has them, then the user's, then the variant's."""
        known = {name for each in self.kinds for name in each.config_type.model_fields}
        taken = {name: value for name, value in {"content": "none", **usual}.items() if name in known}
        chosen = settings_by_model(self.kinds, {**taken, **self.settings}, self.epochs)[kind.name]
        return configure(kind, {**chosen, **(variant or {})}, None, None).model_dump(mode="json")

    @cached_property
    def key(self) -> str:
        return study_digest(self.log, self.seed, self.workers.device)

    def job(self, trial: Trial) -> PaperJob:
        name, fold = trial.kind.name, trial.protocol.fold
        key = digest(self.key, code_of(trial.kind), name, trial.settings, repr(trial.protocol))
        labels = (f"{label}: {value}" for label, value in trial.labels.items())
        return PaperJob(
            ", ".join([name, *labels, f"fold {fold}"]),
            trial.kind,
            trial.settings,
            self.seed,
            self.workers.device,
            self.out / "runs" / f"{name}-fold{fold}-{key[:16]}",
            trial.protocol,
            tuple(test for _, test in trial.tests),
        )

    def tracers(self, trials: Sequence[Trial]) -> list[Tracer]:
        """The models of trials whose protocol saves them."""
        jobs = [replace(self.job(trial), tests=()) for trial in trials]
        run_all(self.workers, jobs, self.log, self.progress)
        device = self.workers.device if isinstance(self.workers, Serial) else "cpu"
        return [load(job.folder / MODEL, device) for job in jobs]

    def note_run(self, trial: Trial, row: Labels, record: Mapping[str, Any], folder: Path) -> None:
        place = {"fold": trial.protocol.fold, "settings": trial.settings}
        self.runs.append({**row, **place, **record, "folder": str(folder)})

    def table(self, trials: Iterable[Trial], by_fusion: bool = False) -> pl.DataFrame:
        """Means over folds. Without `by_fusion`, a test's first score stands for it."""
        trials, rows = list(trials), []
        jobs = [self.job(trial) for trial in trials]
        results = run_all(self.workers, jobs, self.log, self.progress)
        for trial, job, records in zip(trials, jobs, results, strict=True):
            for (labels, test), record in zip(trial.tests, records, strict=True):
                row = {"model": trial.kind.name, **trial.labels, **labels}
                self.note_run(trial, row, record, job.folder_of(test))
                scores = list(record["scores"].items())
                for fusion, figures in scores if by_fusion else scores[:1]:
                    shown = {name: figures[name] for name in ("events", "auc", "accuracy", "rmse")}
                    rows.append({**row, **({"fusion": fusion} if by_fusion else {}), **shown})
        frame = pl.DataFrame(rows, infer_schema_length=None).cast({"auc": pl.Float64})
        return frame.group_by(pl.exclude(SCORES), maintain_order=True).agg(
            folds=pl.len(),
            events=pl.col("events").sum(),
            auc=pl.col("auc").mean(),
            auc_sd=pl.when(pl.len() > 1).then(pl.col("auc").std(ddof=0)),
            accuracy=pl.col("accuracy").mean(),
            rmse=pl.col("rmse").mean(),
        )
