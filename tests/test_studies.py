"""`compare` and `tune`, on simulated logs."""

import importlib
import json
import pickle
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

import knowtrace as kt
from knowtrace.models import registry
from knowtrace.models.config import Range
from knowtrace.models.dkt import DKT
from knowtrace.models.elo import Elo
from knowtrace.studies import workers
from knowtrace.studies.isolation import isolated

PLUG_IN = """
from knowtrace.models.pfa import PFA
from knowtrace.models.registry import register

@register("mine")
class Mine(PFA):
    def prepare(self, training):
        {body}
"""
SCRIPT = """
import json, knowtrace, my_model

@my_model.register("local")
class Local(my_model.PFA):
    pass

ballast = b"x" * 2**30
print(json.dumps(knowtrace.compare("answers.csv", "mine,local", folds=1).summary["models"]))
"""


@pytest.fixture(scope="module")
def log():
    return kt.simulate(learners=90, events=30, questions=30, concepts=3, seed=0).log


@pytest.fixture
def fitted(monkeypatch):
    """The runs that were made. They stay in this process, since a fresh one takes seconds to start."""
    jobs = []

    def here(job, log):
        jobs.append(pickle.loads(job))
        return jobs[-1].run(pickle.loads(log))

    monkeypatch.setattr(workers, "isolated", here)
    return jobs


