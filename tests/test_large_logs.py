"""A log of many parts gives what it would give whole."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import knowtrace as kt
from knowtrace.data.log import Log
from knowtrace.data.writing import write_table


@pytest.fixture(scope="module")
def log():
    return kt.simulate(learners=300, events=40, questions=60).log


@pytest.fixture(scope="module")
def model(log):
    return kt.fit(log.split(0.3)[0], epochs=3)


@pytest.fixture
def cut_small(monkeypatch):
    return lambda events=1000: monkeypatch.setattr("knowtrace.data.log.PART_EVENTS", events)


@pytest.mark.parametrize("events", [1, 7, 1000, 10**6])
def test_parts_hold_every_event_once_and_in_order(cut_small, events):
    rng = np.random.default_rng(events)
    learner = np.repeat(np.arange(40), rng.geometric(0.05, 40))
    columns = {"question": rng.integers(9, size=len(learner)), "correct": rng.integers(2, size=len(learner))}
    log = kt.read_log(pl.DataFrame({"learner": learner, "room": learner % 3, **columns}), before=["room"])
    cut_small(events)
    parts = list(log.parts())
    assert_frame_equal(pl.concat(part.to_frame() for part in parts), log.to_frame())
    assert all(0 < len(part) <= events + log.lengths.max() for part in parts)
    right = log.correct == 1
    assert np.array_equal(log.count(right), np.bincount(log.learner_of_event(), right))


def test_predictions_and_mastery_do_not_depend_on_the_parts(log, model, cut_small):
    early = float(np.quantile(log.time, 0.01))  # before some parts' first answer

    def results():
        tables = model.mastery(log), model.mastery(log, at=early), model.mastery(log, all_concepts=True)
        return model.predict(log), pl.DataFrame(model.chances(log)), *tables

    whole = results()
    cut_small(300)
    for ours, expected in zip(results(), whole, strict=True):
        assert_frame_equal(ours, expected, abs_tol=1e-5)


@pytest.mark.parametrize("name", ["out.csv", "out.tsv.gz", "out.parquet"])
@pytest.mark.parametrize("job", ["predict", "mastery"])
def test_commands_write_a_converted_log_part_by_part(command, log, model, cut_small, job, name):
    def written(source):
        rows = command(job, "model", source, "--out", name, "--json").json["rows"]
        table = (
            pl.read_parquet(name) if "parquet" in name else pl.read_csv(name, separator=",\t"["tsv" in name])
        )
        assert rows == len(table)
        return table

    model.save("model")
    write_table(log.to_frame(), "answers.csv")
    whole = written("answers.csv")
    command("convert", "answers.csv", "--out", "mapped")
    cut_small()
    assert_frame_equal(written("mapped"), whole, abs_tol=1e-5)


@pytest.mark.parametrize("name", ["histkt", "dkt2"])
def test_training_by_parts_holds_few_events_at_once_and_learns_as_well(log, cut_small, monkeypatch, name):
    training, test = log.split(0.3)
    whole = kt.fit(training, name, epochs=4)
    taken, take = [], Log.take_learners
    monkeypatch.setattr(Log, "take_learners", lambda *given: taken.append(take(*given)) or taken[-1])
    monkeypatch.setattr("knowtrace.training.stream.SAMPLE_PARTS", 2)
    cut_small(2000)
    streamed = kt.fit(training, name, epochs=4)
    assert max(map(len, taken)) < 0.6 * len(training)
    assert streamed.predictor.vocabulary.questions == whole.predictor.vocabulary.questions
    if name == "histkt":
        counts = [tracer.predictor.model.questions.answers.tolist() for tracer in (streamed, whole)]
        assert counts[0] == counts[1]
    for key in "events", "learners":
        assert streamed.provenance.training[key] == whole.provenance.training[key]
    assert streamed.evaluate(test)["auc"] == pytest.approx(whole.evaluate(test)["auc"], abs=0.01)


def test_training_by_parts_finds_nothing_in_coin_tosses(log, cut_small, monkeypatch):
    """A learner whose fold differed between the sample and a part would read their own answers."""
    rng = np.random.default_rng(0)
    tosses = {"correct": rng.integers(2, size=len(log)), "question": rng.integers(4000, size=len(log))}
    training, test = kt.read_log(log.to_frame().with_columns(**tosses)).split(0.3)
    monkeypatch.setattr("knowtrace.training.stream.SAMPLE_PARTS", 3)
    cut_small(2000)
    model = kt.fit(training, epochs=3, patience=3)
    assert max(epoch["log_loss"] for epoch in model.provenance.training["epochs"]) < np.log(2) + 0.02
    assert model.evaluate(test)["auc"] == pytest.approx(0.5, abs=0.04)
