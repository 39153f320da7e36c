"""GKT: Nakagawa, Iwasawa and Matsuo, "Graph-based Knowledge Tracing: Modeling Student Proficiency Using Graph
Neural Network", Web Intelligence 2019. `kernels.graph.plain_graph` has the equations of a step."""

from typing import ClassVar, Literal

import torch
from torch import Tensor, nn

from knowtrace.data.encoding import Examples
from knowtrace.data.tensors import Events, Items, Targets
from knowtrace.data.vocabulary import Sizes
from knowtrace.layers.basic import Dropout, Embedding, uniform
from knowtrace.layers.concept_states import GraphStates, check_state_size, transitions
from knowtrace.layers.interactions import interaction_table, interactions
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
from knowtrace.models.registry import register
from knowtrace.models.scanning import Scanning

UPDATE_BIAS = 2.0  # every concept takes a GRU step at every event, so its state starts out slow to fade


class GKTConfig(GradientConfig):
    width: Width = 16
    graph: Literal["transition", "dense"] = "transition"
    dropout: Share = 0.0
    learning_rate: Positive = 2e-2
    weight_decay: NotNegative = 0.01
    batch_events: Count = 1600


@register("gkt")
class GKT(Scanning[GKTConfig, Tensor]):
    family = "graph"
    paper = "Nakagawa, Iwasawa and Matsuo, Graph-based Knowledge Tracing, Web Intelligence 2019"
    config_type = GKTConfig
    search_space: ClassVar[SearchSpace] = {
        "width": (16, 32),
        "dropout": Range(0.0, 0.3),
        "learning_rate": Range(3e-3, 3e-2, log=True),
        "weight_decay": Range(1e-3, 0.3, log=True),
    }

    def __init__(self, config: GKTConfig, sizes: Sizes) -> None:
        super().__init__(config, sizes)
        d = config.width
        check_state_size("gkt", sizes.concepts, d)
        self.concept = Embedding(sizes.concepts, d)
        self.interaction = interaction_table(sizes.concepts, d)
        self.states = GraphStates(sizes.concepts, d)
        self.dropout = Dropout(config.dropout)
        self.output = nn.Parameter(uniform(d, inputs=d))
        self.bias = Embedding(sizes.concepts, 1, 0)
        nn.init.constant_(self.states.gru_hidden.bias[d : 2 * d], UPDATE_BIAS)

    def prepare(self, training: Examples) -> None:
        graph, known = self.states.graph, self.sizes.concepts - 1
        if self.config.graph == "dense":
            graph[1:, 1:] = (1 - torch.eye(known)) / max(known - 1, 1)
        else:
            counted = transitions(training.histories, self.sizes.concepts)
            # In further training, a concept that the new log never leaves keeps its edges.
            graph.copy_(torch.where(counted.any(1, keepdim=True), counted, graph))

    def scan(self, events: Events, targets: Targets, state: State) -> Tensor:
        answered = self.interaction(*interactions(events.items, events.correct))
        h: Tensor = self.states(
            self.concept.weight, self.interaction.weight, answered, events, targets, state
        )
        return h

    def read(self, known: Tensor, items: Items) -> Tensor:
        bias = self.bias(items.concepts, items.weights)[:, 0]
        logit: Tensor = (self.dropout(known) * self.output).sum(-1) + bias
        return logit
