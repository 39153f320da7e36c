"""Every model on a device other than the CPU."""

import copy
from dataclasses import replace
from functools import cache

import numpy as np
import polars as pl
import pytest
import torch

import knowtrace as kt
from knowtrace.data.batches import Batcher
from knowtrace.data.content.bank import QuestionBank
from knowtrace.data.devices import on_host
from knowtrace.data.encoding import Examples, dealt_folds, encode
from knowtrace.data.resident import resident
from knowtrace.data.simulator import simulate
from knowtrace.errors import InputError
from knowtrace.kernels import switch
from knowtrace.models.config import GradientConfig
from knowtrace.models.registry import all_models
from knowtrace.models.running import runs
from knowtrace.testing import checks
from knowtrace.testing.suite import awkward_log, with_extras
from knowtrace.training.trainer import Trainer

BY_GRADIENT = [name for name, kind in all_models().items() if issubclass(kind.config_type, GradientConfig)]
# Waits in a step, for sizes that are worked out on the device: attention's probes, and IEKT's cases.
WAITS = {"akt": 3, "cl4kt": 3, "folibikt": 3, "iekt": 2, "saint": 6, "sakt": 4, "simplekt": 4, "sparsekt": 4}
# Models whose forward and backward passes are recorded. The stand-in is slow, and tries two.
RECORDED = ["dkt2", "atkt"]
if torch.cuda.is_available():
    RECORDED += ["deep-irt", "dimkt", "dkt", "dkt-plus", "dkvmn", "gkt", "kqn", "lpkt", "mamba4kt", "qdkt"]
    RECORDED += ["qikt", "skvmn"]
KERNELS = {
    "dkt2": {"slstm"},
    "histkt": {"lstm"},
    "atkt": {"lstm", "running_mean"},
    "dimkt": {"dimkt"},
    "iekt": {"gru"},
    "dkvmn": {"memory"},
    "skvmn": {"memory", "hops"},
    "mamba4kt": {"selective"},
    "lpkt": {"retention"},
}


@cache
def small_log():
    return with_extras(simulate(learners=8, events=12, questions=9, concepts=3, seed=1).log).last(6)


@cache
def trained(name):
    narrow = {"window": 4} if "window" in all_models()[name].config_type.model_fields else {}
    return kt.fit(small_log(), name, epochs=1, device="cpu", run_length=3, **narrow)


def moved(tracer, device):
    model = copy.deepcopy(tracer.predictor.model)
    model.move_to(device)
    return replace(tracer, predictor=replace(tracer.predictor, model=model))


def steps(tracer, epochs=1, batch_events=1000):
    log, model = small_log(), tracer.predictor.model
    examples = Examples.of(log, tracer.predictor.vocabulary, log.answered, dealt_folds(log.learner_names, 0))
    batcher = Batcher(examples.histories, examples.queries, batch_events, model.config.run_length)
    trainer = Trainer(model, 24, 2)
    torch.manual_seed(0)
    for group in batcher.groups() * epochs:
        for batch, state in runs(batcher, group, model.device):
            trainer.step(batch, state, torch.from_numpy(examples.answers[batch.queries]).float())
            yield trainer


def assert_alike(tracer, other, log, tolerance=1e-5):
    assert np.abs(tracer.chances(log)[0] - other.chances(log)[0]).max() < tolerance


def test_the_stand_in_is_strict(stand_in):
    far = torch.ones(3).to(stand_in.device, non_blocking=True)
    with pytest.raises(AssertionError, match="mixes devices"):
        far + torch.ones(3)
    with pytest.raises((RuntimeError, TypeError)):
        far.numpy()
    assert stand_in.waits == 0
    assert float(far[far > 0].sum()) == (far + torch.zeros(3).to(far.device)).cpu().sum() == 3
    assert stand_in.waits == 4


@pytest.mark.parametrize("name", all_models())
def test_predictions_and_mastery_equal_the_cpus(gpu, name):
    here, there, log = trained(name), moved(trained(name), gpu), small_log()
    assert there.predictor.model.device.type == (gpu.type if name in BY_GRADIENT else "cpu")
    assert_alike(here, there, log)
    assert (here.mastery(log)["mastery"] - there.mastery(log)["mastery"]).abs().max() < 1e-5


@pytest.mark.parametrize("name", BY_GRADIENT)
def test_a_step_does_not_wait(stand_in, monkeypatch, name):
    monkeypatch.setattr("knowtrace.training.soap.EARLY_BASES", ())
    tracer = moved(trained(name), stand_in.device)
    first, second = (stand_in.waits for _ in steps(tracer))
    assert second - first <= WAITS.get(name, 0)
    before, after = (next(each.predictor.model.parameters()).cpu() for each in (trained(name), tracer))
    assert 0 < (before - after).abs().max() < 1


def test_predicting_waits_no_more_for_more_batches(stand_in, monkeypatch):
    tracer, waits = moved(trained("histkt"), stand_in.device), []
    for batch_events in 1000, 12:
        monkeypatch.setattr("knowtrace.models.running.PREDICTION_BATCH_EVENTS", batch_events)
        stand_in.waits = 0
        tracer.chances(small_log())
        waits.append(stand_in.waits)
    assert waits[0] == waits[1]


