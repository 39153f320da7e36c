import numpy as np
import pytest

from knowtrace.evaluation.calibration import Calibration


def simulated(events, learners, slope, intercept, spread=0.0):
    rng = np.random.default_rng(0)
    logits, learner = rng.normal(0, 1.5, events), rng.integers(learners, size=events)
    true = slope * logits + intercept + rng.normal(0, spread, learners)[learner]
    return logits, (rng.random(events) < 1 / (1 + np.exp(-true))).astype(int), learner


def test_many_learners_reveal_the_true_scale():
    fitted = Calibration.fit(*simulated(200_000, 4000, 0.7, 0.3))
    assert (fitted.slope, fitted.intercept) == pytest.approx((0.7, 0.3), abs=0.02)


def test_three_unusual_learners_hardly_move_it():
    fitted = Calibration.fit(*simulated(3000, 3, 1, 0.8, spread=1.0))
    assert abs(fitted.intercept) < 0.1


def test_it_never_reverses_a_ranking():
    assert Calibration.fit(*simulated(50_000, 1000, -1, 0)).slope > 0
