"""DKT2: Zhou, Han and Chen, "Revisiting Applicable and Comprehensive Knowledge Tracing in Large-Scale
Data", ECML-PKDD 2025. Symbols in comments are the paper's."""

from typing import ClassVar, Literal, Self

import torch
from pydantic import model_validator
from torch import Tensor, nn

from knowtrace.data.content.settings import ContentSettings
from knowtrace.data.tensors import Events, Items
from knowtrace.data.vocabulary import Sizes
from knowtrace.layers.basic import Dropout, Linear
from knowtrace.layers.fused_rasch import rasch
from knowtrace.layers.outputs import ConceptOutput
from knowtrace.layers.state import State
from knowtrace.layers.xlstm import XLSTM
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


class DKT2Config(ContentSettings, GradientConfig):
    width: Width = 64
    heads: Count = 2
    dropout: Share = 0.05
    learning_rate: Positive = 1e-2  # the paper's 1e-3 takes many times the epochs to learn difficulties
    weight_decay: NotNegative = 0.1
    # The paper's five ablations each turn one of these off.
    rasch: bool = True
    irt: bool = True
    fusion: bool = True
    slstm: bool = True
    mlstm: bool = True
    # The authors' code has no mLSTM block, shows the head the last question instead of the next, splits
    # A instead of K, has a deeper head and more dropout, and starts difficulties at random.
    variant: Literal["paper", "code"] = "paper"

    @model_validator(mode="after")
    def heads_divide_width(self) -> Self:
        if self.width % self.heads or 64 % self.heads:
            raise ValueError("heads must divide both width and 64")
        return self


@register("dkt2")
class DKT2(Recurrent[DKT2Config]):
    family = "recurrent"
    paper = (
        "Zhou, Han and Chen, Revisiting Applicable and Comprehensive Knowledge Tracing in Large-Scale Data, "
        "ECML-PKDD 2025"
    )
    config_type = DKT2Config
    search_space: ClassVar[SearchSpace] = {
        "width": (32, 64, 128),
        "dropout": Range(0.0, 0.4),
        "learning_rate": Range(1e-3, 2e-2, log=True),
        "weight_decay": Range(1e-3, 0.3, log=True),
    }

    def __init__(self, config: DKT2Config, sizes: Sizes) -> None:
        super().__init__(config, sizes)
        d = config.width
        self.as_coded = config.variant == "code"
        self.embedding = rasch(config, sizes, d)
        blocks: list[Literal["slstm", "mlstm"]] = ["slstm"] if config.slstm else []
        if config.mlstm and not self.as_coded:
            blocks.append("mlstm")
        self.xlstm = XLSTM(d, blocks, config.heads, config.dropout)
        self.input_dropout = Dropout(config.dropout if self.as_coded else 0.0)

        fused = 4 * d if config.fusion else d
        self.reads_next_question = config.fusion and not self.as_coded
        self.summary_width = fused - d * self.reads_next_question
        self.head = nn.Sequential(Linear(fused, 2 * d), nn.ReLU())
        if self.as_coded:
            self.head.extend([Dropout(config.dropout), Linear(2 * d, d), nn.ReLU(), Dropout(config.dropout)])
            nn.init.normal_(self.embedding.difficulties.weight[1:])
        self.output = ConceptOutput(d if self.as_coded else 2 * d, sizes.concepts)

    def embedded_difficulty(self, items: Items) -> Tensor:
        difficulty = self.embedding.difficulty(items)
        return difficulty if self.config.rasch else torch.zeros_like(difficulty)

    def summarise(self, events: Events, state: State) -> Tensor:
        items = events.items
        difficulty = self.embedded_difficulty(items)
        interaction = self.embedding.interaction(items, difficulty, events.correct)  # S
        ability: Tensor = self.xlstm(self.input_dropout(interaction), state.scope("xlstm"))  # A
        knowledge = ability - self.embedding.difficulty(items) if self.config.irt else ability  # K
        if not self.config.fusion:
            return knowledge
        whole = ability if self.as_coded else knowledge
        familiar = whole * events.correct[..., None].float()  # K+
        parts = [knowledge, familiar, whole - familiar]
        if self.as_coded:
            parts.insert(0, self.embedding.question(items, difficulty))
        return torch.cat(parts, dim=-1)

    def read(self, known: Tensor, items: Items) -> Tensor:
        if self.reads_next_question:
            question = self.embedding.question(items, self.embedded_difficulty(items))  # Q
            known = torch.cat([question, known], dim=-1)  # X
        logit: Tensor = self.output(self.head(known), items)  # the target's entry of KS
        return logit