@pytest.fixture
def plug_in(tmp_path, monkeypatch):
    """Writes and imports a user's module with a model named `mine`."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(registry, "_registered", dict(registry.all_models()))

    def write(body):
        (tmp_path / "my_model.py").write_text(PLUG_IN.format(body=body))
        importlib.invalidate_caches()
        sys.modules.pop("my_model", None)
        importlib.import_module("my_model")

    yield write
    sys.modules.pop("my_model", None)


@pytest.fixture
def answers(log, tmp_path):
    frame = log.to_frame().with_columns(pl.col("concepts").list.first())
    frame.write_csv(tmp_path / "answers.csv")
    return tmp_path / "answers.csv"


def test_figures_are_those_of_the_kept_predictions_and_models(log, tmp_path, fitted):
    comparison = kt.compare(log, ["pfa", "irt"], folds=3, out=tmp_path, keep_models=True)
    pfa, irt = comparison.summary["models"].values()
    events = comparison.predictions("irt").with_columns(
        later=pl.int_range(pl.len()).over("learner") > 0,
        first=pl.struct("learner", "question").is_first_distinct(),
    )
    assert len(events) == len(log)
    assert events.select("learner", "fold").n_unique() == log.learner_count
    assert events["fold"].equals(comparison.predictions("pfa")["fold"])

    def auc(*conditions, **values):
        return roc_auc_score(*events.filter("later", *conditions, **values).select("correct", "p"))

    assert irt["all"]["auc"] == pytest.approx(auc())
    assert irt["first_tries"]["auc"] == pytest.approx(auc("first"))
    assert [run["auc"] for run in irt["folds"]] == pytest.approx([auc(fold=fold) for fold in range(3)])
    assert irt["mean_auc"] == pytest.approx(np.mean([auc(fold=fold) for fold in range(3)]))
    for group in "all", "first_tries":
        paired = irt[group]["against_baseline"]["auc"]
        assert paired["difference"] == pytest.approx(irt[group]["auc"] - pfa[group]["auc"])
        assert 0 < paired["interval"][0] < paired["difference"] < paired["interval"][1]
    assert pfa["all"]["against_baseline"] is None
    tested = log.learner_names.is_in(events.filter(fold=2)["learner"].implode()).to_numpy()
    model = comparison.load("irt", 2)
    assert np.array_equal(model.provenance.fingerprint.trained_events(log), np.repeat(~tested, log.lengths))
    assert model.predict(log.keep_learners(tested))["p"].equals(events.filter(fold=2)["p"])


def test_the_logs_own_folds_are_used(log, tmp_path, fitted):
    folded = replace(log, fold=np.arange(log.learner_count) % 3 + 7)
    comparison = kt.compare(folded, "elo", folds=2, out=tmp_path)
    assert comparison.summary["folds"] == [7, 8]
    assert set(comparison.predictions("elo").filter(fold=8)["learner"]) == set(log.learner_names[1::3])
    with pytest.raises(kt.InputError, match="only 3 different"):
        kt.compare(folded, "elo", folds=4, out=tmp_path)


def test_an_interrupted_comparison_resumes_and_takes_more_models(log, tmp_path, fitted, monkeypatch):
    def interrupted_second(job, log, run=workers.isolated):
        if fitted:
            raise KeyboardInterrupt
        return run(job, log)

    with monkeypatch.context() as patch:
        patch.setattr(workers, "isolated", interrupted_second)
        with pytest.raises(KeyboardInterrupt):
            kt.compare(log, "elo", folds=2, out=tmp_path)
    resumed = kt.compare(log, "pfa,elo", folds=2, out=tmp_path)
    assert [job.kind.name for job in fitted] == ["elo", "pfa", "pfa", "elo"]
    afresh = kt.compare(log, "pfa,elo", folds=2, out=tmp_path / "afresh")
    assert resumed.predictions("elo").equals(afresh.predictions("elo"))


def test_stale_or_damaged_runs_are_not_reused(log, tmp_path, fitted):
    def run(source=log, **options):
        return kt.compare(source, "elo", **{"folds": 1, "out": tmp_path} | options).summary["models"]["elo"]

    def reused(source=log, **options):
        return run(source, **options)["folds"][0]["reused"]

    folder = Path(run()["folds"][0]["folder"])
    assert reused(settings={"item_step": str(Elo.config_type().item_step)}, epochs=3, folds=5)
    assert not reused(replace(log, correct=np.r_[1 - log.correct[:1], log.correct[1:]]))
    assert not reused(replace(log, question_names=log.question_names.reverse()))
    assert not reused(replace(log, after={"hints": pl.Series(np.arange(len(log)))}))
    for change in {"settings": {"item_step": 0.1}}, {"seed": 1}, {"last": 9}, {"folds": 2}:
        assert not reused(**change)
    assert not reused(keep_models=True)
    assert reused(keep_models=True)
    (folder / "predictions.parquet").write_bytes(b"PAR1")
    assert not reused()


def test_editing_a_models_code_makes_only_its_own_runs_stale(log, tmp_path, fitted, plug_in):
    for body in "pass", "pass", "super().prepare(training)":
        plug_in(body)
        kt.compare(log, "elo,mine", folds=1, out=tmp_path / "runs")
    assert [job.kind.name for job in fitted] == ["elo", "mine", "mine"]


def test_settings_go_to_the_models_that_they_name(log, tmp_path, fitted):
    settings = {"best_lr.concept_spread": "0.2", "concept_spread": 0.5, "forgetting": "true"}
    models = kt.compare(log, "bkt,pfa,best-lr", folds=1, settings=settings, out=tmp_path).summary["models"]
    assert [each["settings"].get("concept_spread") for each in models.values()] == [None, 0.5, 0.2]
    assert fitted[0].settings["forgetting"] is True


def test_epochs_wins_over_a_plain_setting_as_in_train_but_not_over_one_models(log, tmp_path, fitted):
    settings = {"epochs": 3, "qdkt.epochs": 2, "width": 8}
    kt.compare(log, "dkt,qdkt,elo", folds=1, epochs=1, settings=settings, out=tmp_path)
    assert [job.settings.get("epochs") for job in fitted] == [1, 2, None]


@pytest.mark.parametrize(
    ("models", "options", "message"),
    [
        ("elo,das3h", {}, "das3h model needs times"),
        ("elo,nope", {}, "no model named 'nope'"),
        (",", {}, "at least one model"),
        ("elo,pfa", {"settings": {"width": 3}}, "'width' fits none of elo, pfa"),
        ("elo,pfa", {"settings": {"dkt.width": 3}}, "'dkt.width' fits none"),
        ("elo,pfa", {"settings": {"pfa.weight_spread": -1}}, "pfa: Setting weight_spread"),
        ("elo", {"folds": 91}, "91 folds need as many learners"),
        ("elo", {"last": 1}, "Nothing to score"),
    ],
)
def test_mistakes_are_refused_before_any_training(log, tmp_path, fitted, models, options, message):
    with pytest.raises(kt.InputError, match=message):
        kt.compare(replace(log, time=None), models, out=tmp_path, **options)
    assert not fitted


def test_a_failure_in_another_process_comes_back_with_its_cause():
    with pytest.raises(RuntimeError, match="ValueError: invalid literal"):
        isolated(pickle.dumps(SimpleNamespace(run=int)), pickle.dumps("x"))
    with pytest.raises(kt.InputError, match="status 9"):
        isolated(pickle.dumps(SimpleNamespace(run=sys.exit)), pickle.dumps(9))


def test_a_script_without_a_main_guard_gets_each_runs_own_memory(answers, tmp_path):
    (tmp_path / "my_model.py").write_text(PLUG_IN.format(body="print('chatter')"))
    (tmp_path / "script.py").write_text(SCRIPT)
    done = subprocess.run(
        [sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    imported, local = json.loads(done.stdout).values()
    assert "chatter" in done.stderr
    assert sys.platform == "win32" or 50 < imported["peak_mb"] < 1000
    assert local["peak_mb"] is None
    assert local["mean_auc"] > 0.55


def test_the_compare_command(answers, tmp_path, fitted, command):
    arguments = "compare", answers, "--models", "pfa,best-lr", "--folds", 2, "--out", tmp_path / "runs"
    arguments += "--set", "best-lr.weight_spread=0.1"
    text = command(*arguments).out
    assert "Differences from pfa" in text
    shutil.move(answers, moved := answers.with_name("moved.csv"))
    result = command("compare", moved, *arguments[2:], "--json").json["models"]["best-lr"]
    assert len(fitted) == 4
    assert result["settings"]["weight_spread"] == 0.1
    assert f"{result['mean_auc']:.4f}" in text


def test_tuning_starts_from_the_defaults_and_its_best_score_can_be_had_again(log):
    tuning = kt.tune(log, "elo", trials=8, metric="log_loss", item_shrink=0.3)
    scores = [trial["score"] for trial in tuning.trials]
    assert len(set(scores)) == 8
    assert scores[0] == kt.fit(log, "elo", item_shrink=0.3).provenance.training["validation"]["log_loss"]
    assert min(scores) == kt.fit(log, "elo", **tuning.settings).provenance.training["validation"]["log_loss"]
    assert {trial["settings"]["item_shrink"] for trial in tuning.trials} == {0.3}


def test_test_learners_take_no_part_in_tuning(log):
    folded = replace(log, fold=np.arange(log.learner_count) % 3)
    held = np.repeat(folded.fold == 1, log.lengths)
    flipped = replace(folded, correct=np.where(held, 1 - log.correct, log.correct))

    def scores(source, **options):
        return [trial["score"] for trial in kt.tune(source, "pfa", trials=3, **options).trials]

    assert scores(folded, test_fold=1) == scores(flipped, test_fold=1) != scores(flipped)
    assert scores(log, test=0.3) == scores(log.split(0.3)[0])


def test_poor_trials_are_pruned(log, monkeypatch):
    monkeypatch.setattr(DKT, "search_space", {"learning_rate": Range(1e-6, 1e-2, log=True)})
    tuning = kt.tune(log, "dkt", trials=12, epochs=4, width=8, metric="log_loss")
    assert {trial["state"] for trial in tuning.trials} == {"complete", "pruned"}
    assert tuning.settings["epochs"] == 4


def test_the_search_outlives_trials_that_diverge_and_defaults_outside_its_space(log, monkeypatch):
    monkeypatch.setattr(DKT, "search_space", {"weight_decay": (1e30,)})
    tuning = kt.tune(log, "dkt", trials=3, epochs=1, width=8)
    assert [trial["state"] for trial in tuning.trials] == ["complete", "failed", "failed"]
    assert "diverged" in tuning.trials[1]["error"]
    assert tuning.settings["weight_decay"] == 0


@pytest.mark.parametrize("round_size", [1, 3])
def test_a_timeout_ends_the_search_after_the_defaults(log, round_size):
    tuning = kt.tune(log, "dkt", timeout=0, epochs=2, round_size=round_size)
    assert [trial["state"] for trial in tuning.trials] == ["complete"]


def test_the_order_in_which_a_rounds_trials_finish_changes_nothing(log, monkeypatch):
    def search(**options):
        tuning = kt.tune(log, "dkt", trials=10, epochs=3, width=8, metric="log_loss", **options)
        return [trial | {"seconds": 0} for trial in tuning.trials]

    monkeypatch.setattr(DKT, "search_space", {"learning_rate": Range(1e-6, 1e-2, log=True)})
    forwards, finish = search(round_size=5), workers.Serial.finish
    assert "pruned" in {trial["state"] for trial in forwards}
    monkeypatch.setattr(
        workers.Serial, "finish", lambda self, jobs, log: finish(self, dict(reversed(jobs.items())), log)
    )
    assert search(round_size=5) == forwards


def test_tuning_without_optuna_says_how_to_get_it(log, monkeypatch):
    monkeypatch.setitem(sys.modules, "optuna", None)
    with pytest.raises(kt.InputError, match=r"pip install '.\[tune\]'"):
        kt.tune(log, "elo")


def test_train_takes_the_file_that_tune_writes(answers, tmp_path, command):
    config, arguments = (
        tmp_path / "best.json",
        ("tune", answers, "--model", "elo", "--trials", 4, "--test", 0.2),
    )
    assert "Validation AUC" in command(*arguments).out
    best = command(*arguments, "--out", config, "--json").json["best"]
    training = "train", answers, "--config", config, "--test", 0.2, "--out", tmp_path / "model", "--json"
    trained = command(*training).json
    assert (trained["model"], trained["validation"]["auc"]) == ("elo", best["score"])
    assert "must end in .json" in command(*arguments, "--out", tmp_path / "best.toml", status=2).err
