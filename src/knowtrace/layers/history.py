"""History statistics and difficulties of items, as features."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self, cast

import numpy as np
import torch
from torch import Tensor, nn

from knowtrace.data.devices import on_host
from knowtrace.data.tensors import Events, Items, Targets
from knowtrace.data.vocabulary import Sizes
from knowtrace.kernels import tally
from knowtrace.kernels.difficulty import SUMS
from knowtrace.kernels.loops import Array
from knowtrace.kernels.plain_tally import Tables, plain_describe, plain_record
from knowtrace.layers.ledger import Ledger
from knowtrace.layers.lending import PER_CONCEPT, PER_QUESTION, Lending, Loan
from knowtrace.layers.state import State

# Many logs stamp an answer when it is submitted, so the gap before a target includes the time spent on that
# very answer. A prediction must not see it, and so is told the gap in whole hours.
TARGET_TICK = 3600.0

Flat = tuple[Array, Array, Array, Array, Array]


def flat(items: Items, tables: tuple[Array, Array]) -> Flat:
    """What the state machine reads of items, with one leading axis."""
    axes = items.question.dim()
    fold = items.fold if len(tables[0]) > 1 else torch.zeros_like(on_host(items.fold))
    parts = (items.question, items.concepts, items.weights, items.time, fold)
    return cast(Flat, tuple(on_host(part).flatten(0, axes - 1).numpy() for part in parts))


def record_keys(items: Items) -> Array:
    """[..., 2 + K]: the keys of an item's learner, question and concept records."""
    question, concepts = on_host(items.question_key).numpy()[..., None], on_host(items.concept_keys).numpy()
    return np.concatenate([np.ones_like(question), 4 * question, 4 * concepts + 2 * (concepts > 0)], axis=-1)


class History(nn.Module):
    """Holds the difficulty tables, which stay on the CPU with the loops that read them."""

    base: Tensor
    questions: Tensor
    concepts: Tensor

    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.register_buffer("base", torch.zeros(tally.KINDS))  # the logit of each kind of attempt
        self.register_buffer("questions", torch.zeros(sizes.questions, tally.KINDS, SUMS))
        self.register_buffer("concepts", torch.zeros(sizes.concepts, tally.KINDS, SUMS))
        # While training: both tables again, and then without each fold of learners in turn.
        self.out_of_fold: tuple[Array, Array] | None = None

    def _apply(self, fn: Callable[..., Any], recurse: bool = True) -> Self:
        return self

    def tables(self) -> tuple[Array, Array]:
        return self.out_of_fold or (self.questions.numpy()[None], self.concepts.numpy()[None])

    def advance(self, events: Events, state: State) -> Run | LentRun:
        if isinstance(state, Lending):
            loan = Loan(state, (PER_QUESTION, PER_CONCEPT), tally.FIELDS, torch.float32)
            run = LentRun(loan, events.items, (self.questions, self.concepts))
            loan.repay(plain_record(loan.before, events.correct[0], *run.event, self.base, run.tables))
            return run
        keys = record_keys(events.items)
        ledger, per_event = Ledger(state, events, keys, tally.FIELDS), keys.shape[-1]
        slots, before = (
            ledger.slots.reshape(-1, per_event),
            ledger.before.reshape(-1, per_event, tally.FIELDS),
        )
        tables = self.tables()
        items = flat(events.items, tables)
        correct = on_host(events.correct).flatten().numpy()
        tally.record(ledger.records, slots, before, correct, *items, self.base.numpy(), *tables)
        return Run(ledger, before, items, tables)

    def forward(self, events: Events, targets: Targets, state: State) -> Tensor:
        return self.advance(events, state).of_targets(targets)


@dataclass(frozen=True)
class Run:
    """Features, [items, len(FEATURES)], around one run of events."""

    ledger: Ledger
    before: Array
    items: Flat
    tables: tuple[Array, Array]

    def of_events(self) -> Tensor:
        """Each event's, from the events before it."""
        return self.described(self.before, self.items, 0.0)

    def of_targets(self, targets: Targets) -> Tensor:
        records = self.ledger.at(targets, record_keys(targets.items))
        return self.described(records, flat(targets.items, self.tables), TARGET_TICK)

    def described(self, records: Array, items: Flat, tick: float) -> Tensor:
        out = np.zeros((len(records), len(tally.FEATURES)), np.float32)
        tally.describe(out, records, tick, *items, *self.tables)
        return torch.from_numpy(out)


@dataclass(frozen=True)
class LentRun:
    """A `Run` in an exported step, by the loops' plain twins."""

    loan: Loan
    items: Items
    tables: Tables

    @property
    def event(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        return self.items.question[0], self.items.concepts[0], self.items.weights[0], self.items.time[0]

    def of_events(self) -> Tensor:
        return plain_describe(self.loan.before, 0.0, *self.event, self.tables)

    def of_targets(self, targets: Targets) -> Tensor:
        items = targets.items
        asked = items.question, items.concepts, items.weights, items.time
        return plain_describe(self.loan.records, TARGET_TICK, *asked, self.tables)
