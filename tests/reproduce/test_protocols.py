from dataclasses import replace

import numpy as np
import pytest
import torch

import knowtrace as kt
from knowtrace.api.forecast import hidden_events
from knowtrace.data.encoding import Examples
from knowtrace.data.vocabulary import Vocabulary
from knowtrace.evaluation.metrics import auc
from knowtrace.layers.outputs import SingleOutput
from knowtrace.models.registry import all_models
from knowtrace.models.running import logits
from knowtrace.reproduce.all_in_one import ForecastTest, WindowTest, late_fusions
from knowtrace.reproduce.conversion import Converted, has_one_output
from knowtrace.reproduce.preprocessing import by_concept, chunked, filtered, with_combined_concepts
from knowtrace.reproduce.tasks import Ahead, FromTheMiddle, LastFive

ONE_OUTPUT = [name for name, kind in all_models().items() if has_one_output(kind)]


def examples_of(log):
    return Examples.of(log, Vocabulary.fit(log), log.answered)


@pytest.fixture(scope="module")
def eight(log_of):
    return log_of(learner=["a"] * 8, question=[*"12345678"], concept=[*"xyxyzxyz"], correct=[1, 0] * 4)


@pytest.mark.parametrize(
    ("task", "questions", "seen", "concepts"),
    [
        (Ahead(), [2, 3, 4, 5, 6, 7, 8], [1, 2, 3, 4, 5, 6, 7], [2, 1, 2, 3, 1, 2, 3]),
        (Ahead(5), [6, 7, 8], [1, 2, 3], [1, 2, 3]),
        (LastFive("questions and answers"), [4, 5, 6, 7, 8], [3, 4, 5, 6, 7], [2, 3, 1, 2, 3]),
        (LastFive("questions"), [4, 5, 6, 7, 8], [3] * 5, [2, 3, 1, 2, 3]),
        (LastFive("nothing"), [0] * 5, [3] * 5, [0] * 5),
        (FromTheMiddle(), [0] * 4, [4] * 4, [3, 1, 2, 3]),
    ],
    ids=repr,
)
def test_a_task_on_a_worked_case(eight, task, questions, seen, concepts):
    posed = task(examples_of(eight))
    items = posed.queries.items.take(np.arange(len(seen)))
    assert posed.queries.seen.tolist() == seen
    assert items.question_key.tolist() == questions
    assert items.concept_keys[:, 0].tolist() == concepts
    assert posed.answers.tolist() == eight.correct[-len(seen) :].tolist()
    assert posed.histories.items.question.tolist() == [*range(1, 9)]


def test_a_task_keeps_bundles_blind(eight):
    quiz = replace(eight, bundle=np.array([-1, -1, -1, -1, -1, 7, 7, 7]))
    assert Ahead(2)(examples_of(quiz)).queries.seen.tolist() == [1, 2, 3, 4, 5, 5]


def test_preprocessing_filters_and_combines(log_of):
    log = log_of(
        learner=[*"aaaaaabb"],
        question=[*"12314545"],
        concepts=[["x"], ["x", "y"], ["x"], ["y"], [], ["x + y"], ["z"], ["z"]],
        correct=[1, 0, 1, 0, 1, 1, 0, 1],
    )
    frame = with_combined_concepts(filtered(log, 5)).to_frame()
    assert frame["question"].to_list() == [*"12315"]
    assert frame["concepts"].to_list() == [["x + y"], ["x + y"], ["x"], ["x + y"], ["x ++ y"]]


def test_a_questions_rows_do_not_see_each_other(log_of):
    concepts = [["x", "y"], ["z"], ["x", "y", "z"]]
    rows, event = by_concept(
        log_of(learner=[*"aaa"], question=[*"123"], concepts=concepts, correct=[1, 0, 1])
    )
    assert event.tolist() == [0, 0, 1, 2, 2, 2]
    assert rows.visible_lengths().tolist() == [0, 0, 2, 3, 3, 3]
    assert rows.to_frame()["concepts"].explode().to_list() == [*"xyzxyz"]


def test_chunks_keep_their_fold_and_lose_a_short_tail(log_of):
    learner = ["a"] * 402 + ["b"] * 203
    log = log_of(learner=learner, question=range(605), correct=[1] * 605, fold=[3] * 402 + [1] * 203)
    assert chunked(log).lengths.tolist() == [200, 200, 200, 3]
    assert chunked(log).fold.tolist() == [3, 3, 1, 1]


def test_late_fusions():
    scores = late_fusions(
        np.array([0.3, 0.9, 0.2, 0.8, 0.1, 0.3, 0.6, 0.8]), np.array([0, 2, 2, 3, 3, 3, 7, 7])
    )
    assert scores["late mean"] == pytest.approx([0.3, 0.55, 0.4, 0.7])
    assert scores["late vote"] == pytest.approx([0.3, 0.9, 0.2, 0.7])
    assert scores["late all"] == pytest.approx([0.3, 0.2, 0.2, 0.7])


