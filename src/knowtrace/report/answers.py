"""A log's answers as tables of numbers, which every part of a report starts from."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from knowtrace.data.encoding import encode
from knowtrace.data.log import NONE, Floats, Log, offsets_of, part_bounds
from knowtrace.data.times import REAL_DATES
from knowtrace.models.predictor import Predictor

Z = 1.96  # for 95% intervals


class Answers:
    """A learner is a `row` of the log, and a `concept` is a place in `concepts`, which is sorted by name.

    Concepts are those that mastery is read for: without any in training, each question is its own.
    """

    def __init__(
        self, predictor: Predictor, log: Log, names: pl.Series, whole: Answers | None = None
    ) -> None:
        """`names` are what learners are called. A part of a `whole` keeps its last time."""
        self.predictor, self.log, self.names = predictor, log, names
        self.by_question = predictor.vocabulary.questions_are_concepts
        self.histories, self.queries = encode(log, predictor.vocabulary)
        self.moment: float = whole.moment if whole else float(self.queries.items.time.max())
        self.last_date: float | None = whole.last_date if whole else last_date(log)

    @cached_property
    def concepts(self) -> pl.DataFrame:
        """`concept`, `name` and the vocabulary's `key`, for the concepts that have answers."""
        vocabulary, items = self.predictor.vocabulary, self.queries.items
        known = pl.Series(vocabulary.concepts.known, dtype=pl.String)
        names = pl.concat([known, vocabulary.adapted(self.log).concept_names]).unique()
        table = pl.DataFrame({"name": names, "key": vocabulary.concepts.keys(names)[:-1]})
        used = items.sets[np.bincount(items.concept_set, minlength=len(items.sets)) > 0]
        table = table.filter(np.isin(table["key"].to_numpy(), used))
        return table.sort(natural(pl.col("name")), "name").with_row_index("concept")

    @cached_property
    def members(self) -> pl.DataFrame:
        """The `concept`s of each `set`."""
        sets = self.queries.items.sets
        row, place = np.nonzero(sets)
        members = pl.DataFrame({"set": row.astype(np.int32), "key": sets[row, place]})
        return members.join(self.concepts, on="key").select("set", "concept").sort("set", "concept")

    @cached_property
    def events(self) -> pl.DataFrame:
        """One row per answer. `usual` is the share right on its item, at first tries or else at retries."""
        log, concept_set = self.log, self.queries.items.concept_set.astype(np.int32)
        # Without a question id, the concepts stand for the question.
        item = np.where(log.question == NONE, len(log.question_names) + concept_set, log.question)
        first = log.each_event(Log.first_tries)
        kind = 2 * item + first
        usual = shrunk(np.bincount(kind, log.correct), np.bincount(kind), log.correct.mean())
        columns = {
            "row": np.repeat(np.arange(log.learner_count, dtype=np.int32), log.lengths),
            "question": log.question.astype(np.int32),
            "set": concept_set,
            "item": item,
            "correct": log.correct.astype(np.int8),
            "first": first,
            "usual": usual.astype(np.float32)[kind],
        }
        return pl.DataFrame(columns).with_row_index("event")

    def parts(self) -> Iterator[pl.DataFrame]:
        """`events`, some learners at a time: grouping by learner is much quicker within a part."""
        for first, last in part_bounds(self.log.lengths):
            yield self.events[int(self.log.offsets[first]) : int(self.log.offsets[last])]

    def by_concept(self, events: pl.DataFrame) -> pl.DataFrame:
        """Some learners' `events`, once for each of an answer's concepts, with the `attempt` on it from 1.

        The rows go by learner, concept and attempt.
        """
        pairs = events.join(self.members, on="set", maintain_order="left")
        cell = pl.col("row").cast(pl.Int64) * len(self.concepts) + pl.col("concept")
        pairs = pairs.with_columns(cell=cell).sort("cell", maintain_order=True).with_row_index("place")
        opens = (pl.col("cell") != pl.col("cell").shift()).fill_null(True)
        place = pl.col("place")
        return pairs.with_columns(attempt=place + 1 - (place * opens).cum_max()).drop("place")

    @cached_property
    def cells(self) -> pl.DataFrame:
        """For each learner and practised concept: `attempts`, how many were `right`, and the `last` one."""
        return self.tallies.select("row", "concept", "attempts", "right", "last")

    @cached_property
    def tallies(self) -> pl.DataFrame:
        """`cells`, with the right answers in the `late` half, and how many in all would be `usual`."""
        return pl.concat(tallied(self.by_concept(part)) for part in self.parts())

    def named(self, table: pl.DataFrame) -> pl.DataFrame:
        """The table with names for its learners, concepts and questions."""
        concepts = self.concepts["name"]
        names = {"row": self.names, "question": self.log.question_names}
        names |= {"concept": concepts, "helps": concepts}
        return table.with_columns(
            known.gather(table[column].cast(pl.Int64).replace(NONE, None)).alias(column)
            for column, known in names.items()
            if column in table.columns
        ).rename({"row": "learner"}, strict=False)


def tallied(tries: pl.DataFrame) -> pl.DataFrame:
    starts = np.flatnonzero(tries["attempt"].to_numpy() == 1)
    attempts, correct = np.diff(starts, append=len(tries)), tries["correct"].to_numpy()
    rights, ends = offsets_of(correct), starts + attempts
    return tries.select("row", "concept")[starts].with_columns(
        attempts=attempts.astype(np.uint32),
        right=rights[ends] - rights[starts],
        last=correct[ends - 1],
        late=(rights[ends] - rights[starts + attempts // 2]).astype(np.uint32),
        usual=np.add.reduceat(tries["usual"].to_numpy(), starts),
    )


def last_date(log: Log) -> float | None:
    """The log's last time, if its clock runs and shows real dates."""
    dated = log.time is not None and REAL_DATES < log.time.min() < log.time.max()
    return float(log.time.max()) if log.time is not None and dated else None


def natural(text: pl.Expr) -> pl.Expr:
    """A sort key that puts q2 before q10."""
    padded = text.str.to_lowercase().str.replace_all(r"[0-9]+", "0" * 12 + "${0}")
    return padded.str.replace_all(r"0*([0-9]{12})", "${1}")


def shrunk(right: ArrayLike, count: ArrayLike, overall: ArrayLike) -> Floats:
    """A share right that leans on the overall one where answers are few."""
    share: Floats = np.add(right, np.multiply(2, overall)) / np.add(count, 2)
    return share


def wilson(share: pl.Expr, count: pl.Expr) -> tuple[pl.Expr, pl.Expr]:
    """The ends of a share's 95% interval."""
    spread = Z**2 / count.cast(pl.Float64)
    reach = (spread * (share * (1 - share) + spread / 4)).sqrt()
    return (share + spread / 2 - reach) / (1 + spread), (share + spread / 2 + reach) / (1 + spread)
