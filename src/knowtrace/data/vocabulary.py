"""The questions, concepts and extras that a model knows."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import polars as pl

from knowtrace.data.content.known import Content
from knowtrace.data.content.tables import ContentTables, numbered
from knowtrace.data.content.tree import Tree
from knowtrace.data.extras import Extra, table_size
from knowtrace.data.log import NONE, Ints, Log, Mask
from knowtrace.data.times import REAL_DATES

COLD_KEY = 1 << 59


@dataclass(frozen=True)
class Sizes:
    """What a model must know to build itself. Counts include row 0, which stands for the unknown."""

    questions: int
    concepts: int
    before: int = 0  # rows of the table of extras known before the answer; 0 without any
    after: int = 0
    timed: bool = False
    content: ContentTables | None = None


@dataclass(frozen=True)
class Names:
    """Names numbered from 1. A cold name gets a key far above them, so that its repeats are still seen."""

    known: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.known)

    @cached_property
    def numbers(self) -> dict[str, int]:
        return {name: number for number, name in enumerate(self.known, 1)}

    @cached_property
    def enum(self) -> pl.Enum:
        return pl.Enum(self.known)

    def key(self, name: str) -> int:
        if number := self.numbers.get(name):
            return number
        digest = hashlib.blake2b(name.encode(errors="surrogatepass"), digest_size=7).digest()
        return COLD_KEY + int.from_bytes(digest)

    def keys(self, names: Iterable[str]) -> Ints:
        """The names' keys and a last 0, which the position NONE picks."""
        if not isinstance(names, pl.Series):
            return np.array([*map(self.key, names), 0], np.int64)
        # A log's whole table is looked up for each of its parts.
        found = names.cast(pl.String).cast(self.enum, strict=False).to_physical().cast(pl.Int64) + 1
        keys = np.append(found.fill_null(0).to_numpy(), 0)
        cold = np.flatnonzero(keys[:-1] == 0)
        keys[cold] = [self.key(name) for name in names[cold].to_list()]
        return keys

    def grown(self, names: pl.Series, used: Ints) -> Names:
        present = np.bincount(used[used != NONE], minlength=len(names)) > 0
        new = sorted(name for name in names.filter(present).to_list() if name not in self.numbers)
        return Names((*self.known, *new))


@dataclass(frozen=True, eq=False)
class Offered:
    """The questions that can be recommended."""

    keys: Ints
    concepts: Ints  # [questions, widest set] of keys, padded with 0
    names: dict[int, str]  # by key


def with_question_concepts(log: Log) -> Log:
    """The log with each question as its own, only concept."""
    sets = np.arange(NONE, len(log.question_names))[:, None]
    return replace(log, concept_names=log.question_names, concept_sets=sets, concept_set=log.question + 1)


def distinct_items(log: Log, learners: Mask | None) -> tuple[Log, Ints]:
    """A log with each answered pair of a question and a set of concepts once, and each one's answers."""
    wanted = log.answered if learners is None else log.answered & np.repeat(learners, log.lengths)
    pairs = (
        pl.DataFrame({"question": log.question, "set": log.concept_set, "wanted": wanted})
        .lazy()
        .filter("wanted")
        .group_by("question", "set")
        .len()
        .collect(engine="streaming")
    )
    items = Log(
        pl.Series(["anyone"]),
        np.array([0, len(pairs)]),
        log.question_names,
        pairs["question"].to_numpy(),
        log.concept_names,
        log.concept_sets,
        pairs["set"].to_numpy(),
        np.ones(len(pairs), np.int8),
    )
    return items, pairs["len"].to_numpy()


