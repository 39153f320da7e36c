"""AKT: Ghosh, Heffernan and Lan, "Context-Aware Attentive Knowledge Tracing", KDD 2020."""

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from knowtrace.data.content.settings import ContentSettings
from knowtrace.data.tensors import Events, Items, Targets
from knowtrace.data.vocabulary import Sizes
from knowtrace.layers.attention import Form
from knowtrace.layers.fused_rasch import passes, rasch
from knowtrace.layers.outputs import SingleOutput
from knowtrace.layers.state import State
from knowtrace.layers.transformer import Layer, Stack, hidden_layers
from knowtrace.layers.windows import View
from knowtrace.models.attentive import Attentive, HeadedConfig
from knowtrace.models.config import NotNegative
from knowtrace.models.registry import register


class AKTConfig(ContentSettings, HeadedConfig):
    # On the mean of delta squared. The public code's 1e-5 on the sum is 0.032 at 3,200 events a batch.
    difficulty_penalty: NotNegative = 2.0


@register("akt")
class AKT(Attentive[AKTConfig]):
    paper = "Ghosh, Heffernan and Lan, Context-Aware Attentive Knowledge Tracing, KDD 2020"
    config_type = AKTConfig

    def __init__(self, config: AKTConfig, sizes: Sizes) -> None:
        super().__init__(config, sizes)
        d, inner, dropout, form = config.width, config.feed_forward, config.dropout, self.form()
        self.embedding = rasch(config, sizes, d, "akt", config.start_scale)
        blocks = range(config.blocks)
        self.knowledge_encoder = Stack(Layer(form, inner, dropout, own=True) for _ in blocks)
        self.question_encoder = nn.ModuleList(Layer(form, 0, dropout, own=True) for _ in blocks)
        self.retriever = nn.ModuleList(Layer(form, inner, dropout, own=False) for _ in blocks)
        self.head = hidden_layers(2 * d, config.head_width, config.last_width, dropout=dropout)
        self.output = SingleOutput(config.last_width)

    def form(self) -> Form:
        return Form(self.config.width, self.config.heads, self.config.dropout, tied=True, decay=softplus)

    def question(self, items: Items) -> Tensor:
        return self.embedding.question(items, self.embedding.difficulty(items))

    def interaction(self, items: Items, correct: Tensor) -> Tensor:
        return self.embedding.interaction(items, self.embedding.difficulty(items), correct)

    def body(self, x: Tensor, y: Tensor, view: View) -> Tensor:
        return passes(self.embedding, self.one_pass, x, y, view)

    def one_pass(self, x: Tensor, y: Tensor, view: View) -> Tensor:
        knowledge = self.knowledge_encoder(y, view.of_events().scope("knowledge"))
        h = x
        for number, (encode, retrieve) in enumerate(zip(self.question_encoder, self.retriever, strict=True)):
            h = encode(h, h, h, view.scope(f"question.{number}"))
            h = retrieve(h, h, knowledge, view.scope(f"retriever.{number}"))
        return torch.cat([h, x], dim=-1)

    def loss(self, events: Events, targets: Targets, state: State, answers: Tensor) -> Tensor:
        # Only a question's own difficulty can memorise its answers, so that from content goes free.
        penalty: Tensor = self.embedding.difficulties(targets.items.question).square().mean()
        return super().loss(events, targets, state, answers) + self.config.difficulty_penalty * penalty
