"""Finds the rows that are one event, and merges them."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from knowtrace.data.log import NONE, Ints, Mask
from knowtrace.data.reading.arrays import block_learners, in_blocks
from knowtrace.data.reading.concepts import Concepts
from knowtrace.data.reading.table import Table, counted

ONE_ROW_PER_CONCEPT = "The file has one row per concept"  # a note that starts so is also a warning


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
        self.concepts = self.concepts.canonical()  # a step of its own, by which the longer codes are gone
        self.rows, self.offsets = self.rows[kept], self.offsets - np.searchsorted(later, self.offsets)
        for role in self.values:
            self.values[role] = self.values[role][kept]


def merge_by_id(table: Table, events: Events) -> None:
    if "event_id" not in events.values:
        return
    first = first_with_same_id(block_learners(events.offsets), events.values.pop("event_id"))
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
    later, first = continuations(events)
    if len(later):
        table.notes.append(
            f"{ONE_ROW_PER_CONCEPT}: merged {counted(len(later), 'row')} into the answer before, "
            "which they repeat under another concept."
        )
        events.merge(later, first)


def first_with_same_id(learner: Ints, event_id: Ints) -> Ints:
    """For each row, its learner's first row with that event id; itself if it has none."""
    rows = np.arange(len(learner))
    same_learner = learner[1:] == learner[:-1]
    if (
        (event_id[1:] >= event_id[:-1]) | ~same_learner
    ).all():  # serial numbers, whose repeats are neighbours
        rows[1:][same_learner & (event_id[1:] == event_id[:-1]) & (event_id[1:] != NONE)] = 0
        return np.maximum.accumulate(rows)
    frame = pl.DataFrame({"key": learner.astype(np.int64) << 32 | event_id, "row": rows})
    first = frame.select(pl.col("row").first().over("key")).to_series().to_numpy()
    return np.where(event_id == NONE, rows, first)


def continuations(events: Events) -> tuple[Ints, Ints]:
    """The rows that only add concepts to the event before them, and the first row of each one's event.

    Such a row repeats the learner and all values of the row before, but none of the event's concepts.
    """
    question, concepts, offsets = events.values["question"], events.concepts, events.offsets
    filled = concepts.sets[:, 0] != NONE

    def candidates(block: slice) -> Ints:
        part = question[block.start : block.stop + 1]
        rows: Ints = np.flatnonzero(part[1:] == part[:-1]) + block.start + 1
        rows = rows[(question[rows] != NONE) & (concepts.codes[rows] != concepts.codes[rows - 1])]
        if len(rows):
            rows = rows[offsets[np.searchsorted(offsets, rows)] != rows]
            for values in events.values.values():
                rows = rows[values[rows] == values[rows - 1]]
            rows = rows[filled[concepts.codes[rows]] & filled[concepts.codes[rows - 1]]]
        return np.asarray(rows)

    rows: Ints = np.concatenate(in_blocks(candidates, len(question)))
    if not len(rows):
        return rows, rows
    opening = np.flatnonzero(np.diff(rows, prepend=-1) != 1)
    runs = np.insert(rows, opening, rows[opening] - 1)
    starts = event_starts(np.insert(np.zeros(len(rows), bool), opening, True), concepts.take(runs))
    return runs[~starts], np.maximum.accumulate(runs * starts)[~starts]


def event_starts(run_starts: Mask, concepts: Concepts) -> Mask:
    """Cuts runs of rows wherever a concept comes back: A B A B is two events."""
    count = len(run_starts)
    rows, members = concepts.pairs()
    by_concept = np.argsort(members, kind="stable")
    rows, members = rows[by_concept], members[by_concept]
    again = members[1:] == members[:-1]
    # An event that starts at a row ends at the first repeat of any concept from there on, or with its run.
    end = np.append(np.where(np.roll(run_starts, -1), np.arange(1, count + 1), count), count)
    np.minimum.at(end, rows[:-1][again], rows[1:][again])
    jump = np.minimum.accumulate(end[::-1])[::-1]
    # Follow the jumps from every run's start, doubling their length, so a long run takes few passes.
    starts = np.append(run_starts, True)
    while not starts[reached := jump[starts]].all():
        starts[reached] = True
        jump = jump[jump]
    return starts[:-1]
