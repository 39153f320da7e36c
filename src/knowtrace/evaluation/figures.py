"""The figures of one sample of predictions, worked out block by block after a single sort."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from knowtrace.data.log import Mask
from knowtrace.errors import InputError

Doubles = NDArray[np.float64]
Levels = tuple[Doubles, Doubles, Doubles]  # at each level of p, in order: events, right answers, the sum of p

FIGURES = ("auc", "accuracy", "rmse", "log_loss", "ece")
CALIBRATION_BINS = 15
SMALLEST_CHANCE = 1e-7  # keeps the log loss of a confident mistake finite
BLOCK = 2**16  # of events handled at once, so that temporaries stay in the cache
ONE = np.uint64(1)


def checked(correct: ArrayLike, p: ArrayLike) -> tuple[Mask, Doubles]:
    answers, chance = np.asarray(correct), np.asarray(p, dtype=np.float64)
    if answers.ndim != 1 or answers.shape != chance.shape:
        raise InputError(
            f"Give one prediction per answer; the shapes are {chance.shape} and {answers.shape}."
        )
    right = answers == 1
    if not (right | (answers == 0)).all():
        raise InputError("Only answers of 0 or 1 can be scored. Leave out events without an answer.")
    if not ((chance >= 0) & (chance <= 1)).all():
        raise InputError("Some predictions are not between 0 and 1. If training diverged, lower its rate.")
    return right, chance


def blocks(events: int) -> Iterator[slice]:
    return (slice(start, start + BLOCK) for start in range(0, events, BLOCK))


def surprise(right: Mask, p: Doubles) -> Doubles:
    return -np.log(np.maximum(np.where(right, p, 1 - p), SMALLEST_CHANCE))


def losses(right: Mask, p: Doubles) -> list[NDArray[Any]]:
    """What accuracy, RMSE and log loss each average."""
    return [(p >= 0.5) == right, (p - right) ** 2, surprise(right, p)]


def figures(levels: Iterable[Levels], events: float, total_losses: Doubles) -> Doubles:
    """`FIGURES`, from the levels in one block or several, and the sums of `losses`."""
    if not events:
        return np.full(len(FIGURES), np.nan)
    edges, excess_at_edges = np.linspace(0, events, CALIBRATION_BINS + 1), np.zeros(CALIBRATION_BINS + 1)
    passed = passed_wrongs = ordered_pairs = 0.0
    for counts, rights, expected in levels:
        mass, excess = (np.concatenate([[0], np.cumsum(sums)]) for sums in (counts, rights - expected))
        # A level that straddles a bin's edge is shared out in proportion, so the order of ties cannot matter.
        excess_at_edges += np.interp(edges - passed, mass, excess)
        wrongs = counts - rights
        ordered_pairs += (rights * (passed_wrongs + np.cumsum(wrongs) - wrongs / 2)).sum()
        passed, passed_wrongs = passed + mass[-1], passed_wrongs + wrongs.sum()
    pairs = (passed - passed_wrongs) * passed_wrongs
    accuracy, squared_error, log_loss = total_losses / events
    ece = np.abs(np.diff(excess_at_edges)).sum() / events
    return np.array(
        [ordered_pairs / pairs if pairs else np.nan, accuracy, np.sqrt(squared_error), log_loss, ece]
    )


class Sample:
    """Answers and their predictions. It needs nine bytes an event of its own."""

    def __init__(self, correct: ArrayLike, p: ArrayLike) -> None:
        self.right, self.p = checked(correct, p)
        # Non-negative floats order like their bits, so a plain sort carries the answer along in the last one.
        self._sorted = self.p.view(np.uint64) << ONE
        self._sorted |= self.right
        self._sorted.sort()
        total_losses = np.zeros(3)
        for block in blocks(len(self)):
            total_losses += [loss.sum() for loss in losses(self.right[block], self.p[block])]
        self.figures = figures(self._levels(), len(self), total_losses)

    def __len__(self) -> int:
        return len(self.p)

    def quantiles(self, count: int) -> Doubles:
        """The predictions that open `count` bins of equal mass."""
        return (self._sorted[np.arange(count) * len(self) // count] >> ONE).view(np.float64)

    def _levels(self) -> Iterator[Levels]:
        start = 0
        while start < len(self):
            block = self._sorted[start : start + BLOCK]
            ordered = (block >> ONE).view(np.float64)
            starts = np.flatnonzero(np.diff(ordered, prepend=-1) != 0)
            rights = np.add.reduceat(block & ONE, starts).astype(np.float64)
            # The last level may run on past the block.
            first_right, end = np.searchsorted(self._sorted, [block[-1] | ONE, (block[-1] | ONE) + ONE])
            counts, rights[-1] = np.diff(starts, append=end - start).astype(np.float64), end - first_right
            yield counts, rights, ordered[starts] * counts
            start = end
