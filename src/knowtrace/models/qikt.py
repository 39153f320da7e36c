"""QIKT: Chen et al., "Improving Interpretability of Deep Sequential Knowledge Tracing Models with
Question-centric Cognitive Representations", AAAI 2023."""

from typing import ClassVar, Literal

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from knowtrace.data.tensors import Events, Items, Targets
from knowtrace.data.vocabulary import Sizes
from knowtrace.layers.basic import Dropout, Embedding, Linear
from knowtrace.layers.lstm import LSTM
from knowtrace.layers.outputs import ConceptOutput, QuestionOutput, logit_of_mean
from knowtrace.layers.state import State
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


class QIKTConfig(GradientConfig):
    width: Width = 64
    head_layers: Count = 1
    dropout: Share = 0.4
    auxiliary: Positive = 1.0  # lambda. Without it nothing would make mastery a probability.
    combination: Literal["irt", "mean"] = "irt"  # the paper's sum of logits, or pyKT's mean of chances
    stop_on: Literal["log_loss", "auc"] = "auc"  # a sum of three logits is overconfident until calibrated
    learning_rate: Positive = 5e-3
    weight_decay: NotNegative = 0.1


def head(width: int, config: QIKTConfig) -> nn.Sequential:
    layers = [layer for _ in range(config.head_layers) for layer in (Linear(width, width), nn.ReLU())]
    return nn.Sequential(*layers, Dropout(config.dropout))


def by_answer(x: Tensor, correct: Tensor) -> Tensor:
    """[(1 - r) x; r x]."""
    right = x * correct[..., None].float()
    return torch.cat([x - right, right], -1)


def mean_chance(output: ConceptOutput, x: Tensor, items: Items) -> Tensor:
    """The logit of the mean chance over an item's concepts."""
    logits = (output.weight(items.concepts) * x[:, None]).sum(-1) + output.bias(items.concepts)[..., 0]
    return logit_of_mean(logits, items.weights)


@register("qikt")
class QIKT(Recurrent[QIKTConfig]):
    family = "recurrent"
    paper = (
        "Chen et al., Improving Interpretability of Deep Sequential Knowledge Tracing Models with "
        "Question-centric Cognitive Representations, AAAI 2023"
    )
    config_type = QIKTConfig
    needs = ("questions",)
    search_space: ClassVar[SearchSpace] = {
        "width": (32, 64, 128),
        "head_layers": (1, 2),
        "dropout": Range(0.1, 0.6),
        "auxiliary": Range(0.1, 2.0, log=True),
        "learning_rate": Range(1e-3, 1e-2, log=True),
    }

    def __init__(self, config: QIKTConfig, sizes: Sizes) -> None:
        super().__init__(config, sizes)
        d = config.width
        self.summary_width = 2 * d
        self.question, self.concept = Embedding(sizes.questions, d, 0), Embedding(sizes.concepts, d)
        self.question_lstm, self.concept_lstm = LSTM(4 * d, d), LSTM(2 * d, d)
        self.dropout = Dropout(config.dropout)
        self.acquisition, self.acquisition_output = head(d, config), QuestionOutput(d, sizes.questions)
        self.knowledge, self.knowledge_output = head(d, config), ConceptOutput(d, sizes.concepts)
        self.solving, self.solving_output = head(3 * d, config), ConceptOutput(3 * d, sizes.concepts)

    def summarise(self, events: Events, state: State) -> Tensor:
        k = self.concept(events.items.concepts, events.items.weights)
        v = torch.cat([self.question(events.items.question), k], -1)
        a = self.question_lstm(by_answer(v, events.correct), state.scope("questions"))
        g = self.concept_lstm(by_answer(k, events.correct), state.scope("concepts"))
        return torch.cat([a, g], -1)

    def scores(self, known: Tensor, items: Items) -> Tensor:
        """[targets, 3]: the logits of alpha, beta and zeta."""
        a, g = self.dropout(known).chunk(2, -1)
        asked = torch.cat([self.question(items.question), self.concept(items.concepts, items.weights), g], -1)
        alpha = self.acquisition_output(self.acquisition(a), items)
        beta = mean_chance(self.knowledge_output, self.knowledge(g), items)
        zeta = mean_chance(self.solving_output, self.solving(asked), items)
        return torch.stack([alpha, beta, zeta], -1)

    def combined(self, scores: Tensor) -> Tensor:
        irt = self.config.combination == "irt"
        return scores.sum(-1) if irt else logit_of_mean(scores, torch.ones_like(scores))

    def read(self, known: Tensor, items: Items) -> Tensor:
        return self.combined(self.scores(known, items))

    def read_mastery(self, known: Tensor, probes: Items) -> Tensor:
        beta: Tensor = self.knowledge_output(self.knowledge(known.chunk(2, -1)[1]), probes)
        return beta

    def loss(self, events: Events, targets: Targets, state: State, answers: Tensor) -> Tensor:
        scores = self.scores(self.advance(events, state)(targets), targets.items)
        alone = binary_cross_entropy_with_logits(scores, answers[:, None].expand_as(scores), reduction="sum")
        together = binary_cross_entropy_with_logits(self.combined(scores), answers)
        return together + self.config.auxiliary * alone / len(answers)
