"""A log in a vocabulary's numbers: the histories to run through, and the questions to put to them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
import polars as pl
import torch

from knowtrace.data.extras import code_extras
from knowtrace.data.log import Floats, Ints, Log, Mask, offsets_of, shuffled_ranks
from knowtrace.data.tensors import FOLDS, Items
from knowtrace.data.vocabulary import COLD_KEY, Vocabulary, widened


@dataclass(frozen=True, eq=False)
class ItemTable:
    """Items as flat arrays of keys."""

    question: Ints  # [items]
    sets: Ints  # [sets, widest set], padded with 0
    concept_set: Ints  # [items], a row of sets
    time: Floats  # [items]
    before: Ints  # [items, extras]
    fold: Ints | None = None  # [items]

    def cold(self) -> Mask:
        cold_sets: Mask = np.asarray((self.sets >= COLD_KEY).any(axis=1))
        return (self.question >= COLD_KEY) | cold_sets[self.concept_set]

    def select(self, index: Ints | Mask) -> ItemTable:
        fold = None if self.fold is None else self.fold[index]
        return ItemTable(
            self.question[index],
            self.sets,
            self.concept_set[index],
            self.time[index],
            self.before[index],
            fold,
        )

    def take(self, index: Ints) -> Items:
        """The items at an index of any shape."""
        question = self.question[index]
        concepts = self.sets.take(self.concept_set[index], axis=0)
        present = concepts != 0
        present[..., 0] = True  # an item without concepts stands on the unknown one
        counts = np.einsum("...k->...", present, dtype=np.float32)
        width = int(counts.max(initial=1))
        concepts = np.ascontiguousarray(concepts[..., :width])
        arrays = (
            np.where(question < COLD_KEY, question, 0),
            question,
            np.where(concepts < COLD_KEY, concepts, 0),
            concepts,
            present[..., :width] / counts[..., None],
            self.time[index],
            self.before[index].astype(np.int64),
            np.zeros(index.shape, np.int8) if self.fold is None else self.fold[index],
        )
        return Items(*map(torch.from_numpy, arrays))

    @classmethod
    def probes(cls, concepts: Ints, time: Floats, extras: int) -> ItemTable:
        """An unknown question on each of the given concept keys: what mastery is read with."""
        distinct, concept_set = np.unique(concepts, return_inverse=True)
        count = len(concepts)
        return cls(
            np.zeros(count, np.int64),
            distinct[:, None],
            concept_set,
            time,
            np.zeros((count, extras), np.int32),
        )


@dataclass(frozen=True, eq=False)
class Histories:
    """Learners' answered events. Learner `i` owns `offsets[i] : offsets[i + 1]`, which may be none."""

    offsets: Ints
    items: ItemTable
    correct: Ints
    after: Ints  # [events, extras]


@dataclass(frozen=True, eq=False)
class Queries:
    """Items to predict, each for one learner from that learner's first `seen` answers."""

    items: ItemTable
    learner: Ints
    seen: Ints

    def __len__(self) -> int:
        return len(self.learner)

    def select(self, index: Ints | Mask) -> Queries:
        return Queries(self.items.select(index), self.learner[index], self.seen[index])

    def by_concept(self) -> tuple[Queries, Ints]:
        """A mastery probe for each concept of each query, and the query that each came from."""
        concepts = self.items.sets[self.items.concept_set]
        source, place = np.nonzero(concepts)
        probes = ItemTable.probes(
            concepts[source, place], self.items.time[source], self.items.before.shape[1]
        )
        probes = replace(probes, fold=None if self.items.fold is None else self.items.fold[source])
        return Queries(probes, self.learner[source], self.seen[source]), source


@dataclass(frozen=True, eq=False)
class Examples:
    """Histories, queries and the queries' answers: what a model learns from or is validated on."""

    histories: Histories
    queries: Queries
    answers: Ints
    first_try: Mask
    shows_mastery: Mask  # first tries; and retries too where each question is a concept of its own
    earlier: Ints  # how many answers came before each query, those of its own bundle included
    others: Callable[[], Iterable[Examples]] = tuple  # where these are a sample of the training learners

    @classmethod
    def of(cls, log: Log, vocabulary: Vocabulary, wanted: Mask, folds: Ints | None = None) -> Examples:
        """`wanted` marks the answered events to ask about. Training learners come with `dealt_folds`."""
        histories, queries = encode(log, vocabulary, folds)
        first = log.first_tries()
        shows_mastery = first | vocabulary.questions_are_concepts
        every = cls(histories, queries, np.array(log.correct), first, shows_mastery, log.history_lengths())
        return every if wanted.all() else every.select(wanted)

    def with_others(self) -> Iterator[Examples]:
        """These, and then the rest of the training learners, a part at a time."""
        return chain([self], self.others())

    def select(self, index: Ints | Mask) -> Examples:
        parts = self.answers[index], self.first_try[index], self.shows_mastery[index], self.earlier[index]
        return Examples(self.histories, self.queries.select(index), *parts)

    def mastery_probes(self, among: Ints) -> tuple[Queries, Ints]:
        """What mastery is fitted to: a probe for each concept of a try that shows it, and that try's index.

        A probe sees the earlier answers of its bundle. Otherwise a log of one quiz would teach nothing.
        """
        tries = among[self.shows_mastery[among]]
        probes, source = replace(self.queries, seen=self.earlier).select(tries).by_concept()
        return probes, tries[source]


def dealt_folds(learner_names: pl.Series, seed: int) -> Ints:
    return (1 + shuffled_ranks(learner_names, seed) % FOLDS).astype(np.int8)


def encode(log: Log, vocabulary: Vocabulary, folds: Ints | None = None) -> tuple[Histories, Queries]:
    """A log's answered events, and a query for every one of its events."""
    log = vocabulary.adapted(log)
    question = vocabulary.question_keys(log.question_names)[log.question]
    items = ItemTable(
        question,
        vocabulary.concepts.keys(log.concept_names)[log.concept_sets],
        log.concept_set,
        log.time if log.time is not None and vocabulary.timed else np.zeros(len(log)),
        code_extras(vocabulary.before, log.before, len(log)),
        None if folds is None else np.repeat(folds, log.lengths),
    )
    items = with_usual_concepts(items, vocabulary)
    answered = log.answered
    histories = Histories(
        offsets_of(answered.astype(np.int64))[log.offsets],
        items if answered.all() else items.select(answered),
        log.correct[answered],
        code_extras(vocabulary.after, log.after, len(log))[answered],
    )
    return histories, Queries(items, log.learner_of_event(), log.visible_lengths())


def with_usual_concepts(items: ItemTable, vocabulary: Vocabulary) -> ItemTable:
    """Gives a known question that comes without concepts those that it had in training."""
    bare = (items.sets[items.concept_set, 0] == 0) & (items.question < COLD_KEY)
    if not bare.any():
        return items
    questions, place = np.unique(items.question[bare], return_inverse=True)
    width = max(items.sets.shape[1], vocabulary.catalogue.shape[1])
    concept_set = items.concept_set.astype(np.int64)
    concept_set[bare] = len(items.sets) + place
    sets = np.concatenate([widened(items.sets, width), widened(vocabulary.catalogue[questions], width)])
    return replace(items, sets=sets, concept_set=concept_set)
