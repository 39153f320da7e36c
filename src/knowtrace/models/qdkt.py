"""qDKT: Sonkar et al., "qDKT: Question-centric Deep Knowledge Tracing", EDM 2020."""

from functools import partial
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from knowtrace.data.content.settings import ContentSettings
from knowtrace.data.encoding import Examples
from knowtrace.data.tensors import Events, Items, Targets
from knowtrace.data.vocabulary import Sizes
from knowtrace.layers.basic import Dropout, Embedding, Linear
from knowtrace.layers.concept_questions import ConceptQuestions
from knowtrace.layers.content import Fusion
from knowtrace.layers.lstm import LSTM
from knowtrace.layers.outputs import QuestionOutput
from knowtrace.layers.state import State
from knowtrace.layers.subwords import subword_vectors
from knowtrace.models.config import (
    Count,
    GradientConfig,
    NotNegative,
    Positive,
    Range,
    SearchSpace,
    Share,
    Width,
)
from knowtrace.models.contract import Recurrent
from knowtrace.models.registry import register


class QDKTConfig(ContentSettings, GradientConfig):
    width: Width = 64
    dropout: Share = 0.4
    laplacian: NotNegative = 20.0  # lambda, beside the summed loss of all training answers
    laplacian_states: Count = 8  # drawn at each step, to estimate the mean over time
    subwords: NotNegative = 0.3  # the spread of the sub-word vectors that tokens start from
    learning_rate: Positive = 5e-3
    weight_decay: NotNegative = 0.1


@register("qdkt")
class QDKT(Recurrent[QDKTConfig]):
    family = "recurrent"
    paper = "Sonkar et al., qDKT: Question-centric Deep Knowledge Tracing, EDM 2020"
    config_type = QDKTConfig
    needs = ("questions",)
    search_space: ClassVar[SearchSpace] = {
        "width": (32, 64, 128),
        "dropout": Range(0.0, 0.6),
        "laplacian": Range(1.0, 300.0, log=True),
        "learning_rate": Range(1e-3, 1e-2, log=True),
    }
    group: Tensor  # [questions]: alike for questions with the same concepts, and 0 for those with none

    def __init__(self, config: QDKTConfig, sizes: Sizes) -> None:
        super().__init__(config, sizes)
        self.summary_width = config.width
        # X[q, r] is a vector for r, plus one for the token that starts from zero or from its sub-words.
        self.response = Embedding(2, config.width)
        self.interaction = Embedding(2 * sizes.questions, config.width, 0)
        self.lstm = LSTM(config.width, config.width)
        self.dropout = Dropout(config.dropout)
        self.output = QuestionOutput(config.width, sizes.questions)
        self.concept_questions = ConceptQuestions(sizes)
        self.register_buffer("group", torch.zeros(sizes.questions, dtype=torch.int64), persistent=False)
        self.training_answers = self.groups = 1
        self.content = Fusion.of(config, sizes, config.width)
        if self.content is not None:  # a question's content also gives it a row of the last layer
            self.content_output = Linear(config.width, config.width + 1)
            nn.init.zeros_(self.content_output.weight)

    def prepare(self, training: Examples) -> None:
        self.concept_questions.fit(training)
        items = training.histories.items
        sets = np.sort(np.pad(items.sets, ((1, 0), (0, 0))))  # the empty set comes first, and is group 0
        group_of_set = np.unique(sets, axis=0, return_inverse=True)[1][1:]
        self.group.numpy()[items.question] = group_of_set[items.concept_set]
        self.group[0] = 0
        self.groups = int(self.group.max()) + 1
        self.training_answers = sum(len(part.answers) for part in training.with_others())
        table = self.interaction.weight.detach()
        if self.config.subwords and not table.any():  # a trained table keeps its own coordinates
            table += self.config.subwords * subword_vectors(
                training.histories, self.sizes.questions, self.config.width
            )

    def embed(self, events: Events) -> Tensor:
        x: Tensor = self.interaction(2 * events.items.question + events.correct)
        if self.content is not None:
            x = x + self.content(events.items, in_history=True)
        return x.add(self.response(events.correct))

    def summarise(self, events: Events, state: State) -> Tensor:
        h: Tensor = self.lstm(self.embed(events), state.scope("lstm"))
        return h

    def read(self, known: Tensor, items: Items) -> Tensor:
        known = self.dropout(known)
        logit: Tensor = self.output(known, items)
        if self.content is not None:
            row = self.content_output(self.content(items))
            logit = logit + (known * row[..., 1:]).mean(-1) + row[..., 0]
        return logit

    def read_mastery(self, known: Tensor, probes: Items) -> Tensor:
        return self.concept_questions.mean(partial(self.read, known), probes)

    def roughness(self, h: Tensor) -> Tensor:
        """Omega(y) = y' L y, averaged over states h, in O(questions) each.

        Edges join the questions of a group and weigh 1 / its size, so it sums squared distances from means.
        """
        y = self.output.of_all(h).sigmoid()
        sizes = self.group.new_zeros(self.groups).index_add(0, self.group, torch.ones_like(self.group))
        means = y.new_zeros(len(sizes), len(h)).index_add(0, self.group, y) / sizes.clamp(min=1)[:, None]
        # The sum is least at the means, so they need no gradient.
        distances = (y - means.detach().index_select(0, self.group)).square()
        return (distances.mean(1) * (self.group > 0)).sum()

    def loss(self, events: Events, targets: Targets, state: State, answers: Tensor) -> Tensor:
        known = self.advance(events, state)(targets)
        loss = binary_cross_entropy_with_logits(self.read(known, targets.items), answers)
        if not self.config.laplacian:
            return loss
        drawn = torch.randperm(len(known), device=known.device)[: self.config.laplacian_states]
        return loss + self.config.laplacian / self.training_answers * self.roughness(known[drawn])
