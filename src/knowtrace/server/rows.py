"""An event as the store holds it."""

from __future__ import annotations

import hashlib
import json
import time as clock
from typing import NamedTuple

from knowtrace.data.writing import CONCEPT_SEPARATOR
from knowtrace.live.answers import TIMELESS, Event
from knowtrace.server.limits import ID_LENGTH

MICROS = 1_000_000
HOUR = 3600 * MICROS


class Submission(NamedTuple):
    id: str | None
    event: Event
    timed: bool  # if not, the event takes the time at which the store receives it


class Mark(NamedTuple):
    """An event's place in its learner's order of arrival. The stamp tells it from an erased one's."""

    number: int
    received: int


class Row(NamedTuple):
    number: int
    received: int
    time: int | None
    id: str | None
    question: str | None
    concepts: str | None
    correct: int
    bundle: str | None
    extras: str | None
    p: float | None = None
    model: str | None = None

    @classmethod
    def of(cls, submission: Submission, mark: Mark) -> Row:
        event = submission.event
        return cls(
            *mark,
            micros(event.time) if submission.timed else mark.received,
            submission.id,
            event.question,
            json.dumps(event.concepts, ensure_ascii=False) if event.concepts else None,
            int(event.correct),
            event.bundle,
            json.dumps(event.extras, ensure_ascii=False) if event.extras else None,
        )

    @property
    def mark(self) -> Mark:
        return Mark(self.number, self.received)

    @property
    def seconds(self) -> float:
        return TIMELESS if self.time is None else self.time / MICROS

    def event(self) -> Event:
        concepts = json.loads(self.concepts) if self.concepts else []
        extras = json.loads(self.extras) if self.extras else {}
        return Event(self.question, concepts, self.seconds, self.bundle, extras, bool(self.correct))

    def repeated_by(self, submission: Submission) -> bool:
        return Row.of(submission, self.mark).event() == self.event()


COLUMNS = ", ".join(f"e.{name}" for name in Row._fields)  # of a query that calls the events `e`


def in_order(rows: list[Row]) -> list[Row]:
    """By time, and then by arrival."""
    return sorted(rows, key=lambda row: (row.seconds, row.number))


def micros(seconds: float) -> int | None:
    return None if seconds == TIMELESS else round(seconds * MICROS)


def now() -> int:
    return clock.time_ns() // 1000


def item_of(event: Event) -> str:
    """What matches an answer to its prediction."""
    return event.question or CONCEPT_SEPARATOR.join(event.concepts)[:ID_LENGTH]


def digest_of(learner: str) -> bytes:
    return hashlib.blake2b(learner.encode(), digest_size=16).digest()
