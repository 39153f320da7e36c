"""Deep-IRT: Yeung, "Deep-IRT: Make Deep Learning Based Knowledge Tracing Explainable Using Item Response
Theory", EDM 2019. It is DKVMN with an item-response layer on top."""

from typing import Literal

from torch import Tensor

from knowtrace.data.tensors import Items
from knowtrace.data.vocabulary import Sizes
from knowtrace.layers.outputs import SingleOutput
from knowtrace.models.dkvmn import DKVMN, DKVMNConfig
from knowtrace.models.registry import register

ABILITY_SCALE = 3.0


class DeepIRTConfig(DKVMNConfig):
    optimiser: Literal["adamw", "soap"] = "soap"  # under AdamW it stops while it is still gaining


@register("deep-irt")
class DeepIRT(DKVMN):
    paper = (
        "Yeung, Deep-IRT: Make Deep Learning Based Knowledge Tracing Explainable Using Item Response Theory, "
        "EDM 2019"
    )
    config_type = DeepIRTConfig

    def __init__(self, config: DKVMNConfig, sizes: Sizes) -> None:
        super().__init__(config, sizes)
        self.difficulty = SingleOutput(config.width)

    def read(self, known: Tensor, items: Items) -> Tensor:
        ability = super().read(known, items).tanh()  # theta
        difficulty: Tensor = self.difficulty(self.dropout(self.key(items)), items).tanh()  # beta
        return ABILITY_SCALE * ability - difficulty
