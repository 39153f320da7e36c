"""The base of models that need the targets at hand: their state is large, or their body sees the target."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import replace

from torch import Tensor

from knowtrace.data.tensors import Events, Targets
from knowtrace.layers.state import State
from knowtrace.layers.tokens import mapped
from knowtrace.models.contract import ConfigT, Known, Model, Trace


def no_targets(events: Events) -> Targets:
    items = mapped(lambda field: field.flatten(0, 1)[:0], events.items)
    return Targets(items, items.question, items.question)


class Scanning(Model[ConfigT, Known]):
    """Reads for the targets while it moves the state. Its layers apply `seen`."""

    @abstractmethod
    def scan(self, events: Events, targets: Targets, state: State) -> Known:
        """Moves the state past the run, replacing its tensors, and gives what each target may know."""

    def advance(self, events: Events, state: State) -> Trace[Known]:
        """The trace goes over the run again. `forward` has the targets at hand, and goes over it once."""
        start = replace(state, tensors=dict(state.tensors))
        if events.steps:
            self.scan(events, no_targets(events), state)
        return lambda targets: self.scan(events, targets, replace(start, tensors=dict(start.tensors)))

    def forward(self, events: Events, targets: Targets, state: State, mastery: bool = False) -> Tensor:
        known = self.scan(events, targets, state)
        return (self.read_mastery if mastery else self.read)(known, targets.items)
