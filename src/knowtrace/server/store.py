"""Events, which are the truth, and the states and predictions beside them, in SQL for both databases."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from sqlalchemy import Connection, TextClause, column, text

from knowtrace.live.answers import Event
from knowtrace.server.appending import Receipt, Repeated, append
from knowtrace.server.database import Database
from knowtrace.server.limits import PREDICTION_DAYS
from knowtrace.server.rows import (
    COLUMNS,
    HOUR,
    Mark,
    Row,
    Submission,
    digest_of,
    in_order,
    item_of,
    now,
)

OF_LEARNER = "learner = (SELECT id FROM knowtrace_learners WHERE name = :name)"

SINCE = text(
    f"SELECT {COLUMNS} FROM knowtrace_events e WHERE {OF_LEARNER} AND number >= :number ORDER BY number"
).columns(*map(column, Row._fields))
ERASE = text("DELETE FROM knowtrace_learners WHERE name = :name RETURNING events")

AWAIT = text("""
    INSERT INTO knowtrace_predictions (learner, item, model, p, made)
    VALUES (:digest, :item, :model, :p, :made)
    ON CONFLICT (learner, item) DO UPDATE SET model = excluded.model, p = excluded.p, made = excluded.made""")
AWAITED = text(
    "SELECT item, p, model, made FROM knowtrace_predictions WHERE learner = :digest ORDER BY made, item"
)
ABANDON = text("DELETE FROM knowtrace_predictions WHERE learner = :digest")
EXPIRE = text("""
    DELETE FROM knowtrace_predictions WHERE (learner, item) IN
    (SELECT learner, item FROM knowtrace_predictions WHERE made < :made LIMIT 1000)""")

STATE = text(f"SELECT number, received, snapshot FROM knowtrace_states WHERE {OF_LEARNER} AND model = :model")
STATES = text(
    f"SELECT model, number, length(snapshot) FROM knowtrace_states WHERE {OF_LEARNER} ORDER BY model"
)
# It takes the owner from the state's last event, so the state of a learner erased meanwhile is not kept.
KEEP = text(f"""
    INSERT INTO knowtrace_states (learner, model, number, received, snapshot)
    SELECT learner, :model, number, received, :snapshot FROM knowtrace_events
    WHERE {OF_LEARNER} AND number = :number AND received = :received
    ON CONFLICT (learner, model) DO UPDATE SET
        number = excluded.number, received = excluded.received, snapshot = excluded.snapshot""")
RETIRE = text(f"DELETE FROM knowtrace_states WHERE {OF_LEARNER} AND model <> :model AND received < :received")


class Store:
    def __init__(self, database: Database) -> None:
        self.database = database

    def append(self, submissions: Mapping[str, Sequence[Submission]]) -> dict[str, Receipt]:
        """Stores all the learners' events or none. An id counts once for its learner."""
        if not submissions:
            return {}
        try:
            return self.database.write(lambda connection: append(connection, submissions, checked=False))
        except Repeated:  # rare, so the first try does not look for it
            return self.database.write(lambda connection: append(connection, submissions, checked=True))

    def events(self, name: str, since: int = 1) -> list[Row]:
        """In the order of arrival, from the event with the number `since` on."""
        return self.database.read(lambda connection: events_of(connection, name, since))

    def everything(self, name: str) -> tuple[list[Row], list[Any], list[Any]]:
        """Events in the order of time, predictions that await an answer, and the sizes of states."""
        return (
            in_order(self.events(name)),
            self._all(AWAITED, digest=digest_of(name)),
            self._all(STATES, name=name),
        )

    def erase(self, name: str) -> int:
        """Gives the number of events erased."""

        def erase(connection: Connection) -> int:
            count = connection.scalar(ERASE, {"name": name})
            connection.execute(ABANDON, {"digest": digest_of(name)})
            return int(count or 0)

        count = self.database.write(erase)
        self.database.scrub()
        return count

    def await_answers(self, name: str, model: str, questions: Sequence[Event], p: Sequence[float]) -> None:
        latest = dict(zip(map(item_of, questions), p, strict=True))
        shared = {"digest": digest_of(name), "model": model, "made": now()}
        rows = [{"item": item, "p": latest[item], **shared} for item in sorted(latest)]
        self.database.write_cache(lambda connection: connection.execute(AWAIT, rows))

    def expire_predictions(self) -> int:
        """Drops some of those that have waited too long, and says how many."""
        cutoff = {"made": now() - PREDICTION_DAYS * 24 * HOUR}
        return self.database.write_cache(lambda connection: connection.execute(EXPIRE, cutoff).rowcount)

    def state(self, name: str, model: str) -> tuple[Mark, bytes] | None:
        rows = self._all(STATE, name=name, model=model)
        return (Mark(*rows[0][:2]), rows[0][2]) if rows else None

    def keep_state(self, name: str, model: str, mark: Mark, snapshot: bytes) -> None:
        """Other models' states stay while their workers may still run: until they are an hour behind."""

        def keep(connection: Connection) -> None:
            connection.execute(KEEP, {"name": name, "model": model, "snapshot": snapshot, **mark._asdict()})
            connection.execute(RETIRE, {"name": name, "model": model, "received": mark.received - HOUR})

        self.database.write_cache(keep)

    def check(self) -> None:
        self._all(text("SELECT 1 FROM knowtrace_learners LIMIT 1"))

    def _all(self, statement: TextClause, **values: Any) -> list[Any]:
        return self.database.read(lambda connection: list(connection.execute(statement, values)))


def events_of(connection: Connection, name: str, since: int = 1) -> list[Row]:
    return list(map(Row._make, connection.execute(SINCE, {"name": name, "number": since}).all()))
