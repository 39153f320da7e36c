"""The experiments of Liu et al., "XES3G5M: A Knowledge Tracing Benchmark Dataset with Auxiliary
Information", NeurIPS 2023."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from knowtrace.data.content.known import chosen_sources, inputs_of
from knowtrace.data.datasets.pykt import FOLDS, TEST_FOLD, folds_of
from knowtrace.data.log import Log
from knowtrace.errors import InputError
from knowtrace.models.registry import AnyModel
from knowtrace.reproduce.all_in_one import ForecastTest, WindowTest
from knowtrace.reproduce.jobs import Test
from knowtrace.reproduce.maps import learned_map
from knowtrace.reproduce.preprocessing import CHUNK
from knowtrace.reproduce.protocols import XESProtocol
from knowtrace.reproduce.published import beside, printed, way_of
from knowtrace.reproduce.results import Findings, curves, dot_plots
from knowtrace.reproduce.study import PLAIN_TRAINING, Labels, Study, Trial

PAPER_SETTINGS = PLAIN_TRAINING | {
    "epochs": 200,
    "batch_events": 256 * CHUNK,
    "run_length": CHUNK,
    "clip_norm": 0,
}
WINDOW_STRIDE = 20  # the paper's 1 costs twenty times as much
MODES = {"non-accumulative": False, "accumulative": True}
IDS = ("ids", "none")
MAPPED = {"learned-without-route": "question + concept", "learned-with-route": "question + concept + route"}

Variant = tuple[str, str]  # content, and its fusion
Tests = Callable[[str], list[tuple[Labels, Test]]]  # by level


def prepared(log: Log, seed: int) -> tuple[Log, list[int]]:
    log = replace(log, fold=(fold := folds_of(log, seed)))
    folds = [int(each) for each in np.unique(fold) if each != TEST_FOLD]
    if len(folds) < 2 or TEST_FOLD not in fold:
        raise InputError(
            f"The paper's split needs test learners and two folds of others, so at least {FOLDS} learners."
        )
    return log, folds


def level_of(kind: type[AnyModel]) -> str:
    """As in the paper. Other models take a question whole, as they usually do."""
    return way_of("xes3g5m-one-step", "level").get(kind.name, "question")


def takes_content(kind: type[AnyModel]) -> bool:
    return "content_fusion" in kind.config_type.model_fields


def trials(
    study: Study, kind: type[AnyModel], labels: Labels, tests: Tests, variant: Variant | None = None
) -> Iterator[Trial]:
    content = {}
    if variant and takes_content(kind):
        sources, fusion = variant
        content = {"content": sources.replace(" + ", ","), "content_fusion": fusion}
        content = {"content": "none"} if variant == IDS else content
    settings = study.settings_of(kind, PAPER_SETTINGS if study.paper_settings else {}, content)
    for fold in study.folds:
        yield Trial(kind, settings, XESProtocol(fold, level_of(kind)), labels, tests(level_of(kind)))


def window_tests(study: Study, level: str) -> list[tuple[Labels, Test]]:
    return [({}, WindowTest(level, 1 if study.paper_settings else WINDOW_STRIDE))]


def variants_of(study: Study, kind: type[AnyModel]) -> list[Variant]:
    """The paper's rows for this model, or for any model, as far as the bank allows. Its best comes last."""
    bank = study.log.bank
    if bank is None or not takes_content(kind):
        return []
    table = printed("xes3g5m-auxiliary").filter(pl.col("content") != IDS[0])
    own = table.filter(model=kind.name)
    rows = (own if len(own) else table).sort("auc").select("content", "fusion")
    inputs, lacking = inputs_of(bank, study.log.concept_names), set()
    for source in ("question", "concept", "route"):
        try:
            chosen_sources(source, bank, inputs)
        except InputError:
            lacking.add(source)
    every = rows.unique(keep="last", maintain_order=True).rows()
    variants = [variant for variant in every if lacking.isdisjoint(variant[0].split(" + "))]
    if len(variants) < len(every):
        study.notes.append(
            f"Left out {kind.name} with content that the bank lacks: {', '.join(sorted(lacking))}."
        )
    return variants


def one_step(study: Study) -> Findings:
    tests = partial(window_tests, study)
    every = (trial for kind in study.kinds for trial in trials(study, kind, {"level": level_of(kind)}, tests))
    table = beside(study.table(every, by_fusion=True), "xes3g5m-one-step", study.data_set)
    return table, dot_plots(table)


def multi_step(study: Study) -> Findings:
    """With the models of `one_step`, and with those of `auxiliary` that did best in the paper."""

    def tests(level: str) -> list[tuple[Labels, Test]]:
        return [
            ({"mode": mode, "observed": percent}, ForecastTest(level, percent, accumulative))
            for mode, accumulative in MODES.items()
            for percent in study.values
        ]

    table = study.table(
        trial
        for kind in study.kinds
        for content, fusion in [IDS, *variants_of(study, kind)[-1:]]
        for trial in trials(study, kind, {"content": content, "fusion": fusion}, tests, (content, fusion))
    )
    by_mode = (curves(table.filter(mode=mode).drop("content"), "observed", f"-{mode}") for mode in MODES)
    return table, {name: chart for charts in by_mode for name, chart in charts.items()}


def auxiliary(study: Study) -> Findings:
    if study.log.bank is None:
        raise InputError(
            "auxiliary needs the questions' content. Give XES3G5M's folder, or --questions FILE."
        )
    if plain := [kind.name for kind in study.kinds if not takes_content(kind)]:
        raise InputError(f"{plain[0]} cannot use the questions' content. Try qdkt, simplekt or akt.")
    tests = partial(window_tests, study)
    every = [
        trial
        for kind in study.kinds
        for content, fusion in [IDS, *sorted(variants_of(study, kind))]
        for trial in trials(study, kind, {"content": content, "fusion": fusion}, tests, (content, fusion))
    ]
    table = beside(study.table(every), "xes3g5m-auxiliary", study.data_set)
    charts = dot_plots(table)
    for name, content in MAPPED.items():
        first = next((each for each in every if each.labels == {"content": content, "fusion": "early"}), None)
        if first and len(study.log.bank.questions) > 1:
            title = f"What {first.kind.name} learned from {content}"
            charts[name] = learned_map(study.tracers([first])[0], study.log.bank, study.seed, title)
    return table, charts
