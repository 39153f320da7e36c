"""The database: loading, unloading, erasure, old versions, and what a request costs it."""

import gc
import json
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import polars as pl
import pytest
from sqlalchemy import Engine, create_engine, event, text

import knowtrace as kt
from knowtrace.live.timeline import Timeline
from knowtrace.server import views
from knowtrace.server.database import Database, parse_url

FIRST = Path(__file__).parent / "version-1"


def query(db, statement):
    engine = create_engine(parse_url(db))
    with engine.begin() as connection:
        result = connection.execute(text(statement))
        rows = result.all() if result.returns_rows else None
    engine.dispose()
    return rows


def post(client, count, learner="ada"):
    events = [{"question": f"q{1 + step % 30}", "correct": step % 3 > 0} for step in range(count)]
    client.post(f"/v1/learners/{learner}/events", json={"events": events}).raise_for_status()


def chance(client, learner="ada"):
    answer = client.post(f"/v1/learners/{learner}/predictions", json={"questions": [{"question": "q1"}]})
    return answer.json()["predictions"][0]["p"]


def test_serve_retrain_serve_is_a_closed_loop(command, open_client, model, db, frame, follow):
    rows = frame.head(400).with_columns(
        event_id=pl.format("e{}", pl.int_range(400)), bundle=pl.int_range(400) // 3
    )
    live = rows.tail(4).with_columns(id="event_id", bundle=None)
    rows.head(-4).write_parquet("past.parquet")
    load = ("load", "past.parquet", "--db", db, "--before", "kind", "--after", "hints", "--json")
    assert command(*load).json == {"stored": 396, "already_stored": 0, "unanswered": 0}
    assert command(*load).json["stored"] == 0
    whole = pl.concat([rows.head(-4), live.drop("id")], how="vertical_relaxed")
    client = open_client(model, db)
    assert follow(live, client) == pytest.approx(kt.load(model).predict(whole)["p"][-4:].to_list(), abs=1e-5)

    Path("all.csv").write_text("from the last round")
    command("unload", "--db", db, "--out", "all.csv")
    assert pl.read_csv("all.csv")["event_id"].equals(whole["event_id"])
    assert kt.load(model).predict("all.csv").equals(kt.load(model).predict(whole))
    assert command("load", "all.csv", "--db", db, "--json").json["stored"] == 0
    command("train", "all.csv", "--out", "retrained", "--model", "elo")
    asked = whole.tail(1).with_columns(pl.col("time").dt.offset_by("1d"), event_id=pl.lit("next"))
    expected = kt.load("retrained").predict(pl.concat([whole, asked]))["p"][-1]
    assert follow(asked, open_client("retrained", db)) == pytest.approx([expected], abs=1e-5)


