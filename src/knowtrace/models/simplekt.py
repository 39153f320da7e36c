"""simpleKT: Liu et al., "simpleKT: A Simple but Tough-to-Beat Baseline for Knowledge Tracing", ICLR 2023."""

import torch
from torch import Tensor

from knowtrace.data.content.settings import ContentSettings
from knowtrace.data.tensors import Items
from knowtrace.data.vocabulary import Sizes
from knowtrace.layers.attention import Form
from knowtrace.layers.fused_rasch import passes, rasch
from knowtrace.layers.outputs import SingleOutput
from knowtrace.layers.transformer import Layer, Stack, hidden_layers, sinusoids
from knowtrace.layers.windows import View
from knowtrace.models.attentive import Attentive, HeadedConfig
from knowtrace.models.registry import register


class SimpleKTConfig(ContentSettings, HeadedConfig):
    pass


@register("simplekt")
class SimpleKT(Attentive[SimpleKTConfig]):
    paper = "Liu et al., simpleKT: A Simple but Tough-to-Beat Baseline for Knowledge Tracing, ICLR 2023"
    config_type = SimpleKTConfig
    has_positions = True
    positions: Tensor

    def __init__(self, config: SimpleKTConfig, sizes: Sizes) -> None:
        super().__init__(config, sizes)
        d, dropout = config.width, config.dropout
        self.embedding = rasch(config, sizes, d, "simplekt", config.start_scale)
        self.register_buffer("positions", sinusoids(config.window, d), persistent=False)
        self.blocks = Stack(
            Layer(self.form(), config.feed_forward, dropout, own=False) for _ in range(config.blocks)
        )
        self.head = hidden_layers(2 * d, config.head_width, config.last_width, dropout=dropout)
        self.output = SingleOutput(config.last_width)

    def form(self) -> Form:
        return Form(self.config.width, self.config.heads, self.config.dropout, tied=True)

    def question(self, items: Items) -> Tensor:
        return self.embedding.question(items, self.embedding.difficulty(items))

    def interaction(self, items: Items, correct: Tensor) -> Tensor:
        return self.embedding.answer(items, correct)

    def body(self, x: Tensor, y: Tensor, view: View) -> Tensor:
        return passes(self.embedding, self.one_pass, x, y, view)

    def one_pass(self, x: Tensor, y: Tensor, view: View) -> Tensor:
        position = self.positions.index_select(0, view.position)
        h = self.blocks(x + position, view, values=y + position[: len(y)])
        return torch.cat([h, x], dim=-1)
