"""The classical models' mechanisms: small cases worked from their equations, and planted parameters."""

import json
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from scipy.integrate import quad
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression

import knowtrace as kt
from knowtrace.cli import main
from knowtrace.data.log import NONE
from knowtrace.evaluation.calibration import Calibration
from knowtrace.kernels.regression import Effects, fit_effects
from knowtrace.testing import checks

BASELINES = ("bkt", "irt", "elo", "pfa", "das3h", "best-lr")
HOUR, DAY = 3600, 86_400


@pytest.fixture(scope="module")
def log():
    return kt.simulate(learners=120, events=40, questions=30, concepts=3, seed=0).log


def uncalibrated(log, model, **settings):
    """A fitted model whose predictions are its equations' own, and its tables by name and row."""
    tracer = kt.fit(log, model, **settings)
    tables = {
        name: table.rows_by_key(table.columns[0], named=True, unique=True)
        for name, table in tracer.tables().items()
    }
    plain = replace(tracer.predictor, calibration=Calibration(), mastery_calibration=Calibration())
    return replace(tracer, predictor=plain), tables


def practise(tracer, *answers):
    """A live learner after answers of (question, concepts, correct), a second apart."""
    learner = tracer.start()
    for second, (question, concepts, correct) in enumerate(answers):
        learner.observe(question, concepts, correct=correct, time=second)
    return learner


def log_of(correct, **columns):
    """A log from arrays of [learners, steps]."""
    columns |= {"learner": np.arange(len(correct))[:, None], "correct": correct.astype(int)}
    return kt.read_log(
        pl.DataFrame({name: np.broadcast_to(v, correct.shape).ravel() for name, v in columns.items()})
    )


def test_bkt_follows_bayes_rule_and_takes_two_concepts_as_one_event(log):
    tracer, tables = uncalibrated(log, "bkt", forgetting=True)

    def chance(concept, answers):
        prior, learn, forget, guess, slip = tables["concepts"][concept].values()
        known = prior
        for correct in answers:
            right = known * (1 - slip) + (1 - known) * guess
            known = known * (1 - slip) / right if correct else known * slip / (1 - right)
            known = known * (1 - forget) + (1 - known) * learn
        return known * (1 - slip) + (1 - known) * guess

    both = ["addition", "subtraction"]
    learner = practise(tracer, (None, "addition", 1), (None, both, 0), (None, "addition", 1))
    addition, subtraction = chance("addition", [1, 0, 1]), chance("subtraction", [0])
    assert learner.predict(concepts="addition") == pytest.approx(addition)
    assert learner.predict(concepts=both) == pytest.approx((addition + subtraction) / 2)
    assert learner.predict(concepts="multiplication") == pytest.approx(chance("multiplication", []))


@pytest.mark.parametrize("forgetting", [False, True])
def test_bkt_recovers_planted_parameters(forgetting):
    rng = np.random.default_rng(0)
    planted = np.array([[0.2, 0.25, 0.1 * forgetting, 0.15, 0.1], [0.6, 0.08, 0.03 * forgetting, 0.3, 0.05]])
    prior, learn, forget, guess, slip = planted.T
    known, answers = rng.random((2000, 2)) < prior, []
    for _ in range(15):
        answers.append(rng.random(known.shape) < np.where(known, 1 - slip, guess))
        known = rng.random(known.shape) < np.where(known, 1 - forget, learn)
    planted_log = log_of(np.hstack(answers), concept=np.tile(["a", "b"], 15))
    found = kt.fit(planted_log, "bkt", forgetting=forgetting).tables()["concepts"]
    assert found.drop("concept").to_numpy() == pytest.approx(planted, abs=0.035)
    assert found["forget"].max() > 0 if forgetting else found["forget"].max() == 0


def test_bkt_keeps_a_thin_concept_near_the_others(log):
    frame = log.to_frame().with_columns(
        concepts=pl.when(pl.int_range(pl.len()).is_in([0, 2000, 4000]))
        .then(pl.lit(["rare"]))
        .otherwise("concepts"),
    )
    _, tables = uncalibrated(kt.read_log(frame), "bkt")
    rare = tables["concepts"].pop("rare")
    for name, value in rare.items():
        assert value == pytest.approx(np.mean([row[name] for row in tables["concepts"].values()]), abs=0.2)


