"""Single events, in names and in a vocabulary's numbers."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import polars as pl
import torch
from torch import Tensor

from knowtrace.data.extras import Extra, code_extras
from knowtrace.data.reading.cells import as_id
from knowtrace.data.reading.options import RELATIVE
from knowtrace.data.tensors import Events, Items
from knowtrace.data.times import REAL_DATES, Time, to_seconds
from knowtrace.data.vocabulary import COLD_KEY, Vocabulary

TIMELESS = -math.inf  # the time of an event that has none: before all that have one
LAST_PLAIN_SECONDS = 1e10  # the year 2286


class Event(NamedTuple):
    """An answer, or a question yet to be answered. Its names are clean and its concepts sorted."""

    question: str | None
    concepts: Sequence[str]
    time: float
    bundle: str | None
    extras: Mapping[str, Any]
    correct: bool = False


class Answer(NamedTuple):
    """An event as one model reads it. It holds only what JSON can."""

    question: int
    concepts: Sequence[int]
    time: float
    bundle: str | None
    before: Sequence[int]
    after: Sequence[int]
    correct: int
    cold_concepts: Sequence[str]

    @property
    def cold(self) -> bool:
        return self.question >= COLD_KEY or bool(self.cold_concepts)


def coded(vocabulary: Vocabulary, events: Sequence[Event]) -> list[Answer]:
    """Extras that the vocabulary lacks are passed over, as in a log."""
    questions, concepts = vocabulary.questions, vocabulary.concepts
    answers = []
    extras = coded_extras(vocabulary.before, events), coded_extras(vocabulary.after, events)
    for event, before, after in zip(events, *extras, strict=True):
        question = questions.key(event.question) if event.question and len(questions) else 0
        names = list(filter(None, [event.question])) if vocabulary.questions_are_concepts else event.concepts
        names = names or vocabulary.listed_concepts(event.question)
        keys = [concepts.key(name) for name in names]
        if not keys and question < COLD_KEY:
            keys = [key for key in vocabulary.catalogue[question].tolist() if key]
        cold = [name for name in names if name not in concepts.numbers]
        answers.append(
            Answer(question, keys, event.time, event.bundle, before, after, int(event.correct), cold)
        )
    return answers


def coded_extras(extras: Sequence[Extra], events: Sequence[Event]) -> list[Sequence[int]]:
    columns = {
        extra.name: pl.Series([as_id(event.extras.get(extra.name)) for event in events], dtype=pl.String)
        for extra in extras
        if any(extra.name in event.extras for event in events)
    }
    if not columns:
        return [(0,) * len(extras)] * len(events)
    return list(code_extras(extras, columns, len(events)).tolist())


def live_seconds(vocabulary: Vocabulary, reading: Mapping[str, Any], time: Time) -> float:
    """One time, on the clock of the training log that had this `reading`."""
    if isinstance(time, int | float) and REAL_DATES <= time < LAST_PLAIN_SECONDS and RELATIVE not in reading:
        return float(time)  # the usual case, which `to_seconds` would take a tenth of a step to read
    counts = vocabulary.clock_has_seconds or reading.get("time_unit")
    if counts and isinstance(time, Integral) and 1 < int(time) < REAL_DATES:
        time = float(time)  # such a clock passes through numbers like 20240301, which are then no dates
    return to_seconds(time, reading)


def model_time(vocabulary: Vocabulary, time: float) -> float:
    return time if vocabulary.timed and time != TIMELESS else 0.0


def items_of(vocabulary: Vocabulary, answers: Sequence[Answer], *rows: int) -> Items:
    """What `ItemTable.take` gives, [*rows, answers], but several times faster for an answer or two."""
    shape, width = (*rows, len(answers)), max([1, *(len(answer.concepts) for answer in answers)])
    questions, concepts, weights = [answer.question for answer in answers], [], []
    for answer in answers:
        keys = answer.concepts or [0]
        concepts += [*keys, *[0] * (width - len(keys))]
        weights += [1 / len(keys)] * len(keys) + [0] * (width - len(keys))
    return Items(
        tensor([key if key < COLD_KEY else 0 for key in questions], shape),
        tensor(questions, shape),
        tensor([key if key < COLD_KEY else 0 for key in concepts], (*shape, width)),
        tensor(concepts, (*shape, width)),
        tensor(weights, (*shape, width), np.float32),
        tensor([model_time(vocabulary, answer.time) for answer in answers], shape, np.float64),
        tensor([answer.before for answer in answers], (*shape, len(vocabulary.before))),
        tensor([0] * len(answers), shape, np.int8),
    )


def run_of(vocabulary: Vocabulary, answers: Sequence[Answer]) -> Events:
    """One row of events, which may have no steps."""
    shape = 1, len(answers)
    return Events(
        items_of(vocabulary, answers, 1),
        tensor([answer.correct for answer in answers], shape),
        tensor([answer.after for answer in answers], (*shape, len(vocabulary.after))),
        tensor([True] * len(answers), shape, np.bool_),
    )


def tensor(values: Sequence[Any], shape: tuple[int, ...], dtype: type[np.generic] = np.int64) -> Tensor:
    return torch.from_numpy(np.array(values, dtype).reshape(shape))
