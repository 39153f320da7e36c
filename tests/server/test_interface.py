"""What requests may hold, and what they are answered."""

import base64
import json
import math
import shutil
import socket
import subprocess
import sys
from pathlib import Path
from urllib.parse import quote

import polars as pl
import pytest
from playwright.sync_api import expect, sync_playwright
from prometheus_client.parser import text_string_to_metric_families

import knowtrace as kt
from knowtrace.data.reading.exports.xapi import ANSWERED, VOIDED
from knowtrace.server.store import Store
from knowtrace.server.xapi import Result

GOOD = {"question": "q1", "correct": True}
EVENTS = "/v1/learners/ada/events"


def post(client, *events, learner="ada"):
    return client.post(f"/v1/learners/{quote(learner, safe='')}/events", json={"events": events})


def predict(client, *questions, learner="ada"):
    answer = client.post(f"/v1/learners/{learner}/predictions", json={"questions": questions})
    return answer.raise_for_status().json()["predictions"]


def test_an_id_counts_once_and_other_content_is_refused(open_client, model, db):
    client = open_client(model, db)
    first = GOOD | {"id": "a", "concepts": ["x", "y"], "time": "2024-03-01T10:00:01Z", "extras": {"hints": 1}}
    second = GOOD | {"id": "b"}
    assert post(client, first, second, second).json() == {"stored": 2, "duplicates": 1}
    again = first | {"concepts": ["y", "x"], "time": 1709287201, "correct": 1, "extras": {"hints": 1.0}}
    assert post(client, again, second, GOOD).json() == {"stored": 1, "duplicates": 2}
    for change in ({"correct": False}, {"question": "q2"}, {"time": None}, {"extras": {}}, {"bundle": "b"}):
        refused = post(client, GOOD | {"id": "new"}, first | change)
        assert (refused.status_code, "'a'" in refused.json()["detail"]) == (409, True)
    assert [event["id"] for event in client.get("/v1/learners/ada").json()["events"]] == ["a", "b", None]
    assert post(client, first, learner="ben").json()["stored"] == 1


def test_a_malformed_request_names_the_field_and_stores_nothing(client):
    for change, field in [
        ({"correct": "yes"}, "correct"),
        ({"correct": None}, "correct"),
        ({"correct": 0.5}, "correct"),
        ({"question": " "}, "question"),
        ({"question": "\ud800"}, "question"),
        ({"question": "q" * 513}, "question"),
        ({"question": None}, 1),
        ({"concepts": "fractions"}, "concepts"),
        ({"concept": ["fractions"]}, "concept"),
        ({"time": "2024-02-30T00:00:00Z"}, "time"),
        ({"time": "0001-01-01T00:00:00+10:00"}, "time"),
        ({"time": math.nan}, "time"),
        ({"time": True}, "time"),
        ({"extras": {"hints": "many"}}, "hints"),
        ({"extras": {"hints": math.inf}}, "hints"),
        ({"extras": {"kind": [1]}}, "kind"),
    ]:
        body = json.dumps({"events": [GOOD, GOOD | change]})
        answer = client.post(EVENTS, content=body, headers={"Content-Type": "application/json"})
        assert (answer.status_code, answer.json()["detail"][0]["loc"][-1]) == (422, field), change
    for body in (b"{", b"\xff", b"[" * 100_000, b'{"\\ud800": 1}', b"1" * 5000, b""):
        answer = client.post(EVENTS, content=body, headers={"Content-Type": "application/json"})
        assert answer.status_code in (400, 422)
    assert "Content-Type" in client.post(EVENTS, data={"events": "x"}).text
    assert post(client, *[GOOD] * 1001).json()["detail"][0]["loc"] == ["body", "events"]
    assert client.post(EVENTS, content=iter([b" " * 2**19] * 3)).status_code == 413
    assert post(client, GOOD, learner="a" * 513).json()["detail"][0]["loc"] == ["path", "id"]
    assert client.get("/v1/learners/%ff").status_code == 422
    assert client.get("/v1/learners/ada").status_code == 404