def test_irt_recovers_planted_difficulties_and_the_spread_of_ability():
    rng = np.random.default_rng(0)
    ability, difficulty = rng.normal(0, 1.3, (1000, 1)), np.linspace(-2, 2, 30)
    correct = rng.random((1000, 30)) < expit(ability - difficulty)
    _, tables = uncalibrated(log_of(correct, question=np.arange(30)), "irt")
    found = np.array([tables["questions"][str(question)]["difficulty"] for question in range(30)])
    assert found == pytest.approx(difficulty, abs=0.3)
    assert tables["overall"]["ability_spread"]["value"] == pytest.approx(1.3, abs=0.15)


def test_irt_averages_over_the_posterior_of_ability(log):
    tracer, tables = uncalibrated(log, "irt")
    first, second, third = (tables["questions"][name]["difficulty"] for name in ("q1", "q2", "q3"))
    spread = tables["overall"]["ability_spread"]["value"]

    def posterior(ability):
        return np.exp(-((ability / spread) ** 2) / 2) * expit(ability - first) * expit(second - ability)

    expected = quad(lambda a: posterior(a) * expit(a - third), -9, 9)[0] / quad(posterior, -9, 9)[0]
    learner = practise(tracer, ("q1", None, 1), ("q2", None, 0))
    assert learner.predict("q3") == pytest.approx(expected, abs=1e-4)


def test_elo_moves_the_learner_by_shrinking_steps_and_leaves_items_alone(log):
    steps = {"learner_step": 0.4, "learner_shrink": 0.5, "concept_step": 0.6, "concept_shrink": 1}
    tracer, tables = uncalibrated(log, "elo", **steps)
    addition, subtraction = (tables["concepts"][name]["difficulty"] for name in ("addition", "subtraction"))
    first = 1 - expit(-addition)
    second = 0 - expit(0.4 * first + 0.6 * first - addition)
    overall, on_addition = 0.4 * first + 0.4 / 1.5 * second, 0.6 * first + 0.6 / 2 * second
    learner = practise(tracer, (None, "addition", 1), (None, "addition", 0))
    assert learner.predict(concepts="addition") == pytest.approx(expit(overall + on_addition - addition))
    assert learner.predict(concepts="subtraction") == pytest.approx(expit(overall - subtraction))
    assert tracer.start().predict(concepts="addition") == pytest.approx(expit(-addition))


def test_elo_finds_the_hard_questions():
    simulation = kt.simulate(learners=200, events=60, questions=40, concepts=3, seed=0)
    both = kt.fit(simulation.log, "elo").tables()["questions"].join(simulation.questions, on="question")
    assert both.select(pl.corr("difficulty", "difficulty_right")).item() > 0.85


def test_pfa_recovers_planted_weights():
    rng = np.random.default_rng(0)
    planted = np.array([[0.5, 0.3, -0.1], [-0.3, 0.1, 0.15]])  # difficulty, right, wrong
    right, answers = np.zeros((3000, 2)), []
    for step in range(8):
        score = -planted[:, 0] + planted[:, 1] * right + planted[:, 2] * (step - right)
        answers.append(rng.random(right.shape) < expit(score))
        right += answers[-1]
    tracer = kt.fit(log_of(np.hstack(answers), concept=np.tile(["a", "b"], 8)), "pfa", log_counts=False)
    assert tracer.tables()["concepts"].drop("concept").to_numpy() == pytest.approx(planted, abs=0.06)


def test_das3h_counts_answers_in_windows_that_end_at_the_question(log):
    tracer, tables = uncalibrated(log, "das3h")
    now, learner = 100 * DAY, tracer.start()
    for age, correct in (40 * DAY, 1), (8 * DAY, 0), (2 * DAY, 1), (HOUR + 1, 1), (HOUR - 1, 0):
        learner.observe(concepts="addition", correct=correct, time=now - age)
    learner.observe(concepts="subtraction", correct=1, time=now - 5)
    difficulty, *weights = tables["concepts"]["addition"].values()
    for time, right, attempts in (
        (now, [0, 1, 2, 2, 3], [1, 2, 3, 4, 5]),
        (now + 29 * DAY, [0, 0, 0, 1, 3], [0, 0, 0, 2, 5]),
    ):
        expected = np.log1p(right + attempts) @ weights - difficulty
        assert logit(learner.predict(concepts="addition", time=time)) == pytest.approx(expected, abs=1e-5)


