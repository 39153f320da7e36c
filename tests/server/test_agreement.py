"""Predictions over HTTP equal those of a batch run."""

import shutil
import signal
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

import httpx
import numpy as np
import polars as pl
import pytest
from prometheus_client.parser import text_string_to_metric_families

import knowtrace as kt
from knowtrace.data.content.bank import QuestionBank

SAVED = Path(__file__).parents[1] / "saved_models" / "format-1"


def same(chances):
    return pytest.approx(list(chances), abs=1e-5)


def history(frame, count, seed=0):
    """One learner, with tied times, and bundles that overlap and come back."""
    rng = np.random.default_rng(seed)
    start = datetime(2024, 1, 1, 0, 0, 1, tzinfo=UTC)
    times = [start + timedelta(seconds=int(gap)) for gap in np.cumsum(rng.choice([0, 60, 7200], count))]
    bundles = [rng.choice([None, None, f"quiz{step // 7}", f"quiz{step // 7}"]) for step in range(count)]
    bundles[3] = bundles[-5] = "the first and the last"
    return frame.head(count).with_columns(
        learner=pl.lit("ada"), time=pl.Series(times), bundle=pl.Series(bundles, dtype=pl.String)
    )


def test_real_learners_across_a_restart_two_workers_and_a_new_model(
    shared_data, postgres, serve, follow, command, wait_until, tmp_path
):
    log = kt.read_log(shared_data / "assist2017.csv.gz")
    log = log.keep_learners((log.lengths >= 120) & (np.arange(log.learner_count) < 60)).last(120)
    rows = log.to_frame().drop("fold").with_columns(step=pl.int_range(pl.len()).over("learner"))
    live = pl.col("learner").is_in(log.learner_names.head(2).implode())
    training, rows = rows.filter(~live), rows.filter(live)
    rows.write_parquet("live.parquet")
    expected = {}
    for name in ("histkt", "dkt2"):
        kt.fit(training, name, epochs=1).save(name)
        command("predict", name, "live.parquet", "--out", "p.parquet")
        expected[name] = pl.read_parquet("p.parquet")["p"]
    assert (expected["histkt"] - expected["dkt2"]).abs().mean() > 0.01

    def check(first, last, name):
        part = rows["step"].is_between(first, last)
        # No connection is used twice, so that either worker may take any request.
        with httpx.Client(base_url=server.url, headers={"Connection": "close"}, trust_env=False) as client:
            assert follow(rows.filter(part), client) == same(expected[name].filter(part))

    shutil.copytree("histkt", "served")
    server = serve(tmp_path / "served", postgres.new_database())
    check(0, 79, "histkt")
    server.stop(signal.SIGKILL)
    server.start(workers=2)
    check(80, 99, "histkt")
    kt.load("dkt2").save("served")
    wait_until(lambda: server.http.get("/healthz").raise_for_status() and server.count("model loaded") == 5)
    check(100, 119, "dkt2")

    requests = [line for line in server.lines() if "/predictions" in line]
    assert len({line.partition('"worker": ')[2].partition(",")[0] for line in requests}) == 3
    families = {
        family.name: family for family in text_string_to_metric_families(server.http.get("/metrics").text)
    }
    assert sum(sample.value for sample in families["knowtrace_scored"].samples) == 80
    assert len(families["knowtrace_log_loss"].samples) == 2
    server.stop(signal.SIGKILL)
    wait_until(lambda: server.count("Finished server process") == 2)  # workers do not outlive their parent


def test_bundles_ties_and_extras_through_workers_with_and_without_memory(
    open_client, model, db, frame, follow
):
    rows = history(frame, 150)
    clients = open_client(model, db), open_client(model, db, memory=0)
    assert follow(rows, *clients) == same(kt.load(model).predict(rows)["p"])
    assert len(clients[0].get("/v1/learners/ada").json()["states"]) == 1


@pytest.mark.parametrize("name", ["das3h", "bkt", "dkt"])
def test_other_kinds_of_state_go_through_the_store(open_client, name, frame, follow, event_of, tmp_path):
    rows, client = history(frame, 300), open_client(SAVED / name, str(tmp_path / "db"), memory=0)
    client.post("/v1/learners/ada/events", json={"events": list(map(event_of, rows[:290].to_dicts()))})
    assert client.get("/v1/learners/ada").json()["states"][0]["events"] == 290
    assert follow(rows[290:], client) == same(kt.load(SAVED / name).predict(rows)["p"][290:])


def test_a_model_with_content_serves_questions_that_only_its_bank_knows(
    open_client, frame, follow, event_of, tmp_path
):
    rng, names = np.random.default_rng(0), [*frame["question"].unique().sort(), "banked"]
    bank = pl.DataFrame({"question": names, "concepts": [["from the bank"]] * len(names)})
    bank = QuestionBank(bank, {"text": {name: rng.normal(size=4) for name in names}})
    kt.fit(replace(kt.read_log(frame), bank=bank), "histkt", epochs=1).save(tmp_path / "model")
    rows = history(frame, 100).drop("concepts")
    rows[[5, 92, 95], "question"], rows[[6, 97], "question"] = "banked", "unheard of"
    client = open_client(tmp_path / "model", str(tmp_path / "db"), memory=0)
    client.post("/v1/learners/ada/events", json={"events": list(map(event_of, rows[:90].to_dicts()))})
    assert follow(rows[90:], client) == same(kt.load(tmp_path / "model").predict(rows)["p"][90:])
    assert client.get("/v1/learners/ada/next").json()["questions"]


