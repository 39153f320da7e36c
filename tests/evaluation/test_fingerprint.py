import tracemalloc
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from safetensors.numpy import load, save

from knowtrace.data.log import NONE, spans
from knowtrace.data.reading import read_log
from knowtrace.data.simulator import simulate
from knowtrace.evaluation.fingerprint import Fingerprint
from knowtrace.evaluation.fingerprint.index import Index
from knowtrace.evaluation.fingerprint.packing import unpack


def untimed(log):
    return replace(log, time=None, clock_has_seconds=False)


def without_questions(log):
    return replace(untimed(log), question=np.full(len(log), NONE))


def quiz(learners, seed=0):
    """Simulated answers to the same five questions, in the same order."""
    log = untimed(simulate(learners, 5, 5, 1, seed, length_spread=0).log)
    return replace(log, question=np.tile(np.arange(5), learners))


def of_learners(log, part):
    return np.repeat(log.learner_names.is_in(part.learner_names.implode()).to_numpy(), log.lengths)


def early(log):
    return log.history_lengths() < np.repeat(log.lengths * 0.7, log.lengths)


@pytest.fixture(params=[lambda log: log, untimed, without_questions], ids=["timed", "untimed", "concepts"])
def log(request):
    return request.param(simulate(80, 90).log)


def test_training_learners_are_told_from_new_ones(log):
    train, test = log.split()
    fingerprint = Fingerprint.of(train)
    assert fingerprint.trained_events(train).all()
    assert not fingerprint.trained_events(test).any()
    assert np.array_equal(fingerprint.trained_events(log), of_learners(log, train))


def test_names_of_learners_and_order_of_tables_do_not_matter(log):
    events = spans(log.offsets[-2::-1], log.lengths[::-1])
    last_question, last_concept = len(log.question_names) - 1, len(log.concept_names) - 1
    rewritten = replace(
        log,
        learner_names=pl.Series([f"pupil {i}" for i in range(log.learner_count)]),
        offsets=len(log) - log.offsets[::-1],
        question_names=log.question_names.reverse(),
        question=np.where(log.question == NONE, NONE, last_question - log.question)[events],
        concept_names=log.concept_names.reverse(),
        concept_sets=-np.sort(-np.where(log.concept_sets == NONE, NONE, last_concept - log.concept_sets)),
        concept_set=log.concept_set[events],
        correct=log.correct[events],
        time=None if log.time is None else log.time[events],
    )
    train, _ = log.split()
    assert np.array_equal(Fingerprint.of(train).trained_events(rewritten), of_learners(log, train)[events])


def test_events_added_since_training_are_new(log):
    assert np.array_equal(Fingerprint.of(log.keep_events(early(log))).trained_events(log), early(log))


def test_an_earlier_export_is_all_trained(log):
    assert Fingerprint.of(log).trained_events(log.keep_events(early(log))).mean() > 0.95


@pytest.mark.parametrize("count", [6, 20, 32, 50])
def test_either_log_may_be_cut_to_its_last_events(log, count):
    train, test = log.split()
    assert Fingerprint.of(train.last(count)).trained_events(train).all()
    assert Fingerprint.of(train).trained_events(train.last(count)).all()
    assert not Fingerprint.of(train.last(count)).trained_events(test).any()
    assert not Fingerprint.of(train).trained_events(test.last(count)).any()


def test_a_regraded_answer_does_not_hide_a_learner():
    log = untimed(simulate(40, 80, length_spread=0).log)
    regraded = replace(log, correct=np.where(log.history_lengths() == 20, 1 - log.correct, log.correct))
    assert Fingerprint.of(log).trained_events(regraded).all()


def test_times_may_be_missing_or_shifted():
    log = simulate(20, 60).log
    assert Fingerprint.of(log).trained_events(untimed(log)).all()
    assert Fingerprint.of(untimed(log)).trained_events(log).all()
    assert Fingerprint.of(log).trained_events(replace(log, time=log.time + 86_400)).mean() > 0.95


def test_rows_without_an_answer_are_passed_over(log):
    blank = np.random.default_rng(0).random(len(log)) < 0.2
    blanked = replace(log, correct=np.where(blank, NONE, log.correct))
    assert Fingerprint.of(blanked).trained_events(log.keep_events(~blank)).all()
    assert Fingerprint.of(log.keep_events(~blank)).trained_events(blanked)[~blank].all()
    unanswered = replace(log, correct=np.full(len(log), NONE))
    assert not Fingerprint.of(unanswered).trained_events(log).any()
    assert not Fingerprint.of(log).trained_events(unanswered).any()


