"""LPKT: Shen et al., "Learning Process-consistent Knowledge Tracing", KDD 2021.
`kernels.retention.plain_retention` has the equations of the learning gain and of forgetting."""

from typing import ClassVar

import torch
from torch import Tensor, nn

from knowtrace.data.tensors import Events, Items, Targets
from knowtrace.data.vocabulary import Sizes
from knowtrace.layers.basic import Linear, small_embedding
from knowtrace.layers.concept_states import RetainedStates, check_state_size
from knowtrace.layers.gaps import GAP_BUCKETS, gap_bucket
from knowtrace.layers.outputs import logit_of_mean
from knowtrace.layers.state import State, delayed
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
from knowtrace.models.registry import register
from knowtrace.models.scanning import Scanning

RETENTION_BIAS = 2.0  # every concept forgets at every event, so it starts out keeping most


class LPKTConfig(GradientConfig):
    width: Width = 32
    spill: Share = 0.03  # gamma: the relevance of the concepts that a question does not have
    dropout: Share = 0.2
    learning_rate: Positive = 1e-2
    weight_decay: NotNegative = 0.1
    batch_events: Count = 1600


@register("lpkt")
class LPKT(Scanning[LPKTConfig, Tensor]):
    family = "recurrent"
    paper = "Shen et al., Learning Process-consistent Knowledge Tracing, KDD 2021"
    config_type = LPKTConfig
    needs = ("times", "questions")
    search_space: ClassVar[SearchSpace] = {
        "width": (16, 32, 64),
        "spill": Range(0.003, 0.1, log=True),
        "dropout": Range(0.0, 0.4),
        "learning_rate": Range(1e-3, 2e-2, log=True),
    }

    def __init__(self, config: LPKTConfig, sizes: Sizes) -> None:
        super().__init__(config, sizes)
        d = config.width
        check_state_size("lpkt", sizes.concepts, d)
        self.question = small_embedding(sizes.questions, d, 0.0)
        self.concept = small_embedding(sizes.concepts, d, 0.1)
        self.interval = small_embedding(GAP_BUCKETS, d, 0.1)
        self.response = small_embedding(2, d, 1.0)
        # The answering time, and whatever else is known after an answer.
        self.after = small_embedding(sizes.after, d, 0.1) if sizes.after else None
        self.learning = Linear(d, d, bias=False)
        self.gain = Linear(3 * d, 2 * d)
        self.retention = Linear(d, d)
        self.states = RetainedStates(sizes.concepts, d, config.spill, config.dropout)
        self.output = Linear(2 * d, d)
        nn.init.constant_(self.retention.bias, RETENTION_BIAS)

    def exercise(self, items: Items) -> Tensor:
        """e. Its concepts' part stands in for a question that is rare or new."""
        e: Tensor = self.question(items.question) + self.concept(items.concepts, items.weights)
        return e

    def scan(self, events: Events, targets: Targets, state: State) -> Tensor:
        learning = self.learning(self.exercise(events.items)) + self.response(events.correct)  # l
        if self.after is not None:
            learning = learning + self.after(events.after, (events.after > 0).float())
        time = events.items.time
        earlier, met = delayed(state, "time", time), delayed(state, "met", torch.ones_like(events.correct))
        interval = self.interval(gap_bucket(time, earlier, met))
        gain = self.gain(torch.cat([delayed(state, "learning", learning), interval, learning], -1))
        h: Tensor = self.states(gain, self.retention(interval), events, targets, state)
        return h

    def read(self, known: Tensor, items: Items) -> Tensor:
        logits = self.output(torch.cat([self.exercise(items), known], -1))
        return logit_of_mean(logits, logits.new_ones(1))
