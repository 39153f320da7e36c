"""The DKT2 paper's "applicable and comprehensive" conversion, for any model that ends in `SingleOutput`."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from typing import Any

import torch
from torch import Tensor

from knowtrace.data.tensors import Events, Items, Targets
from knowtrace.data.vocabulary import Sizes
from knowtrace.layers.outputs import ConceptOutput, SingleOutput
from knowtrace.layers.state import State
from knowtrace.layers.tokens import mapped
from knowtrace.models.contract import Model, Trace
from knowtrace.models.registry import AnyModel


@cache
def has_one_output(kind: type[AnyModel]) -> bool:
    with torch.random.fork_rng(devices=[]):
        model = kind(kind.config_type(), Sizes(2, 2))
    return any(isinstance(layer, SingleOutput) for layer in model.modules())


class WideOutput(ConceptOutput):
    """Reads the entry of the item that was `asked`, while the model around it is at another."""

    asked: Items | None = None

    def forward(self, x: Tensor, items: Items) -> Tensor:
        return super().forward(x, self.asked or items)


def widened(model: AnyModel) -> AnyModel:
    """Gives the model an output per concept, in place."""
    for name, layer in list(model.named_modules()):
        if isinstance(layer, SingleOutput):
            model.set_submodule(name, WideOutput(layer.in_features, model.sizes.concepts))
    return model


def last_slots(events: Events, targets: Targets) -> Targets:
    """For each target, the slot of the last event that it may see: that event's item, without its answer."""
    slot, items = (targets.seen - 1).clamp(min=0), targets.items
    if events.steps:
        items = mapped(lambda field: field[targets.row, slot], events.items)
    real = targets.seen > 0  # before any event, the slot holds an unknown item
    ids = {name: getattr(items, name) * real for name in ("question", "question_key")}
    ids |= {name: getattr(items, name) * real[:, None] for name in ("concepts", "concept_keys", "before")}
    return Targets(replace(items, **ids), targets.row, slot)


class Converted(Model[Any, Tensor]):
    """The body works on the last slot, and a target only picks its concept's entry of that slot's output.

    The model's own loss runs unchanged, with its extra terms.
    """

    def __init__(self, model: AnyModel) -> None:
        super().__init__(model.config, model.sizes)
        self.inner = widened(model)
        self.outputs = [layer for layer in model.modules() if isinstance(layer, WideOutput)]
        vars(self).update(name=model.name, needs=model.needs)

    @contextmanager
    def slots(self, events: Events, targets: Targets) -> Iterator[Targets]:
        for output in self.outputs:
            output.asked = targets.items
        try:
            yield last_slots(events, targets)
        finally:
            for output in self.outputs:
                output.asked = None

    def advance(self, events: Events, state: State) -> Trace[Tensor]:
        """Its trace gives the logits themselves."""
        trace = self.inner.advance(events, state)

        def logits(targets: Targets) -> Tensor:
            with self.slots(events, targets) as slots:
                return self.inner.read(trace(slots), slots.items)

        return logits

    def read(self, known: Tensor, items: Items) -> Tensor:
        return known

    def forward(self, events: Events, targets: Targets, state: State, mastery: bool = False) -> Tensor:
        with self.slots(events, targets) as slots:
            return self.inner.forward(events, slots, state)

    def loss(self, events: Events, targets: Targets, state: State, answers: Tensor) -> Tensor:
        with self.slots(events, targets) as slots:
            return self.inner.loss(events, slots, state, answers)
