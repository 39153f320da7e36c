"""SAKT: Pandey and Karypis, "A Self-Attentive Model for Knowledge Tracing", EDM 2019."""

from torch import Tensor, nn

from knowtrace.data.tensors import Items
from knowtrace.data.vocabulary import Sizes
from knowtrace.layers.attention import Form
from knowtrace.layers.basic import Dropout, Embedding
from knowtrace.layers.interactions import interactions
from knowtrace.layers.outputs import SingleOutput
from knowtrace.layers.transformer import Layer
from knowtrace.layers.windows import View
from knowtrace.models.attentive import AttentionConfig, Attentive
from knowtrace.models.registry import register


@register("sakt")
class SAKT(Attentive[AttentionConfig]):
    paper = "Pandey and Karypis, A Self-Attentive Model for Knowledge Tracing, EDM 2019"
    config_type = AttentionConfig
    has_positions = True

    def __init__(self, config: AttentionConfig, sizes: Sizes) -> None:
        super().__init__(config, sizes)
        d, scale = config.width, config.start_scale
        self.concept = Embedding(sizes.concepts, d, scale)  # E
        self.answered = Embedding(2 * sizes.concepts, d, scale)  # M
        self.position = Embedding(config.window, d, scale)  # P
        form = Form(d, config.heads, config.dropout)
        self.blocks = nn.ModuleList(Layer(form, d, config.dropout, own=n > 0) for n in range(config.blocks))
        self.head = Dropout(config.dropout)
        self.output = SingleOutput(d)

    def question(self, items: Items) -> Tensor:
        x: Tensor = self.concept(items.concepts, items.weights)
        return x

    def interaction(self, items: Items, correct: Tensor) -> Tensor:
        y: Tensor = self.answered(*interactions(items, correct))
        return y

    def body(self, x: Tensor, y: Tensor, view: View) -> Tensor:
        memory: Tensor = y + self.position(view.position[: len(y)])
        for number, block in enumerate(self.blocks):
            # Later blocks attend to the outputs of the one before, which the paper has from the second on.
            memory = block(x, memory, memory, (view.without_first() if number else view).scope(str(number)))
        return memory
