import json

import numpy as np
import pytest
from sklearn import metrics as reference

from knowtrace.errors import InputError
from knowtrace.evaluation.figures import FIGURES
from knowtrace.evaluation.metrics import auc, intervals, log_loss, metrics, paired_difference


def sample(seed, learners=60, events=25, decimals=12):
    """Simulated answers whose predictions miss a trait of each learner, so that errors come in clusters."""
    rng = np.random.default_rng(seed)
    learner = np.repeat(np.arange(learners), events)
    logit = rng.normal(0.5, 1, len(learner))
    correct = rng.logistic(size=len(learner)) < logit + rng.normal(0, 1, learners)[learner]
    return correct.astype(np.int8), np.round(1 / (1 + np.exp(-logit)), decimals).clip(0.01, 0.99), learner


@pytest.mark.parametrize("decimals", [0, 1, 2, 12])
def test_figures_agree_with_scikit_learn(decimals):
    correct, p, _ = sample(decimals, decimals=decimals)
    figures = metrics(correct, p)
    assert figures["events"] == len(p)
    assert figures["auc"] == auc(correct, p) == pytest.approx(reference.roc_auc_score(correct, p))
    assert figures["log_loss"] == pytest.approx(reference.log_loss(correct, p))
    assert figures["log_loss"] == pytest.approx(log_loss(correct, p))
    assert figures["accuracy"] == pytest.approx(reference.accuracy_score(correct, p >= 0.5))
    assert figures["rmse"] == pytest.approx(reference.root_mean_squared_error(correct, p))


def test_ece_is_the_mean_gap_in_fifteen_bins_of_equal_mass():
    correct, p, _ = sample(0)
    gaps = (correct - p)[np.argsort(p)].reshape(15, -1).mean(axis=1)
    assert metrics(correct, p)["ece"] == pytest.approx(np.abs(gaps).mean())


@pytest.mark.parametrize("decimals", [0, 1, 2])
def test_row_order_cannot_matter(decimals):
    correct, p, learner = sample(1, decimals=decimals)
    order = np.argsort(correct)
    assert metrics(correct[order], p[order]) == pytest.approx(metrics(correct, p))
    moved, unmoved = intervals(correct[order], p[order], learner[order]), intervals(correct, p, learner)
    assert np.allclose(list(moved.values()), list(unmoved.values()))


@pytest.mark.parametrize("decimals", [0, 2, 12])
def test_blocks_change_nothing_even_where_ties_span_them(decimals, monkeypatch):
    correct, p, learner = sample(0, decimals=decimals)
    whole = metrics(correct, p, learner)
    monkeypatch.setattr("knowtrace.evaluation.figures.BLOCK", 37)
    cut = metrics(correct, p, learner)
    for name in FIGURES:
        assert cut[name] == pytest.approx(whole[name], abs=1e-12)
        assert cut["intervals"][name] == pytest.approx(whole["intervals"][name], abs=1e-12)


def test_a_constant_true_rate_is_calibrated_and_ranks_nothing():
    figures = metrics([0] * 25 + [1] * 75, np.full(100, 0.75, np.float32))
    assert (figures["auc"], figures["ece"]) == (0.5, 0)


@pytest.mark.parametrize(("correct", "p"), [([], []), ([1], [0.3]), ([0, 0], [1.0, -0.0])])
def test_undefined_figures_are_none(correct, p):
    learner = np.arange(len(p))
    results = [metrics(correct, p), intervals(correct, p, learner), paired_difference(correct, p, p, learner)]
    figures, spans, differences = json.loads(json.dumps(results, allow_nan=False))
    assert figures["auc"] is spans["auc"] is auc(correct, p) is None
    assert differences["auc"] == {"difference": None, "interval": None}
    assert (log_loss(correct, p) is None) == (not p)


@pytest.mark.parametrize(
    ("correct", "p", "cause"),
    [
        ([1, 0], [0.5], "one prediction per answer"),
        ([-1], [0.5], "0 or 1"),
        ([1], [np.nan], "between 0 and 1"),
    ],
)
def test_bad_input_is_named(correct, p, cause):
    with pytest.raises(InputError, match=cause):
        metrics(correct, p)


def test_one_learner_gives_no_interval():
    assert set(intervals(*sample(0, learners=1)).values()) == {None}


@pytest.mark.parametrize(("learners", "events", "decimals"), [(60, 25, 12), (60, 25, 1), (4500, 4, 12)])
def test_intervals_are_as_wide_as_a_plain_bootstrap_over_learners(learners, events, decimals):
    correct, p, learner = sample(2, learners, events, decimals)
    rows, rng = np.arange(len(p)).reshape(learners, events), np.random.default_rng(0)
    resamples = (rows[rng.integers(learners, size=learners)].ravel() for _ in range(400))
    draws = [metrics(correct[chosen], p[chosen]) for chosen in resamples]
    figures = metrics(correct, p)
    for name, (low, high) in intervals(correct, p, learner, resamples=400).items():
        plain_width = np.ptp(np.quantile([draw[name] for draw in draws], [0.025, 0.975]))
        assert low < figures[name] < high
        assert high - low == pytest.approx(plain_width, rel=0.25)


def test_intervals_cover_the_truth():
    truth = auc(*sample(999, learners=20_000)[:2])
    spans = [intervals(*sample(seed), resamples=100)["auc"] for seed in range(60)]
    assert np.mean([low < truth < high for low, high in spans]) > 0.83


def test_pairing_finds_a_difference_that_separate_intervals_hide():
    correct, p, learner = sample(3)
    better = p + 0.01 * (correct - p)
    paired = paired_difference(correct, better, p, learner)["auc"]
    assert paired["difference"] == pytest.approx(auc(correct, better) - auc(correct, p))
    assert 0 < paired["interval"][0] < paired["difference"] < paired["interval"][1]
    assert intervals(correct, better, learner)["auc"][0] < auc(correct, p)
    no_difference = {"difference": 0, "interval": [0, 0]}
    assert paired_difference(correct, p, p, learner) == dict.fromkeys(FIGURES, no_difference)
