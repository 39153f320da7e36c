"""The commands, on simulated logs."""

import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

import knowtrace as kt
from knowtrace.data.writing import write_table

QUICK = ("--model", "dkt", "--epochs", 2)


@pytest.fixture(scope="module")
def frame():
    events = kt.simulate(learners=50, events=40, questions=30, concepts=5).log.to_frame()
    return events.with_columns(fold=pl.col("learner").rank("dense") % 5)


@pytest.fixture(scope="module")
def answers(frame, tmp_path_factory):
    path = tmp_path_factory.mktemp("log") / "answers.csv"
    write_table(frame, path)
    return path


@pytest.fixture(scope="module")
def model(answers, tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    kt.fit(kt.read_log(answers).split_fold(0)[0], epochs=2).save(folder)
    return folder


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


@pytest.mark.parametrize("arguments", [["--help"], ["train", "--help"], ["inspect", "LOG"]])
def test_help_and_inspect_do_not_import_pytorch(arguments, answers):
    arguments = [str(answers) if word == "LOG" else word for word in arguments]
    run = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "knowtrace", *arguments],
        capture_output=True,
        text=True,
        check=True,
    )
    imported = {line.split("|")[-1].strip() for line in run.stderr.splitlines()}
    assert "typer" in imported
    assert "torch" not in imported


def test_demo_writes_a_model_that_has_learned(command):
    result = command("demo", "--json").json
    assert result["test"]["auc"] > 0.72
    mastery = pl.read_csv("knowtrace-demo/mastery.csv")
    assert mastery.columns == ["learner", "concept", "mastery", "attempts"]
    assert kt.load("knowtrace-demo/model").name == result["model"]


def test_demo_leaves_a_users_own_files(command, tmp_path):
    (tmp_path / "mastery.csv").write_text("mine")
    assert "overwritten" in command("demo", "--out", ".", status=2).err
    assert (tmp_path / "mastery.csv").read_text() == "mine"


def test_inspect(command, answers, frame):
    summary = command("inspect", answers, "--json").json
    assert (summary["events"], summary["learners"], summary["concepts"]) == (len(frame), 50, 5)
    assert summary["correct_rate"] == pytest.approx(frame["correct"].mean())
    assert f"{len(frame):,}" in command("inspect", answers).out


def test_models(command):
    listed = {model["name"]: model for model in command("models", "--json").json}
    assert {"dkt", "dkt2", "histkt"} <= set(listed)
    assert all(
        model["family"] and model["paper"] and isinstance(model["needs"], list) for model in listed.values()
    )
    assert "dkt2" in command("models").out


def test_a_test_fold_is_what_evaluate_scores_on_the_whole_log(command, answers, frame):
    trained = command("train", answers, "--out", "m", *QUICK, "--test-fold", 0, "--last", 30, "--json").json
    held = frame.filter(fold=0).group_by("learner").len()["len"].clip(upper_bound=30)
    assert trained["test"]["events"] == (held - 1).sum()
    evaluated = command("evaluate", "m", answers, "--last", 30, "--json").json
    assert evaluated["events"] == trained["test"]["events"]
    assert evaluated["auc"] == pytest.approx(trained["test"]["auc"], abs=1e-5)
    assert evaluated["trained_events"] > 0
    assert "first try" in command("evaluate", "m", answers).out


def test_holding_out_the_future(command, answers, frame):
    cut = frame["time"].quantile(0.7, "lower")
    trained = command("train", answers, "--out", "m", *QUICK, "--test-since", cut.isoformat(), "--json").json
    later = frame.filter(pl.col("time") >= cut, pl.int_range(pl.len()).over("learner") > 0)
    assert trained["test"]["events"] == len(later)
    assert command("evaluate", "m", answers, "--json").json["events"] == len(later)
    assert command("evaluate", "m", answers, "--since", cut.isoformat(), "--json").json["events"] == len(
        later
    )


def test_predict_writes_what_python_gives(command, model, answers):
    command("predict", model, answers, "--out", "p.csv")
    written = pl.read_csv("p.csv")
    assert written.columns == ["learner", "question", "concepts", "correct", "p", "cold"]
    assert written["p"].to_list() == pytest.approx(kt.load(model).predict(answers)["p"].to_list())


def test_mastery_options(command, model, answers, frame):
    command("mastery", model, answers, "--out", "practised.csv")
    command("mastery", model, answers, "--out", "all.parquet", "--all")
    command("mastery", model, answers, "--out", "one.csv", "--learner", frame["learner"][0])
    practised = pl.read_csv("practised.csv")
    counts = (
        frame.explode("concepts").group_by("learner", concept="concepts").len().sort("learner", "concept")
    )
    assert practised.select("learner", "concept", "attempts").rows() == counts.rows()
    assert len(pl.read_parquet("all.parquet")) == 50 * 5
    expected = practised.filter(learner=frame["learner"][0])["mastery"].to_list()
    assert pl.read_csv("one.csv")["mastery"].to_list() == pytest.approx(expected, abs=1e-5)


