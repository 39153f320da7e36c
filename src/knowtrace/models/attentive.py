"""What the attention models share: their settings, and the way from events and targets to tokens."""

from __future__ import annotations

from abc import abstractmethod
from typing import Annotated, ClassVar, Literal, Self, TypeVar

from pydantic import Field, model_validator
from torch import Tensor, nn

from knowtrace.data.tensors import Events, Items, Targets
from knowtrace.kernels.embedding import embedding
from knowtrace.layers.state import State
from knowtrace.layers.tokens import Tokens
from knowtrace.layers.windows import View, overlapping, sliding
from knowtrace.models.config import (
    Count,
    GradientConfig,
    NotNegative,
    Positive,
    Range,
    RunLength,
    SearchSpace,
    Share,
    Width,
)
from knowtrace.models.scanning import Scanning

Depth = Annotated[int, Field(ge=1, le=64)]

SEARCH_SPACE: SearchSpace = {
    "width": (32, 64, 128),
    "heads": (2, 4, 8),
    "blocks": (1, 2),
    "dropout": Range(0.0, 0.4),
    "learning_rate": Range(5e-4, 1e-2, log=True),
    "weight_decay": Range(1e-2, 1.0, log=True),
}


class AttentionConfig(GradientConfig):
    width: Width = 64
    heads: Count = 4
    blocks: Depth = 1
    dropout: Share = 0.1
    window: Annotated[int, Field(ge=2, le=4096)] = 200  # events, the predicted one included
    start_scale: Positive = 0.3  # the deviation that embeddings start with; 1 in the public code
    run_length: RunLength = 200
    learning_rate: Positive = 4e-3
    weight_decay: NotNegative = 0.1
    stop_on: Literal["log_loss", "auc"] = "auc"

    @model_validator(mode="after")
    def heads_divide_width(self) -> Self:
        if self.width % self.heads:
            raise ValueError("heads must divide width")
        return self


class HeadedConfig(AttentionConfig):
    """For models whose last layers take the body's result beside the question."""

    feed_forward: Width = 128
    head_width: Width = 128
    last_width: Width = 64


ConfigT = TypeVar("ConfigT", bound=AttentionConfig)


class Attentive(Scanning[ConfigT, Tensor]):
    """A model whose body sees the target. Its `View` shows each token only what that token may see."""

    family = "attention"
    search_space: ClassVar[SearchSpace] = SEARCH_SPACE
    has_positions: ClassVar[bool] = False
    head: nn.Module
    output: nn.Module

    @abstractmethod
    def question(self, items: Items) -> Tensor:
        """x [..., width], without a position."""

    @abstractmethod
    def interaction(self, items: Items, correct: Tensor) -> Tensor:
        """y [..., width], without a position."""

    @abstractmethod
    def body(self, x: Tensor, y: Tensor, view: View) -> Tensor:
        """What the head gets for each token, from x [tokens, width] and y [events, width].

        An event's y holds its answer, so it must reach tokens through a layer without `own`.
        """

    def read(self, known: Tensor, items: Items) -> Tensor:
        logit: Tensor = self.output(self.head(known), items)
        return logit

    def scan(self, events: Events, targets: Targets, state: State) -> Tensor:
        tokens = Tokens.of(events, targets)
        x = self.question(tokens.items)
        y = self.interaction(events.items, events.correct).flatten(0, 1) if events.steps else x[:0]
        windows = overlapping if self.has_positions else sliding
        known = windows(self.body, x, y, tokens.probes, state, self.config.window)
        return embedding(known, tokens.of_target, None) if events.steps else known
