"""`compare`, `tune` and `reproduce` on a real Ray cluster of two CPUs, which never leaves 127.0.0.1."""

import json
import os
import pickle
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import pytest

import knowtrace as kt
from knowtrace.data.writing import write_table
from knowtrace.models import PLUGIN_VARIABLE, registry
from knowtrace.models.elo import Elo
from knowtrace.report import plots
from knowtrace.reproduce import reproduce
from knowtrace.studies import cluster as on_ray
from knowtrace.studies import parcels, workers
from knowtrace.studies.runs import Run

pytestmark = pytest.mark.skipif(not find_spec("ray"), reason="needs the ray extra")

TOKEN = secrets.token_hex()  # Ray reads it once in a process
HEAD = """
import sys, ray
context = ray.init(
    "local", num_cpus=2, num_gpus=0, resources={"TPU": 0}, object_store_memory=80 * 2**20,
    include_dashboard=False, log_to_driver=False, _node_ip_address="127.0.0.1", _temp_dir=sys.argv[1],
)
print(context.address_info["gcs_address"], flush=True)
sys.stdin.read()
ray.shutdown(wait_for_processes=True)
"""
PLUG_IN = """
import os, pathlib, time, polars, torch
from knowtrace.errors import InputError
from knowtrace.models.pfa import PFA
from knowtrace.models.registry import register

marks = pathlib.Path({marks!r})

@register("mine")
class Mine(PFA):
    def prepare(self, training):
        print("chatter", flush=True)
        (marks / str(os.getpid())).touch()
        {body}
        super().prepare(training)
"""


@pytest.fixture(scope="module", autouse=True)
def loopback():
    """Gives the address of a port that refuses connections."""
    with socket.socket() as closed, pytest.MonkeyPatch.context() as patch:
        closed.bind(("127.0.0.1", 0))
        patch.delenv("RAY_ADDRESS", raising=False)
        # Otherwise Ray finds its own address with a socket aimed at a public DNS server.
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        patch.setenv("RAY_USAGE_STATS_REPORT_URL", f"http://127.0.0.1:{closed.getsockname()[1]}")
        patch.setenv("RAY_AUTH_MODE", "token")
        patch.setenv("RAY_AUTH_TOKEN", TOKEN)
        from ray._private import ray_constants

        assert not ray_constants.ENABLE_RAY_CLUSTER, "Ray was imported before it could be kept on loopback"
        yield f"127.0.0.1:{closed.getsockname()[1]}"


@pytest.fixture(scope="module")
def address(loopback):
    with tempfile.TemporaryDirectory() as home:  # pytest's folders are too long for a socket's path
        # Without this file, Ray asks cloud metadata addresses where it is, even with usage statistics off.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        with subprocess.Popen(
            [sys.executable, "-c", HEAD, home],
            env=os.environ | {"HOME": home, "USERPROFILE": home, "OMP_NUM_THREADS": "7"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        ) as head:
            address = head.stdout.readline().strip()
            assert address.startswith("127.0.0.1:")
            yield address


@pytest.fixture(scope="module")
def log():
    return kt.simulate(learners=40, events=20, questions=20, concepts=3).log


@pytest.fixture
def answers(log, tmp_path):
    write_table(log.to_frame(), tmp_path / "answers.csv")
    return tmp_path / "answers.csv"


@pytest.fixture
def plug_in(tmp_path, monkeypatch):
    """Writes the model `mine`, which leaves its process id in the folder that this gives."""
    monkeypatch.setattr(registry, "_registered", dict(registry._registered))
    monkeypatch.setenv(PLUGIN_VARIABLE, str(tmp_path / "mine.py"))
    (marks := tmp_path / "marks").mkdir()

    def write(body):
        (tmp_path / "mine.py").write_text(PLUG_IN.format(marks=str(marks), body=body))
        return marks

    return write


def without(value, *keys):
    if isinstance(value, dict):
        return {key: without(each, *keys) for key, each in value.items() if key not in keys}
    return [without(each, *keys) for each in value] if isinstance(value, list) else value


