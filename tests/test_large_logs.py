"""A log of many parts gives what it would give whole."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import knowtrace as kt
from knowtrace.data.log import Log
from knowtrace.data.writing import write_parts, write_table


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


def test_a_part_with_one_date_is_not_taken_for_a_quiz(log, model, cut_small):
    by_date = replace(log, time=1_700_006_400.0 + 86_400 * log.learner_of_event(), clock_has_seconds=False)
    by_date = by_date.take_learners(np.arange(4))
    whole = model.predict(by_date)
    cut_small(1)
    assert_frame_equal(model.predict(by_date), whole, abs_tol=1e-5)


def test_a_tree_need_not_name_a_concept_of_every_part(model, cut_small, tmp_path):
    known = model.predictor.vocabulary.concepts.known
    columns = {"learner": list("abc"), "concept": known[:3], "correct": [None, 1, 0]}
    log = pl.DataFrame({**columns, "time": [1_700_000_001] * 3})
    tree = {known[1]: "root"}
    whole, plain = model.mastery(log, tree=tree), model.mastery(log)
    cut_small(1)
    assert_frame_equal(model.mastery(log, tree=tree), whole, abs_tol=1e-5)
    with pytest.raises(kt.InputError, match="names none"):
        model.mastery(log, tree={"other": "root"})
    write_parts(model.mastery_parts(log), tmp_path / "first part empty.parquet")
    assert_frame_equal(pl.read_parquet(tmp_path / "first part empty.parquet"), plain, abs_tol=1e-5)


def test_a_mistake_shows_at_the_call_and_leaves_no_folder(command, log, model):
    with pytest.raises(kt.InputError, match="absent"):
        model.predict_parts("absent.csv")
    with pytest.raises(kt.InputError, match="nobody"):
        model.mastery_parts(log, learner="nobody")
    with pytest.raises(kt.InputError, match="names none"):
        write_parts(model.mastery_parts(log, tree={"other": "root"}), "new/out.csv")
    assert not Path("new").exists()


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


def test_what_is_counted_comes_from_every_part(log, cut_small, monkeypatch):
    def counted():
        histkt = kt.fit(log, epochs=1, most_vectors=20).predictor.model
        qdkt = kt.fit(log, "qdkt", epochs=1).predictor.model
        return histkt.questions.row.tolist(), qdkt.training_answers

    whole = counted()
    monkeypatch.setattr("knowtrace.training.stream.SAMPLE_PARTS", 1)
    cut_small()
    assert counted() == whole


def test_a_few_new_answers_in_a_large_log_are_found_and_no_one_else_is_read(log, cut_small, monkeypatch):
    late = np.zeros(len(log), bool)
    late[log.offsets[1:4] - 1] = True
    earlier = kt.fit(log.keep_events(~late), "dkt", epochs=1)
    log = replace(log, correct=log.correct.copy())
    log.correct[late] = 0, 1, 1
    taken, take = set(), Log.take_learners
    monkeypatch.setattr(Log, "take_learners", lambda log, them: taken.update(them) or take(log, them))
    monkeypatch.setattr("knowtrace.training.stream.SAMPLE_PARTS", 1)
    cut_small(500)
    assert kt.fit(log, start_from=earlier, epochs=1).provenance.training["events"] == 2
    assert taken == {0, 1, 2}


@pytest.mark.parametrize("sampled", [1, 3])  # of four parts: most learners outside the sample, or inside
def test_training_by_parts_finds_nothing_in_coin_tosses(log, cut_small, monkeypatch, sampled):
    """A learner whose fold differed between the sample and a part would read their own answers."""
    rng = np.random.default_rng(0)
    tosses = {"correct": rng.integers(2, size=len(log)), "question": rng.integers(4000, size=len(log))}
    training, test = kt.read_log(log.to_frame().with_columns(**tosses)).split(0.3)
    monkeypatch.setattr("knowtrace.training.stream.SAMPLE_PARTS", sampled)
    cut_small(2000)
    model = kt.fit(training, epochs=3, patience=3)
    assert max(epoch["log_loss"] for epoch in model.provenance.training["epochs"]) < np.log(2) + 0.02
    assert model.evaluate(test)["auc"] == pytest.approx(0.5, abs=0.04)
