"""Two real processes under torchrun, on loopback."""

import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import knowtrace as kt
from knowtrace.data.writing import write_table
from knowtrace.errors import InputError

TRAIN = ("train", "answers.csv", "--model", "dkt", "--test", "0.3", "--epochs", "5", "--json", "--out")


def torchrun(*words, restarts=0):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = f"--nproc-per-node=2 --master-addr=127.0.0.1 --master-port={port} --max-restarts={restarts}"
    return subprocess.Popen(
        [sys.executable, "-m", "torch.distributed.run", *options.split(), *words],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env=os.environ | ({"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else {}),
    )


def finished(process):
    out, err = process.communicate(timeout=300)
    assert process.returncode == 0, err
    return out, err


@pytest.fixture
def answers(command):
    write_table(kt.simulate(learners=500, events=40, questions=60).log.to_frame(), "answers.csv")


@pytest.mark.skipif(sys.platform != "linux", reason="finds the workers in /proc")
@pytest.mark.usefixtures("answers")
def test_two_processes_match_one_and_resume_after_one_is_killed(command):
    alone = command(*TRAIN, "alone").json
    together = json.loads(finished(torchrun("-m", "knowtrace", *TRAIN, "together"))[0])
    assert together["test"]["auc"] == pytest.approx(alone["test"]["auc"], abs=0.003)
    assert together["epochs"][-1]["log_loss"] < together["epochs"][0]["log_loss"]
    assert together["epochs"] != alone["epochs"]

    process = torchrun("-m", "knowtrace", *TRAIN, "resumed", restarts=1)
    next(line for line in process.stderr if line.startswith("Epoch 2"))
    workers = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
    os.kill(int(workers[-1]), signal.SIGKILL)
    assert "Resuming after epoch" in finished(process)[1]
    assert {file.name: file.read_bytes() for file in Path("resumed").iterdir()} == {
        file.name: file.read_bytes() for file in Path("together").iterdir()
    }


SCRIPT = """
import json, os, pathlib
import numpy as np
import knowtrace as kt
from knowtrace.data import log as logs
from knowtrace.models.registry import all_models
from knowtrace.reproduce.protocols import DKT2Protocol
from knowtrace.training.trainer import Trainer

rank, log = os.environ["RANK"], kt.simulate(learners=31, events=20, questions=20).log
logs.PART_EVENTS, take, read = 150, logs.Log.take_learners, set()
logs.Log.take_learners = lambda log, learners: read.update(learners.tolist()) or take(log, learners)
results, idled = {}, []
for name in all_models():
    results[name] = kt.fit(log, name, epochs=1, distributed=True).chances(log)[0].tolist()
for name, own, rate in ("diverging", log, 1e30), ("other", log.last(9 + int(rank)), 1e-3):
    try:
        kt.fit(own, "dkt2", distributed=True, learning_rate=rate)
    except kt.InputError as error:
        results[name] = str(error)
own_learners = len(read)
try:
    kt.fit(log if rank == "0" else "absent.csv", distributed=True)
except kt.InputError as error:
    results["absent"] = str(error)

# One learner trains, so a process has none.
protocol = DKT2Protocol(0, 20, "native")
pair = kt.fit(log.take_learners(np.arange(2)), "dkt", epochs=1, recipe=protocol, distributed=True)
results["pair"] = pair.chances(log)[0].tolist()

# Only the last run of each history holds a new answer.
logs.PART_EVENTS = 10**6
earlier = kt.fit(log.keep_events(~log.among_last(1)), epochs=1, run_length=4, distributed=True)
idle, Trainer.idle = Trainer.idle, lambda trainer: idled.append(trainer.steps) or idle(trainer)
results["further"] = kt.fit(log, start_from=earlier, epochs=1, distributed=True).chances(log)[0].tolist()
pathlib.Path(rank).write_text(json.dumps([results, own_learners, idled]))
"""


def test_every_process_gets_the_same_model_or_mistake_and_a_follower_reads_only_its_own(command):
    Path("script.py").write_text(SCRIPT)
    finished(torchrun("script.py"))
    (lead, _, idled), (follower, read, also_idled) = (json.loads(Path(rank).read_text()) for rank in "01")
    assert lead == follower
    assert "Lower the rate" in lead.pop("diverging")
    assert "different logs" in lead.pop("other")
    assert lead.pop("absent").startswith("In process 1: absent.csv")
    assert not set(idled) & set(also_idled)  # no step without a gradient
    assert all(np.ptp(p) > 0 for p in lead.values())
    assert read == 14  # half of the 28 who train


def test_distributed_training_without_torchrun_is_refused():
    with pytest.raises(InputError, match="torchrun"):
        kt.fit(kt.simulate(learners=5, events=5).log, distributed=True)
