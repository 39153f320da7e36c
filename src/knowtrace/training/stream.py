"""The training learners' examples, encoded a part at a time so that a log need not fit in memory."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from knowtrace.data.encoding import Examples
from knowtrace.data.log import Ints, Log, Mask, part_bounds, spans
from knowtrace.data.vocabulary import Vocabulary
from knowtrace.training.team import Team

SAMPLE_PARTS = 8  # the most that a gradient model's `prepare` holds at once


def worth_reading(log: Log, learners: Ints, answers: Ints) -> Ints:
    """Of a large log, only those with `answers` to learn from. They may be few, when training goes on."""
    return learners if len(part_bounds(log.lengths[learners])) == 1 else learners[answers[learners] > 0]


def sample(log: Log, learners: Ints, seed: int) -> Ints:
    """All the learners or, of a large log, a seeded choice."""
    shuffled = np.random.default_rng(seed).permutation(learners)
    _, end = part_bounds(log.lengths[shuffled])[:SAMPLE_PARTS][-1]
    return np.sort(shuffled[:end])


@dataclass(frozen=True, eq=False)
class Encoder:
    """Makes the examples of any learners of a log, and reads no one else's events."""

    log: Log
    vocabulary: Vocabulary
    wanted: Mask  # [events]: the answers to learn from
    folds: Ints  # [learners]
    posed: Callable[[Examples], Examples]

    @cached_property
    def for_parts(self) -> Vocabulary:
        return self.vocabulary.for_parts_of(self.log)

    def __call__(self, learners: Ints) -> Examples:
        part = self.log.take_learners(learners)
        wanted = self.wanted[spans(self.log.offsets[learners], part.lengths)]
        examples = Examples.of(part, self.for_parts, wanted, self.folds[learners])
        return self.posed(examples) if len(learners) else examples  # a process may be left with no one

    def parts(self, learners: Ints) -> Iterator[Examples]:
        bounds = part_bounds(self.log.lengths[learners])
        return (self(learners[first:last]) for first, last in bounds if last > first)


@dataclass(frozen=True, eq=False)
class Stream:
    """One process's share of the training learners."""

    encoder: Encoder
    learners: Ints
    parts: int  # as many in every process
    answers: int  # roughly, in an epoch

    @classmethod
    def dealt(cls, encoder: Encoder, learners: Ints, answers: int, team: Team) -> Stream:
        """Shares of nearly equal work."""
        lengths = encoder.log.lengths
        own = np.sort(learners[np.argsort(-lengths[learners], kind="stable")][team.rank :: team.size])
        return cls(encoder, own, team.largest(len(part_bounds(lengths[own]))), answers // team.size)

    @cached_property
    def whole(self) -> Examples:
        return self.encoder(self.learners)

    def epoch(self, rng: np.random.Generator) -> Iterator[Examples]:
        """Every learner once, in parts that are drawn afresh."""
        if self.parts == 1:
            yield self.whole
            return
        for part in np.array_split(rng.permutation(self.learners), self.parts):
            yield self.encoder(np.sort(part))
