"""DKT: Piech et al., "Deep Knowledge Tracing", NeurIPS 2015."""

from typing import ClassVar

from torch import Tensor

from knowtrace.data.tensors import Events, Items
from knowtrace.data.vocabulary import Sizes
from knowtrace.layers.basic import Dropout, Embedding
from knowtrace.layers.interactions import interactions
from knowtrace.layers.lstm import LSTM
from knowtrace.layers.outputs import ConceptOutput
from knowtrace.layers.state import State
from knowtrace.models.config import Config, GradientConfig, Range, SearchSpace, Share, Width
from knowtrace.models.contract import Recurrent
from knowtrace.models.registry import register


class DKTConfig(GradientConfig):
    width: Width = 64
    dropout: Share = 0.2


@register("dkt")
class DKT(Recurrent[DKTConfig]):
    family = "recurrent"
    paper = "Piech et al., Deep Knowledge Tracing, NeurIPS 2015"
    config_type: ClassVar[type[Config]] = DKTConfig
    search_space: ClassVar[SearchSpace] = {
        "width": (32, 64, 128, 192),
        "dropout": Range(0.0, 0.5),
        "learning_rate": Range(5e-4, 1e-2, log=True),
    }

    def __init__(self, config: DKTConfig, sizes: Sizes) -> None:
        super().__init__(config, sizes)
        self.summary_width = config.width
        self.interaction = Embedding(2 * sizes.concepts, config.width)
        self.lstm = LSTM(config.width, config.width)
        self.dropout = Dropout(config.dropout)
        self.output = ConceptOutput(config.width, sizes.concepts)

    def summarise(self, events: Events, state: State) -> Tensor:
        rows, weights = interactions(events.items, events.correct)
        return self.lstm.over_rows(self.interaction, rows, weights, state.scope("lstm"))

    def read(self, known: Tensor, items: Items) -> Tensor:
        logit: Tensor = self.output(self.dropout(known), items)
        return logit
