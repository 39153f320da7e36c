"""The experiments of Zhou, Han and Chen, "Revisiting Applicable and Comprehensive Knowledge Tracing in
Large-Scale Data", ECML-PKDD 2025."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, get_args

import numpy as np
import polars as pl

from knowtrace.data.datasets.pykt import has_test_fold
from knowtrace.data.encoding import ItemTable, Queries, encode
from knowtrace.data.log import Log
from knowtrace.errors import InputError
from knowtrace.models.registry import AnyModel
from knowtrace.report import plots
from knowtrace.reproduce.conversion import has_one_output
from knowtrace.reproduce.preprocessing import with_combined_concepts
from knowtrace.reproduce.protocols import DKT2Protocol, TaskTest
from knowtrace.reproduce.published import beside, way_of
from knowtrace.reproduce.results import Findings, curves, dot_plots
from knowtrace.reproduce.study import PLAIN_TRAINING, Labels, Study, Trial
from knowtrace.reproduce.tasks import Ahead, FromTheMiddle, Inputs, LastFive, Task
from knowtrace.studies.folds import with_folds

LENGTH, BATCH_LEARNERS, USUAL_WINDOW, LONGEST_RUN = 100, 512, 200, 4096
PAPER_SETTINGS = PLAIN_TRAINING | {"width": 64, "dropout": 0.05, "epochs": 300, "clip_norm": 2}
ABLATIONS = {"Rasch": "rasch", "IRT": "irt", "IKF": "fusion", "sLSTM": "slstm", "mLSTM": "mlstm"}
PICTURED_CONCEPTS, PICTURED_EVENTS = 6, 50
ONE_STEP = Ahead()


def prepared(log: Log, seed: int) -> tuple[Log, list[int]]:
    log = with_combined_concepts(log)
    return with_folds(replace(log, fold=None) if has_test_fold(log) else log, None, seed)


def forms_of(kind: type[AnyModel]) -> list[str]:
    """As the paper has it, and last as it was designed."""
    if not has_one_output(kind):
        return ["native"]
    return [way_of("dkt2-one-step", "form").get(kind.name, "converted"), "full strength"]


def trials(
    study: Study,
    labels: Labels,
    task: Task = ONE_STEP,
    *,
    length: int | None = None,
    convert: bool = True,
    variant: Mapping[str, Any] | None = None,
) -> Iterator[Trial]:
    length = length or study.length
    run = min(length, LONGEST_RUN)
    usual: dict[str, Any] = {"window": run} if length > USUAL_WINDOW else {}
    if study.paper_settings:
        usual |= PAPER_SETTINGS | {"batch_events": BATCH_LEARNERS * length, "run_length": run}
    for kind in study.kinds:
        settings = study.settings_of(kind, usual, variant)
        for form in forms_of(kind) if convert else forms_of(kind)[-1:]:
            for fold in study.folds:
                shown = {"form": form, **labels} if convert else labels
                protocol = DKT2Protocol(fold, length, form, task)
                yield Trial(kind, settings, protocol, shown, [({}, TaskTest(task))])


def tabled(study: Study, experiment: str, *groups: Iterator[Trial]) -> pl.DataFrame:
    """By model. Figures were published for the last 100 events only."""
    every = (trial for group in groups for trial in group)
    table = study.table(
        sorted(
            every,
            key=lambda trial: (
                study.kinds.index(trial.kind),
                trial.labels.get("form", "") == "full strength",
            ),
        )
    )
    return beside(table, f"dkt2-{experiment}", study.data_set if study.length == LENGTH else None)


def one_step(study: Study) -> Findings:
    table = tabled(study, "one-step", trials(study, {}))
    return table, dot_plots(table)


def multi_step(study: Study) -> Findings:
    table = tabled(study, "multi-step", *(trials(study, {"steps": k}, Ahead(k)) for k in study.values))
    return table, curves(table, "steps")


def history_length(study: Study) -> Findings:
    groups = (trials(study, {"length": length}, length=length) for length in study.values)
    table = tabled(study, "history-length", *groups)
    return table, curves(table, "length")


def input_settings(study: Study) -> Findings:
    groups = (trials(study, {"inputs": each}, LastFive(each), convert=False) for each in get_args(Inputs))
    table = tabled(study, "input-settings", *groups)
    return table, dot_plots(table)


def multi_concept(study: Study) -> Findings:
    table = tabled(study, "multi-concept", trials(study, {}, FromTheMiddle()))
    return table, dot_plots(table)


def ablation(study: Study) -> Findings:
    for kind in study.kinds:
        if not set(ABLATIONS.values()) <= kind.config_type.model_fields.keys():
            raise InputError(
                f"The ablation turns off {', '.join(ABLATIONS.values())}: not parts of {kind.name}."
            )
    without = {f"without {part}": {name: False} for part, name in ABLATIONS.items()}
    variants = {"all parts": {}, **without}
    groups = (trials(study, {"variant": name}, convert=False, variant=off) for name, off in variants.items())
    table = tabled(study, "ablation", *groups)
    return table, dot_plots(table)


def knowledge_state(study: Study) -> Findings:
    """A test learner's mastery of their most practised concepts after each answer, by the one-step model."""
    log = study.log.last(study.length)
    assert log.fold is not None
    if study.learner is None:
        row = int(np.argmax(log.lengths * (log.fold == study.folds[0])))
    elif (found := log.learner_names.index_of(study.learner)) is not None:
        row = found
    else:
        raise InputError(f"The log has no learner {study.learner!r} with at least five answers.")
    one, tables, charts = log.keep_learners(np.arange(log.learner_count) == row), [], {}
    chosen = list(trials(replace(study, folds=[int(log.fold[row])]), {}, convert=False))
    for trial, tracer in zip(chosen, study.tracers(chosen), strict=True):
        predictor = tracer.predictor
        study.note_run(trial, {"model": trial.kind.name}, {}, study.job(trial).folder)
        named = (
            predictor.vocabulary.adapted(one).to_frame().select(pl.col("concepts").list.first(), "correct")
        )
        events = named.rename({"concepts": "practised"}).with_row_index("event", 1).tail(PICTURED_EVENTS)
        counts = events.group_by(concept="practised", maintain_order=True).len()
        concepts = counts.sort("len", descending=True, maintain_order=True).head(PICTURED_CONCEPTS)
        grid = events.join(concepts.select("concept"), how="cross", maintain_order="left_right")
        histories, seen = encode(one, predictor.vocabulary)[0], grid["event"].to_numpy().astype(np.int64)
        keys = predictor.vocabulary.concepts.keys(grid["concept"])[:-1]
        probes = Queries(ItemTable.probes(keys, histories.items.time[seen - 1], 0), 0 * seen, seen)
        grid = grid.with_columns(mastery=predictor.answer(histories, probes, mastery=True))
        tables.append(grid.select(pl.lit(trial.kind.name).alias("model"), pl.all()))
        charts[f"knowledge-state-{trial.kind.name}"] = picture(grid)
    study.notes.append(f"The learner is {one.learner_names[0]}, whom the model was not trained on.")
    return pl.concat(tables), charts


def picture(grid: pl.DataFrame) -> plots.Chart:
    """Mastery as colour, and a mark where the concept was practised."""
    title = "Mastery after each answer (+ right, x wrong)"
    cells = plots.heat_map(grid, "event", "concept", "mastery", title=title, percent=["mastery"])
    marks = cells.layer[0].mark_text(fontSize=13).transform_filter("datum.practised == datum.concept")
    marks = marks.transform_calculate(mark="datum.correct ? '+' : 'x'")
    return cells + marks.encode(text="mark:N", color={"value": "black"})