def test_settings_come_from_a_file_and_from_flags(command, answers, tmp_path):
    (tmp_path / "settings.toml").write_text('model = "dkt"\nwidth = 16\ndropout = 0.5\nepochs = 9\n')
    command(
        "train", answers, "--out", "m", "--config", "settings.toml", "--set", "dropout=0.1", "--epochs", 1
    )
    tracer = kt.load("m")
    assert (tracer.name, *map(tracer.settings.get, ("width", "dropout", "epochs"))) == ("dkt", 16, 0.1, 1)


def test_a_model_remembers_how_its_log_was_read(command, frame):
    write_table(frame.rename({"learner": "who", "correct": "verdict 1"}), "odd.csv")
    command(
        "train", "odd.csv", "--out", "m", *QUICK, "--learner-column", "who", "--correct-column", "verdict 1"
    )
    command("predict", "m", "odd.csv", "--out", "p.csv")
    assert pl.read_csv("p.csv")["correct"].to_list() == frame["correct"].to_list()


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda frame: frame.drop("learner"), "--learner-column"),
        (lambda frame: frame.drop("correct"), "--correct-column"),
        (lambda frame: frame.with_columns(correct=pl.lit("maybe")), "maybe"),
        (lambda frame: frame.clear(), "no "),
        (lambda frame: frame.with_columns(learner=pl.lit("ada"), fold=0), "two learners"),
        (lambda frame: frame.with_columns(correct=1), "Every answer is right"),
        (lambda frame: frame.with_columns(correct=0), "Every answer is wrong"),
    ],
)
def test_a_bad_log_is_explained_and_the_saved_model_stays(command, model, frame, spoil, cause):
    write_table(spoil(frame), "bad.csv")
    before = contents(model)
    assert cause in command("train", "bad.csv", "--out", model, status=2).err
    assert contents(model) == before


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("train missing.csv --out m", "missing.csv"),
        ("train LOG --out m --model dkt3", "dkt2"),
        ("train LOG --out m --set widht=3", "widht"),
        ("train LOG --out m --set device=cpu", "no setting 'device'"),
        ("train LOG --out m --set dropout=2", "dropout=2"),
        ("train LOG --out m --set dropout", "KEY=VALUE"),
        ("train LOG --out m --model dkt2 --set heads=3", "heads"),
        ("train LOG --out m --config missing.toml", "missing.toml"),
        ("train LOG --out m --test-fold 7", "0, 1, 2, 3, 4"),
        ("train LOG --out m --test 1.5", "between 0 and 1"),
        ("train LOG --out m --test 0.2 --test-fold 0", "not both"),
        ("train LOG --out m --test-since 2999-01-01", "2999"),
        ("train LOG --out m --device abacus", "abacus"),
        ("train LOG --out m --epochs 0", "--epochs"),
        ("train LOG --out m --model dkt --set learning_rate=1e30", "learning_rate"),
        ("train LOG --out LOG", "is a file"),
        ("predict nowhere LOG --out p.csv", "nowhere"),
        ("predict MODEL LOG --out p.docx", ".csv"),
        ("predict MODEL LOG --out LOG", "overwritten"),
        ("evaluate MODEL LOG --since 2999-01-01", "Nothing to score"),
        ("evaluate MODEL LOG --since teatime", "teatime"),
        ("mastery MODEL LOG --out m.csv --learner nobody", "nobody"),
        ("mastery MODEL LOG --out m.csv --at 1990-01-01", "1990"),
    ],
)
def test_a_mistake_exits_2_names_its_cause_and_writes_nothing(
    command, model, answers, tmp_path, arguments, cause
):
    words = [{"LOG": answers, "MODEL": model}.get(word, word) for word in arguments.split()]
    result = command(*words, status=2)
    assert cause in result.err
    assert not result.out
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("log", ["logs", "logs/*.csv", "logs/**/*.csv"])
@pytest.mark.parametrize("out", ["logs/a.csv", "logs/new.csv"])
def test_output_never_lands_among_the_inputs(command, model, frame, log, out):
    write_table(frame, "logs/a.csv")
    before = contents("logs")
    assert "overwritten" in command("predict", model, log, "--out", out, status=2).err
    assert contents("logs") == before


def test_what_reading_assumed_is_said(command, model, frame):
    write_table(frame.explode("concepts"), "by-concept.csv")
    assert "one row per concept" in command("predict", model, "by-concept.csv", "--out", "p.csv").err


def test_the_main_job_on_real_data(command, shared_data):
    log = shared_data / "assist2017.csv.gz"
    arguments = ("--model", "dkt2", "--last", 100, "--test-fold", 0, "--epochs", 2, "--json")
    assert 0.66 < command("train", log, "--out", "m", *arguments).json["test"]["auc"] < 0.78
    assert command("mastery", "m", log, "--last", 100, "--out", "m.csv", "--json").json["rows"] > 1705
