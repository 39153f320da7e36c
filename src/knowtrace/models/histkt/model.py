"""A prediction is a regression on history features plus the mean of the members' corrections.

Mastery is a second regression whose weights have fixed signs. So a wrong answer never raises it, time
without practice can only wear it down, and a right answer raises it unless that wear outweighs the gain.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from knowtrace.data.devices import sent
from knowtrace.data.encoding import Examples, Queries
from knowtrace.data.log import Ints
from knowtrace.data.tensors import Events, Items, Targets
from knowtrace.data.vocabulary import Sizes
from knowtrace.kernels.tally import FEATURES, FIRST_DIFFICULTY, FIRST_KIND, KINDS
from knowtrace.layers.content import Fusion
from knowtrace.layers.content_ease import ContentEase
from knowtrace.layers.history import History
from knowtrace.layers.state import State
from knowtrace.models.config import Range, SearchSpace
from knowtrace.models.contract import Model, Trace, summary_trace
from knowtrace.models.histkt.config import HistKTConfig
from knowtrace.models.histkt.difficulty import fit_difficulties
from knowtrace.models.histkt.member import Inputs, Lookup, Member, Trust
from knowtrace.models.histkt.neighbours import NEIGHBOUR_WIDTH, place_questions
from knowtrace.models.histkt.scorers import Scaler, Scorer, mastery_directions
from knowtrace.models.registry import register
from knowtrace.models.running import collect

MOST_SAMPLES = 100_000  # enough for the regressions, which have few weights


@dataclass(frozen=True)
class Known:
    features: Tensor  # [targets, features], not yet scaled
    summaries: Tensor  # [targets, members * width]


@register("histkt")
class HistKT(Model[HistKTConfig, Known]):
    family = "recurrent"
    paper = "knowtrace's own: history statistics and difficulties, read by an ensemble of LSTMs"
    config_type = HistKTConfig
    search_space: ClassVar[SearchSpace] = {
        "width": (32, 64, 96, 128),
        "dropout": Range(0.1, 0.5),
        "question_dropout": Range(0.05, 0.7),
        "learning_rate": Range(1e-3, 8e-3, log=True),
        "epoch_decay": Range(0.005, 0.3, log=True),
    }
    neighbours: Tensor

    def __init__(self, config: HistKTConfig, sizes: Sizes) -> None:
        super().__init__(config, sizes)
        self.needs = ("times",) if sizes.timed else ()
        self.history = History(sizes)
        self.plain_scaler, self.plain = Scaler(), Scorer()  # from history alone; it adjusts difficulties
        self.scaler, self.regression = Scaler(), Scorer()
        self.mastery_scaler, self.mastery = Scaler(), Scorer()
        self.questions = Trust(sizes.questions, config.most_vectors)
        self.concepts = Trust(sizes.concepts, config.most_vectors)
        self.register_buffer("neighbours", torch.zeros(sizes.questions, NEIGHBOUR_WIDTH))
        self.content = Fusion.of(config, sizes, config.width)
        self.content_ease = None if self.content is None else ContentEase(sizes)
        numbers = len(FEATURES) + NEIGHBOUR_WIDTH + (0 if self.content is None else config.width)
        shape = (numbers, self.questions.rows, self.concepts.rows)
        self.members = [Member(config, sizes, *shape) for _ in range(config.members)]
        self.ensemble = nn.ModuleList(self.members)

    def prepare(self, training: Examples) -> None:
        """When training goes on from a saved model, tables grow and the regressions stay."""
        if self.content and self.content_ease:
            self.content_ease.fit(self.content, training)
        if self.config.neighbours:
            place_questions(self.neighbours, training)

        def features(history: History, queries: Queries) -> Tensor:
            return torch.from_numpy(collect(history, training.histories, queries, self.config.run_length))

        def answers(index: Ints) -> Tensor:
            return torch.from_numpy(training.answers[index]).float()

        first_time = not self.scaler.fitted
        sample = torch.randperm(len(training.answers))[:MOST_SAMPLES].numpy()
        used = (torch.arange(len(FEATURES)) >= FIRST_DIFFICULTY) | self.config.statistics
        no_tables = History(self.sizes)
        if first_time:
            plain = features(no_tables, training.queries.select(sample))
            self.plain.fit(self.plain_scaler.fit(plain, used), answers(sample))
            kind = plain[:, FIRST_KIND:].argmax(1)
            right, wrong = (1 + kind.bincount(side, KINDS) for side in (answers(sample), 1 - answers(sample)))
            self.history.base[:] = (right / wrong).log()

        def kind_and_logit(events: Events, targets: Targets, state: State) -> Tensor:
            plain = no_tables(events, targets, state)
            return torch.stack([plain[:, FIRST_KIND:].argmax(1), self.plain(self.plain_scaler(plain))], 1)

        for part in training.with_others():
            items = part.queries.items
            self.questions.count(items.question)
            self.concepts.count(items.sets[items.concept_set].ravel())
            if self.config.difficulty and len(part.answers):
                kinds, logits = collect(
                    kind_and_logit, part.histories, part.queries, self.config.run_length
                ).T
                fit_difficulties(self.history, part, kinds.astype(np.int64), logits)
        self.questions.give_rows()
        self.concepts.give_rows()
        if first_time:
            full = features(self.history, training.queries.select(sample))
            self.regression.fit(self.scaler.fit(full, used), answers(sample))
            probes, source = training.mastery_probes(sample)
            if len(probes):
                probed = self.mastery_scaler.fit(features(self.history, probes), used)
                self.mastery.fit(probed, answers(source), mastery_directions())

    def inputs(self, items: Items, features: Tensor, in_history: bool = False) -> Inputs:
        question = items.question[..., None]
        own: Lookup = self.questions(question, torch.ones_like(question, dtype=torch.float32))
        borrowed = (1 - own.weights) * nn.functional.embedding(items.question, self.neighbours)
        content = [] if self.content is None else [self.content(items, in_history)]
        return Inputs(
            torch.cat([features, borrowed, *content], dim=-1),
            own,
            self.concepts(items.concepts, items.weights),
            items.before,
        )

    def advance(self, events: Events, state: State) -> Trace[Known]:
        run = self.history.advance(events, state.scope("history"))
        width = self.config.members * self.config.width

        def summarise(events: Events, state: State) -> Tensor:
            if not self.config.lstm:
                return torch.zeros(*events.correct.shape, width, device=state.device)
            features = self.scaler(sent(run.of_events(), state.device))
            inputs = self.inputs(events.items, features.view(*events.correct.shape, -1), in_history=True)
            parts = [
                part.summarise(events, inputs, state.scope(str(n))) for n, part in enumerate(self.members)
            ]
            return torch.cat(parts, dim=-1)

        summaries = summary_trace(summarise, width, events, state)
        return lambda targets: Known(sent(run.of_targets(targets), state.device), summaries(targets))

    def read_members(self, known: Known, items: Items) -> Tensor:
        """[members, targets]."""
        features = self.scaler(known.features)
        inputs, summaries = self.inputs(items, features), known.summaries.chunk(len(self.members), -1)
        corrections = [
            member.read(part, inputs) for member, part in zip(self.members, summaries, strict=True)
        ]
        logits: Tensor = self.regression(features) + torch.stack(corrections)
        if self.content and self.content_ease:
            logits = logits + self.content_ease(self.content, items)
        return logits

    def read(self, known: Known, items: Items) -> Tensor:
        return self.read_members(known, items).mean(0)

    def read_mastery(self, known: Known, probes: Items) -> Tensor:
        logit: Tensor = self.mastery(self.mastery_scaler(known.features))
        return logit

    def loss(self, events: Events, targets: Targets, state: State, answers: Tensor) -> Tensor:
        """Each member answers for itself, so that their errors differ."""
        logits = self.read_members(self.advance(events, state)(targets), targets.items)
        return binary_cross_entropy_with_logits(logits, answers.expand_as(logits))
