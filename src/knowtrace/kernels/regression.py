"""Logistic regression on grouped effects with Gaussian priors, by Newton's method."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from knowtrace.kernels.loops import Array

WIDE = 5.0  # the spread of a prior that only keeps a weight finite
NEWTON_STEPS = 50
HALVINGS = 30
SMALLEST_GAIN = 1e-5  # of log loss per answer; Newton's next step would gain about its square


@dataclass(frozen=True)
class Effects:
    """Entry `i` adds `values[i] @ weights[group[i]]` to the logit of answer `row[i]`. Rows ascend."""

    weights: Array  # [groups, features], which the fit starts from and fills
    spread: float  # the deviation of each weight's prior, around 0
    row: Array
    group: Array
    values: Array  # [entries, features]

    def design(self, answers: int) -> Any:
        from scipy.sparse import csr_matrix

        features = self.weights.shape[1]
        columns = self.group.astype(np.int32)[:, None] * features + np.arange(features, dtype=np.int32)
        starts = np.searchsorted(self.row, np.arange(answers + 1)) * features
        values = self.values.astype(np.float64).ravel()
        matrix = csr_matrix((values, columns.ravel(), starts), (answers, self.weights.size))
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
        return matrix


def fit_effects(answers: Array, effects: Sequence[Effects]) -> Array:
    """Fills in the most probable weights, and gives the chance of each answer's being right under them."""
    from scipy.sparse import diags, hstack
    from scipy.sparse.linalg import cg
    from scipy.special import expit

    design = hstack([each.design(len(answers)) for each in effects], format="csr")
    transposed = design.T.tocsr()
    precision = np.concatenate([np.full(each.weights.size, each.spread**-2) for each in effects])
    against = 1.0 - 2 * answers

    def cost_of(weights: Array) -> float:
        return float(np.logaddexp(0, against * (design @ weights)).sum() + precision @ weights**2 / 2)

    weights = np.concatenate([each.weights.ravel() for each in effects])
    cost = cost_of(weights)
    for _ in range(NEWTON_STEPS):
        p = expit(design @ weights)
        # The Hessian is far smaller than the design, so solving with it costs little.
        weighted = design.copy()
        weighted.data *= np.repeat(p * (1 - p), np.diff(design.indptr))
        hessian = transposed @ weighted + diags(precision)
        slope = transposed @ (answers - p) - precision * weights
        step, _ = cg(hessian, slope, rtol=1e-4, maxiter=1000, M=diags(1 / hessian.diagonal()))
        for _ in range(HALVINGS):
            if (lowered := cost_of(weights + step)) <= cost:
                break
            step /= 2
        weights += step
        gain, cost = cost - lowered, lowered
        if gain < SMALLEST_GAIN * len(answers):
            break

    ends = np.cumsum([each.weights.size for each in effects])
    for each, part in zip(effects, np.split(weights, ends[:-1]), strict=True):
        each.weights[:] = part.reshape(each.weights.shape)
    return np.asarray(expit(design @ weights))
