"""The command, the page as a file, and saved plots."""

import re
from xml.etree import ElementTree

import polars as pl
import pytest

import knowtrace as kt
from knowtrace.data.writing import write_table
from knowtrace.report import document, page, people, plots


@pytest.fixture
def run(command, model, log):
    model.save("model")
    frame = log.to_frame().with_columns(room=pl.col("learner").str.tail(1).cast(pl.Int8) % 2, email="learner")
    write_table(frame, "answers.csv")
    return lambda *words, **keywords: command("report", "model", "answers.csv", *words, **keywords)


def test_anonymise_leaves_no_id_and_changes_no_figure(run, data_of, tmp_path):
    run("--out", "plain.html", "--group", "room")
    run("--out", "hidden.html", "--group", "room", "--anonymise", "--key", "key.csv")
    plain, hidden = ((tmp_path / name).read_text(encoding="utf-8") for name in ("plain.html", "hidden.html"))
    assert re.search(r"learner-\d", plain)
    assert not re.search(r"learner-\d", hidden + str(data_of(hidden)))

    def cells(data, names):
        owners = [names[data["learners"][number]["name"]] for number in data["cells"]["learner"]]
        return sorted(zip(owners, data["cells"]["concept"], data["cells"]["fine"], strict=True))

    key = pl.read_csv("key.csv")
    assert cells(data_of(hidden), dict(key.select("alias", "learner").rows())) == cells(
        data_of(plain), {name: name for name in key["learner"]}
    )
    assert [learner["name"] for learner in data_of(hidden)["learners"]] == key["alias"].to_list()
    assert not key["learner"].is_sorted()
    assert data_of(hidden)["groups"] == ["0", "1"]
    assert data_of(hidden)["accuracy"] == data_of(plain)["accuracy"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--out", "report.csv"], "must end in .html"),
        (["--group", "school"], "--group"),
        (["--group", "email", "--anonymise"], "would undo --anonymise"),
        (["--group", "Learner"], "is the log's learner column"),
        (["--key", "key.csv"], "needs --anonymise"),
        (["--anonymise", "--key", "answers.csv"], "overwritten"),
        (["--views", "class,pupils"], "The views are"),
        (["--learner", "nobody"], "'nobody'"),
        (["--concept-tree", "absent.csv"], "absent.csv"),
        (["--concept-tree", "answers.csv"], "two columns"),
        (["--concept-tree", "list.json"], "each name its parent"),
        (["--concept-tree", "strangers.json"], "none of the log's concepts"),
        (["--concept-tree", "twice.json"], "two parents"),
    ],
)
def test_mistakes_are_named_and_write_nothing(run, tmp_path, words, message):
    trees = {"list": "[1]", "strangers": '{"a": "b"}', "twice": '{"a": ["c"], "b": ["c"]}'}
    for name, text in trees.items():
        (tmp_path / f"{name}.json").write_text(text)
    assert message in run("--out", "report.html", *words, status=2).err
    assert not list(tmp_path.glob("report.*"))


def test_groups_that_look_like_numbers_stay_as_written(model, log, tmp_path):
    classes = ["07", "1E1", "7", "7.1", "7.10"]
    room = pl.col("learner").rle_id().mod(5).replace_strict(range(5), classes)
    write_table(log.to_frame().with_columns(room=room), tmp_path / "answers.csv")
    assert sorted(set(kt.Report(model, tmp_path / "answers.csv", group="room").mastery()["group"])) == classes


@pytest.mark.parametrize(
    ("words", "name", "text"),
    [
        (
            "report model answers.csv --out r.html --anonymise --key",
            "tree.csv",
            "concept,parent\naddition,sums\n",
        ),
        ("datasets convert answers.csv --out", "tree.csv", "concept,parent\naddition,sums\n"),
        ("tune answers.csv --model elo --out", "tree.json", '{"addition": "sums"}'),
    ],
)
def test_no_output_replaces_the_concept_tree(run, command, tmp_path, words, name, text):
    (tree := tmp_path / name).write_text(text)
    assert "overwritten" in command(*words.split(), name, "--concept-tree", name, status=2).err
    assert tree.read_text() == text


