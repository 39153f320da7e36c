"""One learner, followed answer by answer."""

from __future__ import annotations

import copy
import time as clock
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
import torch

from knowtrace.data.batches import events_at
from knowtrace.data.encoding import Histories, ItemTable, with_usual_concepts
from knowtrace.data.extras import Extra, code_extras
from knowtrace.data.log import Floats, Ints
from knowtrace.data.reading.cells import as_id
from knowtrace.data.tensors import Events, Targets
from knowtrace.data.times import Time, to_seconds
from knowtrace.errors import InputError
from knowtrace.layers.state import State
from knowtrace.live.recommend import candidates, rank
from knowtrace.models.predictor import Predictor

Name = str | int
Concepts = Name | Iterable[Name] | None
Extras = Mapping[str, Any] | None

ZERO, ONE = np.zeros(1, np.int64), np.ones(1, np.int64)


@dataclass(frozen=True)
class Answer:
    """An observed event in the vocabulary's numbers."""

    item: ItemTable
    correct: int
    after: Ints

    def as_run(self, steps: Ints = ONE) -> Events:
        history = Histories(np.arange(2), self.item, np.array([self.correct]), self.after)
        return events_at(history, ZERO, steps)


class Learner:
    """Made by `Tracer.start`. It gives the same figures as a batch run over the same events.

    A model that was trained with times takes a missing `time` as now.
    """

    def __init__(self, predictor: Predictor, reading: Mapping[str, Any]) -> None:
        self._predictor, self._reading = predictor, reading
        self._vocabulary = vocabulary = predictor.vocabulary
        self._device = predictor.model.device
        self._state = State(1, self._device)
        self._answers: list[Answer] = []
        self._attempts: Counter[int] = Counter()
        self._cold_concepts: dict[int, str] = {}
        self._solved: set[int] = set()
        self._last_time = -np.inf
        # How many answers came before each bundle, and before the latest time.
        self._bundle_starts: dict[str, int] = {}
        self._tie_start = 0
        self._earlier_states: dict[int, State] = {}
        nothing = ItemTable.probes(ZERO, np.zeros(1), len(vocabulary.before))
        self._no_events = (
            Answer(nothing, 0, code_extras(vocabulary.after, {}, 1)).as_run(ZERO).to(self._device)
        )

    def __len__(self) -> int:
        return len(self._answers)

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
        moment, question, bundle = self._moment(time), as_id(question), as_id(bundle)
        names = self._concept_names(question, concepts)
        item = self._item(question, names, moment, extras)
        answer = Answer(item, int(correct), coded(self._vocabulary.after, extras))

        seen = len(self)
        if moment != self._last_time:
            self._tie_start = seen
        openings = [self._tie_start] if self._ties_bundle(time, moment) else []
        if bundle is not None:
            openings.append(self._bundle_starts.setdefault(bundle, seen))
        kept = {start: self._earlier_states[start] for start in openings if start in self._earlier_states}
        self._earlier_states = kept | ({seen: self._state.fork()} if seen in openings else {})
        self._advance(self._state, answer)

        self._answers.append(answer)
        self._last_time = moment
        self._attempts.update(key for key in item.sets[item.concept_set[0]].tolist() if key)
        for name in names:
            if name not in self._vocabulary.concepts.numbers:
                self._cold_concepts[self._vocabulary.concepts.key(name)] = name
        if correct:
            self._solved.add(int(item.question[0]))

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
        moment, question, bundle = self._moment(time), as_id(question), as_id(bundle)
        seen = self._tie_start if moment == self._last_time and self._ties_bundle(time, moment) else len(self)
        if bundle is not None:
            seen = min(seen, self._bundle_starts.get(bundle, seen))
        item = self._item(question, self._concept_names(question, concepts), moment, extras)
        return float(self._read(self._state_after(seen), item)[0])

    def mastery(self, at: Time | None = None) -> pl.DataFrame:
        """`concept`, `mastery` and `attempts`, for every concept that the model knows or this learner met."""
        known = self._vocabulary.concepts.known
        keys = np.array([*range(1, len(known) + 1), *self._cold_concepts], np.int64)
        probes = ItemTable.probes(
            keys, self._times(self._moment(at), len(keys)), len(self._vocabulary.before)
        )
        return pl.DataFrame(
            {
                "concept": [*known, *self._cold_concepts.values()],
                "mastery": self._read(self._state, probes, mastery=True),
                "attempts": [self._attempts[key] for key in keys.tolist()],
            }
        )

    def recommend(self, k: int = 5, target: float = 0.7, time: Time | None = None) -> pl.DataFrame:
        """Questions on weak concepts whose chance of success is near `target`, each with its reason."""
        if k < 1 or not 0 < target < 1:
            raise InputError("recommend needs a k of at least 1 and a target between 0 and 1.")
        mastery = self.mastery(time).head(len(self._vocabulary.concepts))
        questions, concepts = candidates(self._vocabulary, mastery, self._solved)
        count = len(questions)
        before = np.zeros((count, len(self._vocabulary.before)), np.int32)
        items = ItemTable(
            questions, concepts, np.arange(count), self._times(self._moment(time), count), before
        )
        return rank(self._vocabulary, mastery, items, self._read(self._state, items), k, target)

    def fork(self) -> Learner:
        """A copy that goes on by itself, for asking what if."""
        shared = (self._predictor, self._vocabulary, *self._answers)
        return copy.deepcopy(self, {id(part): part for part in shared})

    def _moment(self, time: Time | None) -> float:
        if time is None:
            return max(clock.time(), self._last_time) if self._vocabulary.timed else self._last_time
        moment = to_seconds(time, self._reading)
        if moment < self._last_time:
            raise InputError(f"The time {time} is before this learner's last answer. Give events in order.")
        return moment

    def _times(self, moment: float, count: int) -> Floats:
        return np.full(count, moment if self._vocabulary.timed else 0.0)

    def _ties_bundle(self, time: Time | None, moment: float) -> bool:
        return time is not None and self._vocabulary.ties_bundle(moment)

    def _concept_names(self, question: str | None, concepts: Concepts) -> list[str]:
        given = concepts if isinstance(concepts, Iterable) and not isinstance(concepts, str) else [concepts]
        names = sorted(set(filter(None, map(as_id, given))))
        if question is None and not names:
            raise InputError("Name a question, its concepts or both.")
        return list(filter(None, [question])) if self._vocabulary.questions_are_concepts else names

    def _item(self, question: str | None, concepts: list[str], moment: float, extras: Extras) -> ItemTable:
        vocabulary = self._vocabulary
        known_extras = [extra.name for extra in (*vocabulary.before, *vocabulary.after)]
        if unknown := [name for name in extras or () if name not in known_extras]:
            raise InputError(f"The model has no extra {unknown[0]!r}. Its extras are {known_extras}.")
        item = ItemTable(
            vocabulary.question_keys([] if question is None else [question])[:1],
            vocabulary.concepts.keys(concepts)[None],
            ZERO,
            self._times(moment, 1),
            coded(vocabulary.before, extras),
        )
        return with_usual_concepts(item, vocabulary)

    def _state_after(self, seen: int) -> State:
        if seen == len(self):
            return self._state
        if seen not in self._earlier_states:  # a bundle has come back after other events
            state = self._earlier_states[seen] = State(1, self._device)
            for answer in self._answers[:seen]:
                self._advance(state, answer)
        return self._earlier_states[seen]

    @torch.no_grad()
    def _advance(self, state: State, answer: Answer) -> None:
        self._predictor.model.advance(answer.as_run().to(self._device), state)

    @torch.no_grad()
    def _read(self, state: State, items: ItemTable, mastery: bool = False) -> Floats:
        count = len(items.question)
        start = torch.zeros(count, dtype=torch.int64)
        targets = Targets(items.take(np.arange(count)), start, start).to(self._device)
        scores = self._predictor.model(self._no_events, targets, state, mastery)
        return self._predictor.probabilities(scores.cpu().numpy(), mastery)


def coded(extras: Sequence[Extra], values: Extras) -> Ints:
    given = values or {}
    texts = {extra.name: as_id(given[extra.name]) for extra in extras if extra.name in given}
    columns = {name: pl.Series([text], dtype=pl.String) for name, text in texts.items()}
    return code_extras(extras, columns, 1)
