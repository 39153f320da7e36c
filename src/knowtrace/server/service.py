"""What the service does, apart from HTTP. Every method may block, and any thread may call it."""

from __future__ import annotations

import logging
import time as clock
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from knowtrace.api.storage import MANIFEST
from knowtrace.api.tracer import load
from knowtrace.errors import InputError
from knowtrace.live.answers import Event, coded
from knowtrace.live.timeline import Timeline
from knowtrace.server.appending import Receipt
from knowtrace.server.database import Unavailable
from knowtrace.server.followers import Followers, coded_leniently
from knowtrace.server.metrics import Metrics
from knowtrace.server.rows import MICROS, Submission, micros
from knowtrace.server.store import Store
from knowtrace.server.voiding import voided, withdraw

CATCH_UP_EVERY = 256  # events that a state may fall behind while nobody asks for a prediction

logger = logging.getLogger(__name__)


class Service:
    def __init__(self, folder: Path, store: Store, memory: int) -> None:
        self.store, self.metrics = store, Metrics()
        self._folder, self._memory = folder, memory
        self._stamp = self._folder_stamp()
        self.followers = self._load()

    def record(self, submissions: Mapping[str, Sequence[Submission]]) -> dict[str, Receipt]:
        receipts = self.store.append(submissions)
        for receipt in receipts.values():
            self.metrics.record(receipt)
        return receipts

    def catch_up(self, name: str) -> None:
        """Brings a state up to date."""
        with suppress(Unavailable), self.followers.timeline(name):  # the events are safe either way
            pass

    def record_statements(self, answers: Mapping[str, Sequence[Submission]], voids: set[str]) -> None:
        database = self.store.database
        ids = {each.id for own in answers.values() for each in own if each.id}
        void = voids | voided(database, ids)
        kept = {name: [each for each in own if each.id not in void] for name, own in answers.items()}
        for name, receipt in self.record({name: own for name, own in kept.items() if own}).items():
            if catch_up_is_due(receipt):
                self.catch_up(name)
        withdraw(database, voids, ids)

    def predict(self, name: str, asked: Sequence[Submission]) -> list[dict[str, Any]]:
        followers = self.followers
        with followers.timeline(name) as timeline:
            now = moment(timeline)
            events = [
                each.event._replace(time=(micros(each.event.time) or 0) / MICROS if each.timed else now)
                for each in asked
            ]
            questions = coded_leniently(followers.stepper.vocabulary, events)
            chances = timeline.chances(questions, [each.timed for each in asked])
        self.metrics.predictions.inc(len(chances))
        try:
            self.store.await_answers(name, followers.stepper.identity, events, chances)
        except Unavailable:  # on a full disk, a prediction is worth more than its record
            self.metrics.unlogged.inc(len(chances))
        return [
            {"question": event.question, "p": p, "cold": question.cold}
            for event, question, p in zip(events, questions, chances, strict=True)
        ]

    def mastery(self, name: str) -> list[dict[str, Any]]:
        with self.followers.timeline(name) as timeline:
            return timeline.mastery(moment(timeline)).to_dicts()

    def recommend(self, name: str, k: int, target: float) -> list[dict[str, Any]]:
        with self.followers.timeline(name) as timeline:
            return timeline.recommend(k, target, moment(timeline)).to_dicts()

    def erase(self, name: str) -> int:
        count = self.store.erase(name)
        self.followers.forget(name)
        return count

    def reload_if_changed(self) -> None:
        """Requests use the old model until the new one is ready, and for good if it is faulty."""
        if (stamp := self._folder_stamp()) == self._stamp:
            return
        self._stamp = stamp
        try:
            self.followers = self._load()
        except InputError as error:
            logger.error("model refused", extra={"fields": {"cause": str(error)}})

    def _folder_stamp(self) -> object:
        try:
            files = sorted([self._folder / MANIFEST, *self._folder.glob("*.safetensors")])
            return [(status.st_ino, status.st_mtime_ns, status.st_size) for status in map(Path.stat, files)]
        except OSError:
            return None

    def _load(self) -> Followers:
        followers = Followers(load(self._folder, "cpu"), self.store, self._memory)
        stepper = followers.stepper
        # Kernels compile now, and not under a request: for one event, for none and for many.
        trial, answer = Timeline(stepper, list), coded(stepper.vocabulary, [Event("?", ["?"], 0.0, None, {})])
        for count in (1, 0, 100):
            trial.extend(answer * count)
            trial.chances(answer, [False])
        trial.recommend(1, 0.5, 0.0)
        logger.info(
            "model loaded", extra={"fields": {"model": followers.tracer.name, "id": stepper.identity}}
        )
        return followers


def catch_up_is_due(receipt: Receipt) -> bool:
    return any(row.number % CATCH_UP_EVERY == 0 for row in receipt.stored)


def moment(timeline: Timeline) -> float:
    """Now, unless the learner's own clock is ahead."""
    return max(clock.time(), timeline.last_time)