def test_items_gathered_on_the_device_equal_the_hosts(gpu):
    table = encode(awkward_log(), trained("dkt").predictor.vocabulary)[0].items
    assert table.cold().any()
    for shape in (0,), (1,), (40, 7):
        index = np.random.default_rng(0).integers(len(table.question), size=shape)
        pairs = zip(
            vars(table.take(index)).values(), vars(resident(table, gpu).take(index)).values(), strict=True
        )
        for ours, theirs in pairs:
            torch.testing.assert_close([theirs.cpu(), on_host(theirs)], [ours, ours], rtol=0, atol=0)


@pytest.mark.parametrize("name", ["histkt", "simplekt"])
def test_fitting_resuming_saving_and_live_use_with_content(gpu, monkeypatch, tmp_path, name):
    for module in "fitting", "tracer":
        monkeypatch.setattr(f"knowtrace.api.{module}.choose_device", lambda _: gpu)
    log = small_log().last(4)
    vectors = dict(zip(log.question_names, np.eye(len(log.question_names)), strict=True))
    routes = [["maths----number"]] * len(vectors)
    bank = QuestionBank(pl.DataFrame({"question": log.question_names, "routes": routes}), {"text": vectors})

    def stop(epoch):
        raise KeyboardInterrupt

    settings = {"epochs": 2, "width": 16, "checkpoints": tmp_path}
    with pytest.raises(KeyboardInterrupt):
        kt.fit(replace(log, bank=bank), name, on_epoch=stop, **settings)
    epochs = []
    tracer = kt.fit(replace(log, bank=bank), name, on_epoch=epochs.append, **settings)
    assert ([epoch.number for epoch in epochs], tracer.predictor.model.device.type) == ([2], gpu.type)
    for check in checks.check_live, checks.check_reload, checks.check_cold:
        check(tracer, log)
    learner = tracer.start()
    learner.observe(
        question=log.question_names[0], correct=True, time=0, extras={"kind": "typed", "hints": 0}
    )
    assert tracer.start().restore(learner.snapshot()).mastery(1).equals(learner.mastery(1))


@pytest.mark.parametrize("name", [*RECORDED, "histkt"])
@pytest.mark.parametrize("kernels", ["", "kernels,"] if torch.cuda.is_available() else [""])
def test_graphs_train_the_same_model(gpu, monkeypatch, name, kernels):
    monkeypatch.setattr("knowtrace.training.soap.EARLY_BASES", ())
    plain, replayed = moved(trained(name), gpu), moved(trained(name), gpu)
    monkeypatch.setenv("KNOWTRACE_GPU", kernels)
    list(steps(plain, 3, 12))
    monkeypatch.setenv("KNOWTRACE_GPU", kernels + "graphs")
    *_, trainer = steps(replayed, 3, 12)
    assert len(trainer.replays.graphs) == (2 if name in RECORDED else 0)  # for first runs and for later ones
    assert all(len(soap.replays.graphs) == 2 for soap in trainer.optimisers[1:])
    assert_alike(plain, replayed, small_log(), 2e-3 if gpu.type == "cuda" else 1e-5)
    assert np.abs(plain.chances(small_log())[0] - trained(name).chances(small_log())[0]).max() > 0.02


@pytest.mark.parametrize("name", KERNELS)
def test_kernels_are_used_only_when_switched_on(stand_in, monkeypatch, name):
    pytest.importorskip("triton")
    used, find = set(), switch.triton_kernel

    def by_twin(twin):
        def run(*arguments):
            used.add(twin.__module__.split(".")[-1])
            return twin(*arguments)

        return type("Scan", (find(twin),), {"run": run})

    monkeypatch.setattr(switch, "triton_kernel", by_twin)
    next(steps(moved(trained(name), stand_in.device)))
    assert not used
    monkeypatch.setenv("KNOWTRACE_GPU", "kernels")
    next(steps(moved(trained(name), stand_in.device)))
    assert used == KERNELS[name]


def test_tf32_is_for_training_only(gpu, monkeypatch):
    monkeypatch.setenv("KNOWTRACE_GPU", "tf32")
    tracer, rounded = moved(trained("dkt"), gpu), []
    tracer.predictor.model.output.register_forward_hook(
        lambda *_: rounded.append(torch.backends.cuda.matmul.allow_tf32)
    )
    next(steps(tracer))
    tracer.chances(small_log())
    assert rounded == [True, False, False]


def test_a_misspelt_switch_is_refused(gpu, monkeypatch):
    monkeypatch.setenv("KNOWTRACE_GPU", "kernels,grafs")
    with pytest.raises(InputError, match="no 'grafs'"):
        moved(trained("dkt"), gpu).chances(small_log())


def test_divergence_is_noticed(gpu, monkeypatch):
    monkeypatch.setattr("knowtrace.api.fitting.choose_device", lambda _: gpu)
    with pytest.raises(InputError, match="diverged"):
        kt.fit(small_log(), "dkt2", epochs=3, learning_rate=1e30)
