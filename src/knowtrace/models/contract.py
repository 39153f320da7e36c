"""What every model is: a state advanced over events, and a read-out for target items.

Training, batch prediction, mastery and live use all go through `Model.forward`. A read-out is given what
its target may see and the target's item. It never gets an answer or a position to look one up with.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar, Generic, Literal, TypeVar

import polars as pl
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from knowtrace.data.encoding import Examples
from knowtrace.data.tensors import Events, Items, Targets
from knowtrace.data.vocabulary import Sizes, Vocabulary
from knowtrace.layers.state import State
from knowtrace.models.config import Config, SearchSpace

ConfigT = TypeVar("ConfigT", bound=Config)
Known = TypeVar("Known")

Need = Literal["times", "questions"]
Trace = Callable[[Targets], Known]  # from a run of events, what each target may know


class Model(nn.Module, ABC, Generic[ConfigT, Known]):
    name: ClassVar[str]
    family: ClassVar[str]
    paper: ClassVar[str]
    config_type: ClassVar[type[Config]]
    search_space: ClassVar[SearchSpace] = {}
    needs: tuple[Need, ...] = ()  # an instance adds what it came to rely on

    def __init__(self, config: ConfigT, sizes: Sizes) -> None:
        super().__init__()
        self.config = config
        self.sizes = sizes

    def prepare(self, training: Examples) -> None:
        """Fits what takes no gradient, into buffers. It sees training learners only.

        Of a large log, a gradient model gets a sample; `training.with_others()` goes through them all.
        """

    @abstractmethod
    def advance(self, events: Events, state: State) -> Trace[Known]:
        """Moves the state past a run of events, which may have no steps."""

    @abstractmethod
    def read(self, known: Known, items: Items) -> Tensor:
        """The logit of a right answer to each item."""

    def read_mastery(self, known: Known, probes: Items) -> Tensor:
        """The logit of mastery. A probe is an unknown question on one concept."""
        return self.read(known, probes)

    def forward(self, events: Events, targets: Targets, state: State, mastery: bool = False) -> Tensor:
        known = self.advance(events, state)(targets)
        return (self.read_mastery if mastery else self.read)(known, targets.items)

    def loss(self, events: Events, targets: Targets, state: State, answers: Tensor) -> Tensor:
        """The mean loss over targets. Override it for extra terms; further passes use `state.fork()`."""
        return binary_cross_entropy_with_logits(self(events, targets, state), answers)

    def tables(self, vocabulary: Vocabulary) -> dict[str, pl.DataFrame]:
        """Parameters that people can read, by table name."""
        return {}

    @property
    def device(self) -> torch.device:
        return next((weight.device for weight in self.parameters()), torch.device("cpu"))

    def move_to(self, device: torch.device) -> None:
        """A model without gradient-trained parameters gains nothing from a GPU, and stays on the CPU."""
        if any(True for _ in self.parameters()):
            self.to(device)


def summary_trace(
    summarise: Callable[[Events, State], Tensor], width: int, events: Events, state: State
) -> Trace[Tensor]:
    """Gives each target the summary after the last event that it may see, and zeros before any."""
    summaries = state.carried("summary", width)[:, None]
    if events.steps:
        summaries = torch.cat([summaries, summarise(events, state)], dim=1)
        state.keep("summary", summaries[:, -1])
    flat = summaries.flatten(0, 1)
    return lambda targets: flat.index_select(0, targets.row * summaries.shape[1] + targets.seen)


class Recurrent(Model[ConfigT, Tensor]):
    """A model that sums up a history in one vector of `summary_width` numbers."""

    summary_width: int

    @abstractmethod
    def summarise(self, events: Events, state: State) -> Tensor:
        """[rows, steps, summary_width]: the summary after each event, from it and earlier ones."""

    def advance(self, events: Events, state: State) -> Trace[Tensor]:
        return summary_trace(self.summarise, self.summary_width, events, state)
