"""DIMKT: Shen et al., "Assessing Student's Dynamic Knowledge State by Exploring the Question Difficulty
Effect", SIGIR 2022."""

from functools import partial
from typing import Annotated, ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn

from knowtrace.data.encoding import Examples
from knowtrace.data.tensors import Events, Items
from knowtrace.data.vocabulary import Sizes
from knowtrace.kernels.dimkt import dimkt
from knowtrace.kernels.embedding import embedding
from knowtrace.layers.basic import Dropout, Embedding, Linear
from knowtrace.layers.concept_questions import ConceptQuestions
from knowtrace.layers.levels import Levels
from knowtrace.layers.state import State, resumed
from knowtrace.models.config import GradientConfig, NotNegative, Positive, Range, SearchSpace, Share, Width
from knowtrace.models.contract import Recurrent
from knowtrace.models.registry import register


class DIMKTConfig(GradientConfig):
    width: Width = 64
    levels: Annotated[int, Field(ge=1, le=1000)] = 20
    dropout: Share = 0.2
    learning_rate: Positive = 3e-3
    weight_decay: NotNegative = 0.1


@register("dimkt")
class DIMKT(Recurrent[DIMKTConfig]):
    """Its summary is h - h_0, which is zero before any event."""

    family = "recurrent"
    paper = (
        "Shen et al., Assessing Student's Dynamic Knowledge State by Exploring the Question Difficulty "
        "Effect, SIGIR 2022"
    )
    config_type = DIMKTConfig
    needs = ("questions",)
    search_space: ClassVar[SearchSpace] = {
        "width": (32, 64, 128),
        "levels": (10, 20, 50, 100),
        "dropout": Range(0.0, 0.5),
        "learning_rate": Range(5e-4, 1e-2, log=True),
    }

    def __init__(self, config: DIMKTConfig, sizes: Sizes) -> None:
        super().__init__(config, sizes)
        d = self.summary_width = config.width
        self.levels, self.concept_questions = Levels(sizes, config.levels), ConceptQuestions(sizes)
        self.question, self.concept = Embedding(sizes.questions, d, 0), Embedding(sizes.concepts, d)
        self.question_level, self.concept_level = Embedding(config.levels, d), Embedding(config.levels, d)
        self.response = Embedding(2, d)
        self.item = Linear(4 * d, d)
        self.start = nn.Parameter(nn.init.xavier_uniform_(torch.empty(1, d)))  # h_0
        # The first two each hold a gate and a value. The last two are split by what they read.
        self.felt = Linear(d, 2 * d)
        self.gain_from_felt, self.gain_from_answer = Linear(d, 2 * d, bias=False), Linear(d, 2 * d)
        self.retention_from_state, self.retention_from_event = Linear(d, d, bias=False), Linear(3 * d, d)
        self.dropout = Dropout(config.dropout)

    def prepare(self, training: Examples) -> None:
        self.levels.fit(training)
        self.concept_questions.fit(training)

    def embed(self, items: Items) -> tuple[Tensor, Tensor, Tensor]:
        """x, and the vectors n and m of the concepts' and the question's level."""
        question, concepts = self.levels(items)
        n, m = self.concept_level(concepts, items.weights), self.question_level(question)
        parts = [self.question(items.question), self.concept(items.concepts, items.weights), n, m]
        return self.item(torch.cat(parts, -1)), n, m

    def summarise(self, events: Events, state: State) -> Tensor:
        x, n, m = self.embed(events.items)
        retention = self.retention_from_event(torch.cat([self.response(events.correct), n, m], -1))
        states = dimkt(
            torch.cat([self.felt(-x), retention], -1),  # the loop adds the terms in h
            embedding(self.gain_from_answer(self.response.weight), events.correct, None),
            torch.cat([self.felt.weight, self.retention_from_state.weight]).T,
            self.gain_from_felt.weight.T,
            self.dropout(torch.ones_like(x)) if self.training else None,
            resumed(state, "h", self.start[0]),
        )
        state.keep("h", states[:, -1])
        return states - self.start

    def read(self, known: Tensor, items: Items) -> Tensor:
        return ((known + self.start) * self.embed(items)[0]).sum(-1)

    def read_mastery(self, known: Tensor, probes: Items) -> Tensor:
        return self.concept_questions.mean(partial(self.read, known), probes)
