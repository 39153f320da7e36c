"""One model fitted and tested on one split, and the folder that keeps the outcome."""

from __future__ import annotations

import json
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import polars as pl

from knowtrace.api.fitting import fit
from knowtrace.api.storage import MANIFEST
from knowtrace.data.log import Log
from knowtrace.data.writing import replacing, write_table
from knowtrace.models.registry import AnyModel, register
from knowtrace.studies.isolation import isolated, peak_megabytes

RECORD, PREDICTIONS, MODEL = "run.json", "predictions.parquet", "model"


@dataclass(frozen=True, eq=False)
class Outcome:
    record: dict[str, Any]
    predictions: pl.DataFrame  # of every test event, as from `Tracer.predict`

    def store(self, folder: Path) -> None:
        """The record comes last, so a folder that has one is complete."""
        write_table(self.predictions, folder / PREDICTIONS)
        with replacing(folder / RECORD) as file:
            file.write(json.dumps(self.record, indent=1).encode())

    @classmethod
    def stored(cls, folder: Path, with_model: bool = False) -> Outcome | None:
        """None if the folder is incomplete or damaged."""
        if with_model and not (folder / MODEL / MANIFEST).is_file():
            return None
        try:
            record = json.loads((folder / RECORD).read_bytes())
            return cls(record, pl.read_parquet((folder / PREDICTIONS).read_bytes()))
        except (OSError, ValueError, pl.exceptions.PolarsError):
            return None


@dataclass(frozen=True, eq=False)
class Run:
    """A picklable job that holds all it needs. Call it anywhere for its outcome."""

    kind: type[AnyModel]  # the class, since unpickling it imports a plug-in's module
    settings: dict[str, Any]
    training: Log
    test: Log
    seed: int
    device: str
    save_in: Path | None = None

    def __call__(self) -> Outcome:
        register(self.kind.name)(self.kind)
        started = time.perf_counter()
        tracer = fit(self.training, self.kind.name, seed=self.seed, device=self.device, **self.settings)
        record = {
            "model": tracer.name,
            "settings": self.settings,
            "fit_seconds": time.perf_counter() - started,
            "peak_mb": peak_megabytes(),
            "training": tracer.provenance.training,
        }
        if self.save_in:
            tracer.save(self.save_in)
        return Outcome(record, tracer.predict(self.test))

    def measure(self) -> Outcome:
        """Runs in a fresh process, if one can import the model. Otherwise the peak memory is unknown."""
        if importable(self.kind):
            return isolated(self)
        outcome = self()
        return replace(outcome, record={**outcome.record, "peak_mb": None})


def importable(kind: type[AnyModel]) -> bool:
    """False for a model that is defined in a notebook, in the running script or inside a function."""
    return kind.__module__ != "__main__" and "<locals>" not in kind.__qualname__
