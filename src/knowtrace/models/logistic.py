"""What PFA, DAS3H and Best-LR share: a logistic regression on an item's ease and on counts of answers.

A concept's weights are those of all concepts plus its own part, which a prior pulls to 0. So a thin concept
leans on the others, and a cold one has their weights.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from typing import ClassVar, TypeVar

import numpy as np
import polars as pl
import torch
from torch import Tensor

from knowtrace.data.encoding import Examples
from knowtrace.data.tensors import Events, Items, Targets
from knowtrace.data.vocabulary import Sizes, Vocabulary
from knowtrace.kernels.regression import WIDE, Effects, fit_effects
from knowtrace.layers.ease import Ease, memberships
from knowtrace.layers.state import State
from knowtrace.models.config import Config, NotNegative, Positive, Range, SearchSpace
from knowtrace.models.contract import Model, Trace
from knowtrace.models.running import collect


class LogisticConfig(Config):
    # Deviations of the priors, in logits.
    question_spread: NotNegative = 1.0  # 0 leaves out questions' own difficulties
    concept_spread: Positive = 0.7
    weight_spread: Positive = 0.3  # of a concept's weights around those of all concepts


LogisticConfigT = TypeVar("LogisticConfigT", bound=LogisticConfig)


class Logistic(Model[LogisticConfigT, tuple[Tensor, Tensor]]):
    """A subclass names its features, and gives them from `by_concept` and `by_event`."""

    family = "classical"
    search_space: ClassVar[SearchSpace] = {
        "question_spread": Range(0.1, 3, log=True),
        "concept_spread": Range(0.1, 3, log=True),
        "weight_spread": Range(0.01, 1, log=True),
    }
    concept_features: Sequence[str]
    event_features: Sequence[str] = ()
    concept_weights: Tensor  # [concepts, concept features]
    event_weights: Tensor

    def __init__(self, config: LogisticConfigT, sizes: Sizes) -> None:
        super().__init__(config, sizes)
        self.ease = Ease(sizes)
        shape = sizes.concepts, len(self.concept_features)
        self.register_buffer("concept_weights", torch.zeros(shape, dtype=torch.float64))
        self.register_buffer("event_weights", torch.zeros(len(self.event_features), dtype=torch.float64))

    @abstractmethod
    def by_concept(self, events: Events, state: State) -> Trace[Tensor]:
        """Advances, and gives [targets, K, concept features], which are 0 for a concept not yet met."""

    def by_event(self, events: Events, state: State) -> Trace[Tensor]:
        """Advances, and gives [targets, event features]."""
        return lambda targets: torch.zeros(len(targets.row), 0)

    def prepare(self, training: Examples) -> None:
        def of_probes(events: Events, targets: Targets, state: State) -> Tensor:
            return self.by_concept(events, state)(targets)[:, 0]

        def of_events(events: Events, targets: Targets, state: State) -> Tensor:
            return self.by_event(events, state)(targets)

        config, histories, queries = self.config, training.histories, training.queries
        effects = self.ease.effects(queries.items, config.concept_spread, config.question_spread)
        own, common = self.concept_weights.numpy(), np.zeros((1, len(self.concept_features)))
        row, concept, share = memberships(queries.items)
        if len(row):
            values = share[:, None] * collect(
                of_probes, histories, queries.by_concept()[0], config.run_length
            )
            effects.append(Effects(common, WIDE, row, np.zeros_like(row), values))
            effects.append(Effects(own, config.weight_spread, row, concept, values))
        if self.event_features:
            row, counts = np.arange(len(queries)), collect(of_events, histories, queries, config.run_length)
            effects.append(Effects(self.event_weights.numpy()[None], WIDE, row, np.zeros_like(row), counts))
        fit_effects(training.answers, effects)
        own += common

    def advance(self, events: Events, state: State) -> Trace[tuple[Tensor, Tensor]]:
        by_concept = self.by_concept(events, state.scope("concept"))
        by_event = self.by_event(events, state.scope("event"))
        return lambda targets: (by_concept(targets), by_event(targets))

    def read(self, known: tuple[Tensor, Tensor], items: Items) -> Tensor:
        by_concept, by_event = known
        ease: Tensor = self.ease(items)
        practice = (self.concept_weights[items.concepts] * by_concept).sum(-1)
        return ease + (practice * items.weights).sum(-1) + (self.event_weights * by_event).sum(-1)

    def tables(self, vocabulary: Vocabulary) -> dict[str, pl.DataFrame]:
        tables = self.ease.tables(vocabulary)
        weights = dict(zip(self.concept_features, self.concept_weights.numpy()[1:].T, strict=True))
        tables["concepts"] = tables["concepts"].with_columns(**weights)
        if not self.config.question_spread:
            tables.pop("questions", None)
        if self.event_features:
            columns = {"parameter": self.event_features, "value": self.event_weights.numpy()}
            tables["overall"] = pl.DataFrame(columns)
        return tables
