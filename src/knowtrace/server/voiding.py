"""Withdrawing events by their id, as xAPI's `voided` does. An id stays void, whichever arrives first."""

from __future__ import annotations

from collections.abc import Collection
from functools import partial

from sqlalchemy import Connection, text

from knowtrace.server.appending import RELEASE, insert
from knowtrace.server.database import Database, among
from knowtrace.server.store import events_of

VOID = text("INSERT INTO knowtrace_voided (id) VALUES (:id) ON CONFLICT DO NOTHING")
EVERY_VOIDED = text("SELECT id FROM knowtrace_voided")
VOIDED = among("SELECT id FROM knowtrace_voided WHERE id IN :among")
OWNERS = among("""
    SELECT DISTINCT l.name FROM knowtrace_events e JOIN knowtrace_learners l ON l.id = e.learner
    WHERE e.id IN :among""")
LOCK = text("UPDATE knowtrace_learners SET events = events WHERE name = :name RETURNING id")
CUT = [
    text(f"DELETE FROM knowtrace_{table} WHERE learner = :learner AND number >= :number")
    for table in ("events", "states")
]
DROP = text("DELETE FROM knowtrace_learners WHERE id = :learner")


def voided(database: Database, ids: Collection[str] | None = None) -> set[str]:
    """Among the ids, or else all."""
    if ids is not None and not ids:
        return set()  # PostgreSQL would take an empty list for one of numbers
    query = EVERY_VOIDED if ids is None else VOIDED.bindparams(among=list(ids))
    return database.read(lambda connection: set(connection.scalars(query)))


def withdraw(database: Database, ids: Collection[str], just_stored: Collection[str]) -> None:
    """Voids the ids, and removes their events and any void ones among those just stored.

    Each side commits before it looks for the other, so of an event and its voiding that arrive
    at once, at least one sees both.
    """
    if ids:
        database.write(lambda connection: connection.execute(VOID, [{"id": id} for id in sorted(ids)]))
    if void := voided(database, {*ids, *just_stored}):
        for name in database.read(lambda connection: connection.scalars(OWNERS, {"among": [*void]}).all()):
            database.write(partial(remove, name=name, ids=void))


def remove(connection: Connection, name: str, ids: set[str]) -> None:
    """Later events move up. That changes their marks, which shows every worker that its state is stale."""
    learner = connection.scalar(LOCK, {"name": name})
    rows = events_of(connection, name) if learner else []
    first = next((row.number for row in rows if row.id in ids), None)
    if first is None:
        return
    kept = [row for row in rows if row.id not in ids]
    for statement in CUT:
        connection.execute(statement, {"learner": learner, "number": first})
    if later := [row._replace(number=number) for number, row in enumerate(kept[first - 1 :], first)]:
        insert(connection, [(learner, row) for row in later])
    connection.execute(RELEASE if kept else DROP, {"learner": learner, "events": len(kept)})
