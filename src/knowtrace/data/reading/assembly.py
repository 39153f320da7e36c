"""From a plain table, whose columns are named after their roles, to a Log."""

from dataclasses import replace

import numpy as np
import polars as pl

from knowtrace.data.log import NONE, Ints, Log
from knowtrace.data.reading import cells
from knowtrace.data.reading.arrays import gathered
from knowtrace.data.reading.bank import Bank
from knowtrace.data.reading.clock import backward_tie, coarseness, looks_like_durations
from knowtrace.data.reading.events import Events, merge_by_id, merge_neighbours
from knowtrace.data.reading.options import Settings
from knowtrace.data.reading.ordering import grouped, ordered
from knowtrace.data.reading.packing import Packed
from knowtrace.data.reading.rows import coded_rows
from knowtrace.data.reading.table import Table, counted

DURATIONS = "The times look like durations"  # a note that starts so is also a warning


def extra_column(name: str) -> str:
    return f"extra {name}"


def assemble(table: Table, options: Settings, bank: Bank | None, extras_as_text: bool = False) -> Log:
    """It takes columns out of the table as it goes, so that a large log is never held twice."""
    earlier_notes = list(table.notes)
    events, learners, questions, grouping = events_in_order(table, options, bank)
    merge_by_id(table, events)
    merge_neighbours(table, events)
    values, concepts = events.values, events.concepts
    coarse = coarseness(events.offsets, values) if "time" in values else None
    if coarse:
        table.notes.append(f"{coarse}, so answers with tied times are not a bundle.")
        is_settled = table.has("order") or options.row_order
        tie = None if is_settled else backward_tie(events.offsets, values, events.rows, table.source_rows())
        if tie is not None:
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
    learner, question, concepts, values = coded_rows(table, options, bank)
    if not options.remembered.row_order:  # which may call for a second reading
        table.release("learner", "question", "concept", "correct", "time")
    learners, questions = learner.values, question.values
    sets = concepts.canonical_sets()
    packed = Packed(
        (question.cells.codes, np.append(question.places, np.int32(NONE))),
        (concepts.codes, sets.codes),
        (values.pop("correct"), np.array([0, 1, NONE], np.int8)),
    )
    del question, concepts
    rows, offsets = grouped(learner)
    del learner
    grouping = (rows.copy(), offsets) if table.has("fold") else None
    values |= {role: cells.group_numbers(table, role) for role in ("event_id", "bundle") if table.has(role)}
    keys = [values.pop("time")] if (is_timed := "time" in values) else []
    if table.has("order"):
        keys.append(cells.required_numbers(table, "order").to_numpy())
    if options.row_order == "newest-first":
        keys.append(-table.source_rows())
        table.notes.append("Rows with tied times, or with none, are taken from the bottom up (--row-order).")
    if not keys:
        table.notes.append(
            "There is no time or order column, so each learner's rows are taken in file order."
        )
    keys = ordered(rows, offsets, keys)
    values = {role: gathered(rows, values.pop(role)) for role in list(values)}
    values["question"], set_codes, values["correct"] = packed.at(rows)
    if is_timed:
        values["time"] = keys[0]
    return Events(rows, offsets, values, replace(sets, codes=set_codes)), learners, questions, grouping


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
