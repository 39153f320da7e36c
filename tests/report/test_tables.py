import json

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from sklearn.metrics import roc_auc_score

import knowtrace as kt
from knowtrace.data.content.tree import read_tree, roll_up
from knowtrace.report import influence, payload


def answers(rows):
    return pl.DataFrame(rows, ["learner", "question", "concept", "correct"], orient="row")


def same_mastery(report, expected):
    assert_frame_equal(
        report.mastery().select(expected.columns),
        expected,
        check_row_order=False,
        check_dtypes=False,
        abs_tol=1e-5,
    )


@pytest.mark.parametrize("dropped", [None, "concepts", "question", "time"])
def test_mastery_is_the_models_also_for_cold_and_unanswered_rows(log, dropped):
    frame = log.to_frame().drop(dropped or [])
    model = kt.fit(frame, "elo")
    other = (
        kt.simulate(learners=9, events=20, questions=40, concepts=7, seed=2)
        .log.to_frame()
        .drop(dropped or [])
    )
    other = other.with_columns(pl.when(pl.int_range(pl.len()) % 7 > 0).then("correct"))
    report = kt.Report(model, other)
    same_mastery(report, model.mastery(other))
    assert "</html>" in report.html()


def test_parts_change_nothing(model, monkeypatch):
    log = kt.simulate(learners=30, events=40, questions=24, concepts=4, seed=3, stuck=2).log

    def tables():
        made = kt.Report(model, log, learners=["learner-020", "learner-003"])
        lists = made.mastery(), made.stuck(), made.questions(), made.learning_curves(), made.accuracy()
        return *lists, made.tracing.course, made.tracing.suggestions

    whole = tables()
    monkeypatch.setattr("knowtrace.data.log.PART_EVENTS", 250)
    for cut, expected in zip(tables(), whole, strict=True):
        assert len(expected)
        assert_frame_equal(cut, expected, abs_tol=1e-5)


def test_a_single_quiz_and_a_log_of_unknown_bare_questions_make_pages(model, monkeypatch):
    monkeypatch.setattr(influence, "REPLAYED_ANSWERS", 1000)
    quiz = kt.simulate(learners=30, events=10, bundle_size=10, length_spread=0).log.to_frame()
    for frame in (quiz, quiz.drop("concepts").with_columns(question="new " + pl.col("question"))):
        assert "</html>" in kt.Report(model, frame).html()


def test_history_is_mastery_as_it_stood_after_each_answer(model, log, report):
    name = log.learner_names[3]
    history = report.learner(name).history()
    assert len(history) == log.to_frame().filter(learner=name)["concepts"].list.len().sum()
    for row in history.gather_every(7).iter_rows(named=True):
        then = model.mastery(log, learner=name, at=row["time"]).filter(concept=row["concept"])
        assert (row["mastery"], row["attempt"]) == pytest.approx(then.select("mastery", "attempts").row(0))


def test_nothing_fades_within_one_quiz():
    quizzes = kt.simulate(
        learners=60, events=20, questions=10, concepts=5, bundle_size=10, length_spread=0
    ).log
    model = kt.fit(quizzes.to_frame().drop("concepts"), "elo")
    for name in quizzes.learner_names[:5]:
        report = kt.Report(model, quizzes.to_frame().filter(learner=name).head(10))
        history = report.learner(name).history().join(report.mastery(), on="concept", suffix="_now")
        assert history["mastery"].to_list() == pytest.approx(history["mastery_now"].to_list())
        assert report.learner(name).fading().is_empty()


def test_what_fades_is_what_a_long_break_wears_down(model, log):
    frame, name = log.to_frame(), log.learner_names[0]
    late = frame.tail(1).with_columns(pl.col("time") + pl.duration(days=400))
    own = frame.filter(learner=name).with_columns(correct=pl.lit(1, pl.Int8))
    report = kt.Report(model, pl.concat([own, late]))
    fading = report.learner(name).fading()
    was = report.learner(name).history().group_by("concept").agg(was=pl.col("mastery").last())
    expected = was.join(report.mastery().filter(learner=name), on="concept")
    expected = expected.filter(pl.col("was") - pl.col("mastery") >= 0.05)
    assert len(fading) > 0
    assert_frame_equal(fading, expected.select(fading.columns), check_row_order=False)


def test_practice_is_what_a_live_learner_is_recommended(model, log, report):
    name, live = log.learner_names[5], model.start()
    for row in log.to_frame().filter(learner=name).iter_rows(named=True):
        live.observe(row["question"], row["concepts"], correct=row["correct"], time=row["time"])
    expected = live.recommend(3, time=float(log.time.max()))
    assert_frame_equal(report.learner(name).practice(), expected, abs_tol=1e-5)


