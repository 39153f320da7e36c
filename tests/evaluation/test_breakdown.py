import json
from dataclasses import replace

import numpy as np

from knowtrace.data.log import NONE
from knowtrace.data.simulator import simulate
from knowtrace.evaluation.breakdown import score, scored_events
from knowtrace.evaluation.metrics import metrics

SIMULATION = simulate(40, 120)
LOG, P = SIMULATION.log, SIMULATION.p
ALL = np.ones(len(LOG), bool)


def test_scoring_starts_at_each_learners_second_answer():
    log = simulate(2, 4, length_spread=0).log
    log = replace(log, correct=np.array([NONE, 1, 0, 1, 0, NONE, 1, NONE]))
    assert np.flatnonzero(scored_events(log)).tolist() == [2, 3, 6]


def test_every_grouping_splits_the_eligible_events():
    eligible, cold = LOG.learner_of_event() >= 10, LOG.question < 30
    result = json.loads(json.dumps(score(LOG, P, cold, eligible), allow_nan=False))
    scored = eligible & scored_events(LOG)
    assert result.items() >= metrics(LOG.correct[scored], P[scored]).items()
    assert result["learners"] == 30
    for groups in result["breakdown"].values():
        assert sum(group["events"] for group in groups.values()) == result["events"]
        assert all(group["intervals"]["rmse"][0] <= group["rmse"] for group in groups.values())
    for grouping, name, members in [
        ("question", "cold", cold),
        ("attempt", "retry", ~LOG.first_tries()),
        ("history", "1-9", LOG.history_lengths() < 10),
    ]:
        expected = metrics(LOG.correct[scored & members], P[scored & members])
        assert result["breakdown"][grouping][name].items() >= expected.items()


def test_empty_groups_and_unwanted_intervals_are_left_out():
    result = score(LOG, P, ~ALL, LOG.history_lengths() < 50, with_intervals=False)
    assert list(result["breakdown"]["question"]) == ["known"]
    assert list(result["breakdown"]["history"]) == ["1-9", "10-49"]
    assert "intervals" not in json.dumps(result)


def test_parts_change_nothing(monkeypatch):
    whole = score(LOG, P, LOG.question < 30, ALL)
    monkeypatch.setattr("knowtrace.data.log.PART_EVENTS", 500)
    assert score(LOG, P, LOG.question < 30, ALL) == whole


def test_nothing_to_score():
    result = score(LOG, P, ~ALL, ~ALL)
    assert (result["events"], result["learners"], result["auc"]) == (0, 0, None)
    assert not any(result["breakdown"].values())