def test_ids_stay_text_and_cold_names_get_a_prediction(open_client, model, db):
    client = open_client(model, db)
    names = ["007", "7", "https://school.example/a/mastery", "50%25 '); --", "🙂" * 512]
    for name in names:
        post(client, {"id": name, "question": name, "correct": 0, "extras": {"new": "\0"}}, learner=name)
    for name in names:
        record = client.get(f"/v1/learners/{quote(name, safe='')}").json()
        assert (record["learner"], [event["question"] for event in record["events"]]) == (name, [name])
    asked = predict(client, {"question": "q1"}, {"question": "new"}, {"concepts": ["new"]}, learner="nobody")
    assert [(each["question"], each["cold"]) for each in asked] == [
        ("q1", False),
        ("new", True),
        (None, True),
    ]
    assert all(0.05 < each["p"] < 0.95 for each in asked)


def test_metrics_score_each_prediction_against_the_answer_that_follows(open_client, model, db):
    one, other = open_client(model, db), open_client(model, db)
    predict(one, {"question": "q1"})
    post(other, GOOD | {"id": "first", "question": "q3"})
    p1, p2, _ = (each["p"] for each in predict(one, *({"question": name} for name in ("q1", "q2", "q3"))))
    post(other, GOOD | {"id": "first", "question": "q3"}, GOOD, GOOD)
    post(other, {"question": "q2", "correct": False})
    post(other, {})
    record = one.get("/v1/learners/ada").json()
    assert [event["p"] for event in record["events"]] == [None, p1, None, p2]
    assert [each["question"] for each in record["predictions"]] == ["q3"]
    families = text_string_to_metric_families(other.get("/metrics").text)
    values = {sample.name: sample.value for family in families for sample in family.samples}
    assert values["knowtrace_log_loss"] == pytest.approx(-(math.log(p1) + math.log(1 - p2)) / 2)
    one_bin = int(p1 * 10) == int(p2 * 10)
    assert values["knowtrace_ece"] == pytest.approx((abs(p1 + p2 - 1) if one_bin else 1 - p1 + p2) / 2)
    assert [values[f"knowtrace_{name}_total"] for name in ("events", "duplicate_events", "errors")] == [
        4,
        1,
        1,
    ]


def test_xapi_statements_are_read_as_a_file_of_them_is(client, tmp_path):
    results = [
        {"success": True},
        {"success": False, "score": {"scaled": 1}},
        {"score": {"scaled": 0.5}},
        {"score": {"raw": 4, "min": 1, "max": 4}},
        {"score": {"raw": 0}},
    ]
    statements = [
        {
            "id": f"s{number}",
            "actor": {"mbox": "mailto:ada@school.example", "objectType": "Agent"},
            "verb": {"id": ANSWERED},
            "object": {"id": f"https://school.example/q/{number}"},
            "result": result,
            "timestamp": f"2024-03-01T10:00:0{number}+01:00",
        }
        for number, result in enumerate(results)
    ]
    statements.append(
        statements[0] | {"id": "other", "verb": {"id": "http://adlnet.gov/expapi/verbs/launched"}}
    )
    (tmp_path / "statements.json").write_text(json.dumps(statements))
    assert client.post("/v1/xapi/statements", json=statements[0]).json() == ["s0"]
    assert client.post("/v1/xapi/statements", json=statements).json() == [each["id"] for each in statements]
    unjudged = statements[0] | {"id": "new", "result": {"score": {"raw": 3}}}
    refused = client.post("/v1/xapi/statements", json=[statements[1] | {"id": "newer"}, unjudged])
    assert refused.json()["detail"][0]["loc"] == ["body", 1, "result"]

    events = client.get("/v1/learners/mailto:ada@school.example").json()["events"]
    read = kt.read_log(tmp_path / "statements.json").to_frame()
    assert [(event["question"], event["correct"], event["time"]) for event in events] == [
        (question, bool(correct), f"{time:%Y-%m-%dT%H:%M:%SZ}")
        for question, correct, time in read.select("question", "correct", "time").rows()
    ]


def statement(number, learner="ada"):
    return {
        "id": f"s{number}",
        "actor": {"account": {"name": learner}},
        "verb": {"id": ANSWERED},
        "object": {"id": f"q{1 + number % 30}"},
        "result": {"success": number % 3 > 0},
        "timestamp": f"2024-03-01T10:{number // 60:02}:{number % 60:02}Z",
    }


def voiding(number):
    target = {"objectType": "StatementRef", "id": f"s{number}"}
    return {"id": f"v{number}", "actor": {"mbox": "mailto:t@x"}, "verb": {"id": VOIDED}, "object": target}


