"""From a plain table, whose columns are named after their roles, to a Log."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from knowtrace.data.log import NONE, Ints, Log, Mask
from knowtrace.data.reading import cells
from knowtrace.data.reading.arrays import gathered
from knowtrace.data.reading.bank import Bank
from knowtrace.data.reading.clock import backward_tie, coarseness, looks_like_durations, times_of
from knowtrace.data.reading.concepts import Concepts, concepts_of
from knowtrace.data.reading.events import continuations, first_with_same_id, grouped, ordered
from knowtrace.data.reading.options import Settings
from knowtrace.data.reading.table import ROW, Table, counted
from knowtrace.errors import InputError

# Notes that start like these are also warnings.
ONE_ROW_PER_CONCEPT = "The file has one row per concept"
DURATIONS = "The times look like durations"

Columns = tuple[
    cells.Named, cells.Named, Concepts, dict[str, NDArray[Any]]
]  # learner, question, the rest by role


def extra_column(name: str) -> str:
    return f"extra {name}"


@dataclass
class Events:
    rows: Ints  # each event's first row in the table
    offsets: Ints
    values: dict[str, NDArray[Any]]  # by role
    concepts: Concepts

    def merge(self, later: Ints, first: Ints) -> None:
        """Each of the `later` events joins the one at `first`, and brings its concepts."""
        grown, groups = np.unique(first, return_inverse=True)
        united = self.concepts.take(np.append(grown, later)).united(
            np.append(np.arange(len(grown)), groups), len(grown)
        )
        kept = np.ones(len(self.rows), bool)
        kept[later] = False
        self.concepts = self.concepts.replaced(grown, united)
        self.concepts = replace(self.concepts, codes=self.concepts.codes[kept])
        self.rows, self.offsets = self.rows[kept], self.offsets - np.searchsorted(later, self.offsets)
        for role in self.values:
            self.values[role] = self.values[role][kept]


def assemble(table: Table, options: Settings, bank: Bank | None, extras_as_text: bool = False) -> Log:
    """It takes columns out of the table as it goes, so that a large log is never held twice."""
    earlier_notes = list(table.notes)
    events, learners, questions, grouping = events_in_order(table, options, bank)
    merge_by_id(table, events)
    merge_neighbours(table, events)
    events.concepts = events.concepts.canonical()
    values, concepts = events.values, events.concepts
    coarse = coarseness(values) if "time" in values else None
    if coarse:
        table.notes.append(f"{coarse}, so answers with tied times are not a bundle.")
        unsettled = not (table.has("order") or options.row_order)
        if unsettled and (tie := backward_tie(values, events.rows, source_rows(table))) is not None:
            if not (row_order := options.remembered.row_order):
                raise table.error(
                    "the file lists the newest answers first, and this one ties in time with another. "
                    "If tied rows run backwards too, give --row-order newest-first; "
                    "if not, --row-order oldest-first.",
                    events.rows[tie],
                )
            table.settled["row_order"], table.notes = row_order, earlier_notes
            return assemble(table, options.model_copy(update={"row_order": row_order}), bank, extras_as_text)
    if "time" in values and not options.time and looks_like_durations(values["time"], events.rows):
        table.notes.append(f"{DURATIONS}, yet they order the events. If they are, give --time-column none.")
    if unanswered := np.count_nonzero(values["correct"] == NONE):
        table.notes.append(
            f"{counted(int(unanswered), 'event')} without an answer: predicted, never learned from."
        )

    def extras(names: list[str]) -> dict[str, pl.Series]:
        read = cells.labels if extras_as_text else cells.extra
        return {name: read(table, extra_column(name)).gather(events.rows).alias(name) for name in names}

    return Log(
        learner_names=learners,
        offsets=events.offsets,
        question_names=questions,
        question=values["question"],
        concept_names=concepts.names,
        concept_sets=concepts.sets,
        concept_set=concepts.codes,
        correct=values["correct"],
        time=values.get("time"),
        clock_has_seconds="time" in values and not coarse,
        bundle=numbered_by_appearance(values["bundle"]) if "bundle" in values else None,
        fold=folds(table, *grouping) if grouping else None,
        before=extras(options.before),
        after=extras(options.after),
    )


def events_in_order(
    table: Table, options: Settings, bank: Bank | None
) -> tuple[Events, pl.Series, pl.Series, tuple[Ints, Ints] | None]:
    """One event a row, the names of learners and of questions, and the rows by learner if there are folds."""
    learner, question, concepts, values = coded_columns(table, options, bank)
    if not options.remembered.row_order:  # which may call for a second reading
        table.frame = table.frame.drop("learner", "question", "concept", "correct", "time", strict=False)
    learners, questions = learner.values, question.values
    rows, offsets = grouped(learner)
    values["question"] = question.coded().codes
    del learner, question
    grouping = (rows.copy(), offsets) if table.has("fold") else None
    values |= {role: cells.group_numbers(table, role) for role in ("event_id", "bundle") if table.has(role)}
    keys = [values.pop("time")] if (is_timed := "time" in values) else []
    if table.has("order"):
        keys.append(cells.required_numbers(table, "order").to_numpy())
    if options.row_order == "newest-first":
        keys.append(-source_rows(table))
        table.notes.append("Rows with tied times, or with none, are taken from the bottom up (--row-order).")
    if not keys:
        table.notes.append(
            "There is no time or order column, so each learner's rows are taken in file order."
        )
    ordered(rows, offsets, keys)
    concepts = concepts.take(rows)
    for role in values:
        values[role] = gathered(rows, values[role])
    if is_timed:
        values["time"] = keys[0]
    values["learner"] = np.repeat(np.arange(len(learners), dtype=np.int32), np.diff(offsets))
    return Events(rows, offsets, values, concepts), learners, questions, grouping


def coded_columns(table: Table, options: Settings, bank: Bank | None) -> Columns:
    """Who answered what, how and when. Rows that do not say who or what are skipped."""
    earlier_notes = list(table.notes)
    while not table.frame.is_empty():
        columns, nameless, aimless = attempt(table, options, bank)
        if columns:
            return columns
        table.notes = list(earlier_notes)
        table.skip(nameless, "without a learner")
        table.skip(
            aimless[~nameless] if len(aimless) and len(nameless) else aimless,
            "with neither a question nor a concept",
        )
    raise table.error(" ".join(["the log is empty: it has no rows of answers.", *table.skips()]))


def attempt(table: Table, options: Settings, bank: Bank | None) -> tuple[Columns | None, Mask, Mask]:
    """The columns if no row lacks a learner or an aim, and marks for the rows that do."""

    def outcomes(view: Table) -> dict[str, NDArray[Any]] | InputError:
        try:
            correct = cells.answers(view, options)
            time = times_of(view, options, correct) if view.has("time") else None
        except InputError as error:  # it may be about a row that will be skipped
            return error
        return {"correct": correct} | ({} if time is None else {"time": time})

    learner, values, question, concepts = table.in_parallel(
        lambda view: cells.named(view, "learner"),
        outcomes,
        lambda view: cells.named(view, "question"),
        lambda view: concepts_of(view, "concept", options),
    )
    if bank:
        concepts = bank.concepts_for(table, question, concepts)
    nameless, aimless = learner.nameless(), question.nameless()
    if aimless.any():
        aimless &= gathered(concepts.codes, concepts.sets[:, 0] == NONE)
    if nameless.any() or aimless.any():
        return None, nameless, aimless
    if isinstance(values, InputError):
        raise values
    return (learner, question, concepts, values), nameless[:0].copy(), aimless[:0].copy()


def source_rows(table: Table) -> Ints:
    """Numbers that rise down the files. A gradebook's row gives its number to all of its cells."""
    row = table.frame[ROW].to_numpy()
    numbers = np.zeros(len(row), np.int32)
    np.not_equal(row[1:], row[:-1], out=numbers[1:])
    return np.cumsum(numbers, out=numbers)