def test_late_events_take_their_place(open_client, model, db, frame, event_of):
    client, tracer = open_client(model, db), kt.load(model)
    rows = history(frame, 140).with_row_index()
    late = [138, 100, 2]
    arrived = rows.filter(~pl.col("index").is_in([*late, 139]))
    client.post("/v1/learners/ada/events", json={"events": list(map(event_of, arrived.to_dicts()))})
    for index in late:
        client.post("/v1/learners/ada/events", json={"events": [event_of(rows.row(index, named=True))]})
        arrived = pl.concat([arrived, rows[index]])
        # The last question is in the future, and the others are asked as of earlier times.
        asked = rows[[139, 130, 20]].with_columns(
            correct=None, bundle=None, time=pl.col("time") + timedelta(seconds=2)
        )
        body = {"questions": [event_of(row, answered=False) for row in asked.to_dicts()]}
        served = client.post("/v1/learners/ada/predictions", json=body).json()["predictions"]
        batch = tracer.predict(pl.concat([arrived, asked], how="vertical_relaxed")).filter(
            pl.col("correct").is_null()
        )
        assert [each["p"] for each in served] == same(batch["p"].reverse())


def test_events_without_times_happen_now_one_after_another(client, model):
    events = [{"question": f"q{number}", "correct": number % 3 > 0} for number in range(1, 9)]
    started = datetime.now(UTC)
    client.post("/v1/learners/ada/events", json={"events": events})
    times = [datetime.fromisoformat(each["time"]) for each in client.get("/v1/learners/ada").json()["events"]]
    assert started - timedelta(seconds=1) < times[0] < times[-1] <= datetime.now(UTC)
    assert times == sorted(set(times))

    ada = kt.load(model).start()
    for event, time in zip(events, times, strict=True):
        ada.observe(**event, time=time)
    served = client.post("/v1/learners/ada/predictions", json={"questions": [{"question": "q9"}]}).json()
    assert [served["predictions"][0]["p"]] == same([ada.predict("q9")])
    mastery = pl.DataFrame(client.get("/v1/learners/ada/mastery").json()["mastery"])
    assert mastery["mastery"].to_list() == pytest.approx(ada.mastery()["mastery"].to_list(), abs=1e-4)
    assert mastery.drop("mastery").equals(ada.mastery().drop("mastery"))
    picks = client.get("/v1/learners/ada/next?k=3").json()["questions"]
    assert [pick["question"] for pick in picks] == ada.recommend(3)["question"].to_list()


def test_a_learner_in_python_goes_on_from_a_snapshot(model, frame):
    tracer, rows = kt.load(model), history(frame, 200)
    ada, live = tracer.start(), []
    for step, row in enumerate(rows.drop("learner").iter_rows(named=True)):
        extras = {name: row.pop(name) for name in ("kind", "hints")}
        live.append(ada.predict(row["question"], time=row["time"], bundle=row["bundle"], extras=extras))
        ada.observe(**row, extras=extras)
        if step % 45 == 0:
            ada = tracer.start().restore(ada.snapshot())
    assert live == same(tracer.predict(rows)["p"])
    with pytest.raises(kt.InputError, match="another model"):
        kt.load(SAVED / "histkt").start().restore(ada.snapshot())
    with pytest.raises(kt.InputError, match="damaged"):
        tracer.start().restore(ada.snapshot()[:-9])


def test_tied_times_are_no_bundle_on_a_clock_that_counts_steps(frame):
    rows = frame.with_columns(time=1 + pl.int_range(pl.len()).over("learner") // 2).drop("kind", "hints")
    tracer = kt.fit(rows, "elo")
    ada, live = tracer.start(), []
    for row in rows.head(12).drop("learner").iter_rows(named=True):
        live.append(ada.predict(row["question"], time=row["time"]))
        ada.observe(**row)
    assert live == same(tracer.predict(rows)["p"][:12])


@pytest.mark.parametrize("clock", ["days", "seconds", "milliseconds"])
def test_a_number_like_a_date_is_read_on_the_training_clock(open_client, frame, tmp_path, clock):
    step = pl.int_range(pl.len()).over("learner")
    time = 20_240_301 + {"days": step // 3, "seconds": step * 7, "milliseconds": step * 100_000_007}[clock]
    rows = frame.drop("kind", "hints").with_columns(time=time).filter(step < 30)
    tracer = kt.fit(kt.read_log(rows, time_unit="ms" if clock == "milliseconds" else None), "das3h")
    tracer.save(tmp_path)
    client, ada, live, served = open_client(tmp_path, str(tmp_path / "events.db")), tracer.start(), [], []
    for row in rows.head(12).drop("learner").iter_rows(named=True):
        asked = {"question": row["question"], "time": row["time"]}
        live.append(ada.predict(**asked))
        answer = client.post("/v1/learners/ada/predictions", json={"questions": [asked]})
        served.append(answer.json()["predictions"][0]["p"])
        ada.observe(**row)
        client.post("/v1/learners/ada/events", json={"events": [row]}).raise_for_status()
    expected = same(tracer.predict(rows)["p"][:12])
    assert live == expected
    assert served == expected
