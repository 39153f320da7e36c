import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import knowtrace as kt
from knowtrace.data.datasets.xes3g5m import write_release
from knowtrace.data.log import offsets_of
from knowtrace.data.writing import write_table
from knowtrace.reproduce import EXPERIMENTS, jobs, reproduce
from knowtrace.reproduce.preprocessing import filtered, with_combined_concepts
from knowtrace.reproduce.published import beside, recognise
from knowtrace.training import loop

QUICK = {"folds": 1, "epochs": 1}


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    return tmp_path_factory.mktemp("runs")


@pytest.fixture(scope="module")
def release(log, tmp_path_factory):
    """Simulated answers to made-up questions, with random vectors."""
    rng, folder = np.random.default_rng(0), tmp_path_factory.mktemp("release") / "simulated"
    questions = log.to_frame().unique("question", maintain_order=True).select("question", "concepts")
    routes = pl.col("concepts").list.eval("maths----" + pl.element())
    questions = questions.with_columns(text="What is " + pl.col("question"), routes=routes)
    names = {"text": questions["question"], "concept": ["maths", *log.concept_names]}
    write_release(
        log, questions, folder, {of: {n: rng.normal(size=6) for n in each} for of, each in names.items()}
    )
    return folder


@pytest.mark.parametrize(
    ("paper", "experiment", "models", "values", "rows"),
    [
        ("dkt2", "one-step", "dkt2,akt,sakt,bkt", None, 6),
        ("dkt2", "multi-step", "dkt,deep-irt", [2, 5], 6),
        ("dkt2", "history-length", "dkt", [10, 250], 2),
        ("dkt2", "input-settings", "akt,pfa", None, 6),
        ("dkt2", "multi-concept", "dkt2,simplekt", None, 3),
        ("xes3g5m", "one-step", "qdkt,dkt,akt", None, 8),
        ("xes3g5m", "multi-step", "qdkt,akt", [20, 90], 8),
    ],
)
def test_an_experiment_on_any_log(paper, experiment, models, values, rows, log, out, undrawn):
    result = reproduce(paper, experiment, log, models=models, values=values, out=out, **QUICK)
    assert len(result.table) == result.table["auc"].count() == result.table["rmse"].n_unique() == rows
    assert not any("published" in column for column in result.table.columns)


def test_each_ablation_turns_off_one_part(log, out, undrawn):
    runs = reproduce("dkt2", "ablation", log, out=out, **QUICK).summary["runs"]
    off = {run["variant"]: [name for name, on in run["settings"].items() if on is False] for run in runs}
    assert off == {
        "all parts": [],
        "without Rasch": ["rasch"],
        "without IRT": ["irt"],
        "without IKF": ["fusion"],
        "without sLSTM": ["slstm"],
        "without mLSTM": ["mlstm"],
    }


def test_content_from_a_release(release, out, undrawn):
    result = reproduce("xes3g5m", "auxiliary", release, models="qdkt,simplekt", out=out, **QUICK)
    table = result.table
    assert {"learned-with-route", "learned-without-route"} <= result.plots.keys()
    assert table["model"].to_list() == ["qdkt"] * 3 + ["simplekt"] * 10
    assert table["rmse"].n_unique() == 13
    plain = reproduce("xes3g5m", "one-step", release, models="qdkt", out=out, **QUICK)
    assert plain.summary["runs"][0]["reused"]
    assert plain.table["auc"][0] == table["auc"][0]
    ahead = reproduce("xes3g5m", "multi-step", release, models="qdkt", values=[50], out=out, **QUICK)
    assert ahead.table["fusion"].to_list() == ["none", "none", "early", "early"]


def test_statistics(release, log, out):
    result = reproduce("xes3g5m", "statistics", release, out=out)
    figures = dict(result.table.rows())
    assert (figures["learners"], figures["events"]) == (30, len(log))
    assert figures["correct_rate"] == pytest.approx(log.correct.mean())
    drawn = {file.stem for file in (out / "xes3g5m-statistics").glob("*.svg")}
    assert {"answers-of-a-learner", "levels-of-a-route", "embeddings-text-and-route"} <= drawn


def test_the_picture_shows_the_mastery_of_a_test_learner(log, out):
    name = log.learner_names[3]
    result = reproduce("dkt2", "knowledge-state", log, models="pfa", learner=name, out=out)
    assert "Mastery after each answer" in (out / "dkt2-knowledge-state/knowledge-state-pfa.svg").read_text()
    tracer = kt.load(Path(result.summary["runs"][0]["folder"]) / "model")
    theirs = with_combined_concepts(log).keep_learners(np.arange(30) == 3)
    assert not tracer.provenance.fingerprint.trained_events(theirs).any()
    last = result.table.filter(event=len(theirs)).join(tracer.mastery(theirs), on="concept")
    assert len(last) > 1
    np.testing.assert_allclose(last["mastery"], last["mastery_right"], atol=1e-6)