def merge_by_id(table: Table, events: Events) -> None:
    if "event_id" not in events.values:
        return
    first = first_with_same_id(events.values["learner"], events.values.pop("event_id"))
    later = np.flatnonzero(first != np.arange(len(first)))
    if not len(later):
        return
    for role, noun in (("question", "question"), ("correct", "answer")):
        differs = later[events.values[role][later] != events.values[role][first[later]]]
        if len(differs):
            other = table.place(int(events.rows[first[differs[0]]]))
            raise table.error(
                f"it has the same event id as {other}, but another {noun}. If the column marks answers "
                "submitted together, give it as --bundle-column, with --event-id-column none.",
                events.rows[differs[0]],
            )
    table.notes.append(f"Merged {counted(len(later), 'row')} into an earlier row with the same event id.")
    events.merge(later, first[later])


def merge_neighbours(table: Table, events: Events) -> None:
    values = events.values
    later, first = continuations(
        values["question"], [values[role] for role in values if role != "question"], events.concepts
    )
    if len(later):
        table.notes.append(
            f"{ONE_ROW_PER_CONCEPT}: merged {counted(len(later), 'row')} into the answer before, "
            "which they repeat under another concept."
        )
        events.merge(later, first)


def numbered_by_appearance(codes: Ints) -> Ints | None:
    """Numbers that do not depend on what the bundles were called."""
    if (codes == NONE).all():
        return None
    if codes.max() > len(codes):
        codes = np.where(codes == NONE, NONE, pl.Series(codes).rank("dense").cast(pl.Int32).to_numpy())
    first = np.full(codes.max() + 2, len(codes))
    np.minimum.at(first, codes, np.arange(len(codes)))
    return np.append(first[:-1].argsort().argsort(), NONE).astype(np.int32)[codes]


def folds(table: Table, rows: Ints, offsets: Ints) -> Ints:
    per_row = gathered(rows, cells.required_numbers(table, "fold").to_numpy())
    per_learner: Ints = per_row[offsets[:-1]].clip(-(2**31), 2**31).astype(np.int64)
    differs = np.repeat(per_learner, np.diff(offsets)) != per_row
    if differs.any():
        raise table.error(
            "a learner's fold must be the same whole number throughout. Fix it, or give --fold-column none.",
            int(rows[differs].min()),
        )
    return per_learner
