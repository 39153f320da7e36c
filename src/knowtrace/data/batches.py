"""Batches: learners of like length side by side, long histories cut into runs that share a state."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch

from knowtrace.data.devices import CPU
from knowtrace.data.encoding import Histories, ItemTable, Queries
from knowtrace.data.log import Ints, spans
from knowtrace.data.resident import Resident, resident
from knowtrace.data.tensors import Events, Targets

LENGTH_JITTER = 0.1
MOST_ROWS = 1024  # some models' states are large, however short the history


@dataclass(frozen=True)
class Batch:
    events: Events
    targets: Targets
    queries: Ints  # the query behind each target


@dataclass(frozen=True)
class Group:
    """Learners who are run together, longest first, and the steps at which their runs start and end."""

    learners: Ints
    cuts: Ints


def events_at(
    histories: Histories, starts: Ints, lengths: Ints, items: ItemTable | Resident | None = None
) -> Events:
    """The runs of the given lengths, side by side."""
    step = np.arange(lengths.max())
    real = step < lengths[:, None]
    index = np.where(real, starts[:, None] + step, 0)
    return Events(
        (items or histories.items).take(index),
        torch.from_numpy(histories.correct[index].astype(np.int64)),
        torch.from_numpy(histories.after[index].astype(np.int64)),
        torch.from_numpy(real),
    )


class Batcher:
    """Puts each query in the run that holds the last event which it may see."""

    def __init__(self, histories: Histories, queries: Queries, batch_events: int, run_length: int) -> None:
        self.histories, self.queries = histories, queries
        self.batch_events, self.run_length = batch_events, run_length
        self.resident = cache(resident)
        # One number line for all learners, with a slot for every value that `seen` can take.
        self.first_slot = histories.offsets[:-1] + np.arange(len(histories.offsets) - 1)
        slots = self.first_slot[queries.learner] + queries.seen
        self.order = np.argsort(slots, kind="stable")
        self.slots = slots[self.order]
        # Events past a learner's last query inform nothing.
        self.lengths = np.full(len(self.first_slot), -1)
        np.maximum.at(self.lengths, queries.learner, queries.seen)
        asked = np.bincount(queries.learner, minlength=len(self.lengths))
        self.crowd = np.maximum(asked - self.lengths, 0)

    def groups(self, rng: np.random.Generator | None = None) -> list[Group]:
        """Every learner with a query, once. With `rng`, batch mates and order are drawn afresh."""
        learners = np.flatnonzero(self.lengths >= 0)
        size = self.lengths[learners] + 1.0
        if rng is not None:
            size *= rng.uniform(1, 1 + LENGTH_JITTER, len(size))
        learners = learners[np.argsort(-size, kind="stable")]
        groups = []
        while len(learners):
            rows = min(self.batch_events // min(self.lengths[learners[0]] + 1, self.run_length), MOST_ROWS)
            # Many queries at one point, as for mastery, cost memory like many events.
            rows = max(1, int((np.cumsum(self.crowd[learners[:rows]]) <= self.batch_events).sum()))
            members, learners = learners[:rows], learners[rows:]
            members = members[np.argsort(-self.lengths[members], kind="stable")]
            longest = self.lengths[members[0]]
            runs = max(1, -(-longest // self.run_length))
            groups.append(Group(members, np.arange(runs + 1) * longest // runs))
        return groups if rng is None else [groups[place] for place in rng.permutation(len(groups))]

    def asking_runs(self, group: Group) -> int:
        """How many of a group's runs hold a query."""
        first, lengths = self.first_slot[group.learners], self.lengths[group.learners]
        ends = first[:, None] + np.minimum(lengths[:, None], group.cuts[1:])
        so_far = np.searchsorted(self.slots, ends, "right").sum(axis=0)
        return int(np.count_nonzero(np.diff(so_far, prepend=np.searchsorted(self.slots, first).sum())))

    def batches(self, group: Group, device: torch.device = CPU) -> Iterator[Batch]:
        """A group's runs in order. Learners whose history has ended drop off the bottom."""
        answered, asked = (self.resident(part.items, device) for part in (self.histories, self.queries))
        for start, end in zip(group.cuts[:-1], group.cuts[1:], strict=True):
            learners = group.learners[self.lengths[group.learners] > start] if start else group.learners
            ends = np.minimum(self.lengths[learners], end)
            first = np.searchsorted(
                self.slots, self.first_slot[learners] + start, "right" if start else "left"
            )
            counts = np.searchsorted(self.slots, self.first_slot[learners] + ends, "right") - first
            queries = self.order[spans(first, counts)]
            targets = Targets(
                asked.take(queries),
                torch.from_numpy(np.repeat(np.arange(len(learners)), counts)),
                torch.from_numpy(self.queries.seen[queries].astype(np.int64) - start),
            )
            events = events_at(
                self.histories, self.histories.offsets[learners] + start, ends - start, answered
            )
            yield Batch(events.to(device), targets.to(device), queries)
