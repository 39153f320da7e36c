"""KQN: Lee and Yeung, "Knowledge Query Network for Knowledge Tracing: How Knowledge Interacts with
Skills", LAK 2019."""

from typing import ClassVar

from torch import Tensor, nn

from knowtrace.data.tensors import Events, Items
from knowtrace.data.vocabulary import Sizes
from knowtrace.kernels.embedding import embedding
from knowtrace.layers.basic import Dropout, Embedding, Linear
from knowtrace.layers.interactions import interactions
from knowtrace.layers.lstm import LSTM
from knowtrace.layers.state import State
from knowtrace.models.config import GradientConfig, Positive, Range, SearchSpace, Share, Width
from knowtrace.models.contract import Recurrent
from knowtrace.models.registry import register


class KQNConfig(GradientConfig):
    width: Width = 64  # of the LSTM, the skill encoder and the vectors
    dropout: Share = 0.2
    learning_rate: Positive = 1e-2


@register("kqn")
class KQN(Recurrent[KQNConfig]):
    family = "recurrent"
    paper = "Lee and Yeung, Knowledge Query Network for Knowledge Tracing, LAK 2019"
    config_type = KQNConfig
    search_space: ClassVar[SearchSpace] = {
        "width": (32, 64, 128),
        "dropout": Range(0.0, 0.5),
        "learning_rate": Range(1e-3, 2e-2, log=True),
    }

    def __init__(self, config: KQNConfig, sizes: Sizes) -> None:
        super().__init__(config, sizes)
        d = self.summary_width = config.width
        self.lstm = LSTM(2 * sizes.concepts, d)
        self.knowledge = nn.Sequential(Linear(d, d), Dropout(config.dropout))
        self.skill = Embedding(sizes.concepts, d)  # a linear map of a one-hot code, with its bias
        self.skill_encoder = nn.Sequential(nn.ReLU(), Linear(d, d), nn.ReLU())

    def summarise(self, events: Events, state: State) -> Tensor:
        return self.lstm.over_one_hot(*interactions(events.items, events.correct), state.scope("lstm"))

    def encoded(self, skills: Tensor) -> Tensor:
        """s: non-negative unit vectors."""
        return nn.functional.normalize(self.skill_encoder(skills), dim=-1)

    def read(self, known: Tensor, items: Items) -> Tensor:
        if items.concepts.numel() > self.sizes.concepts:  # the whole table is less work
            s = embedding(self.encoded(self.skill.weight), items.concepts, items.weights)
        else:
            s = (self.encoded(self.skill(items.concepts)) * items.weights[..., None]).sum(-2)
        u: Tensor = self.knowledge(known)
        return (u * s).sum(-1)
