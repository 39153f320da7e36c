"""A log's answers as hashes. Saved models hold these, so they must never change."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from functools import cached_property

import numpy as np
import polars as pl
from numpy.typing import NDArray

from knowtrace.data.log import NONE, Ints, Log, offsets_of
from knowtrace.evaluation.fingerprint.index import Hashes, Index, mixed

WIDEST = 32
NARROW = (4, 8, 16)  # these find histories that were cut shorter than WIDEST
BASE = 0x9E3779B97F4A7C15  # odd, so that it has an inverse modulo 2**64


def _name_hashes(names: pl.Series) -> Hashes:
    """One per name, and a last one of zero for NONE to pick."""
    digests = b"".join(hashlib.blake2b(name.encode(), digest_size=8).digest() for name in names.to_list())
    return np.frombuffer(digests + bytes(8), "<u8").astype(np.uint64)


def keys(digest: Hashes, moment: NDArray[np.uint32], width: NDArray[np.uint8] | int, timed: bool) -> Hashes:
    """What two windows must share to match."""
    key: Hashes = digest + np.asarray(width, np.uint64) * np.uint64(BASE)
    if timed:
        key += moment
    return key


class Tokens:
    """Numbers, from 1, the kinds of answer in a log: a question, or else concepts, with an outcome."""

    def __init__(self, log: Log) -> None:
        self.log = log
        concepts = _name_hashes(log.concept_names)[log.concept_sets].sum(axis=1)
        items = np.concatenate([_name_hashes(log.question_names)[:-1], concepts])
        hashes, numbers = np.unique(mixed(np.stack([items, items + np.uint64(1)], 1)), return_inverse=True)
        self.hashes = np.concatenate([np.zeros(1, np.uint64), hashes])
        self.numbers = numbers.ravel() + 1  # by item, then outcome
        self.lengths: Ints = np.concatenate(  # each learner's number of answers
            [np.add.reduceat(part.answered, part.offsets[:-1], dtype=np.int64) for part in log.parts()]
        )

    def parts(self) -> Iterator[Answers]:
        first = 0
        for part in self.log.parts():
            yield Answers(self, part, first)
            first += part.learner_count


class Answers:
    """A part's answered events, hashed so that any window's digest takes constant time.

    A window is given by its width and the position of its last answer in the part.
    """

    def __init__(self, tokens: Tokens, part: Log, first_learner: int) -> None:
        self._tokens, self._part, self._first_learner = tokens, part, first_learner
        self.lengths = tokens.lengths[first_learner : first_learner + part.learner_count]
        self.offsets = offsets_of(self.lengths)
        self._kept = slice(None) if len(self) == len(part) else part.answered

    def __len__(self) -> int:
        return int(self.offsets[-1])

    @cached_property
    def token(self) -> Ints:
        part = self._part
        concepts = part.concept_set + np.int64(len(part.question_names))
        item = np.where(part.question == NONE, concepts, part.question)[self._kept]
        numbers: Ints = self._tokens.numbers[2 * item + part.correct[self._kept]]
        return numbers

    @cached_property
    def moment(self) -> NDArray[np.uint32]:
        """A hash of each answer's second; zero without times."""
        if self._part.time is None:
            return np.zeros(len(self), np.uint32)
        return mixed(np.floor(self._part.time[self._kept]).astype(np.int64).view(np.uint64)).astype(np.uint32)

    @cached_property
    def learner(self) -> Ints:
        """Each answer's learner, numbered as in the whole log."""
        return np.repeat(np.arange(len(self.lengths), dtype=np.int32) + self._first_learner, self.lengths)

    def place(self, at: Ints) -> tuple[Ints, Ints]:
        """How many answers their learners have given up to and with these, and how many are left."""
        learner = self.learner[at] - self._first_learner
        return at + 1 - self.offsets[learner], self.offsets[learner + 1] - 1 - at

    @cached_property
    def _rolling(self) -> tuple[Hashes, Hashes]:
        powers, inverses = (
            np.cumprod(np.full(len(self), base, np.uint64), dtype=np.uint64)
            for base in (BASE, pow(BASE, -1, 2**64))
        )
        sums = np.zeros(len(self) + 1, np.uint64)
        np.cumsum(self._tokens.hashes[self.token] * powers, out=sums[1:])
        return sums, inverses

    def digests(self, at: Ints, width: Ints | int) -> Hashes:
        sums, inverses = self._rolling
        starts = at + 1 - width
        digests: Hashes = (sums[at + 1] - sums[starts]) * inverses[starts]
        return digests

    def find(self, index: Index, width: int, widest: int, timed: bool) -> tuple[Ints, Ints]:
        """The windows of a width that an index has: their positions, and the rows of their keys.

        The narrow and the widest are sought anywhere, and others only where they open a history.
        """
        if width not in (*NARROW, widest) or len(self) < width:
            at = self.offsets[:-1][self.lengths >= width] + width - 1
            found, rows = index.find(keys(self.digests(at, width), self.moment[at], width, timed))
            return at[found], rows
        sums, inverses = self._rolling
        digests = (sums[width:] - sums[:-width]) * inverses[: len(self) + 1 - width]
        starts, rows = index.find(keys(digests, self.moment[width - 1 :], width, timed))
        whole = self.learner[starts] == self.learner[starts + width - 1]
        return starts[whole] + width - 1, rows[whole]