@pytest.mark.parametrize("name", ONE_OUTPUT)
def test_a_converted_model_lacks_the_last_answer_and_the_next_question(name, eight, flipped):
    torch.manual_seed(0)
    kind, vocabulary = all_models()[name], Vocabulary.fit(eight)
    model = Converted(kind(kind.config_type(run_length=3), vocabulary.sizes))
    assert not any(isinstance(layer, SingleOutput) for layer in model.modules())
    for weight in model.parameters():
        torch.nn.init.normal_(weight, std=0.3)

    def scores(log):
        examples = Examples.of(log, vocabulary, log.answered)
        return logits(model, examples.histories, examples.queries)

    def moved(log):
        return np.flatnonzero(np.abs(scores(log) - scores(eight)) > 1e-6).tolist()

    question, concept_set = eight.question.copy(), eight.concept_set.copy()
    question[7], concept_set[7] = question[0], concept_set[0]
    assert moved(flipped(eight, [3]))[0] == 5
    assert moved(replace(eight, question=question)) == []
    assert moved(replace(eight, concept_set=concept_set)) == [7]


@pytest.fixture(scope="module")
def long_case():
    log = kt.simulate(learners=6, events=230, questions=20, concepts=4, length_spread=0).log
    log = replace(log, time=None)
    one = log.keep_learners(np.arange(6) == 0)
    return {name: kt.fit(log.last(30), name, epochs=1) for name in ("irt", "dkvmn", "simplekt")}, one


@pytest.mark.parametrize(("stride", "starts"), [(1, [0, 1, 21, 30]), (20, [0, 20, 40, 40])])
def test_a_window_holds_at_most_199_earlier_rows(long_case, stride, starts):
    tracers, log = long_case
    p = WindowTest("question", stride)(tracers["irt"], log)["none"]
    for target, start in zip([199, 200, 220, 229], starts, strict=True):
        window = log.keep_events((np.arange(len(log)) >= start) & (np.arange(len(log)) <= target))
        assert p[target - 1] == pytest.approx(tracers["irt"].predict(window)["p"][-1], abs=1e-6)


def test_early_fusion_through_a_linear_head_is_the_mean_logit(long_case):
    tracers, log = long_case
    log = log.last(40)
    rows, event = by_concept(log)
    p = tracers["dkvmn"].predict(rows)["p"].to_numpy()
    mean = np.bincount(event, np.log(p / (1 - p))) / np.bincount(event)
    scores = WindowTest("concept", 20)(tracers["dkvmn"], log)
    np.testing.assert_allclose(scores["early"], 1 / (1 + np.exp(-mean[1:])), atol=1e-6)
    assert (scores["early"] != scores["late mean"]).any()


def test_no_fusion_sees_its_own_answer(long_case, flipped):
    tracers, log = long_case
    event = int(np.flatnonzero(np.bincount(by_concept(log)[1]) > 1)[-2])
    a, b = (
        WindowTest("concept", 20)(tracers["simplekt"], each).drop("learner", "correct").to_numpy()
        for each in (log, flipped(log, [event]))
    )
    assert np.array_equal(a[:event], b[:event])
    assert (a[event] != b[event]).all()


@pytest.mark.parametrize("accumulative", [False, True])
def test_a_forecast_starts_from_the_last_199_observed_rows(long_case, accumulative, flipped):
    tracers, log = long_case

    def p(level, events):
        scores = ForecastTest(level, 90, accumulative)(tracers["irt"], flipped(log, events))
        return scores.drop("learner", "correct").to_numpy()

    assert len(p("concept", [])) == 23
    assert np.array_equal(p("concept", []), p("concept", hidden_events(log, 0.9)))
    assert np.array_equal(p("question", []), p("question", [*range(8)]))
    assert not np.array_equal(p("question", []), p("question", [8]))


@pytest.mark.parametrize(
    ("paper", "experiment", "models", "values"),
    [
        ("dkt2", "one-step", "simplekt", None),
        ("dkt2", "multi-step", "dkvmn", [2]),
        ("dkt2", "input-settings", "dkvmn", None),
        ("dkt2", "multi-concept", "dkt", None),
        ("xes3g5m", "one-step", "dkt,simplekt", None),
        ("xes3g5m", "multi-step", "dkt", [30]),
    ],
)
def test_coin_tosses_stay_at_chance(paper, experiment, models, values, tmp_path, undrawn):
    from knowtrace.reproduce import reproduce

    log = kt.simulate(
        learners=400, events=12, questions=10, concepts=4, multi_concept=0.9, coin_toss=True
    ).log
    small = {"width": 16, "learning_rate": 0.02}
    options = {"models": models, "values": values, "folds": 1, "epochs": 2, "settings": small}
    table = reproduce(paper, experiment, log, out=tmp_path, **options).table
    assert ((table["auc"] - 0.5).abs() * table["events"].sqrt()).max() < 2.1  # 3.6 standard errors


def test_the_coin_tosses_would_show_rows_that_see_each_other():
    log = kt.simulate(
        learners=400, events=12, questions=10, concepts=4, multi_concept=0.9, coin_toss=True
    ).log
    train, test = replace(by_concept(log)[0], bundle=None, time=None).split()
    p = kt.fit(train, "dkt", epochs=2, width=16, learning_rate=0.02).predict(test)["p"]
    assert auc(test.correct, p) > 0.65