def widened(table: Ints, width: int) -> Ints:
    return np.pad(table, ((0, 0), (0, max(0, width - table.shape[1]))))


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """Made from training learners alone. It can grow, and numbers once given never change."""

    questions: Names
    concepts: Names
    catalogue: Ints  # [questions + 1, widest set]: each question's usual concepts, padded with 0
    before: tuple[Extra, ...]
    after: tuple[Extra, ...]
    timed: bool
    clock_has_seconds: bool | None  # None: the training log had no times
    questions_are_concepts: bool  # the training log had no concepts
    content: Content | None = None  # may describe questions that have no number
    tree: Tree = field(default_factory=dict)

    @classmethod
    def fit(cls, log: Log) -> Vocabulary:
        return cls.empty(log).grown(log)

    @classmethod
    def empty(cls, log: Log) -> Vocabulary:
        """A log's kinds of input, and no names yet."""
        learner = log.learner_of_event()
        return cls(
            Names(),
            Names(),
            np.zeros((1, 1), np.int64),
            tuple(Extra.fit(name, values, learner) for name, values in log.before.items()),
            tuple(Extra.fit(name, values, learner) for name, values in log.after.items()),
            timed=log.time is not None and bool(np.ptp(log.time) > 0),
            clock_has_seconds=None if log.time is None else log.clock_has_seconds,
            questions_are_concepts=not log.has_concepts,
        )

    def grown(self, log: Log, learners: Mask | None = None) -> Vocabulary:
        """This vocabulary and the questions and concepts that a log's marked learners have answered."""
        items, answers = distinct_items(log, learners)
        items = self.adapted(items)
        questions = self.questions.grown(items.question_names, items.question)
        used = items.concept_sets[np.unique(items.concept_set)].ravel()
        concepts = self.concepts.grown(items.concept_names, used)
        sets = concepts.keys(items.concept_names)[items.concept_sets]
        number = questions.keys(items.question_names)[items.question]
        usual = (
            pl.DataFrame({"question": number, "set": items.concept_set, "answers": answers})
            .filter((number > 0) & (sets[items.concept_set, 0] > 0))
            .group_by("question", "set")
            .sum()
            .sort("answers", "set", descending=[True, False])
            .unique("question", keep="first")
        )
        catalogue = widened(
            np.pad(self.catalogue, ((0, len(questions) - len(self.questions)), (0, 0))), sets.shape[1]
        )
        catalogue[usual["question"].to_numpy()] = widened(sets, catalogue.shape[1])[usual["set"].to_numpy()]
        return replace(self, questions=questions, concepts=concepts, catalogue=catalogue)

    def adapted(self, log: Log) -> Log:
        """The log with concepts and tied times as this vocabulary understands them."""
        if self.lends_seconds(log):
            log = replace(log, clock_has_seconds=True)
        return with_question_concepts(log) if self.questions_are_concepts else self.with_listed_concepts(log)

    def lends_seconds(self, log: Log) -> bool:
        """One or two times cannot show that the clock has changed, as when a single quiz is predicted."""
        if not self.clock_has_seconds or log.time is None or log.clock_has_seconds:
            return False
        first, last = log.time.min(initial=np.inf), log.time.max(initial=-np.inf)
        return not ((first < log.time) & (log.time < last)).any()

    def for_parts_of(self, log: Log) -> Vocabulary:
        """To encode a log's parts with, so that the whole decides what tied times mean."""
        return self if self.lends_seconds(log) else replace(self, clock_has_seconds=False)

    def listed_concepts(self, question: str | None) -> list[str]:
        """The concepts that the bank gives to a cold question."""
        if self.content is None or question is None or question in self.questions.numbers:
            return []
        return self.content.concepts_of.get(question, [])

    @cached_property
    def offered(self) -> Offered:
        """The numbered questions, and then those that only the bank describes."""
        described = self.content.described if self.content else ()
        new = sorted(name for name in described if name not in self.questions.numbers)
        concepts = [[name] if self.questions_are_concepts else self.listed_concepts(name) for name in new]
        width = max([self.catalogue.shape[1], *map(len, concepts)])
        sets = np.pad(widened(self.catalogue[1:], width), ((0, len(new)), (0, 0)))
        for row, names in zip(sets[len(self.questions) :], concepts, strict=True):
            row[: len(names)] = self.concepts.keys(names)[:-1]
        questions = (*self.questions.known, *new)
        keys = self.questions.keys(questions)[:-1]
        return Offered(keys, sets, dict(zip(keys.tolist(), questions, strict=True)))

    def with_listed_concepts(self, log: Log) -> Log:
        if self.content is None:
            return log
        bare = (log.concept_sets[log.concept_set, 0] == NONE) & (log.question != NONE)
        questions, place = np.unique(log.question[bare], return_inverse=True)
        listed = [self.listed_concepts(name) for name in log.question_names.gather(questions)]
        if not any(listed):
            return log
        names = list(dict.fromkeys([*log.concept_names, *(name for own in listed for name in own)]))
        more = numbered(names, listed)[1:]
        width = max(more.shape[1], log.concept_sets.shape[1])
        concept_set = log.concept_set.astype(np.int64)
        concept_set[bare] = len(log.concept_sets) + place
        sets = np.concatenate([widened(log.concept_sets + 1, width), widened(more, width)]) - 1
        return replace(log, concept_names=pl.Series(names), concept_sets=sets, concept_set=concept_set)

    def ties_bundle(self, time: float) -> bool:
        """Whether live events that share this time are a bundle."""
        if self.clock_has_seconds is False and not self.timed:
            return False  # the clock stood still
        if self.clock_has_seconds is False and time < REAL_DATES and time % 1 == 0:
            return False  # it counts steps
        return self.clock_has_seconds or time % 60 != 0

    def question_keys(self, names: Iterable[str]) -> Ints:
        """As `Names.keys`. A model that knows no question takes no notice of them."""
        return self.questions.keys(names) * bool(self.questions)

    @cached_property
    def sizes(self) -> Sizes:
        return Sizes(
            len(self.questions) + 1,
            len(self.concepts) + 1,
            table_size(self.before),
            table_size(self.after),
            self.timed,
            ContentTables.of(self.content, self.questions.key, self.concepts.key) if self.content else None,
        )
