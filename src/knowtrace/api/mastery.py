"""Mastery of many learners at once."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np
import polars as pl

from knowtrace.data.content.tree import NO_CONCEPT_NAMED, Tree, nodes_by_concept, roll_up
from knowtrace.data.encoding import ItemTable, Queries, encode
from knowtrace.data.log import Ints, Log
from knowtrace.data.reading.cells import as_id
from knowtrace.data.times import Time, to_seconds
from knowtrace.errors import InputError
from knowtrace.models.predictor import Predictor


def mastery_tables(
    predictor: Predictor, log: Log, learner: str | None, at: Time | None, all_concepts: bool
) -> Iterator[pl.DataFrame]:
    """A table for each part of the log, all as of the same moment."""
    moment = 0.0 if log.time is None else float(log.time.max(where=log.answered, initial=log.time.min()))
    if learner is not None:
        chosen = log.learner_names.eq_missing(as_id(learner)).to_numpy()
        if not chosen.any():
            raise InputError(f"The log has no learner {learner!r}.")
        log = log.keep_learners(chosen)
    if at is not None:
        if log.time is None:
            raise InputError("Mastery at a time needs a log with times. See --time-column.")
        moment = to_seconds(at, log.reading)
        if log.time.min() > moment:
            raise InputError(f"There are no answers up to {at}.")
    pasts = (
        part if at is None or part.time is None else part.keep_events(part.time <= moment)
        for part in log.parts()
    )
    return (mastery_table(predictor, past, moment, all_concepts) for past in pasts if len(past))


def rolled_up(tables: Iterable[pl.DataFrame], tree: Tree) -> Iterator[pl.DataFrame]:
    """The tree is refused only if it names no concept of any part."""
    named, found = nodes_by_concept(tree).keys(), False
    for table in tables:
        if not named.isdisjoint(table["concept"].unique()):
            found = True
            yield roll_up(table, tree)
    if not found:
        raise InputError(NO_CONCEPT_NAMED)


def mastery_table(predictor: Predictor, log: Log, moment: float, all_concepts: bool) -> pl.DataFrame:
    vocabulary = predictor.vocabulary
    histories, _ = encode(log, vocabulary)
    lengths = np.diff(histories.offsets)
    table = attempts(histories.items, np.repeat(np.arange(log.learner_count), lengths))
    if all_concepts:
        concepts = pl.DataFrame({"key": np.arange(1, len(vocabulary.concepts) + 1)})
        grid = pl.DataFrame({"row": np.arange(log.learner_count)}).join(concepts, how="cross")
        table = grid.join(table, on=["row", "key"], how="full", coalesce=True).fill_null(0)
    names = pl.concat(
        [pl.Series(vocabulary.concepts.known, dtype=pl.String), vocabulary.adapted(log).concept_names]
    )
    names = names.unique()
    table = table.join(
        pl.DataFrame({"concept": names, "key": vocabulary.concepts.keys(names)[:-1]}), on="key"
    )
    table = table.sort("row", "concept")

    rows = table["row"].to_numpy()
    times = np.full(len(rows), moment if vocabulary.timed else 0.0)
    probes = Queries(
        ItemTable.probes(table["key"].to_numpy(), times, len(vocabulary.before)), rows, lengths[rows]
    )
    return pl.DataFrame(
        {
            "learner": log.learner_names.gather(rows),
            "concept": table["concept"],
            "mastery": predictor.answer(histories, probes, mastery=True),
            "attempts": table["attempts"].cast(pl.Int64),
        }
    )


def attempts(items: ItemTable, learner: Ints) -> pl.DataFrame:
    """`attempts` by learner's `row` and concept `key`."""
    by_set = (
        pl.DataFrame({"row": learner, "set": items.concept_set.astype(np.int64)}).group_by("row", "set").len()
    )
    sets, places = np.nonzero(items.sets)
    members = pl.DataFrame({"set": sets, "key": items.sets[sets, places]})
    return by_set.join(members, on="set").group_by("row", "key").agg(attempts=pl.col("len").sum())