@pytest.mark.parametrize("mark", [None, 0.5, 3])
def test_a_score_is_judged_alike_in_a_file_and_live(tmp_path, mark):
    bounds = [{}, {"max": 5}, {"min": 1, "max": 5}, {"max": 0}, {"min": 5, "max": 5}]
    scores = [{"raw": raw} | each for raw in (0, 1, 3, 5) for each in bounds]
    for score in [*scores, {"scaled": 0}, {"scaled": 0.5}, {"scaled": 1, "raw": 0, "max": 0}]:
        (tmp_path / "one.json").write_text(json.dumps(statement(0) | {"result": {"score": score}}))
        try:
            from_file = kt.read_log(tmp_path / "one.json", pass_mark=mark).to_frame()["correct"].item()
        except kt.InputError:
            from_file = None
        assert Result(score=score).correct(mark) == from_file, score
    assert Result(score={"raw": 0, "max": 0}).correct(mark) is None


def test_a_pass_mark_in_points_fails_no_full_score_and_outlasts_retraining(open_client, frame, command):
    points = frame.with_columns(correct=10 + 80 * pl.col("correct"))
    kt.fit(kt.read_log(points, pass_mark=60), "elo").save("model")
    client = open_client("model", "knowtrace.db")

    def send(number, score):
        return client.post("/v1/xapi/statements", json=statement(number) | {"result": {"score": score}})

    for number, score in enumerate(
        [{"scaled": 1}, {"raw": 4, "max": 4}, {"raw": 70}, {"raw": 50}, {"scaled": 0}]
    ):
        send(number, score).raise_for_status()
    assert send(9, {"scaled": 0.7}).status_code == 422
    for out in ("out.csv", "out.parquet"):
        command("unload", "--out", out)
        assert kt.read_log(out, pass_mark=60).correct.tolist() == [1, 1, 1, 0, 0]


def test_a_voided_statement_is_withdrawn_as_in_a_file(open_client, model, db, command):
    clients, sent = [open_client(model, db), open_client(model, db), open_client(model, db, memory=0)], []
    asked = statement(500)
    for batch in (
        [*map(statement, range(100)), statement(200, "ben")],
        [voiding(97), statement(100)],  # as many events as before
        [voiding(3), voiding(101), voiding(200), statement(102), voiding(102)],
        [statement(101), statement(3), voiding(3), statement(103)],  # after its voiding; again
    ):
        clients[0].post("/v1/xapi/statements", json=batch).raise_for_status()
        sent += batch
        Path("all.json").write_text(json.dumps([*sent, asked]))
        expected = kt.load(model).predict("all.json").filter(learner="ada")
        question = {"question": asked["object"]["id"], "time": asked["timestamp"]}
        for client in clients:
            assert predict(client, question)[0]["p"] == pytest.approx(expected["p"][-1], abs=1e-5)
        assert len(client.get("/v1/learners/ada").json()["events"]) == len(expected) - 1
    assert client.get("/v1/learners/ben").status_code == 404
    Path("first.json").write_text(json.dumps(sent[:101]))
    assert command("load", "first.json", "--db", db, "--json").json["stored"] == 0
    assert client.delete("/v1/learners/ada").json() == {"erased": 100}
    refused = client.post("/v1/xapi/statements", json=voiding(1) | {"object": {}})
    assert refused.json()["detail"][0]["loc"] == ["body", "object", "id"]


def test_a_voiding_that_overtakes_its_statement_holds(open_client, model, db, monkeypatch):
    one, other, append = open_client(model, db), open_client(model, db), Store.append

    def overtaken(store, submissions):
        if submissions:
            other.post("/v1/xapi/statements", json=voiding(1)).raise_for_status()
        return append(store, submissions)

    monkeypatch.setattr(Store, "append", overtaken)
    one.post("/v1/xapi/statements", json=[statement(1), statement(2)]).raise_for_status()
    assert [event["id"] for event in one.get("/v1/learners/ada").json()["events"]] == ["s2"]


def test_the_bare_address_says_where_to_go(client):
    places = client.get("/").json().values()
    assert [client.get(place).status_code for place in places] == [200] * 4


