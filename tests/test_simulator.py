import numpy as np
import polars as pl
import pytest

from knowtrace.data.simulator import simulate
from knowtrace.data.times import DAY
from knowtrace.errors import InputError
from knowtrace.evaluation.metrics import auc, metrics


def repeats_the_question(log):
    """For each event but the last, whether its learner's next event has the same question."""
    return (np.diff(log.question) == 0) & (np.diff(log.learner_of_event()) == 0)


def test_the_seed_decides_everything():
    first, again, other = (simulate(20, 30, seed=seed) for seed in (1, 1, 2))
    assert first.log.to_frame().equals(again.log.to_frame())
    assert first.mastery.equals(again.mastery)
    assert not first.log.to_frame().equals(other.log.to_frame())


@pytest.mark.parametrize("seed", range(3))
def test_true_chances_are_calibrated_and_realistically_sharp(seed):
    simulation = simulate(seed=seed)
    figures = metrics(simulation.log.correct, simulation.p)
    assert 0.77 < figures["auc"] < 0.83
    assert figures["ece"] < 0.015


@pytest.mark.parametrize("seed", range(25))
def test_any_size_gives_a_consistent_log(seed):
    learners, events, questions, concepts, bundle_size = (
        np.random.default_rng(seed).integers(1, 8, 5).tolist()
    )
    simulation = simulate(learners, events, questions, concepts, seed, bundle_size=bundle_size)
    frame = simulation.log.to_frame()
    assert frame["learner"].n_unique() == learners
    assert frame.select((pl.col("time").diff().over("learner").dt.total_seconds() >= 0).all()).item()
    assert (frame["concepts"].list.n_unique() == frame["concepts"].list.len()).all()
    in_bank = frame.join(simulation.questions, on="question")
    assert in_bank["concepts"].to_list() == in_bank["concepts_right"].to_list()
    assert len(simulation.p) == len(frame) == len(in_bank)
    assert len(simulation.mastery) == learners * min(concepts, questions)
    assert simulation.mastery["mastery"].is_between(0.09, 0.97).all()


def test_histories_vary_in_length_and_have_breaks_of_days():
    log = simulate().log
    assert log.lengths.min() < 70 < 90 < log.lengths.mean() < 110 < 150 < log.lengths.max()
    gaps = np.diff(log.time)[np.diff(log.learner_of_event()) == 0]
    assert 1 <= gaps.min() <= np.median(gaps) < 120
    assert 0.03 < (gaps > DAY).mean() < 0.15
    assert np.array_equal(log.visible_lengths(), log.history_lengths())
    assert set(simulate(9, 17, length_spread=0).log.lengths) == {17}


@pytest.mark.parametrize("retry", [0, 0.4])
def test_only_wrong_answers_are_retried(retry):
    log = simulate(retry=retry).log
    repeated, wrong = repeats_the_question(log), log.correct[:-1] == 0
    assert repeated[wrong].mean() == pytest.approx(retry, abs=0.02)
    assert not repeated[~wrong].any()


@pytest.mark.parametrize("share", [0, 0.3, 1])
def test_share_of_questions_with_several_concepts(share):
    bank = simulate(1, 1, questions=2000, multi_concept=share).questions
    assert (bank["concepts"].list.len() > 1).mean() == pytest.approx(share, abs=0.03)


def test_harder_questions_are_failed_more():
    simulation = simulate()
    rates = simulation.log.to_frame().group_by("question").agg(pl.col("correct").mean())
    both = rates.join(simulation.questions, on="question")
    assert both.select(pl.corr("correct", "difficulty")).item() < -0.8


def test_practice_raises_mastery_and_time_lowers_it():
    idle, forgetful, lasting = (
        simulate(50, **settings).mastery["mastery"].mean()
        for settings in ({"learning": 0}, {}, {"forgetting": 0})
    )
    assert idle + 0.02 < forgetful < lasting - 0.02


def test_mastery_is_the_chance_on_the_concepts_questions():
    simulation = simulate(40, 600, concepts=4, learning=0, retry=0, multi_concept=0)
    events = simulation.log.to_frame().with_columns(concept=pl.col("concepts").list.first(), p=simulation.p)
    seen = events.group_by("learner", "concept").agg(pl.col("p").mean())
    both = seen.join(simulation.mastery, on=["learner", "concept"])
    assert (both["p"] - both["mastery"]).abs().mean() < 0.025


def test_quizzes_share_a_time_and_hide_their_answers():
    log = simulate(30, 40, bundle_size=5).log
    assert np.array_equal(log.visible_lengths(), log.history_lengths() // 5 * 5)
    quizzes = log.to_frame().group_by("bundle").agg(pl.col("time", "learner").n_unique(), pl.len())
    assert quizzes.select("time", "learner", "len").max().row(0) == (1, 1, 5)


def test_coin_tosses_leave_no_trace_in_the_log():
    simulation, skilled = simulate(coin_toss=True), simulate()
    log = simulation.log
    assert set(simulation.p) == set(simulation.mastery["mastery"]) == {0.5}
    assert auc(log.correct, skilled.p) == pytest.approx(0.5, abs=0.015)
    assert auc(log.correct[:-1], repeats_the_question(log)) == pytest.approx(0.5, abs=0.015)


@pytest.mark.parametrize("mistake", [{"learners": 0}, {"retry": 1.5}, {"forgetting": -1}, {"bundle_size": 0}])
def test_impossible_settings_are_named(mistake):
    with pytest.raises(InputError, match=next(iter(mistake))):
        simulate(**mistake)
