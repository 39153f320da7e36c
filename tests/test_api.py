"""The Python interface, on simulated logs."""

from dataclasses import replace
from datetime import timedelta

import numpy as np
import polars as pl
import pytest
import torch

import knowtrace as kt


@pytest.fixture(scope="module")
def split():
    return kt.simulate(learners=120, events=60, questions=60, concepts=6).log.split(0.25)


@pytest.fixture(scope="module")
def tracer(split):
    return kt.fit(split[0], epochs=2)


@pytest.fixture(scope="module")
def frame(split):
    return split[1].to_frame()


def p_of(tracer, frame):
    return tracer.predict(frame)["p"].to_numpy()


def test_splits_share_no_learner_and_lose_no_event(split):
    training, test = split
    assert (training.learner_count, test.learner_count) == (90, 30)
    assert not set(training.learner_names) & set(test.learner_names)
    past, future = training.split_time(float(np.median(training.time)))
    assert len(past) + len(future) == len(training)
    assert past.time.max() < future.time.min()


def test_a_row_without_an_answer_is_predicted_and_changes_nothing(tracer, frame):
    blank = pl.Series(np.random.default_rng(0).random(len(frame)) < 0.2)
    p = p_of(tracer, frame.with_columns(correct=pl.when(~blank).then("correct")))
    assert p[~blank.to_numpy()] == pytest.approx(p_of(tracer, frame.filter(~blank)), abs=1e-5)
    assert ((p > 0) & (p < 1)).all()


def test_a_log_with_no_answers_at_all_is_predicted(tracer, frame):
    asked = frame.head(3).drop("correct")
    expected = [
        tracer.start().predict(row["question"], time=row["time"]) for row in asked.iter_rows(named=True)
    ]
    assert p_of(tracer, asked) == pytest.approx(expected, abs=1e-5)
    assert tracer.mastery(asked).is_empty()


def test_a_known_question_needs_no_concepts(tracer, frame):
    assert p_of(tracer, frame.drop("concepts")) == pytest.approx(p_of(tracer, frame), abs=1e-5)
    assert tracer.mastery(frame.drop("concepts"))["attempts"].equals(tracer.mastery(frame)["attempts"])


@pytest.mark.parametrize("model", ["dkt", "dkt2", "histkt"])
@pytest.mark.parametrize("missing", ["question", "concepts"])
def test_a_log_needs_questions_or_concepts_not_both(split, frame, model, missing):
    tracer = kt.fit(split[0].to_frame().drop(missing), model, epochs=4)
    assert tracer.evaluate(frame.drop(missing))["auc"] > 0.58
    names = frame["question"] if missing == "concepts" else frame["concepts"].explode()
    assert set(tracer.mastery(frame.drop(missing))["concept"]) == set(names)
    assert len(tracer.start().recommend(k=3)) == 3


def test_cold_events_are_flagged(tracer, frame):
    renamed = frame.with_columns(pl.col("question").replace(frame["question"][0], "brand new"))
    predictions = tracer.predict(renamed)
    assert predictions["cold"].equals(predictions["question"] == "brand new", check_names=False)
    assert tracer.evaluate(renamed)["breakdown"]["question"]["cold"]["events"] > 0


def test_training_events_are_not_scored_even_under_other_names(tracer, split, frame):
    renamed = split[0].to_frame().with_columns(pl.col("learner").str.reverse())
    with pytest.raises(kt.InputError, match="trained on all"):
        tracer.evaluate(renamed)
    mixed = tracer.evaluate(pl.concat([renamed, frame]))
    assert mixed["events"] == len(frame) - 30
    assert mixed["auc"] == pytest.approx(tracer.evaluate(frame)["auc"], abs=1e-5)


def test_mastery_at_a_time_knows_nothing_later(tracer, frame):
    cut = frame["time"].median()
    earlier = tracer.mastery(frame.filter(pl.col("time") <= cut), at=cut)
    assert tracer.mastery(frame, at=cut).equals(earlier)
    assert earlier["attempts"].sum() < tracer.mastery(frame)["attempts"].sum()


def test_a_model_that_relies_on_times_asks_for_them(tracer, frame):
    with pytest.raises(kt.InputError, match="needs times"):
        tracer.predict(frame.drop("time"))


def test_seeds_differ_and_leave_the_callers_random_numbers_alone(split):
    torch.manual_seed(5)
    expected = torch.rand(1)
    torch.manual_seed(5)
    first, second = (kt.fit(split[0], "dkt", epochs=1, seed=seed) for seed in (1, 2))
    assert torch.rand(1) == expected
    assert not np.allclose(p_of(first, split[1]), p_of(second, split[1]))


