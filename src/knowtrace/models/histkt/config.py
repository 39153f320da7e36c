"""The settings of histkt."""

from typing import Annotated, Literal

from pydantic import Field

from knowtrace.data.content.settings import ContentSettings
from knowtrace.models.config import Count, GradientConfig, NotNegative, Positive, Share, Width


class HistKTConfig(ContentSettings, GradientConfig):
    width: Width = 64
    members: Annotated[int, Field(ge=1, le=64)] = 2
    dropout: Share = 0.4
    question_dropout: Share = 0.1
    most_vectors: Count = 4096  # questions, and concepts, that get a learned vector of their own
    # The parts, each of which can be left out to see what it adds.
    statistics: bool = True
    difficulty: bool = True
    neighbours: bool = True
    lstm: bool = True
    long_memory: bool = True

    optimiser: Literal["adamw", "soap"] = "soap"
    learning_rate: Positive = 4e-3
    epoch_decay: NotNegative = 0.12
    batch_events: Count = 3072
    average_epochs: NotNegative = 2.0
    patience: Count = 2
    setback: NotNegative = 3e-4  # the long average makes the curve smooth, so a rise is overfitting
    cold_rate: Share = 0.02