def ends(pid):
    psutil = sys.modules["psutil"]  # Ray brings its own

    with suppress(psutil.NoSuchProcess):
        for _ in range(200):
            if psutil.Process(pid).status() == psutil.STATUS_ZOMBIE:
                return True
            time.sleep(0.1)
        return False
    return True


def test_compare_gives_the_serial_table_and_leaves_its_runs_here(address, log, tmp_path, monkeypatch):
    import ray

    options = {"models": "dkt,elo", "folds": 1, "epochs": 2, "keep_models": True}
    spread = kt.compare(log, out=tmp_path / "ray", ray=address, **options)
    assert not ray.is_initialized()
    monkeypatch.setattr(workers, "importable", lambda kind: False)  # which spares the fresh processes
    serial = kt.compare(log, out=tmp_path / "serial", **options)
    costs = "fit_seconds", "peak_mb", "folder"
    assert without(spread.summary, *costs) == without(serial.summary, *costs)
    assert spread.predictions("dkt").equals(serial.predictions("dkt"))
    assert spread.load("dkt", 0).predict(log).equals(serial.load("dkt", 0).predict(log))
    assert sys.platform == "win32" or all(50 < peak < 1000 for peak in spread.table()["peak_mb"])
    again = kt.compare(log, out=tmp_path / "ray", **options).summary["models"]
    assert [each["folds"][0]["reused"] for each in again.values()] == [True, True]


def test_reproduce_gives_the_serial_table_and_a_connection_is_left_open(address, log, tmp_path, monkeypatch):
    import ray

    monkeypatch.setattr(plots, "save", lambda chart, path: None)
    options = {"models": "qdkt", "folds": 1, "epochs": 1, "values": [50]}
    serial = reproduce("xes3g5m", "multi-step", log, out=tmp_path, **options)
    stored, lost = (Path(run["folder"]) for run in serial.summary["runs"])
    (lost / "run.json").unlink()
    saved = (stored.parent / "model" / "model.json").stat().st_mtime_ns
    with ray.init(address, log_to_driver=False):
        spread = reproduce("xes3g5m", "multi-step", log, out=tmp_path, ray=address, **options)
        assert ray.is_initialized()
    assert spread.table.equals(serial.table)
    assert [run["reused"] for run in spread.summary["runs"]] == [True, False]
    assert json.loads((lost / "run.json").read_text())["scores"] == serial.summary["runs"][1]["scores"]
    assert (stored.parent / "model" / "model.json").stat().st_mtime_ns == saved


def test_tune_gives_the_serial_trials_though_a_worker_dies_and_prints_only_json(
    address, answers, plug_in, capfd, monkeypatch
):
    import ray

    from knowtrace.cli import main

    def tune(*arguments):
        with pytest.raises(SystemExit, match=r"^0$"):
            main(["tune", str(answers), "--model", "mine", "--trials", "2", "--json", *arguments])
        return capfd.readouterr().out

    # The first to get there kills its Ray worker, and must then end of itself.
    marks = plug_in(
        f"if os.getpid() != {os.getpid()} and not os.path.exists(marks / 'killer'):"
        " (marks / 'killer').write_text(str(os.getpid())); os.kill(os.getppid(), 9); time.sleep(600)"
    )
    logs, put = [], ray.put
    monkeypatch.setattr(ray, "put", lambda value: logs.append(value) or put(value))
    spread = json.loads(tune("--ray", address, "--round-size", "1"))
    assert ends(int((marks / "killer").read_text()))
    assert len(logs) == 1
    assert [trial["state"] for trial in spread["trials"]] == ["complete", "complete"]
    assert without(spread, "seconds") == without(json.loads(tune().replace("chatter", "")), "seconds")


def test_a_run_that_dies_is_tried_again_with_only_its_threads_and_its_mistake_exits_2(
    address, answers, plug_in, command
):
    plug_in(
        "len(list(marks.iterdir())) > 1 or os._exit(9); "
        "raise InputError(f'Threads: {torch.get_num_threads()}, {polars.thread_pool_size()}. "
        "Sent: {pathlib.Path(__file__).parent != marks.parent}.')"
    )
    arguments = "compare", answers, "--models", "mine", "--folds", 1, "--ray", address, "--ray-cpus", 1
    assert "Error: mine, fold 0: Threads: 1, 1. Sent: True. Finished" in command(*arguments, status=2).err


