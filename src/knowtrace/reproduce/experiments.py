"""`reproduce`: from the names of a paper and an experiment to its results."""

from __future__ import annotations

import platform
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from importlib.metadata import version
from os import PathLike
from pathlib import Path
from typing import Any

from knowtrace.api.storage import check_destination
from knowtrace.api.tracer import Source
from knowtrace.data.log import Log
from knowtrace.data.reading import read_log
from knowtrace.errors import InputError
from knowtrace.models.predictor import check_needs
from knowtrace.models.registry import AnyModel
from knowtrace.reproduce import dkt2, xes3g5m
from knowtrace.reproduce.preprocessing import filtered
from knowtrace.reproduce.published import models_of, recognise
from knowtrace.reproduce.results import Findings, Reproduction
from knowtrace.reproduce.statistics import statistics
from knowtrace.reproduce.study import Study
from knowtrace.studies.choices import chosen_models
from knowtrace.studies.workers import open_workers

LIBRARIES = ("knowtrace", "torch", "numpy", "numba", "polars")
LARGEST_VALUE = 1_000_000


@dataclass(frozen=True)
class Experiment:
    run: Callable[[Study], Findings]
    models: Sequence[str] = ()  # the paper's
    values: Sequence[int] = ()  # of what it varies
    allowed: range = range(1, LARGEST_VALUE)


EXPERIMENTS = {
    "dkt2": {
        "one-step": Experiment(dkt2.one_step, models_of("dkt2-one-step")),
        "multi-step": Experiment(dkt2.multi_step, models_of("dkt2-multi-step"), (5, 10, 15, 20)),
        "history-length": Experiment(
            dkt2.history_length, models_of("dkt2-multi-step"), (100, 200, 300, 500), range(2, LARGEST_VALUE)
        ),
        "input-settings": Experiment(dkt2.input_settings, models_of("dkt2-input-settings")),
        "multi-concept": Experiment(dkt2.multi_concept, models_of("dkt2-multi-concept")),
        "ablation": Experiment(dkt2.ablation, models_of("dkt2-ablation")),
        "knowledge-state": Experiment(dkt2.knowledge_state, models_of("dkt2-ablation")),
    },
    "xes3g5m": {
        "one-step": Experiment(xes3g5m.one_step, models_of("xes3g5m-one-step")),
        "multi-step": Experiment(
            xes3g5m.multi_step, models_of("xes3g5m-auxiliary"), range(20, 100, 10), range(1, 100)
        ),
        "auxiliary": Experiment(xes3g5m.auxiliary, models_of("xes3g5m-auxiliary")),
        "statistics": Experiment(statistics),
    },
}
# The fewest answers that a learner needs, and the rest of the preprocessing.
PREPARATIONS = {"dkt2": (5, dkt2.prepared), "xes3g5m": (3, xes3g5m.prepared)}


def reproduce(
    paper: str,
    experiment: str,
    log: Source,
    *,
    models: str | Sequence[str] | None = None,
    folds: int | None = None,
    epochs: int | None = None,
    settings: Mapping[str, Any] | None = None,
    paper_settings: bool = False,
    values: Sequence[int] | None = None,
    last: int | None = None,
    learners: int | None = None,
    learner: str | None = None,
    seed: int = 0,
    device: str = "auto",
    out: str | PathLike[str] = "knowtrace-reproduce",
    ray: str | None = None,
    ray_cpus: int | None = None,
    progress: bool = False,
) -> Reproduction:
    """Runs one of a paper's experiments, and writes to `out/PAPER-EXPERIMENT`. Runs in `out` are reused.

    `folds` takes the first so many folds, and `learners` a seeded sample. `values` replaces the steps,
    lengths or percentages that the experiment varies. `settings`, `ray` and `ray_cpus` are as in `compare`.
    """
    chosen = experiment_named(paper, experiment)
    numbers = (("seed", seed, 0), ("folds", folds, 1), ("last", last, 2), ("learners", learners, 1))
    for name, number, least in numbers:
        if number is not None and number < least:
            raise InputError(f"--{name} must be at least {least}, not {number}.")
    if values and not chosen.values:
        raise InputError(f"{experiment} varies no number, so it takes no --values.")
    if values and not all(value in chosen.allowed for value in values):
        raise InputError(
            f"--values must be whole numbers from {chosen.allowed[0]} to {chosen.allowed[-1]:,}."
        )
    out = Path(out).absolute()
    check_destination(out)

    fewest, prepare = PREPARATIONS[paper]
    log = filtered(read_log(log), fewest)
    if learners is not None:
        log = log.keep_learners(log.shuffled_ranks(seed) < learners)
    if last is not None and paper != "dkt2":  # there it is the protocol's own length
        log = log.last(last)
    if paper_settings:
        log = replace(log, clock_has_seconds=False)
    data_set, notes = recognise(paper, log), list[str]()
    kinds, tested = list[type[AnyModel]](), list[int]()
    if chosen.models:
        log, tested = prepare(log, seed)
        kinds = usable_models(models, chosen.models, log, notes)
        if (folds or 0) > len(tested):
            raise InputError(f"There are {len(tested)} folds, so --folds cannot be {folds}.")
    with open_workers(device, ray, ray_cpus, progress) as workers:
        study = Study(
            log=log,
            data_set=data_set,
            kinds=kinds,
            folds=tested[:folds],
            values=list(dict.fromkeys(map(int, values or chosen.values))),
            length=last or dkt2.LENGTH,
            learner=learner,
            settings=settings or {},
            epochs=epochs,
            paper_settings=paper_settings,
            seed=seed,
            workers=workers,
            out=out,
            progress=progress,
            notes=notes,
        )
        table, charts = chosen.run(study)
    folder = out / f"{paper}-{experiment}"
    summary = {
        "paper": paper,
        "experiment": experiment,
        "data_set": data_set,
        "table": table.to_dicts(),
        "notes": notes,
        "folder": str(folder),
        "plots": [f"{name}.svg" for name in charts],
        "options": {
            "folds": study.folds,
            "seed": seed,
            "last": study.length if paper == "dkt2" else last,
            "learners": log.learner_count,
            "paper_settings": paper_settings,
            "device": workers.device,
        },
        "versions": {"python": platform.python_version(), **{name: version(name) for name in LIBRARIES}},
        "runs": study.runs,
    }
    result = Reproduction(table, charts, summary)
    result.write(folder)
    return result


def experiment_named(paper: str, experiment: str) -> Experiment:
    if paper not in EXPERIMENTS:
        raise InputError(f"There is no paper {paper!r}. The papers are {' and '.join(EXPERIMENTS)}.")
    if experiment not in (known := EXPERIMENTS[paper]):
        raise InputError(f"{paper} has no experiment {experiment!r}. It has: {', '.join(known)}.")
    return known[experiment]


def usable_models(
    given: str | Sequence[str] | None, papers: Sequence[str], log: Log, notes: list[str]
) -> list[type[AnyModel]]:
    """Those that were asked for, or those of the paper's that the log has the columns for."""
    kinds = []
    for kind in chosen_models(papers if given is None else given):
        try:
            check_needs(kind.name, kind.needs, log)
        except InputError as error:
            if given is not None:
                raise
            notes.append(f"Left out: {error}")
        else:
            kinds.append(kind)
    return kinds
