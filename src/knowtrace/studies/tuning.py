"""Searching a model's declared settings with Optuna, on validation learners."""

from __future__ import annotations

import json
import math
import sys
import time
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from knowtrace.api.holdout import hold_out
from knowtrace.api.preconditions import check_learnable, configure
from knowtrace.api.tracer import Source
from knowtrace.data.reading import read_log
from knowtrace.data.writing import replacing
from knowtrace.errors import InputError
from knowtrace.models import DEFAULT_MODEL
from knowtrace.models.predictor import check_needs
from knowtrace.models.registry import model_type
from knowtrace.studies.search import COST_SIGNS, Search
from knowtrace.studies.trials import UNGUIDED_TRIALS, new_study
from knowtrace.studies.workers import open_workers


@dataclass(frozen=True)
class Tuning:
    """Made by `tune`. Each trial has `number`, `settings`, `state`, `score`, `seconds` and `error`."""

    model: str
    metric: str
    trials: list[dict[str, Any]]

    @property
    def best(self) -> dict[str, Any]:
        complete = (trial for trial in self.trials if trial["state"] == "complete")
        return min(complete, key=lambda trial: COST_SIGNS[self.metric] * trial["score"])

    @property
    def settings(self) -> dict[str, Any]:
        """The best trial's, for `fit(log, model, **settings)`."""
        return dict(self.best["settings"])

    def save(self, path: str | PathLike[str]) -> None:
        """Writes the file that `train --config` takes."""
        with replacing(Path(path)) as file:
            file.write(json.dumps({"model": self.model, **self.settings}, indent=2).encode() + b"\n")


def tune(
    log: Source,
    model: str | None = None,
    *,
    trials: int = 20,
    timeout: float | None = None,
    metric: str = "auc",
    test: float | None = None,
    test_fold: int | None = None,
    last: int | None = None,
    epochs: int | None = None,
    seed: int = 0,
    device: str = "auto",
    ray: str | None = None,
    ray_cpus: int | None = None,
    round_size: int | None = None,
    progress: bool = False,
    **settings: Any,
) -> Tuning:
    """Tries the defaults and then other settings, all on the same validation learners.

    `settings` stay as given. The learners of `test` or `test_fold` take no part. After `timeout` seconds no
    trial starts, and one under way ends with its epoch; the first always finishes.

    Trials are chosen `round_size` at a time: by default one, or five on the `ray` cluster at that address.
    """
    if trials < 1 or seed < 0 or metric not in COST_SIGNS:
        raise InputError("Tuning needs --trials from 1 up, a --seed from 0 up, and --metric auc or log_loss.")
    if round_size is None:
        round_size = 1 if ray is None else UNGUIDED_TRIALS
    if round_size < 1:
        raise InputError(f"--round-size must be at least 1, not {round_size}.")
    study = new_study(seed)
    kind = model_type(model or DEFAULT_MODEL)
    defaults = configure(kind, settings, epochs, None).model_dump(mode="json")
    given = [*settings, *(["epochs"] if epochs is not None and "epochs" in defaults else [])]
    space = {name: values for name, values in kind.search_space.items() if name not in given}
    if not space:
        raise InputError(
            f"{kind.name} has nothing to search: its search space is empty or all fixed by --set."
        )
    log = read_log(log)
    check_needs(kind.name, kind.needs, log)
    training = hold_out(log if last is None else log.last(last), test, test_fold, None, seed).training
    check_learnable(training, training.answered)

    search = Search(study, kind, {name: defaults[name] for name in (*given, *space)}, space, metric, seed)
    try:
        with open_workers(device, ray, ray_cpus, progress) as workers:
            deadline = math.inf if timeout is None else time.time() + timeout
            for first in range(0, trials, round_size):
                if first and time.time() > deadline:
                    break
                jobs = search.ask(min(round_size, trials - first), workers.device, deadline)
                for number, ending in workers.finish(jobs, training):
                    if (record := search.tell(number, jobs[number].settings, ending)) and progress:
                        print(describe(record, metric), file=sys.stderr)
    except KeyboardInterrupt:
        if not (progress and search.complete()):
            raise
        print("Interrupted: keeping the best trial so far.", file=sys.stderr)
    done = sorted(search.records, key=lambda record: record["number"])
    if not search.complete():
        raise InputError(f"No trial of {kind.name} finished. The first said: {done[0]['error']}")
    return Tuning(kind.name, metric, done)


def describe(record: dict[str, Any], metric: str) -> str:
    result = record["state"] if record["score"] is None else f"{metric} {record['score']:.4f}"
    settings = ", ".join(
        f"{name}={value:.3g}" if isinstance(value, float) else f"{name}={value}"
        for name, value in record["settings"].items()
    )
    return f"Trial {record['number']}: {result} in {record['seconds']:.1f} s with {settings}"
