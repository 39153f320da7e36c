"""DTransformer: Yin et al., "Tracing Knowledge Instead of Patterns: Stable Knowledge Tracing with
Diagnostic Transformer", WWW 2023."""

from dataclasses import replace
from typing import Annotated, ClassVar, cast

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from knowtrace.data.devices import on_host
from knowtrace.data.tensors import Events, Items, Targets
from knowtrace.data.vocabulary import Sizes
from knowtrace.layers.attention import Form
from knowtrace.layers.contrast import contrast, drawn, exchanged, rearranged
from knowtrace.layers.outputs import SingleOutput
from knowtrace.layers.rasch import Rasch
from knowtrace.layers.state import State
from knowtrace.layers.transformer import Layer, hidden_layers
from knowtrace.layers.windows import View
from knowtrace.models.attentive import SEARCH_SPACE, AttentionConfig, Depth
from knowtrace.models.config import Count, NotNegative, SearchSpace, Width
from knowtrace.models.contract import Model, Trace, summary_trace
from knowtrace.models.registry import register


class DTransformerConfig(AttentionConfig):
    blocks: Annotated[int, Field(ge=1, le=3)] = 2  # units at the question level
    knowledge: Depth = 8  # J
    head_width: Width = 128
    last_width: Width = 64
    difficulty_penalty: NotNegative = 2.0
    contrast: NotNegative = 0.01
    contrast_steps: Count = 32  # of a run, at most
    projection: bool = False
    hard_negatives: bool = False


@register("dtransformer")
class DTransformer(Model[DTransformerConfig, Tensor]):
    """Its knowledge state z does not depend on the target, so one z serves every question and probe."""

    family = "attention"
    paper = (
        "Yin et al., Tracing Knowledge Instead of Patterns: Stable Knowledge Tracing with Diagnostic "
        "Transformer, WWW 2023"
    )
    config_type = DTransformerConfig
    search_space: ClassVar[SearchSpace] = {**SEARCH_SPACE, "blocks": (1, 2, 3), "knowledge": (4, 8, 16)}

    def __init__(self, config: DTransformerConfig, sizes: Sizes) -> None:
        super().__init__(config, sizes)
        d, dropout = config.width, config.dropout
        self.embedding = Rasch(sizes, d, "akt", config.start_scale)
        form = Form(d, config.heads, tied=True, decay=torch.abs)
        self.units = nn.ModuleList(Layer(form, 0, dropout, own=True) for _ in range(config.blocks))
        self.knowledge = nn.Parameter(2 * torch.rand(config.knowledge, d) - 1)  # kappa
        self.diagnosis = Layer(replace(form, tied=False, boost=True), 0, dropout, own=False)
        widths = 2 * d, config.head_width, config.last_width
        self.head = hidden_layers(*widths, dropout=dropout, smooth=True)
        self.output = SingleOutput(config.last_width)
        self.projection = hidden_layers(*[d] * (1 + config.projection), dropout=0, smooth=True)

    def diagnose(self, events: Events, state: State) -> Tensor:
        """z after each event, [rows, steps, J * d]."""
        if not events.steps:
            return self.knowledge.new_empty(state.rows, 0, self.knowledge.numel())
        view = View.sliding(state, events.steps, self.config.window)
        difficulty = self.embedding.difficulty(events.items)
        x = self.embedding.question(events.items, difficulty).flatten(0, 1)
        y = self.embedding.interaction(events.items, difficulty, events.correct).flatten(0, 1)
        if self.config.blocks > 2:
            x = self.units[2](x, x, x, view.scope("questions"))
        if self.config.blocks > 1:
            y = self.units[1](y, y, y, view.scope("answers"))
        mastery = self.units[0](x, x, y, view.scope("mastery"))  # m
        after = view.after_events(len(self.knowledge)).scope("diagnosis")
        z: Tensor = self.diagnosis(self.knowledge, x, mastery, after)
        return z.view(*events.correct.shape, -1)

    def trace(self, z: Tensor, events: Events, state: State) -> Trace[Tensor]:
        # Before any event there is nothing to attend to, and only the output's bias is added.
        if not state.carried("summary", 0).numel():
            start = self.diagnosis.norm(self.knowledge + cast(Tensor, self.diagnosis.attention.out.bias))
            state = state if events.steps else state.fork()
            state.keep("summary", start.flatten().expand(state.rows, -1))
        return summary_trace(lambda *_: z, self.knowledge.numel(), events, state)

    def advance(self, events: Events, state: State) -> Trace[Tensor]:
        return self.trace(self.diagnose(events, state), events, state)

    def read(self, known: Tensor, items: Items) -> Tensor:
        x = self.embedding.question(items, self.embedding.difficulty(items))
        alpha = (x @ self.knowledge.T).softmax(-1)
        h = (alpha[:, None] @ known.view(-1, *self.knowledge.shape))[:, 0]
        logit: Tensor = self.output(self.head(torch.cat([x, h], dim=-1)), items)
        return logit

    def loss(self, events: Events, targets: Targets, state: State, answers: Tensor) -> Tensor:
        before = state.fork()
        z = self.diagnose(events, state)
        logits = self.read(self.trace(z, events, state)(targets), targets.items)
        loss = binary_cross_entropy_with_logits(logits, answers)
        loss = (
            loss + self.config.difficulty_penalty * self.embedding.difficulty(targets.items).square().mean()
        )
        if events.steps and self.config.contrast:
            loss = loss + self.config.contrast * self.instability(z, events, before)
        return loss

    def instability(self, z: Tensor, events: Events, before: State) -> Tensor:
        """The contrast with a second view, in which a few events change places and a few answers flip."""
        lengths = on_host(events.real).sum(1)
        before.rows = rows = int((lengths > 0).sum())
        steps, device = min(int(lengths[rows - 1]), self.config.contrast_steps), z.device
        count = max(1, int(self.config.dropout * steps))

        def flipped(run: Events) -> Events:
            flips = torch.zeros_like(run.correct).scatter(1, drawn(rows, steps, count, device), 1)
            return replace(run, correct=run.correct ^ flips)

        def pooled(z: Tensor) -> Tensor:
            """[steps, rows, d]."""
            projected: Tensor = self.projection(z.reshape(rows, steps, *self.knowledge.shape))
            return projected.mean(2).transpose(0, 1)

        second, hard = rearranged(events, exchanged(rows, steps, count, device), rows), None
        if self.config.hard_negatives:
            original = rearranged(events, exchanged(rows, steps, 0, device), rows)
            hard = pooled(self.diagnose(flipped(original), before.fork()))
        else:
            second = flipped(second)
        return contrast(pooled(z[:rows, :steps]), pooled(self.diagnose(second, before)), hard)
