"""The example, on an exported file, gives what the model gives."""

import csv
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch

import knowtrace as kt
from knowtrace.data.writing import write_table
from knowtrace.export import export_onnx

EXPORTED = (
    "atkt", "deep-irt", "dimkt", "dkt", "dkt-forget", "dkt-plus", "dkt2", "dkvmn", "gkt", "histkt", "iekt",
    "irt", "kqn", "lpkt", "mamba4kt", "qdkt", "qikt",
)  # fmt: skip
ALONE = """
import runpy, sys
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
heavy = {"torch", "knowtrace", "numba", "polars", "onnx"} & set(sys.modules)
assert not heavy, heavy
"""


def same(values):
    return pytest.approx(list(values), abs=1e-4)


def stirred(tracer):
    """A short training leaves some weights near zero, where they would hide a fault in what feeds them."""
    generator = torch.Generator().manual_seed(0)
    with torch.no_grad():
        for weight in tracer.predictor.model.parameters():
            weight += 0.05 * torch.randn(weight.shape, generator=generator)
    return tracer


def check_replay(example, tracer, rows, folder):
    export_onnx(tracer, folder / "step.onnx")
    write_table(rows, folder / "live.csv")
    model, expected = example.Model(folder / "step.onnx"), tracer.predict(folder / "live.csv")
    with (folder / "live.csv").open(newline="") as file:
        assert list(example.replay(model, csv.DictReader(file))) == same(expected["p"])
    assert expected["p"].std() > 1e-3
    assert expected["cold"].any()
    return model


@pytest.mark.parametrize("name", ["histkt", "dkt2"])
def test_whole_real_histories_without_pytorch(name, shared_data, example, command):
    log = kt.read_log(shared_data / "assist2017.csv.gz")
    place = np.arange(log.learner_count)
    live = (place < 2) | (place == log.lengths.argmax())
    kt.fit(log.keep_learners(~live & (place < 60)), name, epochs=1).save("model")
    write_table(log.keep_learners(live).to_frame().drop("fold"), "live.csv")
    command("predict", "model", "live.csv", "--out", "p.parquet")
    result = command("export", "model", "--out", "step.onnx", "--json").json
    assert result["bytes"] == Path("step.onnx").stat().st_size
    run = subprocess.run(
        [sys.executable, "-c", ALONE, example.__file__, "step.onnx", "live.csv"],
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stderr
    expected = pl.read_parquet("p.parquet")["p"]
    assert len(expected) > 3000
    assert expected.std() > 0.03
    assert [float(line) for line in run.stdout.split()] == same(expected)


@pytest.mark.parametrize("name", EXPORTED)
def test_times_extras_bundles_cold_names_and_mastery(name, school, example, tmp_path):
    training, rows = school
    tracer = stirred(kt.fit(training, name, **({} if name == "irt" else {"epochs": 1})))
    model = check_replay(example, tracer, rows, tmp_path)

    ours, theirs = tracer.start(), example.Learner(model)
    for row in (
        rows.filter(pl.col("learner") == rows["learner"][0]).drop_nulls("correct").iter_rows(named=True)
    ):
        time, extras = row["time"].timestamp(), {key: row[key] for key in ("device", "level", "seconds")}
        ours.observe(row["question"], row["concepts"], correct=row["correct"], time=time, extras=extras)
        theirs.observe(example.Item(row["question"], row["concepts"], time, extras), row["correct"])
    later = time + 3.3 * 86400
    mastery = ours.mastery(later)
    assert mastery["concept"].str.starts_with("new").any()
    assert list(theirs.mastery(mastery["concept"], later).values()) == same(mastery["mastery"])
    asked = [example.Item(*row, later) for row in rows.select("question", "concepts").head(12).rows()]
    assert theirs.predict(asked) == same(ours.predict(*item[:2], time=later) for item in asked)


@pytest.mark.parametrize("absent", ["question", "concepts", "time"])
def test_a_model_that_was_trained_without_a_column(absent, school, example, tmp_path):
    training, rows = school
    tracer = stirred(kt.fit(training.to_frame().drop(absent), "histkt", epochs=1))
    check_replay(example, tracer, rows.drop("time") if absent == "time" else rows, tmp_path)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("dkt2", {"variant": "code"}),
        ("atkt", {"context": "sum"}),
        ("dkt-forget", {"exact_gaps": True}),
        ("qikt", {"combination": "mean"}),
        ("histkt", {"lstm": False}),
    ],
)
def test_other_settings(name, settings, school, example, tmp_path):
    training, rows = school
    check_replay(example, stirred(kt.fit(training, name, epochs=1, **settings)), rows, tmp_path)


def test_the_example_takes_an_export_once_it_is_converted(school, example, command):
    school[1].rename({"learner": "who"}).drop("concepts").write_csv("export.csv", separator=";")
    reading = "--learner-column", "who", "--before", "device"
    command("train", "export.csv", *reading, "--model", "irt", "--out", "model")
    command("export", "model", "--out", "step.onnx")
    command("datasets", "convert", "export.csv", *reading, "--out", "plain.csv")
    refused, run = (
        subprocess.run([sys.executable, example.__file__, "step.onnx", log], capture_output=True, text=True)
        for log in ("export.csv", "plain.csv")
    )
    assert refused.returncode
    assert "datasets convert" in refused.stderr
    assert [float(line) for line in run.stdout.split()] == same(kt.load("model").predict("export.csv")["p"])
