"""Kills and failures at the worst moment, models that carry code, and ids that look like formulas."""

import csv
import hashlib
import json
import pickle
import signal
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

import knowtrace as kt
from knowtrace.data.writing import write_table

needs_fork = pytest.mark.skipif(sys.platform != "linux", reason="forks, and limits the size of files")


@pytest.fixture(scope="module")
def log():
    return kt.simulate(learners=30, events=30, questions=20, concepts=4).log


def contents(folder):
    return {file.name: file.read_bytes() for file in Path(folder).iterdir() if file.is_file()}


KILLED_AT_EACH_STEP = """
import itertools, os, shutil, signal, sys, knowtrace as kt
model = kt.load("later")
for step in itertools.count():
    shutil.copytree("earlier", f"step {step}")
    if not os.fork():
        left = itertools.count(step, -1)
        def watch(event, arguments):
            if event in ("open", "os.rename", "os.remove") and not next(left):
                os.kill(os.getpid(), signal.SIGKILL)
        sys.addaudithook(watch)
        model.save(f"step {step}")
        os._exit(0)
    if not os.WIFSIGNALED(os.wait()[1]):
        break
"""


@needs_fork
def test_a_kill_at_any_step_of_a_save_leaves_one_whole_model(log, tmp_path):
    kt.fit(log, "pfa").save(tmp_path / "earlier")
    kt.fit(log, "elo").save(tmp_path / "later")
    subprocess.run([sys.executable, "-c", KILLED_AT_EACH_STEP], cwd=tmp_path, check=True, timeout=120)
    names = [kt.load(tmp_path / f"step {step}").name for step in range(len(list(tmp_path.glob("step *"))))]
    assert names == ["pfa"] * names.count("pfa") + ["elo"] * names.count("elo")
    assert names.count("pfa") > 3, "it was not killed between the two files"
    assert names.count("elo") > 1, "it was not killed while it cleared up"


KILLED_IN_THE_THIRD_CHECKPOINT = """
import itertools, os, signal, sys
from knowtrace.cli import main
stored = itertools.count(1)
def watch(event, arguments):
    if event == "os.rename" and str(arguments[1]).endswith("state.safetensors") and next(stored) == 3:
        os.kill(os.getpid(), signal.SIGKILL)
sys.addaudithook(watch)
main(sys.argv[1:])
"""


@needs_fork
def test_a_kill_while_a_checkpoint_is_written_resumes_from_the_one_before(command, log):
    write_table(log.to_frame(), "answers.csv")
    train = ("train", "answers.csv", "--model", "dkt", "--epochs", "4", "--set", "patience=9", "--out")
    run = subprocess.run([sys.executable, "-c", KILLED_IN_THE_THIRD_CHECKPOINT, *train, "m"], check=False)
    assert run.returncode == -signal.SIGKILL
    assert "Resuming after epoch 2." in command(*train, "m").err
    command(*train, "whole")
    assert contents("m") == contents("whole")


def test_a_loss_that_turns_nan_leaves_the_earlier_model(command, log):
    write_table(log.to_frame(), "answers.csv")
    kt.fit(log, "pfa").save("m")
    earlier = contents("m")
    rate = ("--model", "dkt2", "--set", "learning_rate=1e30")
    assert "Lower the rate" in command("train", "answers.csv", *rate, "--out", "m", status=2).err
    assert contents("m") == earlier


class Toucher:
    def __reduce__(self):
        return open, ("ran", "w")


@pytest.mark.parametrize("carrier", ["arrays", "name"])
def test_loading_runs_no_code_from_the_folder(command, log, carrier):
    write_table(log.to_frame(), "answers.csv")
    kt.fit(log, "pfa").save("m")
    code = pickle.dumps(Toucher())
    checksum = hashlib.sha256(code).hexdigest()
    Path(f"m/arrays-{checksum[:16]}.safetensors").write_bytes(code)
    Path("m/own.py").write_text("open('ran', 'w').close()")
    change = {"arrays_sha256": checksum} if carrier == "arrays" else {"model": "m/own.py"}
    Path("m/model.json").write_text(json.dumps(json.loads(Path("m/model.json").read_text()) | change))
    assert "model in m" in command("predict", "m", "answers.csv", "--out", "p.csv", status=2).err
    assert not Path("ran").exists()


def test_no_command_writes_a_formula_and_ids_survive(command, log):
    frame = log.to_frame().with_columns(
        learner="=" + pl.col("learner"),
        question="@" + pl.col("question"),
        concepts=pl.col("concepts").list.eval("+" + pl.element()),
    )
    write_table(frame, "answers.parquet")
    command("train", "answers.parquet", "--model", "pfa", "--out", "m")
    for words in (
        "predict m answers.parquet --out predictions.csv",
        "mastery m answers.parquet --out mastery.csv",
        "parameters m --out parameters.csv",
        "report m answers.parquet --out page.html --anonymise --key key.csv",
        "datasets convert answers.parquet --out copy.csv",
    ):
        command(*words.split())
        cells = [cell for row in csv.reader(Path(words.split()[-1]).read_text().splitlines()) for cell in row]
        assert any(cell.startswith(("'=", "'+", "'@")) for cell in cells), words
        assert not any(cell.startswith(("=", "+", "@")) for cell in cells), words
    original, copy = kt.read_log("answers.parquet"), kt.read_log("copy.csv")
    assert copy.to_frame().equals(original.to_frame())
