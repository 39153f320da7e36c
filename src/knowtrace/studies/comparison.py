"""Cross-validation of several models on the same folds."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from knowtrace.api.preconditions import check_learnable
from knowtrace.api.storage import check_destination
from knowtrace.api.tracer import Source
from knowtrace.data.digests import digest
from knowtrace.data.reading import read_log
from knowtrace.errors import InputError
from knowtrace.evaluation.breakdown import scored_events
from knowtrace.models.predictor import check_needs
from knowtrace.studies.choices import chosen_models, settings_by_model
from knowtrace.studies.digests import code_digest, study_digest
from knowtrace.studies.folds import with_folds
from knowtrace.studies.jobs import importable
from knowtrace.studies.results import Comparison, result_of, scores_by_model
from knowtrace.studies.runs import Run
from knowtrace.studies.workers import open_workers, run_all


def compare(
    log: Source,
    models: str | Sequence[str],
    *,
    folds: int | None = None,
    last: int | None = None,
    epochs: int | None = None,
    seed: int = 0,
    settings: Mapping[str, Any] | None = None,
    device: str = "auto",
    out: str | PathLike[str] = "knowtrace-compare",
    keep_models: bool = False,
    ray: str | None = None,
    ray_cpus: int | None = None,
    progress: bool = False,
) -> Comparison:
    """Tests models on the same folds of learners, each against the first. Runs found in `out` are reused.

    A key of `settings` is `MODEL.KEY`, or a plain `KEY` for every model that has that setting. With
    the address of a `ray` cluster, the runs are spread over it, with `ray_cpus` each.
    """
    if seed < 0:
        raise InputError(f"--seed must be a whole number from 0 up, not {seed}.")
    kinds = chosen_models(models)
    chosen = settings_by_model(kinds, settings or {}, epochs)
    out = Path(out).absolute()
    check_destination(out)
    log = read_log(log)
    log, tested = with_folds(log if last is None else log.last(last), folds, seed)
    for kind in kinds:
        check_needs(kind.name, kind.needs, log)
    for fold in tested:
        training, _ = log.split_fold(fold)
        check_learnable(training, training.answered)
    tests = [log.split_fold(fold)[1] for fold in tested]
    if not any(scored_events(test).any() for test in tests):
        raise InputError("Nothing to score: no test learner has an answer that follows an earlier one.")

    with open_workers(device, ray, ray_cpus, progress) as workers:
        shared, jobs = study_digest(log, seed, workers.device), []
        for kind in kinds:
            name = kind.name
            code = code_digest(Run.__module__, kind.__module__) if importable(kind) else None
            for fold in tested:
                folder = out / f"{name}-fold{fold}-{digest(shared, name, chosen[name], fold, code)[:16]}"
                title = f"{name}, fold {fold}"
                jobs.append(Run(title, kind, chosen[name], seed, workers.device, folder, fold, keep_models))
        done = list(zip(jobs, run_all(workers, jobs, log, progress), strict=True))

    by_model = {kind.name: [(run, its) for run, its in done if run.kind is kind] for kind in kinds}
    scores = scores_by_model(tests, {name: [its.p for _, its in runs] for name, runs in by_model.items()})
    results = {name: result_of(scores[name], by_model[name]) | {"settings": chosen[name]} for name in scores}
    return Comparison({"folds": tested, "seed": seed, "baseline": kinds[0].name, "models": results})