@pytest.mark.parametrize("source", ["answers.csv", "converted"])
def test_the_tree_comes_from_concept_tree(run, command, log, data_of, tmp_path, source):
    command("convert", "answers.csv", "--out", "converted")
    write_table(pl.DataFrame({"concept": log.concept_names, "parent": "everything"}), "tree.csv")
    command("report", "model", source, "--concept-tree", "tree.csv", "--views", "content", "--out", "r.html")
    assert "everything" in str(data_of((tmp_path / "r.html").read_text(encoding="utf-8")))


def test_chosen_learners_and_views(run, data_of, tmp_path):
    result = run("--out", "one.html", "--learner", "learner-007", "--views", "learner", "--json").json
    html = (tmp_path / "one.html").read_text(encoding="utf-8")
    assert result["bytes"] == len(html.encode())
    assert set(re.findall(r"learner-\d+", html)) == {"learner-007"}
    assert "measured" in data_of(html)["influence"]


def test_a_large_class_is_summarised_with_the_stuck_kept(model, data_of, monkeypatch):
    simulation = kt.simulate(learners=400, events=60, questions=24, concepts=5, stuck=2)
    monkeypatch.setattr(people, "MOST_LEARNERS", 200)
    report = kt.Report(model, simulation.log)
    html = report.html(["class", "learner"])
    assert len(data_of(html)["learners"]) == 200
    monkeypatch.setattr(document, "MOST_BYTES", len(html.encode()) - 1)
    html = report.html(["class", "learner"])
    data = data_of(html)
    assert "hold 100 of the 400 learners" in html
    assert set(simulation.stuck["learner"]) <= {learner["name"] for learner in data["learners"]}
    assert max(row["learners"] for row in data["reteach"]) > 300


def test_a_log_without_answers_is_refused(model, log):
    with pytest.raises(kt.InputError, match="no answers"):
        page(model, log.to_frame().drop("correct"))


def texts(path):
    return {node.text for node in ElementTree.parse(path).iter()}


def test_every_plot_is_valid_and_saves(report, tmp_path):
    charts = {
        "learner-001": report.plot_mastery(),
        "Discrimination": report.plot_questions(),
        "addition": report.plot_learning_curves(),
        "first try": report.plot_accuracy(),
        "Predicted chance": report.plot_calibration(),
        "question average": report.plot_roc(),
        "now": report.learner("learner-002").plot(["addition"], dates=True),
        "wrong": report.learner("learner-001").plot(),
    }
    for label, chart in charts.items():
        chart.to_dict(validate=True)
        plots.save(chart, tmp_path / "plot.svg")
        assert label in texts(tmp_path / "plot.svg")
    plots.save(chart, tmp_path / "plot.png")
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
    with pytest.raises(kt.InputError, match="svg or"):
        plots.save(chart, tmp_path / "plot.jpg")


def test_plots_take_any_column_name_and_label(tmp_path):
    frame = pl.DataFrame({"a.b [x]": [1.0, float("nan"), 3.0], "it's": ["<b>", "分数", '"q"']})
    plots.save(plots.bars(frame, "a.b [x]", "it's"), tmp_path / "plot.svg")
    assert {"<b>", '"q"', "a.b [x]", "3.0"} <= texts(tmp_path / "plot.svg")


def test_compare_draws_its_result(run, command, tmp_path):
    words = "compare", "answers.csv", "--models", "elo,pfa", "--folds", 1, "--plot"
    assert ".svg or .png" in command(*words, "auc.gif", status=2).err
    assert not (tmp_path / "knowtrace-compare").exists()
    command(*words, "auc.svg")
    assert {"elo", "pfa", "AUC less that of elo"} <= texts(tmp_path / "auc.svg")
