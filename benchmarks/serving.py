"""`knowtrace serve` with histkt under load on loopback, beside a bare FastAPI endpoint that commits one row.

Both run one uvicorn worker on the same database, with the same settings for connections and durability, and
get the same requests from the same client, in alternating rounds. Real assist2017 learners have part of
their answers loaded first, and then send the following ones, one to a request, with an id and a time.
Linux only. Give --db an empty database: the benchmark fills it.
"""

import argparse
import asyncio
import itertools
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import polars as pl
import uvloop
from live import START, STEPS, long_history, trained
from public_logs import print_header, print_row
from sqlalchemy import text

import knowtrace as kt
from knowtrace.server.database import Database, open_engine, parse_url
from knowtrace.server.loading import load_log
from knowtrace.server.store import Store

LEARNERS, CONNECTIONS, ROUNDS = 400, 8, 3
HEAD = "POST {} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length: {}\r\n\r\n"


@contextmanager
def server(*arguments: object, **environment: str):
    """Gives the port and the process id."""
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    command = [sys.executable, "-m", *map(str, arguments), "--port", str(port)]
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen(
            command, stderr=log, env=os.environ | environment, cwd=Path(__file__).parent
        ) as process,
    ):
        try:
            while process.poll() is None:
                with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.1)
            else:
                log.seek(0)
                sys.exit(f"The server did not start:\n{log.read().decode()}")
            yield port, process.pid
        finally:
            process.terminate()


def request(learner: str, route: str, field: str, item: dict) -> bytes:
    body = json.dumps({field: [item]})
    return (HEAD.format(f"/v1/learners/{learner}/{route}", len(body)) + body).encode()


def exchanges(events: list[dict], predicting: bool) -> list[list[bytes]]:
    """Each event's requests."""
    result = []
    for event in events:
        question = {name: event[name] for name in ("question", "concepts")}
        question["time"] = datetime.fromtimestamp(event["time"], UTC).isoformat()
        answer = question | {"id": str(uuid.uuid4()), "correct": event["correct"]}
        asking = [request(event["learner"], "predictions", "questions", question)] if predicting else []
        result.append([*asking, request(event["learner"], "events", "events", answer)])
    return result


async def send(port: int, work: list[list[bytes]], connections: int) -> np.ndarray:
    """Each request's seconds, [events, requests per event]. A light client leaves the cores to the server."""
    queue, seconds = iter(work), []

    async def connection() -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        for requests in queue:
            taken = []
            for each in requests:
                started = time.perf_counter()
                writer.write(each)
                head = await reader.readuntil(b"\r\n\r\n")
                body = await reader.readexactly(
                    int(head.partition(b"content-length: ")[2].partition(b"\r")[0])
                )
                assert head.startswith(b"HTTP/1.1 200"), head + body
                taken.append(time.perf_counter() - started)
            seconds.append(taken)
        writer.close()

    await asyncio.gather(*(connection() for _ in range(connections)))
    return np.array(seconds)


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def megabytes(pid: int) -> str:
    return f"{int(Path(f'/proc/{pid}/statm').read_text().split()[1]) * os.sysconf('SC_PAGESIZE') / 2**20:.0f}"


def measured(address: tuple[int, int], work: list[list[bytes]], connections: int) -> tuple:
    port, pid = address
    started, used = time.perf_counter(), cpu_seconds(pid)
    seconds = uvloop.run(send(port, work, connections))
    return len(work) / (time.perf_counter() - started), (cpu_seconds(pid) - used) / len(work), seconds


def stored_bytes(db: str) -> dict[str, tuple[int, int]]:
    """Rows and bytes on disk by table, indexes included."""
    url, sizes = parse_url(db), {}
    size = "SELECT pg_total_relation_size(CAST(:table AS regclass))"
    if url.get_backend_name() == "sqlite":
        size = "SELECT sum(pgsize) FROM dbstat JOIN sqlite_master USING (name) WHERE tbl_name = :table"
    with open_engine(url, durable=False).connect() as connection:
        for name in ("learners", "events", "states"):
            table = f"knowtrace_{name}"
            count = connection.scalar(text(f"SELECT count(*) FROM {table}"))
            sizes[name] = count, connection.scalar(text(size), {"table": table})
    return sizes


