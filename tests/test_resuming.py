"""Training that is killed, interrupted, diverges or stops early."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import knowtrace as kt
from knowtrace.data.writing import write_table


class KilledError(Exception):
    pass


@pytest.fixture(scope="module")
def log():
    return kt.simulate(learners=60, events=40, questions=30).log


def epochs_run(log, kill_after=None, **options):
    numbers = []

    def note(epoch):
        numbers.append(epoch.number)
        if epoch.number == kill_after:
            raise KilledError

    return kt.fit(log, on_epoch=note, **{"model": "dkt2", "epochs": 4, "patience": 9, **options}), numbers


@pytest.mark.parametrize("kill_after", [1, 4])
@pytest.mark.parametrize("options", [{"model": "histkt"}, {"average_epochs": 0}], ids=str)
def test_a_resumed_run_gives_the_same_model(log, tmp_path, options, kill_after):
    with pytest.raises(KilledError):
        epochs_run(log, kill_after, checkpoints=tmp_path, **options)
    resumed, numbers = epochs_run(log, checkpoints=tmp_path, **options)
    assert numbers == list(range(kill_after + 1, 5))
    whole, _ = epochs_run(log, **options)
    assert resumed.provenance.training == whole.provenance.training
    assert np.array_equal(resumed.chances(log)[0], whole.chances(log)[0])


@pytest.mark.parametrize("change", ["log", "seed", "setting", "flipped bit", "cut short"])
def test_another_runs_or_a_damaged_checkpoint_is_not_used(log, tmp_path, change):
    with pytest.raises(KilledError):
        epochs_run(log, 1, checkpoints=tmp_path, epochs=2)
    (file,) = tmp_path.glob("*/*.safetensors")
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= change == "flipped bit"
    file.write_bytes(content[:-100] if change == "cut short" else content)
    options = {"seed": {"seed": 1}, "setting": {"dropout": 0.2}}.get(change, {})
    other = log.last(30) if change == "log" else log
    assert epochs_run(other, checkpoints=tmp_path, epochs=2, **options)[1] == [1, 2]


TRAIN = ("train", "answers.csv", "--model", "dkt", "--epochs", "25", "--set", "patience=99", "--out")


def training_in_its_second_epoch(log):
    write_table(log.to_frame(), "answers.csv")
    process = subprocess.Popen(
        [sys.executable, "-m", "knowtrace", *TRAIN, "m"],
        stderr=subprocess.PIPE,
        text=True,
        # A shell's background job starts with Ctrl-C ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    next(line for line in process.stderr if line.startswith("Epoch 2"))
    return process


def test_the_command_resumes_after_a_hard_kill_and_the_earlier_model_stays_whole(command, log):
    kt.fit(log, "pfa").save("m")
    with training_in_its_second_epoch(log) as process:
        time.sleep(0.05)
        process.kill()
    assert kt.load("m").name == "pfa"
    assert "Resuming after epoch" in command(*TRAIN, "m").err
    assert "Resuming" not in command(*TRAIN, "whole").err
    assert {file.name: file.read_bytes() for file in Path("m").iterdir()} == {
        file.name: file.read_bytes() for file in Path("whole").iterdir()
    }


def test_ctrl_c_saves_the_best_model_so_far(command, log):
    with training_in_its_second_epoch(log) as process:
        os.kill(process.pid, signal.SIGINT)
        assert "keeping the model of epoch" in process.stderr.read()
    assert process.returncode == 0
    assert 2 <= len(kt.load("m").provenance.training["epochs"]) < 25


def test_a_loss_that_turns_nan_stops_with_advice_and_is_never_saved(command, log):
    write_table(log.to_frame(), "answers.csv")
    rate = ("--model", "dkt2", "--set", "learning_rate=1e30")
    assert "Lower the rate" in command("train", "answers.csv", *rate, "--out", "m", status=2).err
    assert not Path("m").exists()


def test_a_clear_setback_ends_training_without_waiting(log):
    def losses(setback):
        model = kt.fit(log, "dkt", patience=2, learning_rate=0.02, setback=setback)
        return [epoch["log_loss"] for epoch in model.provenance.training["epochs"]]

    patient = losses(0)
    first_rise = int(np.argmax(np.diff(patient) > 0)) + 1
    assert 1 < first_rise < len(patient) - 1
    assert losses(1e-6) == patient[: first_rise + 1]
    assert losses(1) == patient