def test_training_stops_early_and_keeps_the_best_weights(split):
    settings = {"patience": 2, "learning_rate": 0.03, "average_epochs": 0}
    tracer = kt.fit(split[0], "dkt", epochs=60, **settings)
    losses = [epoch["log_loss"] for epoch in tracer.provenance.training["epochs"]]
    best = int(np.argmin(losses))
    assert 0 < best < len(losses) - 1 <= best + 2
    stopped_there = kt.fit(split[0], "dkt", epochs=best, **settings)
    assert np.array_equal(p_of(tracer, split[1]), p_of(stopped_there, split[1]))


def test_ctrl_c_keeps_the_best_model_so_far(split):
    def interrupt(epoch):
        if epoch.number == 2:
            raise KeyboardInterrupt

    interrupted = kt.fit(split[0], "dkt", progress=True, on_epoch=interrupt)
    assert np.array_equal(p_of(interrupted, split[1]), p_of(kt.fit(split[0], "dkt", epochs=2), split[1]))


def test_ctrl_c_keeps_the_first_model_if_no_epoch_has_beaten_it(split):
    def interrupt(epoch):
        raise KeyboardInterrupt

    hopeless = {"learning_rate": 0.9, "epoch_decay": 0, "average_epochs": 0}
    interrupted = kt.fit(split[0], "histkt", progress=True, on_epoch=interrupt, **hopeless)
    before, after = (epoch["log_loss"] for epoch in interrupted.provenance.training["epochs"])
    assert before < after
    finished = kt.fit(split[0], "histkt", epochs=1, **hopeless)
    assert np.array_equal(p_of(interrupted, split[1]), p_of(finished, split[1]))


@pytest.mark.parametrize("model", ["dkt", "histkt"])
def test_training_goes_on_from_a_model_with_new_questions_and_concepts(model):
    log = kt.simulate(learners=200, events=60, questions=60, concepts=6, seed=4).log
    training, test = log.split(0.25)
    first_concepts = (training.concept_sets[training.concept_set] < 3).all(axis=1)
    earlier = kt.fit(training.keep_events(first_concepts), model, epochs=3)
    before = p_of(earlier, test)
    later = kt.fit(training.keep_events(~first_concepts), start_from=earlier, epochs=3)
    assert earlier.predict(test)["cold"].mean() > 0.4
    assert not later.predict(test)["cold"].any()
    assert later.evaluate(test)["log_loss"] < earlier.evaluate(test)["log_loss"]
    assert np.array_equal(p_of(earlier, test), before)
    with pytest.raises(kt.InputError, match="trained on already"):
        kt.fit(training.keep_events(first_concepts), start_from=later)
    with pytest.raises(kt.InputError, match="width"):
        kt.fit(training, start_from=earlier, width=16)


def test_extras_known_before_inform_their_own_event_and_those_known_after_do_not():
    log = kt.simulate(learners=150, events=40, coin_toss=True).log
    telling = {"tell": pl.Series(log.correct.astype(float))}
    aucs = []
    for extended in (replace(log, before=telling), replace(log, after=telling)):
        training, test = extended.split(0.3)
        aucs.append(kt.fit(training, epochs=3).evaluate(test)["auc"])
    assert aucs[0] > 0.95
    assert aucs[1] == pytest.approx(0.5, abs=0.045)


def test_a_single_quiz_is_a_bundle_though_its_clock_looks_constant(tracer, frame):
    quiz = frame.head(4).with_columns(time=frame["time"][0])
    right, wrong = (p_of(tracer, quiz.with_columns(correct=answer)) for answer in (1, 0))
    assert right == pytest.approx(wrong, abs=1e-6)


def test_a_question_without_answer_or_time_sees_the_last_answer(tracer, frame):
    asked = frame.slice(5, 1).with_columns(correct=None, time=None)
    right, wrong = (
        p_of(
            tracer,
            pl.concat([frame.head(5).with_columns(correct=pl.lit(answer)), asked], how="vertical_relaxed"),
        )
        for answer in (1, 0)
    )
    last_answer_only = frame.head(5).with_columns(correct=pl.Series([1, 1, 1, 1, 0]))
    assert (
        wrong[-1] < p_of(tracer, pl.concat([last_answer_only, asked], how="vertical_relaxed"))[-1] < right[-1]
    )


def test_a_planned_question_does_not_move_mastery(tracer, frame):
    planned = frame.head(1).with_columns(correct=None, time=frame["time"].max() + timedelta(days=90))
    assert tracer.mastery(pl.concat([frame, planned], how="vertical_relaxed")).equals(tracer.mastery(frame))


def test_training_events_are_recognised_in_another_time_zone(tracer, split):
    shifted = pl.concat(part.to_frame() for part in split).with_columns(pl.col("time") + timedelta(hours=1))
    assert tracer.evaluate(shifted)["trained_events"] > 0.95 * (len(split[0]) - 90)


