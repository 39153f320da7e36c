"""SAINT: Choi et al., "Towards an Appropriate Query, Key, and Value Computation for Knowledge Tracing",
Learning@Scale 2020."""

from torch import Tensor, nn

from knowtrace.data.tensors import Items
from knowtrace.data.vocabulary import Sizes
from knowtrace.layers.attention import Attention, Form
from knowtrace.layers.basic import Dropout, Embedding, Norm
from knowtrace.layers.outputs import SingleOutput
from knowtrace.layers.transformer import Residual, feed_forward
from knowtrace.layers.windows import View
from knowtrace.models.attentive import AttentionConfig, Attentive
from knowtrace.models.registry import register

START = 2  # the row of the responses' table that precedes a window's first event


class Block(nn.Module):
    """As in pyKT, the residuals start from the normed input."""

    def __init__(self, config: AttentionConfig, decodes: bool) -> None:
        super().__init__()
        d, form = config.width, Form(config.width, config.heads, config.dropout)
        self.norm, self.attention = Norm(d, bias=True), Attention(form, own=True)
        if decodes:
            self.cross_norm, self.cross = Norm(d, bias=True), Attention(form, own=True)
        self.feed_norm, self.feed = Norm(d, bias=True), feed_forward(d, d, config.dropout)
        self.add = Residual(config.dropout)

    def forward(self, x: Tensor, view: View, encoded: Tensor | None = None) -> Tensor:
        x = self.norm(x)
        x = self.add(x, self.attention(x, x, x, view))
        if encoded is not None:
            encoded = self.cross_norm(encoded)
            x = self.add(x, self.cross(x, encoded, encoded, view.scope("cross")))
        x = self.feed_norm(x)
        fed: Tensor = self.add(x, self.feed(x))
        return fed


@register("saint")
class SAINT(Attentive[AttentionConfig]):
    paper = (
        "Choi et al., Towards an Appropriate Query, Key, and Value Computation for Knowledge Tracing, "
        "Learning@Scale 2020"
    )
    config_type = AttentionConfig
    has_positions = True

    def __init__(self, config: AttentionConfig, sizes: Sizes) -> None:
        super().__init__(config, sizes)
        d, scale = config.width, config.start_scale
        self.exercise = Embedding(sizes.questions, d, 0)  # so a rare question stays near its concept
        self.concept = Embedding(sizes.concepts, d, scale)
        self.response, self.position = Embedding(3, d, scale), Embedding(config.window, d, scale)
        self.encoder = nn.ModuleList(Block(config, decodes=False) for _ in range(config.blocks))
        self.decoder = nn.ModuleList(Block(config, decodes=True) for _ in range(config.blocks))
        self.head = Dropout(config.dropout)
        self.output = SingleOutput(d)

    def question(self, items: Items) -> Tensor:
        x: Tensor = self.exercise(items.question) + self.concept(items.concepts, items.weights)
        return x

    def interaction(self, items: Items, correct: Tensor) -> Tensor:
        y: Tensor = self.response(correct)
        return y

    def body(self, x: Tensor, y: Tensor, view: View) -> Tensor:
        position: Tensor = self.position(view.position)
        x, y = x + position, view.previous(y, self.response.weight[START]) + position
        for number, block in enumerate(self.encoder):
            x = block(x, view.scope(f"encoder.{number}"))
        for number, block in enumerate(self.decoder):
            y = block(y, view.scope(f"decoder.{number}"), x)
        return y
