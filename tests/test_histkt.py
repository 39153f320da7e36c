"""histkt's statistics, difficulties and mastery, on simulated logs."""

from dataclasses import replace
from datetime import timedelta

import numpy as np
import polars as pl
import pytest

import knowtrace as kt
from knowtrace.api.recipe import validation_learners
from knowtrace.data.encoding import Examples, dealt_folds
from knowtrace.data.vocabulary import Vocabulary
from knowtrace.kernels.tally import FEATURES
from knowtrace.layers.history import History
from knowtrace.models.histkt.difficulty import fit_difficulties
from knowtrace.models.running import collect


@pytest.fixture(scope="module")
def simulation():
    return kt.simulate(learners=300, events=80, questions=80, concepts=6, seed=5)


@pytest.fixture(scope="module")
def tracer(simulation):
    return kt.fit(simulation.log.split()[0], "histkt", epochs=2)


def features(log, run_length=128, with_tables=False):
    vocabulary = Vocabulary.fit(log)
    examples, history = (
        Examples.of(log, vocabulary, log.answered, dealt_folds(log.learner_names, 0)),
        History(vocabulary.sizes),
    )
    if with_tables:
        fit_difficulties(history, examples, np.zeros(len(log), int), np.zeros(len(log)))
    return pl.DataFrame(
        collect(history, examples.histories, examples.queries, run_length), schema=list(FEATURES)
    )


def recounted(past, shares):
    """Statistics of the visible events that share something with the target, from scratch."""
    outcomes = [2 * event["correct"] - 1 for event in past if shares(event)]
    since = next((back for back, event in enumerate(reversed(past)) if shares(event)), None)
    return {
        "right": np.log1p(outcomes.count(1)),
        "wrong": np.log1p(outcomes.count(-1)),
        "rate": sum(outcomes) / (len(outcomes) + 2),
        "last": [0, *outcomes][-1],
        "second_last": [0, 0, *outcomes][-2],
        "fast": sum(0.3 * 0.7**back * outcome for back, outcome in enumerate(reversed(outcomes))),
        "new": not outcomes,
        "repeat": since == 0,
        "events_since": np.log1p(since or 0),
    }


@pytest.mark.parametrize(
    ("seed", "run_length", "bundle_size"), [(0, 128, 1), (1, 7, 1), (2, 5, 4), (3, 1, 3)]
)
def test_statistics_equal_a_recount_of_the_visible_events(seed, run_length, bundle_size):
    log = kt.simulate(learners=4, events=30, questions=9, concepts=4, seed=seed, bundle_size=bundle_size).log
    events, computed = log.to_frame().to_dicts(), features(log, run_length).to_dicts()
    starts = np.repeat(log.offsets[:-1], log.lengths)
    for target, row, start, seen in zip(events, computed, starts, log.visible_lengths(), strict=True):
        past = events[start : start + seen]
        scopes = {
            "learner": [recounted(past, lambda event: True)],
            "question": [recounted(past, lambda event, q=target["question"]: event["question"] == q)],
            "concept": [
                recounted(past, lambda event, c=c: c in event["concepts"]) for c in target["concepts"]
            ],
        }
        for scope, parts in scopes.items():
            for name in parts[0]:
                assert row[f"{scope}.{name}"] == pytest.approx(
                    np.mean([part[name] for part in parts]), abs=1e-5
                )


def test_a_training_learners_answers_do_not_reach_the_difficulties_that_they_read():
    log = kt.simulate(learners=40, events=30, questions=10, concepts=3, retry=0, bundle_size=1).log
    log = log.keep_events(log.first_tries())
    own = log.learner_of_event() == 0
    flipped = replace(log, correct=np.where(own, 1 - log.correct, log.correct))
    before, after = (
        features(each, with_tables=True)["concept.ease", "question.ease"].to_numpy()
        for each in (log, flipped)
    )
    moved = np.abs(after - before)
    assert moved[own].max() == 0
    assert (moved[~own].max(axis=0) > 0.01).all()


def test_validation_learners_leave_no_trace_in_what_is_fitted(simulation):
    log = simulation.log.split(0.7)[0]
    held = np.repeat(validation_learners(log, log.answered, 0), log.lengths)
    flipped = replace(log, correct=np.where(held, 1 - log.correct, log.correct))
    first, second = (dict(kt.fit(each, epochs=1).predictor.model.named_buffers()) for each in (log, flipped))
    assert "history.questions" in first
    assert all(first[name].equal(second[name]) for name in first)


def test_a_right_first_try_raises_mastery_and_a_wrong_one_lowers_it(tracer, simulation):
    test = simulation.log.split()[1]
    log = test.keep_learners(np.arange(test.learner_count) == test.lengths.argmax())
    ada = tracer.start()
    for event, first in zip(log.to_frame().drop("learner").to_dicts(), log.first_tries(), strict=True):
        before = ada.mastery(event["time"])
        ada.observe(**event)
        change = (ada.mastery(event["time"])["mastery"] - before["mastery"]).filter(
            before["concept"].is_in(event["concepts"])
        )
        assert not first or (change * (2 * event["correct"] - 1) > -1e-6).all()
    assert ada.mastery(event["time"])["mastery"].std() > 0.01


def test_mastery_follows_the_truth_and_fades(tracer, simulation):
    test, end = simulation.log.split()[1], simulation.log.to_frame()["time"].max()
    now, later = (tracer.mastery(test, at=at) for at in (end, end + timedelta(days=60)))
    joined = now.join(simulation.mastery, on=["learner", "concept"])
    assert np.corrcoef(joined["mastery"], joined["mastery_right"])[0, 1] > 0.75
    assert (later["mastery"] <= now["mastery"] + 1e-6).all()
    assert later["mastery"].mean() < now["mastery"].mean() - 0.01


def test_it_beats_the_baselines_and_is_calibrated(tracer, simulation):
    training, test = simulation.log.split()
    scores = tracer.evaluate(test)
    assert scores["auc"] > max(
        kt.fit(training, name).evaluate(test)["auc"] for name in ("bkt", "best-lr", "elo")
    )
    assert scores["ece"] < 0.03


def test_mastery_after_a_single_quiz_follows_the_learners_score():
    rng = np.random.default_rng(0)
    right = rng.random((300, 9)) < rng.uniform(0.1, 0.95, (300, 1))
    quiz = {"learner": np.repeat(np.arange(300), 9), "question": np.tile(np.arange(9), 300), "bundle": 1}
    log = kt.read_log(pl.DataFrame(quiz | {"correct": right.ravel()}))
    mastery = kt.fit(log, epochs=1).mastery(log).group_by(pl.col("learner").cast(int)).agg(pl.mean("mastery"))
    means, scores = mastery.sort("learner")["mastery"].to_numpy(), right.sum(1)
    assert means[scores >= 8].mean() - means[scores <= 1].mean() > 0.35


def test_without_concepts_a_questions_mastery_follows_the_answers_to_it(shared_data):
    log = kt.read_log(shared_data / "exports/moodle_grades_report.csv")
    rates = log.to_frame().group_by("learner", concept="question").agg(rate=pl.mean("correct"))
    cells = kt.fit(log, epochs=1).mastery(log).join(rates, on=["learner", "concept"])
    by_learner = cells.group_by("learner").agg(
        gap=pl.col("mastery").filter(rate=1).mean() - pl.col("mastery").filter(rate=0).mean()
    )
    assert (by_learner["gap"].drop_nulls() > 0).mean() > 0.9