def test_a_run_that_keeps_dying_is_reported(address, log, tmp_path, monkeypatch):
    monkeypatch.setattr(on_ray, "THREAD_VARIABLES", ["PYTHONMALLOC"])  # so that Python cannot start
    with pytest.raises(kt.InputError, match=r"elo, fold 0: It was tried 3 times.*status 1"):
        kt.compare(log, "elo", folds=1, out=tmp_path, ray=address)
    with pytest.raises(kt.InputError, match=r"No trial of elo finished.* It was tried 3"):
        kt.tune(log, "elo", trials=1, ray=address)


def test_ctrl_c_keeps_finished_runs_and_stops_the_others(address, log, plug_in, tmp_path):
    out = tmp_path / "runs"
    marks = plug_in(
        f"while not list(pathlib.Path({str(out)!r}).glob('*/run.json')): time.sleep(0.1)\n"
        f"        time.sleep(0.5); os.kill({os.getpid()}, {signal.SIGINT}); time.sleep(600)"
    )
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    try:
        with pytest.raises(KeyboardInterrupt):
            kt.compare(log, "mine,elo", folds=1, out=out, ray=address, ray_cpus=1)
    finally:
        signal.signal(signal.SIGINT, before)
    assert ends(int(next(marks.iterdir()).name))
    assert kt.compare(log, "elo", folds=1, out=out).summary["models"]["elo"]["folds"][0]["reused"]


def test_a_machine_with_other_code_or_without_the_models_package_is_refused(log, tmp_path, monkeypatch):
    monkeypatch.setattr(parcels, "private_folder", lambda: tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    parcel = pickle.loads(
        parcels.packed(Run("", Elo, {}, 0, "cpu", tmp_path / "run", 0, False), pickle.dumps)
    )
    with pytest.raises(kt.InputError, match=r"other code than this one, in knowtrace\.models\.elo"):
        replace(parcel, sources=parcel.sources | {Elo.__module__: "edited"}).run(log)
    with pytest.raises(kt.InputError, match="lacks a package: No module named 'knowtrice'"):
        replace(parcel, job=parcel.job.replace(b"knowtrace.models", b"knowtrice.models")).run(log)


def test_mistakes_in_the_options_are_named(address, loopback, answers, command, monkeypatch):
    def message(*arguments):
        return command("compare", answers, "--models", "elo", *arguments, status=2).err

    assert f"Cannot use the Ray cluster at {loopback}" in message("--ray", loopback)
    for wrong in "local", "", "127.0.0.1", "127.0.0.1:port", f"http://{loopback}":
        assert "--ray takes a running cluster's" in message("--ray", wrong)
    assert "largest machine has 2" in message("--ray", address, "--ray-cpus", 3)
    assert "Ray picks the GPU" in message("--ray", address, "--device", "cuda:1")
    assert "Give its address with --ray" in message("--ray-cpus", 1)
    monkeypatch.setitem(sys.modules, "ray", None)
    assert "pip install '.[ray]'" in message("--ray", address)


def test_runs_take_a_serial_runs_threads_as_far_as_the_machines_allow(monkeypatch):
    monkeypatch.setattr(on_ray.torch, "get_num_threads", lambda: 8)
    machines = [{}, {"CPU": 32.0}, {"CPU": 16.0, "GPU": 4.0}]
    assert on_ray.share_out(machines, "cpu", None) == ("cpu", 8, 6)
    assert on_ray.share_out(machines, "cpu", 1) == ("cpu", 1, 48)
    assert on_ray.share_out(machines, "auto", None) == ("cuda", 4, 4)
    assert on_ray.share_out([{"CPU": 2.0}], "auto", None) == ("cpu", 2, 1)
    with pytest.raises(kt.InputError, match="the Ray cluster has none"):
        on_ray.share_out(machines[:2], "cuda", None)
