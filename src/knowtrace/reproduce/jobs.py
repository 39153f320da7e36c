"""One model, trained once and tested in several ways, and the folder that keeps what is finished."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from knowtrace.api.storage import MANIFEST
from knowtrace.api.tracer import Tracer, load
from knowtrace.data.digests import digest
from knowtrace.data.log import Log
from knowtrace.errors import InputError
from knowtrace.evaluation.metrics import metrics
from knowtrace.models.registry import register
from knowtrace.reproduce.protocols import Protocol
from knowtrace.studies.jobs import Job
from knowtrace.studies.runs import MODEL, Outcome
from knowtrace.training.checkpoint import discard_checkpoint

# Gives `learner`, `correct`, and predictions in a column per fusion. Its `repr` names it.
Test = Callable[[Tracer, Log], pl.DataFrame]
Record = dict[str, Any]


@dataclass(frozen=True, eq=False)
class PaperJob(Job[list[Record]]):
    """Gives a record per test. With no tests, it only sees to it that the model is stored."""

    folder: Path
    protocol: Protocol
    tests: tuple[Test, ...]

    def folder_of(self, test: Test) -> Path:
        return self.folder / f"test-{digest(repr(test))[:12]}"

    def stored(self) -> list[Record] | None:
        if not self.tests:
            return [] if self.stored_tracer("cpu") else None
        outcomes = [Outcome.stored(self.folder_of(test)) for test in self.tests]
        return [{**each.record, "reused": True} for each in outcomes if each] if all(outcomes) else None

    def stored_tracer(self, device: str) -> Tracer | None:
        """None if the model is missing or damaged."""
        register(self.kind.name)(self.kind)
        try:
            return load(self.folder / MODEL, device)
        except InputError:
            return None

    def tracer(self, log: Log) -> Tracer:
        """The stored model, or one that is trained now, from its last whole epoch."""
        if tracer := self.stored_tracer(self.device):
            return tracer
        (self.folder / MODEL / MANIFEST).unlink(missing_ok=True)  # a save would not replace a damaged one
        tracer = self.fit(self.protocol.split(log)[0], checkpoints=self.folder, recipe=self.protocol)
        if self.protocol.saves_model:
            tracer.save(self.folder / MODEL)
            discard_checkpoint(self.folder)
        return tracer

    def run(self, log: Log) -> list[Record]:
        tracer, records = None if self.tests else self.tracer(log), []
        for test in self.tests:
            outcome = Outcome.stored(self.folder_of(test))
            reused = outcome is not None
            if outcome is None:
                started = time.process_time()
                tracer = tracer or self.tracer(log)
                predictions = test(tracer, self.protocol.split(log)[1])
                fusions = predictions.drop("learner", "correct")
                record = {
                    "test": repr(test),
                    "scores": {p.name: metrics(predictions["correct"], p) for p in fusions},
                    "cpu_seconds": time.process_time() - started,
                    "training": tracer.provenance.training,
                }
                outcome = Outcome(record, predictions)
                outcome.store(self.folder_of(test))
            records.append({**outcome.record, "reused": reused})
        discard_checkpoint(self.folder)
        return records
