"""How good predictions are, and how sure we can be of that. An undefined figure is None, so all is JSON."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from knowtrace.data.log import Ints
from knowtrace.errors import InputError
from knowtrace.evaluation.figures import (
    CALIBRATION_BINS,
    FIGURES,
    Doubles,
    Sample,
    blocks,
    checked,
    figures,
    losses,
    surprise,
)

BOOTSTRAP_LEVELS = 20 * CALIBRATION_BINS  # of p, at which resamples tell predictions apart
BOOTSTRAP_UNITS = 2_000  # more learners than this are resampled in random groups
RESAMPLES = 200
GRID = 2**15  # steps of p, most of which lie within one level


def metrics(correct: ArrayLike, p: ArrayLike, learner: ArrayLike | None = None) -> dict[str, Any]:
    """`events`, `auc`, `accuracy`, `rmse`, `log_loss` and `ece` (15 bins of equal mass).

    Given each answer's learner, also their `intervals`.
    """
    sample = Sample(correct, p)
    result = {"events": len(sample), **dict(zip(FIGURES, map(_defined, sample.figures), strict=True))}
    return result if learner is None else result | {"intervals": _intervals(sample, learner, RESAMPLES, 0)}


def auc(correct: ArrayLike, p: ArrayLike) -> float | None:
    """The chance that a right answer has a higher `p` than a wrong one, ties counting half."""
    return _defined(Sample(correct, p).figures[FIGURES.index("auc")])


def log_loss(correct: ArrayLike, p: ArrayLike) -> float | None:
    right, chance = checked(correct, p)
    return float(surprise(right, chance).mean()) if len(right) else None


def intervals(
    correct: ArrayLike, p: ArrayLike, learner: ArrayLike, resamples: int = RESAMPLES, seed: int = 0
) -> dict[str, list[float] | None]:
    """Each figure's 95% interval, by resampling learners, since one learner's answers are not independent."""
    return _intervals(Sample(correct, p), learner, resamples, seed)


def paired_difference(
    correct: ArrayLike,
    p_a: ArrayLike,
    p_b: ArrayLike,
    learner: ArrayLike,
    resamples: int = RESAMPLES,
    seed: int = 0,
) -> dict[str, dict[str, Any]]:
    """For each figure, the `difference` of a minus b and its 95% `interval`, on the same resamples."""
    resampling, a, b = _resample(learner, resamples, seed), Sample(correct, p_a), Sample(correct, p_b)
    difference, draws = a.figures - b.figures, _bootstrap(a, *resampling) - _bootstrap(b, *resampling)
    return {
        name: {"difference": _defined(difference[i]), "interval": _interval(draws[:, i])}
        for i, name in enumerate(FIGURES)
    }


def _defined(value: Any) -> float | None:
    return float(value) if np.isfinite(value) else None


def _intervals(
    sample: Sample, learner: ArrayLike, resamples: int, seed: int
) -> dict[str, list[float] | None]:
    draws = _bootstrap(sample, *_resample(learner, resamples, seed))
    return {name: _interval(draws[:, i]) for i, name in enumerate(FIGURES)}


def _resample(learner: ArrayLike, resamples: int, seed: int) -> tuple[Ints, Doubles]:
    """Each event's unit of resampling, and how often each resample draws each unit: [resamples, units].

    Random groups of learners are as independent as learners, so they give the same spread at a fixed cost.
    """
    if resamples < 2:
        raise InputError(f"An interval needs at least 2 resamples, not {resamples}.")
    rng = np.random.default_rng(seed)
    ids = np.asarray(learner)
    run_starts = np.flatnonzero(np.concatenate([[True], ids[1:] != ids[:-1]])[: len(ids)])
    names, learner_of_run = np.unique(ids[run_starts], return_inverse=True)
    units = max(min(len(names), BOOTSTRAP_UNITS), 1)
    unit_of_run = rng.permutation(len(names))[learner_of_run] % units
    weights = rng.multinomial(units, np.full(units, 1 / units), resamples).astype(np.float64)
    return np.repeat(unit_of_run.astype(np.int16), np.diff(run_starts, append=len(ids))), weights


def _bootstrap(sample: Sample, unit: Ints, weights: Doubles) -> Doubles:
    """The figures of each resample: [resamples, figures]."""
    if len(unit) != len(sample):
        raise InputError(f"Give one learner per answer, not {len(unit):,} for {len(sample):,}.")
    if weights.shape[1] < 2:
        return np.empty((0, len(FIGURES)))
    resampled = zip(*(weights @ table for table in _sums(sample, unit, weights.shape[1])), strict=True)
    draws = np.array(
        [figures([(counts, rights, p)], counts.sum(), lost) for counts, rights, p, lost in resampled]
    )
    # Resampling inflates ECE and the coarser levels nudge AUC, so only the draws' spread is kept.
    for figure, column in zip(sample.figures, draws.T, strict=True):
        if np.isfinite(column).any():
            column += figure - np.nanmedian(column)
    bounded: Doubles = np.clip(draws, 0, [np.inf if name == "log_loss" else 1 for name in FIGURES])
    return bounded


def _sums(sample: Sample, unit: Ints, units: int) -> list[Doubles]:
    """By unit and level of `p`: events, right answers and `p`. Then by unit: the losses."""
    edges = sample.quantiles(BOOTSTRAP_LEVELS)
    # A value on an edge may be much tied, so it has a level to itself.
    edges = np.union1d(edges, np.nextafter(edges, 2))
    below = np.searchsorted(edges, np.arange(GRID + 2) / GRID)
    level_of_step = np.where(below[:-1] == below[1:], below[:-1] - 1, -1)
    tables, lost = np.zeros((3, units * len(edges))), np.zeros((3, units))
    for block in blocks(len(sample)):
        right, p, owner = sample.right[block], sample.p[block], unit[block].astype(np.intp)
        level = level_of_step[(p * GRID).astype(np.intp)]
        near_edge = np.flatnonzero(level < 0)
        level[near_edge] = np.searchsorted(edges, p[near_edge], side="right") - 1
        cell = owner * len(edges) + level
        for table, values in zip(tables, (np.ones(len(p)), right.astype(np.float64), p), strict=True):
            np.add.at(table, cell, values)
        lost += [np.bincount(owner, loss, units) for loss in losses(right, p)]
    return [*tables.reshape(3, units, -1), lost.T]


def _interval(draws: Doubles) -> list[float] | None:
    defined = draws[np.isfinite(draws)]
    return [float(end) for end in np.quantile(defined, [0.025, 0.975])] if len(defined) else None