def test_other_sites_are_refused(client):
    for headers in (
        {"Origin": "https://elsewhere.example"},
        {"Origin": "null"},
        {"Origin": "http://localhost:3000"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "document"},
        {"Host": "elsewhere.example", "Origin": "http://elsewhere.example", "Sec-Fetch-Site": "same-origin"},
    ):
        assert client.post(EVENTS, json={"events": [GOOD]}, headers=headers).status_code == 403
        assert client.get("/v1/learners/ada/mastery", headers=headers).status_code == 403
    assert client.get("/v1/learners/ada").status_code == 404
    assert client.post(EVENTS, json={"events": [GOOD]}, headers={"Origin": "http://localhost"}).is_success


def test_a_key_guards_all_that_concerns_learners(open_client, model, tmp_path):
    client = open_client(model, str(tmp_path / "db"), key="the key")
    basic = "Basic " + base64.b64encode(b"anyone:the key").decode()
    for path, methods in client.get("/openapi.json").json()["paths"].items():
        for method in methods if path != "/healthz" else ():
            for wrong in ("", "Bearer the", "Basic ?", "the key"):
                answer = client.request(method, path.format(id="ada"), headers={"Authorization": wrong})
                assert answer.status_code == 401
    assert client.get("/healthz").is_success
    for right in ("Bearer the key", basic):
        assert client.get("/metrics", headers={"Authorization": right, "Host": "school.example"}).is_success
    # A browser sends basic credentials by itself, whoever asks it to.
    assert (
        client.get("/metrics", headers={"Authorization": basic, "Sec-Fetch-Site": "cross-site"}).status_code
        == 403
    )


def test_serve_refuses_to_start_badly(command, model, tmp_path, monkeypatch):
    (tmp_path / "notes.txt").write_text("not a database, but long enough to be read as one" * 9)
    with socket.create_server(("127.0.0.1", 0)) as spare:
        free = ("--port", spare.getsockname()[1])
    with socket.create_server(("127.0.0.1", 0)) as taken:
        busy = ("--port", taken.getsockname()[1])
        for arguments, cause in [
            ((model, "--host", "0.0.0.0", *busy), "API key"),
            ((model, "--host", "", "--api-key", " ", *busy), "API key"),
            ((model, *busy), "Cannot listen"),
            (("nowhere", *free), "no model"),
            ((model, "--db", "notes.txt", *free), "not a database"),
            ((model, "--db", "sqlite://", *free), "--db takes"),
            ((model, "--db", f"postgresql://me:hidden@/db?host={tmp_path}", *free), "Cannot open"),
            ((model, "--db", f"postgresql://me:hidden@/db?host={tmp_path}&port=x", *free), "Cannot open"),
            ((model, "--db", f"postgresql://me:a@hidden@/db?host={tmp_path}", *free), "%40"),
            ((model, "--db", "postgresql:me:hidden@db", *free), "--db takes"),
            ((model, "--db", "dbname=db password=hidden", *free), "--db takes"),
        ]:
            message = command("serve", *arguments, status=2).err
            assert cause in message
            assert "hidden" not in message
    monkeypatch.setitem(sys.modules, "psycopg", None)
    message = command("serve", model, "--db", f"postgresql:///db?host={tmp_path}", *free, status=2).err
    assert "pip install '.[serve]'" in message
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_schemathesis_finds_no_fault(serve, model, postgres, tmp_path):
    server = serve(model, postgres.new_database(), KNOWTRACE_API_KEY="key")
    options = ["--checks=all", "--max-examples=10", "--seed=0", "--header=Authorization: Bearer key"]
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{server.url}/openapi.json", *options]
    command += ["--phases=coverage,fuzzing,stateful", "--suppress-health-check=all", "--no-color"]
    command += ["--exclude-checks=use_after_free"]  # an erased learner is a new one, who gets predictions
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "✅ Stateful" in result.stdout
    assert server.count("request") > 200
    assert not server.count("request failed")


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not on PATH")
def test_a_browser_opens_the_views_with_the_key_as_its_password(serve, model, tmp_path):
    server = serve(model, tmp_path / "db", KNOWTRACE_API_KEY="key")
    server.http.headers["Authorization"] = "Bearer key"
    post(server.http, *[GOOD] * 5, learner="lovelace")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"])
        tab = browser.new_page(http_credentials={"username": "teacher", "password": "key"})
        tab.goto(f"{server.url}/report?learner=lovelace#learner/lovelace", timeout=120_000)
        expect(tab.locator("#view-learner")).to_be_visible(timeout=60_000)
        expect(tab.locator("#view-learner")).to_contain_text("lovelace")
