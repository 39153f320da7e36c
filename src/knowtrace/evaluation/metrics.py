"""How good predictions are, and how sure we can be of that. An undefined figure is None, so all is JSON."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from knowtrace.errors import InputError

Doubles = NDArray[np.float64]
Indices = NDArray[np.intp]

FIGURES = ("auc", "accuracy", "rmse", "log_loss", "ece")
CALIBRATION_BINS = 15
SMALLEST_CHANCE = 1e-7  # keeps the log loss of a confident mistake finite
BOOTSTRAP_LEVELS = 20 * CALIBRATION_BINS  # of p, at which resamples tell predictions apart
BOOTSTRAP_UNITS = 2_000  # more learners than this are resampled in random groups


def metrics(correct: ArrayLike, p: ArrayLike) -> dict[str, Any]:
    """`events`, `auc`, `accuracy`, `rmse`, `log_loss` and `ece` (15 bins of equal mass)."""
    right, chance = _checked(correct, p)
    values = _exact_figures(right, chance)
    return {"events": len(right), **dict(zip(FIGURES, map(_defined, values), strict=True))}


def auc(correct: ArrayLike, p: ArrayLike) -> float | None:
    """The chance that a right answer has a higher `p` than a wrong one, ties counting half."""
    _, counts, rights = _tally(*_checked(correct, p))
    return _defined(_auc(counts, rights))


def log_loss(correct: ArrayLike, p: ArrayLike) -> float | None:
    right, chance = _checked(correct, p)
    return float(_surprise(right, chance).mean()) if len(right) else None


def intervals(
    correct: ArrayLike, p: ArrayLike, learner: ArrayLike, resamples: int = 200, seed: int = 0
) -> dict[str, list[float] | None]:
    """Each figure's 95% interval, by resampling learners, since one learner's answers are not independent."""
    _, draws = _bootstrap(correct, p, *_resample(learner, resamples, seed))
    return {name: _interval(draws[:, i]) for i, name in enumerate(FIGURES)}


def paired_difference(
    correct: ArrayLike,
    p_a: ArrayLike,
    p_b: ArrayLike,
    learner: ArrayLike,
    resamples: int = 200,
    seed: int = 0,
) -> dict[str, dict[str, Any]]:
    """For each figure, the `difference` of a minus b and its 95% `interval`, on the same resamples."""
    resampling = _resample(learner, resamples, seed)
    (a, draws_a), (b, draws_b) = (_bootstrap(correct, p, *resampling) for p in (p_a, p_b))
    return {
        name: {"difference": _defined(a[i] - b[i]), "interval": _interval(draws_a[:, i] - draws_b[:, i])}
        for i, name in enumerate(FIGURES)
    }


def _checked(correct: ArrayLike, p: ArrayLike) -> tuple[NDArray[np.bool_], Doubles]:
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


def _defined(value: Any) -> float | None:
    return float(value) if np.isfinite(value) else None


def _surprise(right: NDArray[np.bool_], p: Doubles) -> Doubles:
    return -np.log(np.maximum(np.where(right, p, 1 - p), SMALLEST_CHANCE))


def _losses(right: NDArray[np.bool_], p: Doubles) -> list[NDArray[Any]]:
    """What accuracy, RMSE and log loss each average."""
    return [(p >= 0.5) == right, (p - right) ** 2, _surprise(right, p)]


def _tally(right: NDArray[np.bool_], p: Doubles) -> tuple[Doubles, Doubles, Doubles]:
    """The distinct predictions in order, and how many events and right answers each has."""
    # Non-negative floats order like their bits, so a plain sort carries the answer along in the last one.
    packed = np.sort(p.view(np.uint64) << np.uint64(1) | right)
    ordered = (packed >> np.uint64(1)).view(np.float64)
    starts = np.flatnonzero(np.diff(ordered, prepend=-1))
    rights = np.add.reduceat(packed & np.uint64(1), starts).astype(np.float64)
    return ordered[starts], np.diff(starts, append=len(p)).astype(np.float64), rights


def _auc(counts: Doubles, rights: Doubles) -> float:
    wrongs = counts - rights
    pairs = rights.sum() * wrongs.sum()
    return float((rights * (np.cumsum(wrongs) - wrongs / 2)).sum() / pairs) if pairs else np.nan


def _figures(counts: Doubles, rights: Doubles, expected: Doubles, losses: Doubles) -> Doubles:
    """`FIGURES`, from the sums of events, right answers and `p` at each level of `p`, and of `_losses`."""
    mass, excess = (np.concatenate([[0], np.cumsum(sums)]) for sums in (counts, rights - expected))
    # A level that straddles a bin's edge is shared out in proportion, so the order of ties cannot matter.
    excess_at_edges = np.interp(np.linspace(0, mass[-1], CALIBRATION_BINS + 1), mass, excess)
    accuracy, squared_error, surprise = losses / mass[-1]
    ece = np.abs(np.diff(excess_at_edges)).sum() / mass[-1]
    return np.array([_auc(counts, rights), accuracy, np.sqrt(squared_error), surprise, ece])


def _exact_figures(right: NDArray[np.bool_], p: Doubles) -> Doubles:
    if not len(right):
        return np.full(len(FIGURES), np.nan)
    levels, counts, rights = _tally(right, p)
    return _figures(counts, rights, levels * counts, np.array([loss.sum() for loss in _losses(right, p)]))


def _resample(learner: ArrayLike, resamples: int, seed: int) -> tuple[Indices, Doubles]:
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
    return np.repeat(unit_of_run, np.diff(run_starts, append=len(ids))), weights


def _bootstrap(correct: ArrayLike, p: ArrayLike, unit: Indices, weights: Doubles) -> tuple[Doubles, Doubles]:
    """The figures of the whole sample, and those of each resample: [resamples, figures]."""
    right, chance = _checked(correct, p)
    if len(unit) != len(right):
        raise InputError(f"Give one learner per answer, not {len(unit):,} for {len(right):,}.")
    exact = _exact_figures(right, chance)
    units = weights.shape[1]
    if units < 2:
        return exact, np.empty((0, len(FIGURES)))
    edges = np.unique(np.sort(chance)[np.arange(BOOTSTRAP_LEVELS) * len(chance) // BOOTSTRAP_LEVELS])
    # A value on an edge may be much tied, so it has a level to itself.
    edges = np.union1d(edges, np.nextafter(edges, 2))
    cell = unit * len(edges) + np.searchsorted(edges, chance, side="right") - 1
    tables = [np.bincount(cell, x, units * len(edges)).reshape(units, -1) for x in (None, right, chance)]
    tables.append(np.stack([np.bincount(unit, loss, units) for loss in _losses(right, chance)], axis=1))
    draws = np.array([_figures(*sums) for sums in zip(*(weights @ table for table in tables), strict=True)])
    # Resampling inflates ECE and the coarser levels nudge AUC, so only the draws' spread is kept.
    for figure, column in zip(exact, draws.T, strict=True):
        if np.isfinite(column).any():
            column += figure - np.nanmedian(column)
    return exact, np.clip(draws, 0, [np.inf if name == "log_loss" else 1 for name in FIGURES])


def _interval(draws: Doubles) -> list[float] | None:
    defined = draws[np.isfinite(draws)]
    return [float(end) for end in np.quantile(defined, [0.025, 0.975])] if len(defined) else None
