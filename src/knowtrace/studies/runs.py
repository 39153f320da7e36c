"""One model fitted and tested on one split, and the folder that keeps the outcome."""

from __future__ import annotations

import json
import shutil
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import polars as pl

from knowtrace.api.storage import MANIFEST
from knowtrace.data.log import Floats, Log
from knowtrace.data.writing import replacing, write_table
from knowtrace.studies.isolation import peak_megabytes
from knowtrace.studies.jobs import Job, importable

RECORD, PREDICTIONS, MODEL = "run.json", "predictions.parquet", "model"


@dataclass(frozen=True, eq=False)
class Outcome:
    record: dict[str, Any]
    predictions: pl.DataFrame

    def store(self, folder: Path) -> None:
        """The record comes last, so a folder that has one is complete."""
        write_table(self.predictions, folder / PREDICTIONS)
        with replacing(folder / RECORD) as file:
            file.write(json.dumps(self.record, indent=1).encode())

    @classmethod
    def stored(cls, folder: Path) -> Outcome | None:
        """None if the folder is incomplete or damaged."""
        try:
            record = json.loads((folder / RECORD).read_bytes())
            return cls(record, pl.read_parquet((folder / PREDICTIONS).read_bytes()))
        except (OSError, ValueError, pl.exceptions.PolarsError):
            return None


@dataclass(frozen=True, eq=False)
class Tested:
    p: Floats  # of every test event
    fit_seconds: float
    peak_mb: float | None
    reused: bool

    @classmethod
    def of(cls, outcome: Outcome, reused: bool) -> Tested:
        record = outcome.record
        return cls(outcome.predictions["p"].to_numpy(), record["fit_seconds"], record["peak_mb"], reused)


@dataclass(frozen=True, eq=False)
class Run(Job[Tested]):
    """Trains without a fold's learners, and keeps what `Tracer.predict` gives for them."""

    folder: Path
    fold: int
    keep_model: bool

    measures_memory: ClassVar[bool] = True

    def stored(self) -> Tested | None:
        if not importable(self.kind) or (self.keep_model and not (self.folder / MODEL / MANIFEST).is_file()):
            return None
        outcome = Outcome.stored(self.folder)
        return Tested.of(outcome, reused=True) if outcome else None

    def run(self, log: Log) -> Tested:
        training, test = log.split_fold(self.fold)
        del log  # or the peak would count it twice
        shutil.rmtree(self.folder / MODEL, ignore_errors=True)  # it would not match the new predictions
        started = time.perf_counter()
        tracer = self.fit(training)
        record = {
            "model": tracer.name,
            "settings": self.settings,
            "fit_seconds": time.perf_counter() - started,
            "peak_mb": peak_megabytes() if importable(self.kind) else None,
            "training": tracer.provenance.training,
        }
        if self.keep_model:
            tracer.save(self.folder / MODEL)
        outcome = Outcome(record, tracer.predict(test))
        outcome.store(self.folder)
        return Tested.of(outcome, reused=False)
