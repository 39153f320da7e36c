"""Logs into the store."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import polars as pl
from sqlalchemy import Connection, text

from knowtrace.data.digests import digest, log_digest
from knowtrace.data.log import Log
from knowtrace.data.mapped import is_mapped
from knowtrace.data.reading import read_log
from knowtrace.data.reading.exports.gradebooks import ATTEMPT
from knowtrace.data.reading.sources import expanded
from knowtrace.data.reading.table import quoted
from knowtrace.errors import InputError
from knowtrace.live.answers import TIMELESS, Event
from knowtrace.server.appending import RELEASE, insert, reserve
from knowtrace.server.limits import ID_LENGTH
from knowtrace.server.rows import Mark, Row, Submission, micros
from knowtrace.server.store import Store, events_of
from knowtrace.server.voiding import voided

EVENTS_PER_COMMIT = 2000  # few enough not to hold up a running service
LOADED = text("INSERT INTO knowtrace_loads (learner, log) VALUES (:learner, :log) ON CONFLICT DO NOTHING")


def dropped_names(log: Log, source: str, reading: Mapping[str, Any]) -> dict[str, pl.Series]:
    """Each event's `event_id` and `bundle` as the file spells them, where it has them.

    A log keeps neither, so their columns are read again, as extras that keep their roles.
    """
    columns = {role: log.columns[role] for role in ("event_id", "bundle") if role in log.columns}
    columns = {role: column for role, column in columns.items() if column != ATTEMPT}  # a row's number
    if not columns or is_mapped(expanded(source)):
        return {}
    roles = {role: column for role, column in log.columns.items() if column in columns.values()}
    options: dict[str, Any] = {**reading, **roles, "before": [], "after": sorted(set(columns.values()))}
    remembered = {**log.reading, "before": []}
    again = read_log(source, remembered=remembered, require_answers=False, extras_as_text=True, **options)
    return {role: again.after[column] for role, column in columns.items()}


def load_log(
    store: Store, log: Log, event_id: pl.Series | None = None, bundle: pl.Series | None = None
) -> dict[str, int]:
    """Adds the answered events that the store lacks, so that a load can be repeated or resumed."""
    for names in (log.learner_names, log.question_names, log.concept_names, event_id, bundle):
        if names is not None and (long := names.filter(names.str.len_chars() > ID_LENGTH)).len():
            raise InputError(f"The id {quoted(long[0])} is over the store's limit of {ID_LENGTH} characters.")

    answered = int(log.answered.sum())
    counts = {"unanswered": len(log) - answered}
    if event_id is not None and (void := voided(store.database)):
        kept = ~event_id.is_in(void).fill_null(False)
        log, event_id = log.keep_events(kept.to_numpy()), event_id.filter(kept)
        bundle = None if bundle is None else bundle.filter(kept)
    # Without times, nothing else may tell a second load of a log from further answers like its own.
    source = digest(log_digest(log), event_id)[:32] if log.time is None else None

    def write(connection: Connection, batch: dict[str, list[Submission]]) -> int:
        return sum(add_missing(connection, name, batch[name], source) for name in sorted(batch))

    stored = sum(
        store.database.write(partial(write, batch=batch)) for batch in batches(log, event_id, bundle)
    )
    return {"stored": stored, "already_stored": answered - stored} | counts


def batches(
    log: Log, ids: pl.Series | None, bundle_names: pl.Series | None
) -> Iterator[dict[str, list[Submission]]]:
    frame, batch, size = log.to_frame().select("question", "concepts", "correct"), {}, 0
    for name, start, end in zip(
        log.learner_names, log.offsets[:-1].tolist(), log.offsets[1:].tolist(), strict=True
    ):
        times = np.full(end - start, TIMELESS) if log.time is None else log.time[start:end]
        extras = {extra: values[start:end].to_list() for extra, values in {**log.before, **log.after}.items()}
        own_ids = [None] * (end - start) if ids is None else ids[start:end].to_list()
        bundles: dict[int, str] = {}
        submissions = []
        for step, (question, concepts, correct) in enumerate(frame[start:end].iter_rows()):
            if correct is not None:
                time, bundle = float(times[step]), None
                if log.bundle is not None and (number := int(log.bundle[start + step])) >= 0:
                    if number not in bundles:  # one without a name is named after its first event
                        given = None if bundle_names is None else bundle_names[start + step]
                        bundles[number] = given or f"log-{step}-{micros(time) or 0}"
                    bundle = bundles[number]
                values = {extra: column[step] for extra, column in extras.items() if column[step] is not None}
                event = Event(question, sorted(concepts), time, bundle, values, bool(correct))
                submissions.append(Submission(own_ids[step], event, True))
        if submissions:
            batch[name], size = submissions, size + len(submissions)
        if size >= EVENTS_PER_COMMIT:
            yield batch
            batch, size = {}, 0
    yield batch


def add_missing(connection: Connection, name: str, submissions: list[Submission], source: str | None) -> int:
    learner, last, _ = reserve(connection, {name: len(submissions)})[name]
    missing = submissions
    if source and not connection.execute(LOADED, {"learner": learner, "log": source}).rowcount:
        missing = []
    elif last.number:
        stored = events_of(connection, name)
        missing = with_own_bundles(not_among(stored, submissions), submissions, stored, last.received)
    rows = [
        Row.of(each, Mark(last.number + step, last.received + step)) for step, each in enumerate(missing, 1)
    ]
    if len(rows) < len(submissions):
        connection.execute(RELEASE, {"learner": learner, "events": last.number + len(rows)})
    return insert(connection, [(learner, row) for row in rows]) if rows else 0


def with_own_bundles(
    missing: list[Submission], given: list[Submission], stored: Sequence[Row], stamp: int
) -> list[Submission]:
    """Names may start again in each log. So a bundle joins a stored one only if they share an event."""
    begun = Counter(each.event.bundle for each in given) - Counter(each.event.bundle for each in missing)
    taken = {row.bundle for row in stored} - {None, *begun}
    return [
        each._replace(event=each.event._replace(bundle=f"{each.event.bundle}-{stamp}"))
        if each.event.bundle in taken
        else each
        for each in missing
    ]


def not_among(rows: Sequence[Row], submissions: list[Submission]) -> list[Submission]:
    """An event is known by its id, else by its time, question and answer, else by its place in a history."""

    def essence(event: Event) -> tuple[Any, ...]:
        return micros(event.time), event.question or tuple(event.concepts), event.correct

    by_id, ids = {row.id: row for row in rows if row.id}, set()
    for each in submissions:
        if each.id and (row := by_id.get(each.id)):
            # Not the time: an event that was sent without one has the time of its arrival.
            if essence(row.event())[1:] != essence(each.event)[1:]:
                raise InputError(
                    f"The event id {quoted(each.id)} is stored with another question or answer, so loading "
                    "stopped there. If ids start again in each log, give --event-id-column none."
                )
            ids.add(each.id)
    submissions = [each for each in submissions if each.id not in ids]
    named = all(each.id for each in submissions)
    stored = [essence(row.event()) for row in rows if row.id not in ids and not (named and row.id)]
    if submissions and submissions[0].event.time == TIMELESS:
        stored = [each for each in stored if each[0] is None]
        repeats = all(old == essence(new.event) for old, new in zip(stored, submissions, strict=False))
        return submissions[len(stored) :] if repeats else submissions
    unmatched, missing = Counter(stored), []
    for each in submissions:
        unmatched[essence(each.event)] -= 1
        if unmatched[essence(each.event)] < 0:
            missing.append(each)
    return missing
