"""Numbering new events and writing them, within a transaction."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

from sqlalchemy import Connection, TextualSelect, column, text

from knowtrace.server.database import among
from knowtrace.server.rows import (
    COLUMNS,
    HOUR,
    Mark,
    Row,
    Submission,
    digest_of,
    item_of,
    now,
)


@lru_cache(maxsize=64)
def reservation(learners: int) -> TextualSelect:
    """Locks each learner's row until the commit, so that their events become visible in numbered order."""
    rows = ", ".join(f"(:name{n}, :count{n}, :last, :hour)" for n in range(learners))
    digests = " ".join(f"WHEN :name{n} THEN :digest{n}" for n in range(learners))
    return text(f"""
        INSERT INTO knowtrace_learners AS l (name, events, received, active_hour) VALUES {rows}
        ON CONFLICT (name) DO UPDATE SET
            events = l.events + excluded.events,
            received = CASE WHEN l.received + excluded.events > excluded.received
                THEN l.received + excluded.events ELSE excluded.received END,
            active_hour = excluded.active_hour
        RETURNING name, id, events, received,
            EXISTS (SELECT 1 FROM knowtrace_predictions WHERE learner = CASE name {digests} END)
    """).columns(*map(column, ("name", "id", "events", "received", "awaited")))  # so described only once


RELEASE = text("UPDATE knowtrace_learners SET events = :events WHERE id = :learner")
INSERT = text(f"""
    INSERT INTO knowtrace_events (learner, {", ".join(Row._fields)})
    VALUES (:learner, {", ".join(f":{name}" for name in Row._fields)}) ON CONFLICT DO NOTHING""")
WITH_IDS = among(f"SELECT {COLUMNS} FROM knowtrace_events e WHERE learner = :learner AND id IN :among")
ANSWER = among(
    "DELETE FROM knowtrace_predictions WHERE learner = :digest AND item IN :among RETURNING item, p, model"
)


class Conflict(Exception):
    def __init__(self, id: str | None) -> None:
        super().__init__(f"The id {id!r} belongs to an event with other content. Nothing was stored.")


class Repeated(Exception):
    """Some event has been sent before."""


@dataclass
class Receipt:
    stored: list[Row] = field(default_factory=list)
    duplicates: int = 0


class Reserved(NamedTuple):
    learner: int
    last: Mark  # before the new events
    awaited: bool  # whether predictions await answers


def reserve(connection: Connection, counts: Mapping[str, int]) -> dict[str, Reserved]:
    """Makes room for so many events of each learner."""
    time = now()
    values: dict[str, Any] = {"last": time, "hour": time // HOUR}
    # Locks are taken in one order, so that two requests cannot deadlock.
    for n, name in enumerate(sorted(counts)):
        values |= {f"name{n}": name, f"count{n}": counts[name], f"digest{n}": digest_of(name)}
    return {
        name: Reserved(learner, Mark(events - counts[name], received - counts[name]), bool(awaited))
        for name, learner, events, received, awaited in connection.execute(
            reservation(len(counts)), values
        ).all()
    }


def append(
    connection: Connection, submissions: Mapping[str, Sequence[Submission]], checked: bool
) -> dict[str, Receipt]:
    """Unless `checked`, an id that is already stored raises `Repeated`."""
    places = reserve(connection, {name: len(own) for name, own in submissions.items()})
    receipts = {
        name: numbered(connection, name, own, places[name], checked) for name, own in submissions.items()
    }
    rows = [(places[name].learner, row) for name, receipt in receipts.items() for row in receipt.stored]
    if rows and insert(connection, rows) < len(rows):
        raise Repeated
    return receipts


def numbered(
    connection: Connection, name: str, submissions: Sequence[Submission], place: Reserved, checked: bool
) -> Receipt:
    learner, last, awaited = place
    known: dict[str | None, Row] = {}
    if checked:
        ids = [submission.id for submission in submissions if submission.id]
        found = connection.execute(WITH_IDS, {"learner": learner, "among": ids}) if ids else ()
        known = {row.id: Row._make(row) for row in found}
    receipt = Receipt()
    for submission in submissions:
        if submission.id and (earlier := known.get(submission.id)):
            if not earlier.repeated_by(submission):
                raise Conflict(submission.id)
            receipt.duplicates += 1
        else:
            last = Mark(last.number + 1, last.received + 1)
            known[submission.id] = Row.of(submission, last)
            receipt.stored.append(known[submission.id])
    if receipt.duplicates:
        connection.execute(RELEASE, {"learner": learner, "events": last.number})
    if receipt.stored and awaited:
        receipt.stored = with_predictions(connection, name, receipt.stored)
    return receipt


def insert(connection: Connection, rows: Sequence[tuple[int, Row]]) -> int:
    """Each row comes after its learner's id."""
    return connection.execute(
        INSERT, [{"learner": learner, **row._asdict()} for learner, row in rows]
    ).rowcount


def with_predictions(connection: Connection, name: str, rows: list[Row]) -> list[Row]:
    """Moves each waiting prediction to the first answer to its question."""
    items = [item_of(row.event()) for row in rows]
    found = connection.execute(ANSWER, {"digest": digest_of(name), "among": items})
    waiting = {item: {"p": p, "model": model} for item, p, model in found}
    return [row._replace(**waiting.pop(item, {})) for row, item in zip(rows, items, strict=True)]
