"""All that a report asks of the model, in two runs over the histories: one for mastery, one for chances."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property

import numpy as np
import polars as pl

from knowtrace.data.encoding import Histories, ItemTable, Queries
from knowtrace.data.log import Floats, Ints, offsets_of, part_bounds, spans
from knowtrace.data.vocabulary import widened
from knowtrace.live.recommend import candidates, rank
from knowtrace.report.answers import Answers

SUGGESTIONS, TARGET = 3, 0.7
CANDIDATE_READS = 600_000  # shared out among the followed learners
FADE = 0.05  # the smallest loss of mastery worth naming


def last_of_bundle(queries: Queries, events: Ints) -> Ints:
    """Answers handed in together have no order, so mastery is read after them all."""
    changes = (np.diff(queries.seen, append=-1) != 0) | (np.diff(queries.learner, append=-1) != 0)
    ends = np.flatnonzero(changes)
    return ends[np.searchsorted(ends, events)]


def joined(parts: list[Queries]) -> Queries:
    tables = [part.items for part in parts]
    width = max(table.sets.shape[1] for table in tables)
    starts = offsets_of(np.array([len(table.sets) for table in tables]))
    items = replace(
        tables[0],
        question=np.concatenate([table.question for table in tables]),
        sets=np.concatenate([widened(table.sets, width) for table in tables]),
        concept_set=np.concatenate([table.concept_set + starts[i] for i, table in enumerate(tables)]),
        time=np.concatenate([table.time for table in tables]),
        before=np.concatenate([table.before for table in tables]),
    )
    learner, seen = (np.concatenate([getattr(part, name) for part in parts]) for name in ("learner", "seen"))
    return Queries(items, learner, seen)


class Tracing:
    """Mastery and predictions for every learner, and for the `followed` rows their course and next steps."""

    def __init__(self, answers: Answers, followed: Ints) -> None:
        self.answers, self.followed = answers, followed
        self.vocabulary = answers.predictor.vocabulary

    @property
    def cells(self) -> pl.DataFrame:
        """`Answers.cells`, with `mastery` as of the log's last time."""
        return self._masteries[0]

    @property
    def course(self) -> pl.DataFrame:
        """The followed learners' `Answers.by_concept`, with `mastery` after each answer or its bundle."""
        return self._masteries[1]

    @property
    def p(self) -> Floats:
        return self._chances[0]

    @property
    def suggestions(self) -> pl.DataFrame:
        """As from `Learner.recommend`, with each followed learner's `row`."""
        return self._chances[1]

    @cached_property
    def fading(self) -> pl.DataFrame:
        """Concepts whose mastery is lower than it `was` after the last answer on them, by the loss."""
        last = self.course.group_by("row", "concept").agg(was=pl.col("mastery").last())
        table = last.join(self.cells.select("row", "concept", "mastery"), on=["row", "concept"])
        change = pl.col("mastery") - pl.col("was")
        return table.filter(change <= -FADE).sort(change, "row", "concept")

    def events_of(self, rows: Ints) -> Ints:
        return spans(self.answers.log.offsets[rows], self.answers.log.lengths[rows])

    @cached_property
    def _masteries(self) -> tuple[pl.DataFrame, pl.DataFrame, Floats]:
        answers, known = self.answers, len(self.vocabulary.concepts)
        keys, lengths = answers.concepts["key"].to_numpy(), answers.log.lengths

        def probes(key: Ints, row: Ints, time: Floats | None = None, seen: Ints | None = None) -> Queries:
            time = np.full(len(row), answers.moment) if time is None else time
            items = ItemTable.probes(key, time, len(self.vocabulary.before))
            return Queries(items, row, lengths[row] if seen is None else seen)

        cells = answers.cells
        course = answers.by_concept(answers.events[self.events_of(self.followed)]).sort("event", "concept")
        event, row = (course[name].to_numpy().astype(np.int64) for name in ("event", "row"))
        event = last_of_bundle(answers.queries, event)
        seen = event - answers.log.offsets[row] + 1
        now, then, every = self._ask(
            probes(keys[cells["concept"].to_numpy()], cells["row"].to_numpy()),
            probes(keys[course["concept"].to_numpy()], row, answers.queries.items.time[event], seen),
            probes(np.tile(np.arange(1, known + 1), len(self.followed)), np.repeat(self.followed, known)),
            mastery=True,
        )
        grid = every.reshape(len(self.followed), known)
        return cells.with_columns(mastery=now), course.with_columns(mastery=then), grid

    @cached_property
    def _chances(self) -> tuple[Floats, pl.DataFrame]:
        masteries = list(map(self._mastery_of, range(len(self.followed))))
        offers = list(map(self._offer, self.followed, masteries))
        p, offered = self._ask(self.answers.queries, joined(offers))
        chances = np.split(offered, np.cumsum(list(map(len, offers)))[:-1])
        picks = [
            rank(self.vocabulary, mastery, offer.items, chance, SUGGESTIONS, TARGET)
            for mastery, offer, chance in zip(masteries, offers, chances, strict=True)
        ]
        return p, pl.concat(picks).with_columns(row=np.repeat(self.followed, list(map(len, picks))))

    def _mastery_of(self, place: int) -> pl.DataFrame:
        """What `Learner.mastery` gives for the model's concepts."""
        attempts = np.zeros(len(self.vocabulary.concepts), np.int64)
        row, key, count = self._attempts
        own = slice(*np.searchsorted(row, self.followed[place] + np.arange(2)))
        attempts[key[own] - 1] = count[own]
        return pl.DataFrame(
            [self._known, pl.Series("mastery", self._masteries[2][place]), pl.Series("attempts", attempts)]
        )

    @cached_property
    def _known(self) -> pl.Series:
        return pl.Series("concept", self.vocabulary.concepts.known, pl.String)

    @cached_property
    def _attempts(self) -> list[Ints]:
        cells = self.answers.cells.join(self.answers.concepts, on="concept", maintain_order="left")
        cells = cells.filter(pl.col("key") <= len(self.vocabulary.concepts))
        return [
            cells["row"].to_numpy().astype(np.int64),
            cells["key"].to_numpy(),
            cells["attempts"].to_numpy(),
        ]

    def _offer(self, row: int, mastery: pl.DataFrame) -> Queries:
        answers = self.answers
        own = slice(*answers.log.offsets[row : row + 2])
        solved = answers.histories.items.question[own][answers.histories.correct[own] == 1]
        share = CANDIDATE_READS // len(self.followed)  # candidates come with the weakest concepts first
        questions, concepts = (
            part[:share] for part in candidates(self.vocabulary, mastery, set(solved.tolist()))
        )
        count = len(questions)
        before = np.zeros((count, len(self.vocabulary.before)), np.int32)
        items = ItemTable(
            questions.copy(), concepts.copy(), np.arange(count), np.full(count, answers.moment), before
        )
        return Queries(items, np.full(count, row), np.full(count, own.stop - own.start))

    def _ask(self, *asked: Queries, mastery: bool = False) -> list[Floats]:
        """Answers several sets of queries in one run over each part of the log."""
        histories = self.answers.histories
        results: list[Floats] = [np.empty(len(queries)) for queries in asked]
        orders = [np.argsort(queries.learner, kind="stable") for queries in asked]
        cuts = [
            offsets_of(np.bincount(queries.learner, minlength=len(self.answers.names))) for queries in asked
        ]
        for first, last in part_bounds(self.answers.log.lengths):
            picks = [order[cut[first] : cut[last]] for order, cut in zip(orders, cuts, strict=True)]
            own = joined([queries.select(pick) for queries, pick in zip(asked, picks, strict=True)])
            offsets = histories.offsets[first : last + 1]
            events = np.arange(offsets[0], offsets[-1])
            part = Histories(
                offsets - offsets[0],
                histories.items.select(events),
                histories.correct[events],
                histories.after[events],
            )
            p = self.answers.predictor.answer(part, replace(own, learner=own.learner - first), mastery)
            for result, pick, start in zip(results, picks, np.cumsum([0, *map(len, picks)]), strict=False):
                result[pick] = p[start : start + len(pick)]
        return results
