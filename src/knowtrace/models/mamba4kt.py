"""Mamba4KT: Cao and Zhang, "Mamba4KT: An Efficient and Effective Mamba-based Knowledge Tracing Model",
arXiv 2405.16542, 2024."""

from typing import ClassVar

import torch
from torch import Tensor, nn

from knowtrace.data.tensors import Events, Items, Targets
from knowtrace.data.vocabulary import Sizes
from knowtrace.layers.basic import Dropout, Linear, Norm
from knowtrace.layers.mamba import Mamba
from knowtrace.layers.outputs import ConceptOutput
from knowtrace.layers.rasch import Rasch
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


class Mamba4KTConfig(GradientConfig):
    width: Width = 64
    layers: Count = 1
    state_size: Width = 16
    dropout: Share = 0.2
    difficulty_penalty: NotNegative = 1e-5
    learning_rate: Positive = 1e-2
    weight_decay: NotNegative = 0.3


class Block(nn.Module):
    def __init__(self, config: Mamba4KTConfig) -> None:
        super().__init__()
        d = config.width
        self.mamba = Mamba(d, config.state_size)
        self.feed = nn.Sequential(Linear(d, 4 * d), nn.GELU(), Dropout(config.dropout), Linear(4 * d, d))
        self.dropout = Dropout(config.dropout)
        self.mamba_norm, self.feed_norm = Norm(d), Norm(d)

    def forward(self, v: Tensor, state: State) -> Tensor:
        v = self.mamba_norm(v + self.dropout(self.mamba(v, state)))
        output: Tensor = self.feed_norm(v + self.dropout(self.feed(v)))
        return output


@register("mamba4kt")
class Mamba4KT(Recurrent[Mamba4KTConfig]):
    family = "state-space"
    paper = "Cao and Zhang, Mamba4KT: An Efficient and Effective Mamba-based Knowledge Tracing Model, 2024"
    config_type = Mamba4KTConfig
    search_space: ClassVar[SearchSpace] = {
        "width": (32, 64, 128),
        "layers": (1, 2, 3),
        "dropout": Range(0.0, 0.4),
        "learning_rate": Range(1e-3, 2e-2, log=True),
        "weight_decay": Range(1e-2, 1.0, log=True),
    }

    def __init__(self, config: Mamba4KTConfig, sizes: Sizes) -> None:
        super().__init__(config, sizes)
        self.summary_width = d = config.width
        self.embedding = Rasch(sizes, d)
        self.norm = Norm(d)
        self.blocks = nn.ModuleList(Block(config) for _ in range(config.layers))
        self.head = nn.Sequential(Linear(2 * d, 2 * d), nn.ReLU())
        self.output = ConceptOutput(2 * d, sizes.concepts)

    def summarise(self, events: Events, state: State) -> Tensor:
        difficulty = self.embedding.difficulty(events.items)
        v: Tensor = self.norm(self.embedding.interaction(events.items, difficulty, events.correct))
        for index, block in enumerate(self.blocks):
            v = block(v, state.scope(str(index)))
        return v

    def read(self, known: Tensor, items: Items) -> Tensor:
        question = self.embedding.question(items, self.embedding.difficulty(items))
        logit: Tensor = self.output(self.head(torch.cat([known, question], -1)), items)
        return logit

    def loss(self, events: Events, targets: Targets, state: State, answers: Tensor) -> Tensor:
        penalty = self.embedding.difficulty(targets.items).square().sum()
        return super().loss(events, targets, state, answers) + self.config.difficulty_penalty * penalty