def test_a_log_is_loaded_as_the_model_read_it_and_its_last_quiz_goes_on_live(
    command, open_client, frame, follow
):
    rows = frame.with_columns(bundle=pl.format("quiz {}", pl.int_range(pl.len()) // 5))
    export = rows.rename({"learner": "who"}).with_columns(pl.col("correct") * 10)
    export.head(12).write_parquet("past.parquet")
    options = {"learner": "who", "pass_mark": 10, "before": "kind", "after": "hints"}
    tracer = kt.fit(kt.read_log(export, **options), "histkt", epochs=1)
    tracer.save("model")
    assert command("load", "past.parquet", "--model", "model", "--json").json["stored"] == 12
    client = open_client("model", "knowtrace.db")
    assert follow(rows[12:17], client) == pytest.approx(
        tracer.predict(export)["p"][12:17].to_list(), abs=1e-5
    )
    first = client.get(f"/v1/learners/{rows['learner'][0]}").json()["events"][0]
    assert (first["bundle"], first["extras"]) == ("quiz 0", {"kind": "k0", "hints": 0})


@pytest.mark.parametrize("absent", [[], ["time"]])
def test_a_bundle_goes_on_in_a_longer_export_and_not_in_the_next(command, frame, absent):
    rows = frame.head(9).drop("kind", "hints", *absent).with_columns(bundle=1)
    for part in rows[:2], rows[:5], rows[5:]:
        part.write_parquet("log.parquet")
        command("load", "log.parquet")
    command("unload", "--out", "out.parquet")
    assert kt.read_log("out.parquet").visible_lengths().tolist() == [0] * 5 + [5] * 4


def test_a_converted_log_loads_without_its_ids(command, frame):
    rows = frame.head(6).with_columns(event_id=pl.int_range(6), bundle=pl.int_range(6) // 3)
    kt.convert(rows, "converted")
    assert [command("load", "converted", "--json").json["stored"] for _ in range(2)] == [6, 0]


def test_logs_without_ids_or_times_load_once_and_keep_their_order(command, frame):
    for name, rows in {"timed": frame.head(60), "untimed": frame.head(60).drop("time")}.items():
        rows = rows.drop("kind", "hints")
        rows[:25].write_parquet("part.parquet")
        rows.write_parquet("whole.parquet")
        assert command("load", "part.parquet", "--db", name, "--json").json["stored"] == 25
        assert command("load", "whole.parquet", "--db", name, "--json").json["stored"] == 35
        command("unload", "--db", name, "--out", "out.parquet")
        assert kt.read_log("out.parquet").to_frame().equals(kt.read_log(rows).to_frame())
    assert "no database" in command("unload", "--out", "out.csv", status=2).err


def test_successive_logs_without_times_load_once_each_and_keep_their_bundles_apart(command, frame, db):
    rows = frame.head(12).select("learner", "question", "correct", bundle=pl.int_range(12) // 3)
    rows[:6].write_parquet("monday.parquet")
    rows[6:].write_parquet("tuesday.parquet")
    for day, count in ("monday", 6), ("tuesday", 6), ("tuesday", 0), ("monday", 0):
        assert command("load", f"{day}.parquet", "--db", db, "--json").json["stored"] == count
    command("unload", "--db", db, "--out", "out.parquet")
    assert kt.read_log("out.parquet").visible_lengths().tolist() == [step // 3 * 3 for step in range(12)]


@pytest.mark.parametrize("column", ["event_id", "order_id"])
def test_loaded_events_keep_their_own_ids(command, column):
    """As `order_id`, the column also orders the events. The rows of the event 010 are apart."""
    rows = ["010,q2,a,0", "009,q1,a,1", "9007199254740993,q3,a,1", "010,q2,b,0"]
    header = f"learner,{column},question,concept,correct\n"
    Path("log.csv").write_text(header + "".join(f"ada,{row}\n" for row in rows))
    assert command("load", "log.csv", "--json").json["stored"] == 3
    command("unload", "--out", "out.parquet")
    stored = dict(pl.read_parquet("out.parquet").select("question", "event_id").rows())
    assert stored == {"q1": "009", "q2": "010", "q3": "9007199254740993"}

    Path("next.csv").write_text(header + "ada,009,q4,a,1\n")
    assert "'009' is stored with another question" in command("load", "next.csv", status=2).err
    assert command("load", "next.csv", "--event-id-column", "none", "--json").json["stored"] == 1


def test_unload_says_what_training_would_leave_out(client, command):
    events = [{"question": "q1"}, {"question": "q1", "concepts": ["a"]}, {"question": "q2"}]
    events = [event | {"correct": 1, "extras": {"hints": 1}} for event in events]
    for sent in events[2:], events:
        client.post("/v1/learners/ada/events", json={"events": sent}).raise_for_status()
        notes = command("unload", "--db", "events.db", "--out", "out.parquet").err
        assert "concepts of 1 question." in notes
        assert "'hints', name each with --before or --after" in notes


def test_erasure_leaves_nothing_and_no_worker_remembers(open_client, model, db, command, tmp_path):
    one, other = open_client(model, db), open_client(model, db)
    fresh = chance(one, "ben")
    post(one, 1, "ben")
    post(one, 100, "lovelace")
    assert chance(other, "lovelace") != fresh
    assert one.delete("/v1/learners/lovelace").json() == {"erased": 100}
    tables = ("learners", "events", "states", "predictions")
    assert [query(db, f"SELECT count(*) FROM knowtrace_{table}")[0][0] for table in tables] == [1, 1, 0, 0]
    assert not any(b"lovelace" in file.read_bytes() for file in tmp_path.glob("events.db*"))

    events = [{"question": "q2", "correct": False}] * 101
    for name in ("lovelace", "twin"):
        one.post(f"/v1/learners/{name}/events", json={"events": events})
    assert chance(other, "lovelace") == pytest.approx(chance(other, "twin"), abs=1e-5)
    assert command("erase", "lovelace", "--db", db, "--json").json == {"erased": 101}
    assert chance(other, "lovelace") == fresh
    assert other.get("/v1/learners/lovelace").status_code == 404


def test_the_first_version_opens_with_all_its_events(open_client, model, db):
    """The files hold the first schema and made-up rows. Add migrations; never change the files."""
    schema = FIRST / ("postgresql.sql" if db.startswith("postgresql") else "sqlite.sql")
    for statement in (schema.read_text() + (FIRST / "rows.sql").read_text(encoding="utf-8")).split(";\n")[
        :-1
    ]:
        query(db, statement.replace(":", r"\:"))
    client = open_client(model, db)
    for name, expected in json.loads((FIRST / "expected.json").read_bytes()).items():
        events = client.get(f"/v1/learners/{name}").json()["events"]
        assert [{field: each[field] for field in expected[0]} for each in events] == expected
        assert 0 < chance(client, name) < 1
    again = {"id": "e1", "question": "q1", "correct": True}
    assert client.post("/v1/learners/ada/events", json={"events": [again]}).json()["duplicates"] == 1
    post(client, 1, "new")


def test_workers_start_together_and_a_later_version_is_refused(db):
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda _: Database(db).close(), range(3)))
    query(db, "UPDATE knowtrace_version SET version_num = 'from the future'")
    with pytest.raises(kt.InputError, match="later release"):
        Database(db)


def test_a_damaged_state_is_made_again(open_client, model, tmp_path):
    client = open_client(model, str(tmp_path / "db"), memory=0)
    post(client, 100)
    before = chance(client)
    with closing(sqlite3.connect(tmp_path / "db")) as connection, connection:
        assert connection.execute("UPDATE knowtrace_states SET snapshot = substr(snapshot, 1, 99)").rowcount
    assert chance(client) == pytest.approx(before, abs=1e-5)


def test_text_stored_before_a_model_took_the_extra_for_a_number_counts_as_missing(
    open_client, model, frame, tmp_path
):
    db = str(tmp_path / "db")
    kt.fit(frame, "elo").save(tmp_path / "earlier")
    earlier = open_client(tmp_path / "earlier", db)
    for name, extras in {"ada": {"hints": "many", "kind": "k1"}, "ben": {"kind": "k1"}}.items():
        events = [{"question": "q1", "correct": True, "extras": each} for each in (extras, {"hints": 4})]
        earlier.post(f"/v1/learners/{name}/events", json={"events": events}).raise_for_status()
    client = open_client(model, db)
    assert chance(client, "ada") == pytest.approx(chance(client, "ben"), abs=1e-5)


@pytest.mark.parametrize("memory", [0, 2**28])
def test_a_long_history_is_neither_read_nor_rewritten(open_client, model, tmp_path, memory, monkeypatch):
    client = open_client(model, str(tmp_path / "db"), memory=memory)
    for _ in range(3):
        post(client, 1000)
    statements, taken, extend = [], [], Timeline.extend
    monkeypatch.setattr(Timeline, "extend", lambda self, new: (taken.append(len(new)), extend(self, new)))

    def note(connection, cursor, statement, values, *_):
        statements.append((statement, values))

    event.listen(Engine, "before_cursor_execute", note)
    try:
        for _ in range(70):
            post(client, 1)
            chance(client)
    finally:
        event.remove(Engine, "before_cursor_execute", note)
    assert max(taken) <= (1 if memory else 64)
    assert min(values[-1] for statement, values in statements if "number >=" in statement) == 3000
    assert sum("INSERT INTO knowtrace_states" in statement for statement, _ in statements) == 1
    assert len(statements) <= 70 * (5 if memory else 6) + 2


def test_memory_stays_bounded_as_learners_grow(open_client, model, tmp_path):
    client = open_client(model, str(tmp_path / "db"), memory=200_000)

    def timelines_after(learners):
        for number in learners:
            post(client, 2, f"learner{number}")
            chance(client, f"learner{number}")
        gc.collect()
        return sum(type(each) is Timeline for each in gc.get_objects())

    start = timelines_after([])
    assert start < timelines_after(range(20)) == timelines_after(range(20, 60)) < start + 20


def test_the_views_show_the_store_within_their_limits(client, monkeypatch):
    assert "No answers" in client.get("/report").text
    for name in ("ada", "ben", "<b>cy"):
        post(client, 30, name)
    odd = {"question": "q1", "correct": 1, "extras": {"order": "first", "timestamp": 1}}
    client.post("/v1/learners/ada/events", json={"events": [odd]}).raise_for_status()
    page = client.get("/report").text
    assert "3 recently active learners" in page
    assert "<b>cy" not in page
    page = client.get("/report?learner=ada&learner=nobody").text
    assert "1 of 2 learners asked for" in page
    assert ('"ada"' in page, '"ben"' in page) == (True, False)
    monkeypatch.setattr(views, "VIEW_EVENTS", 70)
    assert "2 recently active learners" in client.get("/report").text
    monkeypatch.setattr(views, "VIEW_EVENTS", 20)
    assert "The last 20 answers of ada" in client.get("/report?learner=ada").text


def test_requests_that_share_a_commit_keep_their_own_outcomes(open_client, model, db):
    client, commits = open_client(model, db), []

    def send(learner, **fields):
        events = [{"id": "e1", "question": "q1", "correct": True, **fields}]
        return client.post(f"/v1/learners/{learner}/events", json={"events": events})

    def slow_disk(_):
        commits.append(time.sleep(0.02))

    assert send("old").status_code == 200
    event.listen(Engine, "commit", slow_disk)
    try:
        with ThreadPoolExecutor(43) as pool:
            new = pool.map(send, range(40))
            odd = [pool.submit(send, "old", **fields) for fields in ({"correct": False}, {}, {"time": 1e300})]
            assert [answer.json() for answer in new] == [{"stored": 1, "duplicates": 0}] * 40
            assert [answer.result().status_code for answer in odd] == [409, 200, 422]
            for learner in range(40, 80, 2):
                client.post(f"/v1/learners/{learner}/predictions", json={"questions": [{"question": "q1"}]})
            commits.clear()
            assert all(answer.status_code == 200 for answer in pool.map(send, range(40, 80)))
    finally:
        event.remove(Engine, "commit", slow_disk)
    assert len(commits) < 30
    assert [tuple(row) for row in query(db, "SELECT count(*), count(p) FROM knowtrace_events")] == [(81, 20)]
