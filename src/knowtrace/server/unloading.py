"""The store as a log."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from functools import partial

import polars as pl
from sqlalchemy import Connection, text

from knowtrace.data.reading.cells import as_id
from knowtrace.data.reading.table import counted, listed
from knowtrace.server.rows import COLUMNS, Row
from knowtrace.server.store import Store

LEARNERS_PER_READ = 200
NAMES = text(f"SELECT id FROM knowtrace_learners WHERE id > :after ORDER BY id LIMIT {LEARNERS_PER_READ}")
OF_LEARNERS = text(f"""
    SELECT l.name, {COLUMNS} FROM knowtrace_learners l JOIN knowtrace_events e ON e.learner = l.id
    WHERE l.id BETWEEN :first AND :last AND e.learner BETWEEN :first AND :last""")
SCHEMA = pl.Schema(
    {
        "learner": pl.String(),
        "question": pl.String(),
        "concepts": pl.List(pl.String),
        "correct": pl.Int8(),
        "time": pl.Int64(),
        "event_id": pl.String(),
        "bundle": pl.String(),
        "number": pl.Int64(),
    }
)


def read_store(store: Store) -> pl.DataFrame:
    """Every event, as a table that `read_log` reads. Each learner's events are as of one moment."""

    def part(connection: Connection, after: int) -> tuple[int, pl.DataFrame] | None:
        if not (ids := connection.scalars(NAMES, {"after": after}).all()):
            return None
        found = connection.execute(OF_LEARNERS, {"first": ids[0], "last": ids[-1]})
        return ids[-1], table_of([(name, Row._make(row)) for name, *row in found])

    parts, last = [table_of([])], 0
    while found := store.database.read(partial(part, after=last)):
        last = found[0]
        parts.append(found[1])
    return as_log(pl.concat(parts, how="diagonal"))


def table_of(rows: Sequence[tuple[str, Row]], wanted: Collection[str] | None = None) -> pl.DataFrame:
    """With the `wanted` extras, or else all."""
    events = [row.event() for _, row in rows]
    fixed = [
        (name, row.question, event.concepts, row.correct, row.time, row.id, row.bundle, row.number)
        for (name, row), event in zip(rows, events, strict=True)
    ]
    extras = (
        pl.Series(f"extra {extra}", [as_id(event.extras.get(extra)) for event in events], pl.String)
        for extra in sorted({extra for event in events for extra in event.extras})
        if wanted is None or extra in wanted
    )
    return pl.DataFrame(fixed, SCHEMA, orient="row").with_columns(extras)


def as_log(table: pl.DataFrame) -> pl.DataFrame:
    """In order, and without empty columns. A log has times for all its events or for none."""
    table = table.sort("learner", "time", "number").drop("number")
    timeless = table["time"].has_nulls()
    # A 1 would be wrong to whoever retrains with the first log's pass mark, and `true` is not.
    table = table.cast({"time": pl.Datetime("us", "UTC"), "correct": pl.Boolean})
    empty = [name for name in ("question", "event_id", "bundle") if not table[name].count()]
    table = table.drop(*empty, *["time"] * timeless, *["concepts"] * (not table["concepts"].list.len().sum()))
    extras = [name.removeprefix("extra ") for name in table.columns if name.startswith("extra ")]
    return table.rename({f"extra {name}": name for name in extras if name not in SCHEMA})


def omissions(table: pl.DataFrame) -> Iterator[str]:
    """What a model that is trained on the table would lack, unless its user sees to it."""
    if "time" not in table.columns:
        yield "Some events came from a log without times, so this log has none."
    if "question" in table.columns:
        given = pl.col("concepts").list.len() > 0 if "concepts" in table.columns else pl.lit(False)
        named = table.drop_nulls("question").with_columns(given=given)
        if bare := (~named.group_by("question").agg(pl.col("given").any())["given"]).sum():
            yield f"No event gives the concepts of {counted(int(bare), 'question')}. Train with --questions."
    if extras := [name for name in table.columns if name not in SCHEMA]:
        yield f"To train on the extras {listed(extras)}, name each with --before or --after."