@pytest.mark.parametrize("learners", [10, 100, 2000])
@pytest.mark.parametrize("share", [0.2, 0.5])
def test_a_fixed_quiz_does_not_swallow_new_learners(learners, share):
    train, test = quiz(learners).split(share)
    fingerprint = Fingerprint.of(train)
    assert not fingerprint.trained_events(test).any()
    assert fingerprint.trained_events(train).all()
    assert fingerprint.trained_events(quiz(learners)).sum() == len(train)


def test_merging_and_saving_keep_both_logs(log):
    train, test = log.split()
    first, second = train.split(0.5)
    merged = Fingerprint.of(first).merged(Fingerprint.of(second))
    loaded = Fingerprint.from_arrays(load(save(merged.arrays())))
    assert np.array_equal(loaded.trained_events(log), ~of_learners(log, test))
    assert loaded.merged(Fingerprint.of(first)).arrays().keys() == merged.arrays().keys()
    assert sum(array.nbytes for array in merged.arrays().values()) < 1.6 * len(train)


def with_twins(log):
    """The first learners come again at the end, so that only the whole log shows them not to be unique."""
    return log.take_learners(np.concatenate([np.arange(log.learner_count), np.arange(10)]))


def same_seconds(log):
    """All learners keep step, so that no second is anyone's own."""
    return replace(log, time=1e9 + log.history_lengths(), clock_has_seconds=True)


def with_silent_learners(log):
    return replace(log, correct=np.where(log.learner_of_event() // 20 == 1, NONE, log.correct))


@pytest.mark.parametrize(
    "change", [with_twins, same_seconds, with_silent_learners, without_questions, lambda _: quiz(400)]
)
def test_parts_change_nothing(change, monkeypatch):
    log = change(simulate(80, 40, length_spread=1).log)
    train, test = (
        log.keep_learners(np.arange(log.learner_count) % 5 > 0),
        log.take_learners(np.arange(0, 80, 5)),
    )

    def results():
        fingerprint = Fingerprint.of(train)
        marks = [fingerprint.trained_events(other) for other in (log, test, log.last(6))]
        assert marks[0].any()
        return [*fingerprint.arrays().values(), *marks]

    whole = results()
    monkeypatch.setattr("knowtrace.data.log.PART_EVENTS", 300)
    for cut, expected in zip(results(), whole, strict=True):
        assert np.array_equal(cut, expected)


def test_memory_is_a_few_bytes_an_event(monkeypatch):
    log = simulate(20, 200).log.take_learners(np.arange(2000) % 20)
    monkeypatch.setattr("knowtrace.data.log.PART_EVENTS", len(log) // 40)
    tracemalloc.start()
    Fingerprint.of(log).trained_events(log)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 15 * len(log)


def test_a_table_saved_column_by_column_still_matches(log):
    train, _ = log.split()
    table = unpack(Fingerprint.of(train).tables[0]).sort("width", "owner")
    older = Fingerprint.from_arrays({f"0.{column.name}": column.to_numpy() for column in table})
    assert np.array_equal(older.trained_events(log), of_learners(log, train))


def test_the_index_agrees_with_sorting():
    rng = np.random.default_rng(0)
    pool = rng.integers(2**64, size=100_000, dtype=np.uint64)
    keys, asked = rng.choice(pool, 70_000), rng.choice(pool, 70_000)
    index = Index(keys)
    at, rows = index.find(asked)
    assert np.array_equal(np.sort(at), np.flatnonzero(np.isin(asked, keys)))
    assert np.array_equal(keys[rows], asked[at])
    _, kind, counts = np.unique(keys, return_inverse=True, return_counts=True)
    assert np.array_equal(index.totals(np.ones(len(keys))), counts[kind])


def test_hashes_never_change():
    """Saved models hold them."""
    log = replace(quiz(1), correct=np.array([1, 0, 0, 1, 1]), time=np.arange(5) + 1e9)
    arrays = Fingerprint.of(log).arrays()
    assert (arrays["0.digest"][-1], arrays["0.moment"][-1]) == (196310037583505854, 631225086)


@pytest.mark.parametrize("name", ["assist2009", "assist2015", "assist2017"])
def test_real_folds(shared_data, name):
    log = read_log(shared_data / f"{name}.csv.gz")
    train, test = log.split_fold(0)
    fingerprint = Fingerprint.of(train)
    assert fingerprint.trained_events(test).mean() < 0.001
    assert Fingerprint.of(train.last(20)).trained_events(test).mean() < 0.005
    assert fingerprint.trained_events(train.split_fold(1)[1]).mean() > 0.999
    marked = fingerprint.trained_events(log)
    # A test learner may stand in for a training learner with the same history, which changes no figure.
    assert (marked.sum(), log.correct[marked].sum()) == (len(train), train.correct.sum())
    assert marked[of_learners(log, train)].mean() > 0.99