def compare_histories(db: str, address: tuple[int, int], history: pl.DataFrame) -> None:
    results: dict[int, list[tuple]] = {10: [], 10_000: []}
    for turn, count in itertools.product(range(ROUNDS), results):
        rows = history.with_columns(learner=pl.lit(f"after{count}-{turn}"))
        load_log(Store(Database(db)), kt.read_log(rows.head(count)))
        first, *steps = exchanges(rows.slice(count, STEPS + 1).to_dicts(), True)
        measured(address, [first], 1)
        results[count].append(measured(address, steps, 1)[:2])
    print_header("Earlier events", "Prediction and event over HTTP, ms", "Worker's CPU, ms")
    for count, rounds in results.items():
        rate, cpu = np.median(rounds, axis=0)
        print_row(f"{count:,}", f"{1e3 / rate:.2f}", f"{cpu * 1e3:.2f}")


def main(options: argparse.Namespace, db: str, stack: ExitStack) -> None:
    log = kt.read_log(options.data / "assist2017.csv.gz")
    model, history = trained(log, "histkt"), long_history(log, 10_001 + STEPS)
    each = 5 * ROUNDS * options.events // (2 * LEARNERS) + 3
    long_enough = log.lengths > each + 50
    log = log.keep_learners(long_enough & (np.cumsum(long_enough) <= LEARNERS))
    step = pl.int_range(pl.len()).over("learner")
    rows = (
        log.to_frame().drop("fold").with_columns(time=START + 61 * step, left=pl.len().over("learner") - step)
    )
    load_log(Store(Database(db)), kt.read_log(rows.filter(pl.col("left") > each).drop("left")))
    coming = rows.filter(pl.col("left") <= each).sort("left", descending=True, maintain_order=True)
    # Half the learners never ask for a prediction, so their states are kept up at their events' cost alone.
    asks = pl.col("learner").rank("dense") % 2 == 0
    streams = {predicting: iter(coming.filter(asks == predicting).to_dicts()) for predicting in (False, True)}

    def following(count: int, predicting: bool) -> list[list[bytes]]:
        return exchanges(list(itertools.islice(streams[predicting], count)), predicting)

    ours = stack.enter_context(server("knowtrace", "serve", model, "--db", db))
    bare = stack.enter_context(server("uvicorn", "bare_endpoint:app", "--no-access-log", KNOWTRACE_DB=db))
    measured(ours, following(LEARNERS // 2, True), CONNECTIONS)  # makes states, as in a service under way
    results: dict[str, list[tuple]] = {}
    for _ in range(ROUNDS):
        events = following(options.events, False)
        for title, address, work, connections in (
            ("Bare endpoint", bare, events, CONNECTIONS),
            ("Event", ours, events, CONNECTIONS),
            ("Prediction, then event", ours, following(options.events, True), CONNECTIONS),
            ("Prediction, then event, one client", ours, following(options.events // 4, True), 1),
        ):
            results.setdefault(title, []).append(measured(address, work, connections))

    print_header("Load", "Events a second", "Of bare", "Worker's CPU per event, µs", "p50, ms", "p99, ms")
    for title, rounds in results.items():
        rates, cpu, seconds = zip(*rounds, strict=True)
        share = np.median(rates) / np.median([rate for rate, *_ in results["Bare endpoint"]])
        times = (
            ", ".join(f"{ms:.1f}" for ms in np.quantile(np.vstack(seconds), q, 0) * 1e3) for q in (0.5, 0.99)
        )
        print_row(title, f"{np.median(rates):,.0f}", f"{share:.2f}", f"{np.median(cpu) * 1e6:,.0f}", *times)

    sizes = stored_bytes(db)
    learners = sizes["learners"][0]
    print_header(
        "Table", "Rows per learner", "Bytes per row", "Bytes per learner", "Ten million learners, GB"
    )
    for name, (count, size) in sizes.items():
        share = 1 if name == "states" else count / learners  # in the end, every learner here has a state
        figures = share, size / count, share * size / count, share * size / count * 1e7 / 1e9
        print_row(name, *(f"{figure:,.0f}" for figure in figures))

    compare_histories(db, ours, history)

    if options.newcomers:
        small = stack.enter_context(server("knowtrace", "serve", model, "--db", db, "--cache-mb", 32))
        print_header("New learners served, with --cache-mb 32", "Worker's memory, MB")
        first, count = rows.row(0, named=True), options.newcomers // 4
        for quarter in range(4):
            events = [first | {"learner": f"new{quarter}-{number}"} for number in range(count)]
            measured(small, [requests[::-1] for requests in exchanges(events, True)], CONNECTIONS)
            print_row(f"{count * (quarter + 1):,}", megabytes(small[1]))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds the public logs")
    parser.add_argument("--db", help="an empty PostgreSQL database; the default is a new SQLite file")
    parser.add_argument("--events", type=int, default=3000, help="in each round")
    parser.add_argument("--newcomers", type=int, default=12_000, help="learners for the table of memory")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        main(options, options.db or f"{folder}/events.db", stack)
