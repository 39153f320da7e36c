"""Platt scaling, which moves away from the identity only as far as the validation learners warrant."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from knowtrace.data.log import Floats, Ints

# How far a trained model's slope and intercept usually lie from 1 and 0.
PRIOR_SPREAD = np.array([0.1, 0.03])
NEWTON_STEPS = 25
LOWEST_SLOPE = 0.2  # a calibration never reverses or flattens a ranking
CERTAINTY = 1e-6  # no probability comes nearer than this to 0 or 1


@dataclass(frozen=True)
class Calibration:
    slope: float = 1.0
    intercept: float = 0.0

    def apply(self, logits: Floats) -> Floats:
        """Probabilities."""
        scaled = self.slope * logits.astype(np.float64) + self.intercept
        return np.clip(0.5 + 0.5 * np.tanh(scaled / 2), CERTAINTY, 1 - CERTAINTY)

    @classmethod
    def fit(cls, logits: Floats, correct: Ints, learner: Ints) -> Calibration:
        if not len(logits):
            return cls()
        design = np.stack([logits, np.ones(len(logits))], axis=1)
        identity = np.array([1.0, 0.0])
        # One learner's errors go together, so their events carry less evidence than their number.
        errors = design * (correct - cls().apply(logits))[:, None]
        errors -= errors.mean(axis=0)
        by_learner = np.stack([np.bincount(learner, column) for column in errors.T], axis=1)
        redundancy = np.maximum(1, (by_learner**2).sum(axis=0) / ((errors**2).sum(axis=0) + 1e-12))
        prior = np.diag(redundancy / PRIOR_SPREAD**2)
        fitted = identity.copy()
        for _ in range(NEWTON_STEPS):
            p = cls(*fitted).apply(logits)
            gradient = design.T @ (correct - p) - prior @ (fitted - identity)
            step = np.linalg.solve((design.T * (p * (1 - p))) @ design + prior, gradient)
            fitted += np.clip(step, -0.25, 0.25)
            if np.abs(step).max() < 1e-6:
                break
        return cls(max(float(fitted[0]), LOWEST_SLOPE), float(fitted[1]))