@pytest.mark.parametrize(("name", "bundle_size"), [("histkt", 1), ("dkt", 3), ("bkt", 3)])
def test_an_effect_is_the_change_from_leaving_the_answer_out(name, bundle_size):
    log = kt.simulate(
        learners=20, events=12, questions=10, concepts=3, length_spread=0, bundle_size=bundle_size
    ).log
    model, learner = kt.fit(log, name, epochs=1), log.learner_names[2]
    report = kt.Report(model, log)
    own = log.keep_learners(np.arange(20) == 2)
    explained = report.learner(learner).explain(11)
    assert sorted(explained["answer"]) == list(range(1, 11 if bundle_size == 1 else 10))
    assert explained["moved"].abs().is_sorted(descending=True)
    p = model.predict(own)["p"][10]
    for answer, moved in explained.select("answer", "moved").rows():
        assert moved == pytest.approx(
            p - model.predict(own.keep_events(np.arange(12) != answer - 1))["p"][9], abs=1e-5
        )
    on_page = payload.moves(report.tracing, exact=False).filter(event=24 + 10)
    assert on_page["moved"].abs().to_list() == pytest.approx(
        explained["moved"].abs().head(5).to_list(), abs=1e-5
    )
    assert report.learner(learner).explain(1).is_empty()


def test_estimated_effects_find_the_largest_measured_one(report):
    answers, p = report.answers, report.tracing.p
    estimate = influence.Estimate.fit(answers, p)
    measured = influence.exact(answers, p, np.arange(len(p))).unique(
        "event", keep="first", maintain_order=True
    )
    late = measured.filter(answers.queries.seen[measured["event"]] >= 25).gather_every(3)
    found = [
        earlier in influence.largest(estimate.moves(answers, p, event))["earlier"]
        for event, earlier in late.select("event", "earlier").rows()
    ]
    assert np.mean(found) > 0.7  # by luck it would be under 0.2
    assert 0.5 < estimate.explained < 1


@pytest.mark.parametrize("seed", range(3))
def test_planted_faults_come_top_of_their_lists(model, seed):
    simulation = kt.simulate(seed=seed, wrong_keys=2, stuck=3)
    report = kt.Report(model, simulation.log)
    assert set(report.questions().filter("suspect")["question"].head(2)) == set(simulation.wrong_keys)
    top = report.stuck().unique("learner", keep="first", maintain_order=True).head(3)
    assert_frame_equal(top.select("learner", "concept"), simulation.stuck, check_row_order=False)


def test_a_sound_class_raises_few_alarms(model):
    report = kt.Report(model, kt.simulate(seed=4).log)
    assert report.questions()["suspect"].sum() <= 2
    assert len(report.links()) <= 1  # of 66 pairs


def test_stuck_takes_many_tries_and_no_gain(model):
    runs = {"stuck": [0, 1, 0, 0, 0, 0, 0, 0, 1, 0], "brief": [0] * 5, "learning": [0] * 6 + [1] * 4}
    runs |= {f"fine {number}": [1] * 10 for number in range(5)}
    rows = [(name, f"q{i}", "area", right) for name, run in runs.items() for i, right in enumerate(run)]
    stuck = kt.Report(kt.fit(answers(rows), "pfa"), answers(rows)).stuck()
    assert stuck.drop("excess").rows() == [("stuck", "area", 10, 0.2, 0.2)]


def test_a_small_gain_over_many_tries_is_still_stuck():
    runs = {"guessing": [0] * 40 + [0, 0, 0, 0, 0, 0, 0, 1] * 5, "rising": [0] * 40 + [0, 0, 1] * 13 + [0]}
    runs |= {f"fine {number}": [1] * 80 for number in range(5)}
    rows = [(name, f"q{i}", "area", right) for name, run in runs.items() for i, right in enumerate(run)]
    assert kt.Report(kt.fit(answers(rows), "pfa"), answers(rows)).stuck()["learner"].to_list() == ["guessing"]


def test_reteaching_goes_by_proven_weakness():
    rows = [
        (f"l{n}", f"{c}{i}", c, right)
        for n in range(30)
        for c, right in (("hard", 0), ("easy", 1))
        for i in (1, 2)
    ]
    frame = answers([*rows, ("l0", "r1", "rare", 0), ("l0", "r2", "rare", 0)])
    reteach = kt.Report(kt.fit(frame, "pfa"), frame).reteach()
    assert reteach["concept"].to_list() == ["hard", "rare", "easy"]
    assert reteach.select("learners", "weak", "right").row(0) == (30, 30, 0)


