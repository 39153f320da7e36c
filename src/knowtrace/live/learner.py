"""One learner, followed answer by answer."""

from __future__ import annotations

import copy
import time as clock
from collections.abc import Iterable, Mapping
from typing import Any

import polars as pl

from knowtrace.data.reading.cells import as_id
from knowtrace.data.times import Time
from knowtrace.errors import InputError
from knowtrace.live.answers import Answer, Event, coded, live_seconds
from knowtrace.live.snapshots import pack, unpack
from knowtrace.live.stepper import Stepper
from knowtrace.live.timeline import Timeline
from knowtrace.models.predictor import Predictor

Name = str | int
Concepts = Name | Iterable[Name] | None
Extras = Mapping[str, Any] | None


class Learner:
    """Made by `Tracer.start`. It gives the same figures as a batch run over the same events.

    A model that was trained with times takes a missing `time` as now.
    """

    def __init__(self, predictor: Predictor, reading: Mapping[str, Any]) -> None:
        self._vocabulary, self._reading = predictor.vocabulary, reading
        # Read again only when a bundle comes back long after it opened.
        self._answers: list[Answer] = []
        self._timeline = Timeline(Stepper(predictor), self._answers.copy)

    def __len__(self) -> int:
        return len(self._timeline)

    def __deepcopy__(self, memo: object) -> Learner:
        return self.fork()

    def observe(
        self,
        question: Name | None = None,
        concepts: Concepts = None,
        *,
        correct: bool,
        time: Time | None = None,
        bundle: Name | None = None,
        extras: Extras = None,
    ) -> None:
        """Records an answer. Answers come in the order of time."""
        if str(correct) not in ("True", "False", "1", "0", "1.0", "0.0") or isinstance(correct, str):
            raise InputError(f"correct must be True or False, not {correct!r}.")
        answers = self._coded(question, concepts, time, bundle, extras, bool(correct))
        self._answers += answers
        self._timeline.extend(answers)

    def predict(
        self,
        question: Name | None = None,
        concepts: Concepts = None,
        *,
        time: Time | None = None,
        bundle: Name | None = None,
        extras: Extras = None,
    ) -> float:
        """The chance of a right answer. A known question needs no concepts."""
        questions = self._coded(question, concepts, time, bundle, extras)
        return self._timeline.chances(questions, [time is not None])[0]

    def mastery(self, at: Time | None = None) -> pl.DataFrame:
        """`concept`, `mastery` and `attempts`, for every concept that the model knows or this learner met."""
        return self._timeline.mastery(self._moment(at))

    def recommend(self, k: int = 5, target: float = 0.7, time: Time | None = None) -> pl.DataFrame:
        """Questions on weak concepts whose chance of success is near `target`, each with its reason."""
        if k < 1 or not 0 < target < 1:
            raise InputError("recommend needs a k of at least 1 and a target between 0 and 1.")
        return self._timeline.recommend(k, target, self._moment(time))

    def fork(self) -> Learner:
        """A copy that goes on by itself, for asking what if."""
        twin = copy.copy(self)
        twin._answers = self._answers.copy()
        twin._timeline = self._timeline.fork(twin._answers.copy)
        return twin

    def snapshot(self) -> bytes:
        """The state and the answers behind it, for `restore`."""
        return pack(self._timeline, self._answers)

    def restore(self, snapshot: bytes) -> Learner:
        """Becomes the learner of a snapshot that was made with the same model, and returns itself."""
        self._timeline, self._answers[:] = unpack(snapshot, self._timeline.stepper, self._answers.copy)
        return self

    def _moment(self, time: Time | None) -> float:
        last = self._timeline.last_time
        if time is None:
            return max(clock.time(), last) if self._vocabulary.timed else last
        moment = live_seconds(self._vocabulary, self._reading, time)
        if moment < last:
            raise InputError(f"The time {time} is before this learner's last answer. Give events in order.")
        return moment

    def _coded(
        self,
        question: Name | None,
        concepts: Concepts,
        time: Time | None,
        bundle: Name | None,
        extras: Extras,
        correct: bool = False,
    ) -> list[Answer]:
        given = concepts if isinstance(concepts, Iterable) and not isinstance(concepts, str) else [concepts]
        names = sorted(set(filter(None, map(as_id, given))))
        event = Event(as_id(question), names, self._moment(time), as_id(bundle), extras or {}, correct)
        if event.question is None and not names:
            raise InputError("Name a question, its concepts or both.")
        known_extras = [extra.name for extra in (*self._vocabulary.before, *self._vocabulary.after)]
        if unknown := [name for name in event.extras if name not in known_extras]:
            raise InputError(f"The model has no extra {unknown[0]!r}. Its extras are {known_extras}.")
        return coded(self._vocabulary, [event])