def test_das3h_refuses_a_log_without_times(log):
    with pytest.raises(kt.InputError, match="needs times"):
        kt.fit(replace(log, time=None), "das3h")


def test_best_lr_counts_by_concept_by_question_and_in_total(log):
    tracer, tables = uncalibrated(log, "best-lr")
    both = ["addition", "subtraction"]
    learner = practise(
        tracer, ("new", both, 0), ("new", both, 0), ("other", "addition", 1), ("third", "multiplication", 1)
    )
    by_concept = [
        np.log1p(counts) @ [row["right"], row["wrong"]] - row["difficulty"]
        for row, counts in zip(map(tables["concepts"].get, both), ([1, 2], [0, 2]), strict=True)
    ]
    counts = {"question_right": 0, "question_wrong": 2, "total_right": 2, "total_wrong": 2}
    by_event = sum(np.log1p(count) * tables["overall"][name]["value"] for name, count in counts.items())
    assert logit(learner.predict("new", both)) == pytest.approx(np.mean(by_concept) + by_event, abs=1e-5)


def test_the_shared_fit_agrees_with_scikit_learn():
    rng = np.random.default_rng(0)
    group, values = rng.integers(4, size=600), rng.normal(size=(600, 2))
    answers = (rng.random(600) < expit(values[:, 0] * group)).astype(np.int8)
    weights = np.zeros((4, 2))
    fit_effects(answers, [Effects(weights, 0.5, np.arange(600), group, values)])
    design = (np.eye(4)[group][:, :, None] * values[:, None]).reshape(600, -1)
    expected = LogisticRegression(C=0.5**2, fit_intercept=False, tol=1e-8).fit(design, answers).coef_[0]
    assert weights.ravel() == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("model", BASELINES)
@pytest.mark.parametrize("lacking", ["question", "concepts"])
def test_a_log_needs_questions_or_concepts_but_not_both(log, model, lacking):
    training, test = kt.read_log(log.to_frame().drop(lacking)).split(0.3)
    tracer = kt.fit(training, model)
    assert tracer.evaluate(test)["auc"] > 0.55
    assert ("questions" in tracer.tables()) <= (lacking == "concepts")
    checks.check_live(tracer, test)


@pytest.mark.parametrize("model", BASELINES)
def test_some_events_may_lack_a_question_or_concepts(log, model):
    bare = np.vstack([log.concept_sets, np.full_like(log.concept_sets[:1], NONE)])
    patchy = replace(
        log,
        concept_sets=bare,
        concept_set=np.where(log.question < 5, len(bare) - 1, log.concept_set),
        question=np.where(log.question > 25, NONE, log.question),
    )
    training, test = patchy.split(0.3)
    tracer = kt.fit(training, model)
    assert tracer.evaluate(test)["auc"] > 0.55
    checks.check_live(tracer, test)


@pytest.mark.parametrize("model", BASELINES)
def test_coin_tosses_cannot_be_predicted(model):
    training, test = kt.simulate(learners=300, events=60, coin_toss=True).log.split(0.4)
    assert kt.fit(training, model).evaluate(test)["auc"] == pytest.approx(0.5, abs=0.025)


def run(capsys, *arguments):
    with pytest.raises(SystemExit) as stop:
        main([str(argument) for argument in arguments])
    output = capsys.readouterr()
    return stop.value.code, output.out + output.err


def test_parameters_shows_and_writes_tables(log, tmp_path, capsys):
    tracer = kt.fit(log, "best-lr")
    tracer.save(model := tmp_path / "model")
    assert "20 of 30 rows" in run(capsys, "parameters", model)[1]
    listed = json.loads(run(capsys, "parameters", model, "--json")[1])
    assert listed == {name: table.to_dicts() for name, table in tracer.tables().items()}
    assert run(capsys, "parameters", model, "--table", "questions", "--out", tmp_path / "q.csv")[0] == 0
    assert pl.read_csv(tmp_path / "q.csv").equals(tracer.tables()["questions"])
    for mistake in ("--table", "learners"), ("--out", tmp_path / "all.csv"):
        code, message = run(capsys, "parameters", model, *mistake)
        assert code == 2
        assert "concepts, questions, overall" in message
