"""CL4KT: Lee et al., "Contrastive Learning for Knowledge Tracing", WWW 2022."""

from dataclasses import replace
from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import softplus

from knowtrace.data.devices import on_host, sent
from knowtrace.data.encoding import Examples
from knowtrace.data.tensors import Events, Items, Targets
from knowtrace.data.vocabulary import Sizes
from knowtrace.layers.attention import Form
from knowtrace.layers.basic import Embedding
from knowtrace.layers.contrast import contrast, rearranged, shuffled_and_cropped
from knowtrace.layers.ease import memberships
from knowtrace.layers.interactions import interactions
from knowtrace.layers.outputs import SingleOutput
from knowtrace.layers.state import State
from knowtrace.layers.transformer import Layer, Stack, hidden_layers
from knowtrace.layers.windows import View
from knowtrace.models.attentive import Attentive, HeadedConfig
from knowtrace.models.config import NotNegative
from knowtrace.models.registry import register

Fraction = Annotated[float, Field(ge=0, le=1)]


class CL4KTConfig(HeadedConfig):
    contrast: NotNegative = 0.1
    mask_rate: Fraction = 0.2
    replace_rate: Fraction = 0.3
    shuffle_share: Fraction = 0.3
    crop_share: Fraction = 0.3  # of events kept


@register("cl4kt")
class CL4KT(Attentive[CL4KTConfig]):
    paper = "Lee et al., Contrastive Learning for Knowledge Tracing, WWW 2022"
    config_type = CL4KTConfig
    neighbours: Tensor  # [concepts, 2]: the next harder concept and the next easier

    def __init__(self, config: CL4KTConfig, sizes: Sizes) -> None:
        super().__init__(config, sizes)
        d, dropout, scale = config.width, config.dropout, config.start_scale
        self.concept = Embedding(sizes.concepts, d, scale)
        self.answered = Embedding(2 * sizes.concepts, d, scale)
        self.mask_token = Embedding(3, d, scale)  # answered wrongly, answered rightly, and as a concept
        self.register_buffer("neighbours", torch.arange(sizes.concepts)[:, None].repeat(1, 2))
        form = Form(d, config.heads, dropout, tied=True, decay=softplus)
        self.question_encoder, self.knowledge_encoder, self.retriever = (
            Stack(Layer(form, config.feed_forward, dropout, own, smooth=True) for _ in range(config.blocks))
            for own in (True, True, False)
        )
        widths = 2 * d, config.head_width, config.last_width
        self.head = hidden_layers(*widths, dropout=dropout, smooth=True)
        self.output = SingleOutput(config.last_width)

    def prepare(self, training: Examples) -> None:
        event, concept, _ = memberships(training.histories.items)
        answers, right = np.bincount(concept), np.bincount(concept, training.histories.correct[event])
        met = 1 + np.flatnonzero(answers[1:])
        ranked = met[np.argsort(right[met] / answers[met], kind="stable")]
        beside = (np.arange(len(ranked))[:, None] + [-1, 1]).clip(0, len(ranked) - 1)
        self.neighbours[ranked] = torch.from_numpy(ranked[beside]).to(self.neighbours)

    def question(self, items: Items) -> Tensor:
        x: Tensor = self.concept(items.concepts, items.weights)
        return x

    def interaction(self, items: Items, correct: Tensor) -> Tensor:
        y: Tensor = self.answered(*interactions(items, correct))
        return y

    def body(self, x: Tensor, y: Tensor, view: View) -> Tensor:
        knowledge = self.knowledge_encoder(y, view.of_events().scope("knowledge"))
        h = self.retriever(
            self.question_encoder(x, view.scope("question")), view.scope("retriever"), knowledge
        )
        return torch.cat([h, x], dim=-1)

    def loss(self, events: Events, targets: Targets, state: State, answers: Tensor) -> Tensor:
        loss = super().loss(events, targets, state, answers)
        if not (events.steps and self.config.contrast):
            return loss
        lengths = on_host(events.real).sum(1)
        lengths = lengths[lengths > 0]
        rows = len(lengths)
        x, y, kept = self.two_views(events, lengths)
        concepts = summary(self.question_encoder, x, kept).chunk(2)
        answered = summary(self.knowledge_encoder, y, kept).chunk(2)
        inverted = self.interaction(events.items, 1 - events.correct)[:rows]
        hard = summary(self.knowledge_encoder, inverted, sent(lengths, x.device))
        both = contrast(concepts[0], concepts[1]) + contrast(answered[0], answered[1], hard, bonus=1)
        return loss + self.config.contrast * both

    def two_views(self, events: Events, lengths: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """x and y [2 * rows, steps, d] of the first views and then the second, and their lengths."""
        config = self.config
        drawn = shuffled_and_cropped(lengths.repeat(2), config.shuffle_share, config.crop_share)
        order, kept = (sent(part, events.correct.device) for part in drawn)
        # Masking and replacing act on single events, so they can wait for the crop.
        run = rearranged(events, order, len(lengths))
        concepts, correct = run.items.concepts, run.correct[..., None]
        picked, kind, moved = torch.rand(3, *correct.shape, device=order.device)
        masked = (picked < config.mask_rate) & (kind < 0.8)
        other = torch.randint_like(concepts, min(1, self.sizes.concepts - 1), self.sizes.concepts)
        concepts = torch.where((picked < config.mask_rate) & (kind >= 0.9), other, concepts)
        concepts = torch.where(moved < config.replace_rate, self.neighbours[concepts, correct], concepts)
        items = replace(run.items, concepts=concepts)
        x = torch.where(masked, self.mask_token.weight[2], self.question(items))
        y = torch.where(masked, self.mask_token(run.correct), self.interaction(items, run.correct))
        return x, y, kept


def summary(encoder: Stack, run: Tensor, lengths: Tensor) -> Tensor:
    """The mean over a row's events of the encoder's attention halves, which here look both ways."""
    view, h = View.both_ways(lengths, run.shape[1]), run.flatten(0, 1)
    for layer in encoder:
        h = layer.attend(h, h, h, view)  # type: ignore[operator]
    shares = (torch.arange(run.shape[1], device=run.device) < lengths[:, None]) / lengths[:, None]
    return (shares[:, None] @ h.view_as(run))[:, 0]
