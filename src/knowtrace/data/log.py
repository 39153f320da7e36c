"""A log of answers as flat arrays, grouped by learner and ordered in time."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from knowtrace.data.times import DAY, REAL_DATES, Time, to_seconds
from knowtrace.errors import InputError

if TYPE_CHECKING:
    from knowtrace.data.content.bank import QuestionBank

Ints = NDArray[np.signedinteger[Any]]
Floats = NDArray[np.floating[Any]]
Mask = NDArray[np.bool_]

NONE = -1  # no question, no concept, no bundle or no answer
PART_EVENTS = 1_000_000  # work on a larger log goes part by part, which bounds its memory


def spans(starts: Ints, lengths: Ints) -> Ints:
    """The ranges `start : start + length`, joined end to end."""
    shift = starts - (np.cumsum(lengths) - lengths)
    return np.asarray(np.repeat(shift, lengths) + np.arange(lengths.sum()))


def offsets_of(lengths: Ints | Mask) -> Ints:
    """Where each of several joined runs starts, and where the last one ends."""
    return np.concatenate([[0], np.cumsum(lengths)])


def shuffled_ranks(names: pl.Series, seed: int) -> Ints:
    """Each name's place in a seeded shuffle, which the order of the file's rows does not affect."""
    by_name: Ints = names.rank("ordinal").to_numpy() - 1
    return np.random.default_rng(seed).permutation(len(names))[by_name]


def part_bounds(lengths: Ints) -> list[tuple[int, int]]:
    """Cuts learners with these numbers of events into even parts: each part's first learner, and its end."""
    offsets = offsets_of(lengths)
    count = max(1, -(-int(offsets[-1]) // PART_EVENTS))
    cuts = np.unique(np.searchsorted(offsets, np.arange(count + 1) * offsets[-1] // count))
    return list(pairwise([0, *cuts[1:-1].tolist(), len(lengths)]))


@dataclass(frozen=True, eq=False, repr=False)
class Log:
    """Events of many learners. Learner `i` owns events `offsets[i] : offsets[i + 1]`, at least one.

    Questions and concepts are positions in the name tables, which a part of a log shares with the whole.
    """

    learner_names: pl.Series
    offsets: Ints
    question_names: pl.Series
    question: Ints  # [events]
    concept_names: pl.Series
    concept_sets: Ints  # [distinct sets, widest set (at least 1)], padded on the right with NONE
    concept_set: Ints  # [events], a row of concept_sets
    correct: Ints  # [events]: 1, 0 or NONE
    time: Floats | None = None  # [events], float64 seconds since 1970 UTC
    clock_has_seconds: bool = False  # if so, events with tied times are a bundle
    bundle: Ints | None = None  # [events]; a learner's events with one value are a bundle
    fold: Ints | None = None  # [learners]
    before: Mapping[str, pl.Series] = field(default_factory=dict)  # extras known before the answer
    after: Mapping[str, pl.Series] = field(default_factory=dict)  # extras known only after it
    reading: Mapping[str, Any] = field(default_factory=dict)  # the options given to `read_log`, as JSON
    columns: Mapping[str, str] = field(default_factory=dict)  # role -> the column that filled it
    notes: tuple[str, ...] = ()  # what reading merged, skipped or assumed
    bank: QuestionBank | None = None  # what is known of the questions themselves

    def __len__(self) -> int:
        return len(self.correct)

    def __repr__(self) -> str:
        return f"Log(events={len(self):,}, learners={self.learner_count:,})"

    @property
    def learner_count(self) -> int:
        return len(self.offsets) - 1

    @property
    def lengths(self) -> Ints:
        """Each learner's number of events."""
        return np.diff(self.offsets)

    @property
    def answered(self) -> Mask:
        return self.correct >= 0

    @property
    def has_questions(self) -> bool:
        return any((part.question != NONE).any() for part in self.parts())

    @property
    def has_concepts(self) -> bool:
        return any((self.concept_sets[:, 0] != NONE)[part.concept_set].any() for part in self.parts())

    def count(self, marked: Mask) -> Ints:
        """How many of each learner's events are marked."""
        counts = np.zeros(self.learner_count, np.int64)
        for first, last in part_bounds(self.lengths):
            offsets = self.offsets[first : last + 1]
            counts[first:last] = np.diff(offsets_of(marked[offsets[0] : offsets[-1]])[offsets - offsets[0]])
        return counts

    def learner_of_event(self) -> Ints:
        return np.repeat(np.arange(self.learner_count), self.lengths)

    def history_lengths(self) -> Ints:
        """For each event, how many answers its learner gave before it."""
        answers = offsets_of(self.answered.astype(np.int64))
        return answers[:-1] - np.repeat(answers[self.offsets[:-1]], self.lengths)

    def visible_lengths(self) -> Ints:
        """For each event, how many of its learner's answers it may see: those before its bundle began."""
        visible = history = self.history_lengths()
        if self.time is not None and self.clock_has_seconds:
            opens = np.diff(self.time, prepend=np.nan) != 0
            opens[self.offsets[:-1]] = True
            visible = history[np.maximum.accumulate(np.arange(len(self)) * opens)]
        if self.bundle is not None:
            table = pl.DataFrame({"key": self.learner_of_event() << 32 | self.bundle, "seen": history})
            opening = table.select(pl.col("seen").min().over("key")).to_series().to_numpy()
            visible = np.where(self.bundle == NONE, visible, np.minimum(visible, opening))
        return visible

    def first_tries(self) -> Mask:
        """Events whose learner has not answered that question before. Without a question id, all."""
        pair = pl.Series(self.learner_of_event() << 32 | self.question)
        answered = self.answered
        if answered.all():
            first = pair.is_first_distinct()
        else:
            earlier = (pl.col("answered").cum_sum() - pl.col("answered")).over("pair")
            first = pl.DataFrame({"pair": pair, "answered": answered}).select(earlier == 0).to_series()
        return np.asarray(first.to_numpy() | (self.question == NONE))

    def keep_events(self, keep: Mask) -> Log:
        """The chosen events. Learners left with none are dropped."""
        lengths = self.count(keep)
        present = np.flatnonzero(lengths)
        return self._part(present, lengths[present], keep)

    def keep_learners(self, keep: Mask) -> Log:
        return self._part(np.flatnonzero(keep), self.lengths[keep], np.repeat(keep, self.lengths))

    def take_learners(self, learners: Ints) -> Log:
        """The learners at these positions. Only their events are read."""
        starts = self.offsets[learners]
        lengths = self.offsets[learners + 1] - starts
        return self._part(learners, lengths, spans(starts, lengths))

    def parts(self) -> Iterator[Log]:
        """The log in order, as views of whole learners with about `PART_EVENTS` events each."""
        for first, last in part_bounds(self.lengths):
            offsets = self.offsets[first : last + 1]
            yield self._part(slice(first, last), np.diff(offsets), slice(int(offsets[0]), int(offsets[-1])))

    def each_event(self, values_of: Callable[[Log], NDArray[Any]]) -> NDArray[Any]:
        """A value for each event that depends on its learner alone, worked out part by part."""
        return np.concatenate([values_of(part) for part in self.parts()])

    def _part(self, learners: Ints | slice, lengths: Ints, events: Ints | Mask | slice) -> Log:
        def chosen(values: pl.Series) -> pl.Series:
            if isinstance(events, np.ndarray) and events.dtype == bool:
                return values.filter(pl.Series(events))
            return values[events]

        return replace(
            self,
            learner_names=self.learner_names[learners],
            offsets=offsets_of(lengths),
            question=self.question[events],
            concept_set=self.concept_set[events],
            correct=self.correct[events],
            time=None if self.time is None else self.time[events],
            bundle=None if self.bundle is None else self.bundle[events],
            fold=None if self.fold is None else self.fold[learners],
            before={name: chosen(values) for name, values in self.before.items()},
            after={name: chosen(values) for name, values in self.after.items()},
        )

    def among_last(self, count: int) -> Mask:
        """Marks each learner's last `count` events."""
        if count < 1:
            raise InputError(f"--last must be at least 1, not {count}.")
        kept = np.minimum(self.lengths, min(count, len(self)))
        runs = np.stack([self.lengths - kept, kept], axis=1).ravel()
        return np.repeat(np.tile([False, True], self.learner_count), runs)

    def last(self, count: int) -> Log:
        """Each learner's last `count` events."""
        return self.keep_events(self.among_last(count))

    def shuffled_ranks(self, seed: int) -> Ints:
        return shuffled_ranks(self.learner_names, seed)

    def split(self, test: float = 0.2, seed: int = 0) -> tuple[Log, Log]:
        """Training and test logs that share no learner; `test` is the share of learners held out."""
        if not 0 < test < 1:
            raise InputError(f"The share of learners to hold out must lie between 0 and 1, not {test}.")
        if self.learner_count < 2:
            raise InputError("The log has one learner, and a split by learner needs at least two.")
        count = min(max(round(test * self.learner_count), 1), self.learner_count - 1)
        held = self.shuffled_ranks(seed) < count
        return self.keep_learners(~held), self.keep_learners(held)

    def split_fold(self, fold: int) -> tuple[Log, Log]:
        """The learners outside a fold of the log's `fold` column, and those inside it."""
        if self.fold is None:
            raise InputError("The log has no fold column. Add one, or hold out a share with --test.")
        held = self.fold == fold
        if not held.any() or held.all():
            found = ", ".join(map(str, np.unique(self.fold)[:20]))
            raise InputError(f"Fold {fold} must hold some learners but not all; the log's folds are {found}.")
        return self.keep_learners(~held), self.keep_learners(held)

    def split_time(self, at: Time) -> tuple[Log, Log]:
        """The events before a time, and those from it on."""
        future = self.since(at)
        if not future.any() or future.all():
            raise InputError(f"The log has no events {'before' if future.any() else 'from'} {at}.")
        return self.keep_events(~future), self.keep_events(future)

    def since(self, at: Time) -> Mask:
        """Marks the events at or after a time."""
        if self.time is None:
            raise InputError("The log has no times. Name its time column with --time-column.")
        moment = to_seconds(at, self.reading)
        if moment < DAY and self.time.min() > REAL_DATES:
            raise InputError(f"The log holds dates, and {at} is none. Write it as in 2024-03-01.")
        return self.time >= moment

    def to_frame(self) -> pl.DataFrame:
        """One row per event, with a list of names under `concepts`. `read_log` reads it back."""
        learner = self.learner_of_event()
        members = self.concept_sets != NONE
        sets = (
            pl.DataFrame(
                {"set": np.nonzero(members)[0], "name": self.concept_names.gather(self.concept_sets[members])}
            )
            .group_by("set", maintain_order=True)
            .agg("name")
        )
        every_set = pl.DataFrame({"set": np.arange(len(members))}).join(
            sets, on="set", how="left", maintain_order="left"
        )
        columns = {
            "learner": self.learner_names.gather(learner),
            "question": self.question_names.gather(pl.Series(self.question).replace(NONE, None)),
            "concepts": every_set["name"].fill_null([]).gather(self.concept_set),
            "correct": pl.Series(self.correct).replace(NONE, None),
        }
        if self.time is not None:
            micros = pl.Series(np.round(self.time * 1e6).astype(np.int64))
            columns["time"] = micros.cast(pl.Datetime("us", "UTC"))
        if self.bundle is not None:
            columns["bundle"] = pl.Series(self.bundle).replace(NONE, None)
        if self.fold is not None:
            columns["fold"] = pl.Series(self.fold[learner])
        return pl.DataFrame({**columns, **self.before, **self.after})
