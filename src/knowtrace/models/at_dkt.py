"""AT-DKT: Liu et al., "Enhancing Deep Knowledge Tracing with Auxiliary Tasks", WWW 2023."""

import math
from typing import Annotated, ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, softplus
from torch.utils.checkpoint import checkpoint

from knowtrace.data.tensors import Events, Items, Targets
from knowtrace.data.vocabulary import Sizes
from knowtrace.layers.attention import Form
from knowtrace.layers.basic import Dropout, Embedding, Linear, Norm, Projection
from knowtrace.layers.interactions import interactions
from knowtrace.layers.lstm import LSTM
from knowtrace.layers.outputs import ConceptOutput
from knowtrace.layers.state import State
from knowtrace.layers.transformer import Layer, Stack, hidden_layers
from knowtrace.layers.windows import View
from knowtrace.models.attentive import SEARCH_SPACE, AttentionConfig
from knowtrace.models.config import NotNegative, Positive, Range, SearchSpace, Share, Width
from knowtrace.models.contract import Recurrent, summary_trace
from knowtrace.models.registry import register

MOST_TAGS = 2**23  # logits held at once: without concepts, every event has one for every question


class ATDKTConfig(AttentionConfig):
    feed_forward: Width = 128
    dropout: Share = 0.2
    start_scale: Positive = 1.0  # beside smaller concept vectors, the questions' overfit
    learning_rate: Positive = 8e-3
    # The two auxiliary tasks, beside a weight of 1 on the predictions.
    tagging: NotNegative = 0.1
    success_rate: NotNegative = 0.5
    success_after: Annotated[int, Field(ge=0)] = 50  # t_0, in events


@register("at-dkt")
class ATDKT(Recurrent[ATDKTConfig]):
    family = "recurrent"
    paper = "Liu et al., Enhancing Deep Knowledge Tracing with Auxiliary Tasks, WWW 2023"
    config_type = ATDKTConfig
    search_space: ClassVar[SearchSpace] = {
        **SEARCH_SPACE,
        "tagging": Range(0.01, 1, log=True),
        "success_rate": Range(0.01, 1, log=True),
    }

    def __init__(self, config: ATDKTConfig, sizes: Sizes) -> None:
        super().__init__(config, sizes)
        d, half, dropout = config.width, -(-config.width // 2), config.dropout
        self.summary_width = d
        self.question = Embedding(sizes.questions, d, 0)
        self.concept = Embedding(sizes.concepts, d, config.start_scale)
        self.interaction = Embedding(2 * sizes.concepts, d, config.start_scale)
        form = Form(d, config.heads, dropout)
        self.encoder = Stack(
            Layer(form, config.feed_forward, dropout, own=True) for _ in range(config.blocks)
        )
        self.norm, self.lstm, self.dropout = Norm(d, bias=True), LSTM(d, d), Dropout(dropout)
        self.head, self.output = hidden_layers(d, half, dropout=dropout), ConceptOutput(half, sizes.concepts)
        tags = Linear(half, sizes.concepts)
        nn.init.constant_(tags.bias, -math.log(sizes.concepts))  # about one concept in each event
        self.tagger = hidden_layers(d, half, dropout=dropout).append(tags)
        self.rater = hidden_layers(d, half, dropout=dropout).append(Projection.uniform(half, 1))

    def streams(self, events: Events, state: State) -> tuple[Tensor, Tensor, Tensor]:
        """z, h, and the counts of events and of right answers so far, each [rows, steps, any]."""
        items, view = events.items, View.sliding(state, events.steps, self.config.window)
        concept = self.concept(items.concepts, items.weights)
        z = self.norm(self.encoder((self.question(items.question) + concept).flatten(0, 1), view))
        z = z.view_as(concept)
        answered = self.interaction(*interactions(items, events.correct))
        counts = torch.stack([torch.ones_like(events.correct), events.correct], dim=-1).cumsum(1)
        counts += state.carried("counts", 2, dtype=torch.int64)[:, None]
        state.keep("counts", counts[:, -1])
        return z, self.lstm(answered + z + concept, state.scope("lstm")), counts

    def summarise(self, events: Events, state: State) -> Tensor:
        return self.streams(events, state)[1]

    def read(self, known: Tensor, items: Items) -> Tensor:
        logit: Tensor = self.output(self.head(self.dropout(known)), items)
        return logit

    def mistagging(self, z: Tensor, concepts: Tensor, weights: Tensor) -> Tensor:
        """Each concept's cross-entropy, summed, without a matrix of labels."""
        tags = self.tagger(z)
        # An event's hidden concepts are one unknown tag. With a label above 1 the loss has no floor.
        own = tags.gather(-1, concepts) * torch.where(concepts > 0, 1, weights)
        losses: Tensor = softplus(tags).sum(-1) - own.sum(-1)
        return losses

    def tagging_losses(self, z: Tensor, items: Items) -> Tensor:
        """[rows, steps]. Where logits are too many, a few steps at a time, and again in the backward pass."""
        inputs = z, items.concepts, items.weights
        steps = max(MOST_TAGS // (len(z) * self.sizes.concepts), 1)
        if steps >= z.shape[1]:
            return self.mistagging(*inputs)
        pieces = zip(*(torch.split(whole, steps, 1) for whole in inputs), strict=True)
        return torch.cat([checkpoint(self.mistagging, *piece, use_reentrant=False) for piece in pieces], 1)

    def loss(self, events: Events, targets: Targets, state: State, answers: Tensor) -> Tensor:
        if not events.steps:
            return super().loss(events, targets, state, answers)
        z, h, counts = self.streams(events, state)
        known = summary_trace(lambda *_: h, self.summary_width, events, state)(targets)
        loss = binary_cross_entropy_with_logits(self.read(known, targets.items), answers)

        mistagged = (self.tagging_losses(z, events.items) * events.real).sum() / events.real.sum()

        late = events.real & (counts[..., 0] > self.config.success_after)
        error = self.rater(h)[..., 0].sigmoid() - counts[..., 1] / counts[..., 0]
        misrated = (error.square() * late).sum() / late.sum().clamp(min=1)
        total: Tensor = loss + self.config.tagging * mistagged + self.config.success_rate * misrated
        return total
