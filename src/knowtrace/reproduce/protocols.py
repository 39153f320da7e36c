"""How each paper splits a log and trains a model."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from knowtrace.api.recipe import Recipe
from knowtrace.api.tracer import Tracer
from knowtrace.data.datasets.pykt import TEST_FOLD
from knowtrace.data.encoding import Examples
from knowtrace.data.log import Log, Mask
from knowtrace.errors import InputError
from knowtrace.models.registry import AnyModel
from knowtrace.reproduce.conversion import Converted, widened
from knowtrace.reproduce.preprocessing import by_concept, chunked
from knowtrace.reproduce.tasks import Ahead, Task, limited, places

CHANGES = {"converted": Converted, "widened": widened}


class Protocol(Recipe, ABC):
    """Its `repr` names it in the keys of stored runs."""

    fold: int

    @property
    def saves_model(self) -> bool:
        return False

    @abstractmethod
    def split(self, log: Log) -> tuple[Log, Log]:
        """What `fit` gets, and the test learners."""


def checked(examples: Examples) -> Examples:
    if not len(examples.answers):
        raise InputError("The histories are too short for this experiment: some learners have no target.")
    return examples


@dataclass(frozen=True)
class DKT2Protocol(Protocol):
    """Each learner's last events. The fold is the test set, and the task holds in training too."""

    fold: int
    length: int
    form: str
    task: Task = field(default_factory=Ahead)

    @property
    def saves_model(self) -> bool:
        return self.form not in CHANGES and self.task == Ahead()

    def split(self, log: Log) -> tuple[Log, Log]:
        return log.last(self.length).split_fold(self.fold)

    def posed(self, examples: Examples) -> Examples:
        return checked(self.task(examples))

    def adapted(self, model: AnyModel) -> AnyModel:
        return CHANGES[self.form](model) if self.form in CHANGES else model


@dataclass(frozen=True)
class TaskTest:
    task: Task

    def __call__(self, tracer: Tracer, log: Log) -> pl.DataFrame:
        test = checked(self.task(Examples.of(log, tracer.predictor.vocabulary, log.answered)))
        return pl.DataFrame(
            {
                "learner": log.learner_names.gather(test.queries.learner),
                "correct": test.answers,
                "none": tracer.predictor.answer(test.histories, test.queries),
            }
        )


@dataclass(frozen=True)
class XESProtocol(Protocol):
    """Chunks of 200 rows. The fold validates, and every fold has the same test learners."""

    fold: int
    level: str  # a row is a "question", or one "concept" of a question

    @property
    def saves_model(self) -> bool:
        return True

    def split(self, log: Log) -> tuple[Log, Log]:
        training, test = log.split_fold(TEST_FOLD)
        return chunked(by_concept(training)[0] if self.level == "concept" else training), test

    def validation_learners(self, log: Log, new: Mask, seed: int) -> Mask:
        return np.asarray(log.fold == self.fold)

    def posed(self, examples: Examples) -> Examples:
        position, _ = places(examples)
        return checked(limited(examples, position > 0, position))