def test_a_learner_with_most_of_the_answers_is_never_kept_for_validation():
    log = kt.simulate(learners=6, events=300, length_spread=0).log
    log = log.keep_events((log.learner_of_event() == 0) | (log.history_lengths() < 10))
    assert all(kt.fit(log, "elo", seed=seed).provenance.training["events"] == 340 for seed in range(12))


def test_going_on_with_new_kinds_of_input_is_refused(split):
    earlier = kt.fit(split[0].to_frame().drop("concepts"), "dkt", epochs=1)
    with pytest.raises(kt.InputError, match="concepts"):
        kt.fit(split[1], start_from=earlier)


class TestLive:
    def test_a_pandas_export_gives_the_same_live_and_in_batch(self, split, tmp_path):
        """Ids that became floats, blank cells, true and false, and a spreadsheet's day numbers."""
        table = (
            split[0]
            .to_frame()
            .select(
                "learner",
                "correct",
                question=pl.when(pl.int_range(pl.len()) % 7 > 0).then(
                    pl.col("question").str.slice(1).cast(float)
                ),
                concept=pl.col("concepts").list.first(),
                time=pl.col("time").dt.epoch("s") / 86400 + 25569,
                graded=pl.int_range(pl.len()) % 3 == 0,
            )
            .to_pandas()
        )
        table.to_csv(tmp_path / "log.csv", index=False, float_format="%.12g")
        tracer = kt.fit(kt.read_log(tmp_path / "log.csv", before="graded", time_unit="days"), epochs=1)
        events, ada, live = table.head(15), tracer.start(), []
        for row in events.itertuples():
            item = {"time": row.time, "bundle": "", "extras": {"graded": row.graded}}
            live.append(ada.predict(row.question, row.concept, **item))
            ada.observe(row.question, row.concept, correct=row.correct, **item)
        assert live == pytest.approx(p_of(tracer, events), abs=1e-5)

    def test_answers_move_predictions_and_a_fork_goes_its_own_way(self, tracer):
        ada = tracer.start()
        ada.observe(question="q1", correct=True)
        strong, weak, start = ada.fork(), ada.fork(), ada.predict("q9")
        for number in range(2, 8):
            strong.observe(f"q{number}", correct=True)
            weak.observe(f"q{number}", correct=False)
        assert weak.predict("q9") < start < strong.predict("q9")
        assert ada.predict("q9") == pytest.approx(start, abs=1e-5)

    def test_a_bundle_that_comes_back_matches_batch(self, tracer, frame):
        events = frame.head(9).with_columns(bundle=pl.Series(list("abbacbddd")))
        events = events.with_columns(pl.col("time").gather([0, 1, 2, 3, 3, 5, 6, 7, 8]))
        ada, live = tracer.start(), []
        for event in events.drop("learner").iter_rows(named=True):
            live.append(ada.predict(event["question"], time=event["time"], bundle=event["bundle"]))
            ada.observe(**event)
        assert live == pytest.approx(p_of(tracer, events), abs=1e-5)

    def test_a_refused_answer_changes_nothing(self, tracer, frame):
        ada, now = tracer.start(), frame["time"][0]
        ada.observe("q1", correct=True, time=now)
        before = ada.mastery(now)
        for mistake, cause in [
            ({"question": "q2", "correct": "yes"}, "True or False"),
            ({"correct": True}, "Name a question"),
            ({"question": "q2", "correct": True, "time": now - timedelta(days=1)}, "in order"),
            ({"question": "q2", "correct": True, "extras": {"hints": 1}}, "hints"),
        ]:
            with pytest.raises(kt.InputError, match=cause):
                ada.observe(**mistake)
        assert ada.mastery(now).equals(before)

    def test_a_cold_concept_gets_mastery(self, tracer):
        ada = tracer.start()
        ada.observe("new question", "knitting", correct=True)
        assert ada.mastery().filter(concept="knitting")["attempts"].to_list() == [1]

    def test_recommendations_go_to_the_weak_concept_and_follow_the_target(self, tracer, frame):
        single = frame.filter(pl.col("concepts").list.len() == 1).explode("concepts").unique("question")
        ada, weak = tracer.start(), single["concepts"].mode().min()
        for question, concept in single.sort("question").select("question", "concepts").rows():
            ada.observe(question, correct=concept != weak)
        picks = ada.recommend(k=3, target=0.4)
        assert len(set(picks["question"])) == 3
        assert weak in picks["concepts"][0]
        assert weak in picks["reason"][0]
        assert picks["p"][0] == pytest.approx(ada.predict(picks["question"][0]), abs=1e-4)
        assert not set(picks["question"]) & set(single.filter(pl.col("concepts") != weak)["question"])
        assert ada.recommend(target=0.95)["p"].mean() > ada.recommend(target=0.2)["p"].mean()