def test_a_question_that_everyone_fails_is_suspect():
    rng = np.random.default_rng(0)
    frame = answers(
        [(f"l{n}", f"q{i}", "c", int(i > 0 and rng.random() < n / 90)) for n in range(90) for i in range(8)]
    )
    assert kt.Report(kt.fit(frame, "pfa"), frame).questions().filter("suspect")["question"].to_list() == [
        "q0"
    ]


def test_difficulty_and_curves_count_first_tries(log, report):
    first = log.to_frame().filter(log.first_tries())
    expected = first.group_by("question").agg(learners=pl.len(), difficulty=1 - pl.col("correct").mean())
    assert_frame_equal(report.questions().select(expected.columns), expected, check_row_order=False)
    opening = first.filter(pl.col("concepts").list.contains("addition")).unique("learner", keep="first")
    curve = report.learning_curves().filter(concept="addition", attempt=1)
    assert curve.select("learners", "right").row(0) == pytest.approx(
        (len(opening), opening["correct"].mean())
    )


def test_a_planted_prerequisite_is_the_one_link():
    rng = np.random.default_rng(0)
    skill = rng.normal(size=(200, 1)) + rng.normal(size=(200, 8))
    skill[:, 5] = skill[:, 2]
    right = rng.logistic(size=(200, 8, 8)) < skill[..., None]
    frame = answers(
        [(f"l{n}", f"q{c}-{i}", f"c{c}", int(right[n, c, i])) for n, c, i in np.ndindex(right.shape)]
    )
    assert kt.Report(kt.fit(frame, "elo"), frame).links().select("concept", "helps").rows() == [("c2", "c5")]


def test_scores_are_evaluates_and_say_who_was_in_training(model, log, report):
    scores, evaluated = report.scores(), model.evaluate(log)
    assert (scores["held_out"], scores["trained_learners"], scores["learners"]) == (True, 32, 8)
    assert scores["model"] == pytest.approx({name: evaluated[name] for name in scores["model"]})
    early = report.accuracy().filter(part="1-9")
    assert early["auc"].item() == pytest.approx(evaluated["breakdown"]["history"]["1-9"]["auc"])
    curve = report.roc().filter(predictor="model")
    area = np.trapezoid(curve["true_positive"], curve["false_positive"])
    assert area == pytest.approx(evaluated["auc"], abs=0.005)
    assert report.calibration()["answers"].sum() == evaluated["events"]

    training, test = log.split(test=0.2)
    assert "trained on these learners" in kt.Report(model, training).html(["model"])
    assert "None of these learners was in training" in kt.Report(model, test).html(["model"])


def test_the_baseline_does_not_see_the_answer_that_it_predicts(model):
    log = kt.simulate(learners=200, events=30, questions=3000, coin_toss=True).log
    quality = kt.Report(model, log).quality
    assert roc_auc_score(quality.correct, quality.chances["question average"]) == pytest.approx(0.5, abs=0.03)


def test_mastery_rolls_up_a_tree():
    mastery = pl.DataFrame(
        {"learner": "ada", "concept": [*"abcx"], "mastery": [0.2, 0.4, 0.9, 1], "attempts": 2}
    )
    rolled = roll_up(mastery, {"a": "ab", "b": "ab", "ab": "all", "all:c": "all", "unused": "all"})
    assert dict(rolled.select("concept", "mastery").rows()) == pytest.approx(
        {"a": 0.2, "b": 0.4, "ab": 0.3, "all:c": 0.9, "all": 0.5}
    )
    assert rolled.filter(concept="all").select("parent", "attempts", "concepts").row(0) == (None, 6, 3)
    with pytest.raises(kt.InputError, match="loop"):
        roll_up(mastery, {"a": "b", "b": "a"})


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("tree.csv", "Parent;Concept\nall;007\nall;分数\n;all\n"),
        ("tree.json", json.dumps({"all": ["007", "分数"]})),
        ("tree.json", json.dumps({"007": "all", "分数": "all", "all": None})),
    ],
)
def test_a_tree_reads_from_a_table_or_json(tmp_path, name, text):
    (tmp_path / name).write_text(text, encoding="utf-8")
    assert read_tree(tmp_path / name) == {"007": "all", "分数": "all"}


def test_the_xes3g5m_tree_takes_its_questions_concept_names(shared_data):
    tree = read_tree(shared_data / "xes3g5m-questions" / "dependency_mapping.json")
    mastery = pl.DataFrame({"learner": "ada", "concept": "一笔画判断", "mastery": 0.25, "attempts": 3})
    assert roll_up(mastery, tree).filter(concept="拓展思维")["mastery"].item() == 0.25