def test_the_command_writes_its_files_and_reuses_runs(command, log):
    write_table(log.to_frame(), "answers.csv")
    arguments = "reproduce", "dkt2", "one-step", "answers.csv", "--folds", 2, "--epochs", 1, "--out", "r"
    assert "No published figures" in command(*arguments, "--models", "dkt").out
    summary = command(*arguments, "--models", "dkt,elo", "--json").json
    assert [run["reused"] for run in summary["runs"]] == [True, True, False, False]
    assert summary["table"][0]["auc"] == pytest.approx(
        np.mean([run["scores"]["none"]["auc"] for run in summary["runs"][:2]])
    )
    folder = Path("r/dkt2-one-step")
    assert json.loads((folder / "summary.json").read_text()) == summary
    assert pl.read_csv(folder / "table.csv")["model"].to_list() == ["dkt", "elo"]
    assert (folder / "auc.svg").read_text().startswith("<svg")
    assert summary["versions"]["torch"]
    other = command(*arguments, "--models", "dkt", "--set", "width=8", "--paper-settings", "--json").json
    settings = other["runs"][0]["settings"]
    assert not other["runs"][0]["reused"]
    assert (settings["width"], settings["learning_rate"], settings["epochs"]) == (8, 1e-3, 1)


def test_an_interrupted_run_goes_on_from_its_last_epoch(log, tmp_path, monkeypatch, undrawn):
    options = {"models": "dkvmn", "folds": 1, "epochs": 3}
    whole = reproduce("dkt2", "one-step", log, out=tmp_path / "whole", **options).table
    validate, epochs = loop.validate, []

    def interrupting(model, validation, number):
        epochs.append(number)
        if epochs == [0, 1, 2, 3]:
            raise KeyboardInterrupt
        return validate(model, validation, number)

    monkeypatch.setattr(loop, "validate", interrupting)
    with pytest.raises(KeyboardInterrupt):
        reproduce("dkt2", "one-step", log, out=tmp_path / "cut", progress=True, **options)
    assert reproduce("dkt2", "one-step", log, out=tmp_path / "cut", **options).table.equals(whole)
    assert epochs[4:6] == [0, 3]


def test_forecasts_reuse_the_one_step_model_unless_it_is_damaged(log, tmp_path, monkeypatch, undrawn):
    fits, fit = [], jobs.PaperJob.fit
    monkeypatch.setattr(jobs.PaperJob, "fit", lambda *given, **named: fits.append(1) or fit(*given, **named))
    options = {"models": "elo", "out": tmp_path, **QUICK}
    reproduce("xes3g5m", "one-step", log, **options)
    reproduce("xes3g5m", "multi-step", log, values=[50], **options)
    assert len(fits) == 1
    next(tmp_path.glob("runs/*/model/model.json")).write_text("{")
    reproduce("xes3g5m", "multi-step", log, values=[60], **options)
    assert len(fits) == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["dkt3", "one-step"], "no paper"),
        (["dkt2", "auxiliary"], "no experiment"),
        (["dkt2", "one-step", "--values", "5"], "no --values"),
        (["dkt2", "multi-step", "--values", "five"], "whole numbers"),
        (["xes3g5m", "multi-step", "--values", "100"], "from 1 to 99"),
        (["dkt2", "multi-step", "--models", "elo", "--values", "999"], "too short"),
        (["dkt2", "one-step", "--folds", "6"], "5 folds"),
        (["dkt2", "ablation", "--models", "dkt"], "not parts of dkt"),
        (["dkt2", "one-step", "--models", "dkt", "--set", "slots=3"], "fits none"),
        (["dkt2", "knowledge-state", "--learner", "nobody"], "no learner"),
        (["xes3g5m", "one-step", "--learners", "3"], "at least 5 learners"),
        (["xes3g5m", "auxiliary"], "--questions"),
        (["dkt2", "one-step", "--out", "answers.csv"], "answers.csv"),
    ],
)
def test_mistakes_are_named(command, log, arguments, message):
    write_table(log.to_frame(), "answers.csv")
    assert message in command("reproduce", *arguments[:2], "answers.csv", *arguments[2:], status=2).err


def test_the_help_names_every_experiment(command):
    text = "".join(command("reproduce", "--help").out.split())
    assert all(name in text for names in EXPERIMENTS.values() for name in names)


def test_assist2017_is_known_by_its_content(shared_data):
    log = filtered(kt.read_log(shared_data / "assist2017.csv.gz"), 5)
    assert recognise("dkt2", log) == "Assist17"
    assert len(with_combined_concepts(log).concept_names) == 411
    assert recognise("xes3g5m", log) is None
    assert recognise("dkt2", log.last(300)) is None
    assert (
        recognise("dkt2", replace(log, correct=np.random.default_rng(0).integers(2, size=len(log)))) is None
    )


def test_a_log_of_xes3g5ms_size_is_not_taken_for_it(log):
    question = np.arange(18_066 * 307) % 7_652
    alike = replace(
        log,
        offsets=offsets_of(np.full(18_066, 307)),
        question=question,
        concept_sets=np.arange(865)[:, None],
        concept_set=question % 865,
        correct=question % 2,
    )
    assert recognise("xes3g5m", alike) is None


def test_published_figures_go_with_their_model_and_form():
    ours = pl.DataFrame({"model": ["akt", "akt", "dkt2"], "form": ["converted", "full strength", "native"]})
    assert beside(ours, "dkt2-one-step", "Assist17")["published_auc"].to_list() == [0.6789, None, 0.7042]
