"""The class and learner views, drawn from a bounded part of the store."""

from __future__ import annotations

from collections.abc import Sequence
from html import escape

from sqlalchemy import Connection, text

from knowtrace.api.tracer import Tracer
from knowtrace.data.reading.table import counted
from knowtrace.errors import InputError
from knowtrace.server.database import among
from knowtrace.server.limits import VIEW_EVENTS, VIEW_LEARNERS
from knowtrace.server.rows import Row
from knowtrace.server.store import Store, events_of
from knowtrace.server.unloading import as_log, table_of

ACTIVE = text(f"SELECT name, events FROM knowtrace_learners ORDER BY active_hour DESC LIMIT {VIEW_LEARNERS}")
NAMED = among("SELECT name, events FROM knowtrace_learners WHERE name IN :among ORDER BY name")
HEADERS = {"Content-Security-Policy": "frame-ancestors 'none'"}


def page(tracer: Tracer, store: Store, names: Sequence[str]) -> str:
    """Of the learners named, or else of those most recently active, for as long as their events fit."""
    from knowtrace import report

    def read(connection: Connection) -> tuple[list[tuple[str, Row]], str]:
        found = connection.execute(NAMED, {"among": names}) if names else connection.execute(ACTIVE)
        rows: list[tuple[str, Row]] = []
        shown = 0
        for name, count in found.all():
            if shown and len(rows) + count > VIEW_EVENTS:
                continue
            rows += [(name, row) for row in events_of(connection, name, count - VIEW_EVENTS + 1)]
            shown += 1
            if count > VIEW_EVENTS:
                return rows, f"The last {VIEW_EVENTS:,} answers of {name}"
        if names:
            return rows, f"{shown} of {counted(len(set(names)), 'learner')} asked for"
        return rows, counted(shown, "recently active learner")

    rows, title = store.database.read(read)
    if not rows:
        return notice("No answers are stored for these learners." if names else "No answers are stored yet.")
    # Any other extra could be mistaken for a log's own column, such as `order`.
    vocabulary = tracer.predictor.vocabulary
    table = table_of(rows, {extra.name for extra in (*vocabulary.before, *vocabulary.after)})
    try:
        return report.page(tracer, as_log(table), views=("class", "learner"), title=title)
    except InputError as error:
        return notice(str(error))


def notice(message: str) -> str:
    return (
        f'<!doctype html><html lang="en"><meta charset="utf-8"><title>knowtrace</title><p>{escape(message)}'
    )
