"""DKVMN: Zhang, Shi, King and Yeung, "Dynamic Key-Value Memory Networks for Knowledge Tracing", WWW 2017."""

from typing import ClassVar

from torch import Tensor, nn

from knowtrace.data.tensors import Events, Items, Targets
from knowtrace.data.vocabulary import Sizes
from knowtrace.layers.basic import Dropout, Embedding
from knowtrace.layers.interactions import interaction_table, interactions
from knowtrace.layers.memory import Memory
from knowtrace.layers.outputs import SingleOutput
from knowtrace.layers.state import State
from knowtrace.models.config import GradientConfig, NotNegative, Positive, Range, SearchSpace, Share, Width
from knowtrace.models.registry import register
from knowtrace.models.scanning import Scanning


class DKVMNConfig(GradientConfig):
    width: Width = 64
    slots: Width = 32
    dropout: Share = 0.2
    learning_rate: Positive = 1e-2
    weight_decay: NotNegative = 0.1


@register("dkvmn")
class DKVMN(Scanning[DKVMNConfig, Tensor]):
    family = "memory"
    paper = "Zhang et al., Dynamic Key-Value Memory Networks for Knowledge Tracing, WWW 2017"
    config_type = DKVMNConfig
    search_space: ClassVar[SearchSpace] = {
        "width": (32, 64, 128),
        "slots": (8, 16, 32, 64),
        "dropout": Range(0.0, 0.5),
        "learning_rate": Range(1e-3, 2e-2, log=True),
    }

    def __init__(self, config: DKVMNConfig, sizes: Sizes) -> None:
        super().__init__(config, sizes)
        self.concept = Embedding(sizes.concepts, config.width)
        nn.init.zeros_(self.concept.weight[0])
        self.interaction = interaction_table(sizes.concepts, config.width)
        self.memory = Memory(config.slots, config.width)
        self.dropout = Dropout(config.dropout)
        self.output = SingleOutput(config.width)

    def key(self, items: Items) -> Tensor:
        key: Tensor = self.concept(items.concepts, items.weights)
        return key

    def value(self, events: Events) -> Tensor:
        value: Tensor = self.interaction(*interactions(events.items, events.correct))
        return value

    def scan(self, events: Events, targets: Targets, state: State) -> Tensor:
        key, target_key = self.key(events.items), self.key(targets.items)
        summary: Tensor = self.memory(key, self.value(events), target_key, targets, state)[0]  # f
        return summary

    def read(self, known: Tensor, items: Items) -> Tensor:
        logit: Tensor = self.output(self.dropout(known), items)
        return logit
