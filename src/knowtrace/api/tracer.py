"""A trained model, as users hold it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from knowtrace.api.devices import choose_device
from knowtrace.api.forecast import forecast, hidden_events
from knowtrace.api.mastery import mastery_tables, rolled_up
from knowtrace.api.questions import NO_CONTENT, informed, question_vectors
from knowtrace.api.storage import Provenance, read_model, write_model
from knowtrace.data.content.bank import QuestionBank
from knowtrace.data.content.tree import Tree
from knowtrace.data.encoding import encode
from knowtrace.data.log import Floats, Log, Mask
from knowtrace.data.reading import read_log
from knowtrace.data.reading.bank import read_bank
from knowtrace.data.times import Time
from knowtrace.errors import InputError
from knowtrace.evaluation.breakdown import score, scored_events
from knowtrace.live.learner import Learner
from knowtrace.models.predictor import Predictor, check_needs

Source = Any  # a Log, or whatever `read_log` takes


@dataclass(frozen=True, eq=False, repr=False)
class Tracer:
    """Made by `fit` or `load`."""

    predictor: Predictor
    provenance: Provenance

    def __repr__(self) -> str:
        known = self.predictor.vocabulary
        return f"Tracer({self.name}, {len(known.questions):,} questions, {len(known.concepts):,} concepts)"

    @property
    def name(self) -> str:
        return self.predictor.model.name

    @property
    def settings(self) -> dict[str, Any]:
        return dict(self.predictor.model.config)

    def read_log(self, source: Source, **options: Any) -> Log:
        """Reads a log as the training log was read, and checks that it has what the model needs."""
        log = read_log(source, remembered=self.provenance.reading, require_answers=False, **options)
        check_needs(self.name, self.predictor.model.needs, log)
        return log

    @property
    def questions(self) -> pl.DataFrame:
        """The questions whose content the model knows, with their answers and options."""
        content = self.predictor.vocabulary.content
        return (content or QuestionBank()).questions

    @property
    def tree(self) -> Tree:
        """Each concept's parent; empty if the model was given no routes or tree."""
        return self.predictor.vocabulary.tree

    def with_questions(self, questions: Source, **options: Any) -> Tracer:
        """This model with further questions, from a file, a table or a `QuestionBank`. Nothing is trained."""
        if self.predictor.vocabulary.content is None:
            raise InputError(NO_CONTENT)
        bank = read_bank(questions, remembered=self.provenance.reading, **options)
        return replace(self, predictor=informed(self.predictor, bank))

    def knowing(self, log: Log) -> Tracer:
        """This model with the bank that came with a log, if one did."""
        return self if log.bank is None else replace(self, predictor=informed(self.predictor, log.bank))

    def question_vectors(self) -> pl.DataFrame:
        """`question` and `vector`: what the model has learned to make of each question's content."""
        return question_vectors(self.predictor)

    def chances(self, log: Log) -> tuple[Floats, Mask]:
        """The `p` and `cold` columns of `predict`, as arrays."""
        events = self.read_log(log)
        p, cold, start = np.empty(len(events)), np.empty(len(events), bool), 0
        for part, *columns in self._answered_parts(events):
            p[start : start + len(part)], cold[start : start + len(part)] = columns
            start += len(part)
        return p, cold

    def _answered_parts(self, log: Log) -> Iterator[tuple[Log, Floats, Mask]]:
        predictor = self.knowing(log).predictor
        vocabulary = predictor.vocabulary.for_parts_of(log)
        for part in log.parts():
            histories, queries = encode(part, vocabulary)
            yield part, predictor.answer(histories, queries), queries.items.cold()

    def predict(self, log: Source) -> pl.DataFrame:
        """One row per event: `learner`, `question`, `concepts`, `correct`, `p`, `cold`."""
        return pl.concat(self.predict_parts(log))

    def predict_parts(self, log: Source) -> Iterator[pl.DataFrame]:
        """The rows of `predict`, some learners at a time, for a table that would not fit in memory."""
        return (
            part.to_frame().select(
                "learner", "question", "concepts", "correct", p=pl.Series(p), cold=pl.Series(cold)
            )
            for part, p, cold in self._answered_parts(self.read_log(log))
        )

    def forecast(
        self, log: Source, observed: float | None = None, *, accumulative: bool = False
    ) -> pl.DataFrame:
        """As `predict`, for the events after each learner's observed part, without any of their answers.

        `observed` is a share of each history, or a number of events; by default it ends with the last
        answer. Each event is predicted as if it came next, or with `accumulative`, after the earlier
        forecasts have been taken as answers. `step` counts a learner's forecasts from 1.
        """
        events = self.read_log(log)
        hidden = hidden_events(events, observed)
        if not hidden.any():
            raise InputError("Nothing to forecast. Add rows without an answer, or observe less of the log.")
        p, cold = forecast(self.knowing(events).predictor, events, hidden, accumulative)
        later = events.keep_events(hidden).to_frame().select("learner", "question", "concepts", "correct")
        step = pl.int_range(1, pl.len() + 1).over("learner")
        return later.with_columns(p=pl.Series(p), cold=pl.Series(cold), step=step)

    def evaluate(
        self, log: Source, *, since: Time | None = None, last: int | None = None, score_trained: bool = False
    ) -> dict[str, Any]:
        """Metrics with intervals and breakdowns.

        Events before `since` are history only, and so are those that the model was trained on, unless
        `score_trained` is set. `last` keeps each learner's last events.
        """
        log = self.read_log(log)
        trained = (
            np.zeros(len(log), bool) if score_trained else self.provenance.fingerprint.trained_events(log)
        )
        if last is not None:
            log, trained = log.last(last), trained[log.among_last(last)]
        wanted = scored_events(log) if since is None else scored_events(log) & log.since(since)
        if not wanted.any():
            period = "" if since is None else f" from {since} on"
            raise InputError(
                f"Nothing to score: no learner has an answer{period} that follows an earlier one."
            )
        if not (wanted & ~trained).any():
            raise InputError(
                "Nothing to score: the model was trained on all these events. Evaluate other learners or "
                "later events, or hold some out with train --test 0.2. --score-trained scores them anyway."
            )
        p, cold = self.chances(log)
        return {**score(log, p, cold, wanted & ~trained), "trained_events": int((wanted & trained).sum())}

    def mastery(
        self,
        log: Source,
        *,
        learner: str | None = None,
        at: Time | None = None,
        all_concepts: bool = False,
        tree: bool | Tree = False,
    ) -> pl.DataFrame:
        """`learner`, `concept`, `mastery`, `attempts` for practised concepts, as of the log's last time.

        With `tree`, the rows are the nodes of the model's tree, or of one given as each concept's parent.
        """
        return pl.concat(
            self.mastery_parts(log, learner=learner, at=at, all_concepts=all_concepts, tree=tree)
        )

    def mastery_parts(
        self,
        log: Source,
        *,
        learner: str | None = None,
        at: Time | None = None,
        all_concepts: bool = False,
        tree: bool | Tree = False,
    ) -> Iterator[pl.DataFrame]:
        """The rows of `mastery`, some learners at a time."""
        events = self.read_log(log)
        model = self.knowing(events)
        parents = model.tree if tree is True else tree
        if tree is not False and not parents:
            raise InputError("There is no concept tree. Give routes in --questions, or give --concept-tree.")
        tables = mastery_tables(model.predictor, events, learner, at, all_concepts)
        return rolled_up(tables, parents) if parents else tables

    def start(self) -> Learner:
        """A new learner, to follow live."""
        return Learner(self.predictor, self.provenance.reading)

    def tables(self) -> dict[str, pl.DataFrame]:
        """The model's readable parameters, by table name."""
        return self.predictor.model.tables(self.predictor.vocabulary)

    def save(self, folder: str | PathLike[str]) -> None:
        """Writes the model. Whatever goes wrong, a model already in the folder stays whole."""
        write_model(Path(folder), self.predictor, self.provenance)


def load(folder: str | PathLike[str], device: str = "auto") -> Tracer:
    predictor, provenance = read_model(Path(folder))
    predictor.model.move_to(choose_device(device))
    return Tracer(predictor, provenance)
