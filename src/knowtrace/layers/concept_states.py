"""States kept per concept: along a graph as in GKT, or under a retention gate as in LPKT."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor, nn

from knowtrace.data.encoding import Histories
from knowtrace.data.tensors import Events, Items, Targets
from knowtrace.errors import InputError
from knowtrace.kernels.graph import graph_scan
from knowtrace.kernels.retention import retention
from knowtrace.layers.basic import Dropout, Linear, uniform
from knowtrace.layers.state import State, resumed

MOST_NUMBERS = 2**15  # in one learner's state
NARROWEST = 16  # narrower states save nothing, since the kernels do not take them


def check_state_size(model: str, concepts: int, width: int) -> None:
    """`concepts` counts the unknown one."""
    if (concepts - 1) * max(width, NARROWEST) > MOST_NUMBERS:
        fitting = MOST_NUMBERS // max(concepts - 1, 1) // NARROWEST * NARROWEST
        raise InputError(
            f"{model} keeps a state for every concept, and at width {width} it takes at most "
            f"{MOST_NUMBERS // max(width, NARROWEST):,} concepts. This log has {concepts - 1:,} "
            "(without a concept column, each question counts as one). "
            + (f"Try --set width={fitting}, " if fitting else "Group them with --concept-column, ")
            + "or use another model."
        )


def transitions(histories: Histories, concepts: int) -> Tensor:
    """[concepts, concepts]: the share of moves from one concept that go to each other one.

    A move between events counts once, spread evenly over the pairs of their concepts.
    """
    items = histories.items
    follows = np.ones(len(histories.correct) + 1, bool)
    follows[histories.offsets] = False
    later = np.flatnonzero(follows)
    set_count = len(items.sets)
    moves = items.concept_set[later - 1].astype(np.int64) * set_count + items.concept_set[later]
    moves, times = np.unique(moves, return_counts=True)
    sources, sinks = items.sets[moves // set_count], items.sets[moves % set_count]
    weight = times / np.maximum(np.count_nonzero(sources, axis=1) * np.count_nonzero(sinks, axis=1), 1)
    counts = np.zeros((concepts, concepts))
    for source in sources.T:
        np.add.at(counts, (source[:, None], sinks), weight[:, None])
    counts[0] = counts[:, 0] = 0
    np.fill_diagonal(counts, 0)
    sums = counts.sum(1, keepdims=True)
    return torch.from_numpy(counts / np.where(sums > 0, sums, 1)).float()


class GraphStates(nn.Module):
    """GKT's update. Its three networks, F_self, F_out and F_in, lie side by side in each layer."""

    graph: Tensor

    def __init__(self, concepts: int, width: int) -> None:
        super().__init__()
        self.register_buffer("graph", torch.zeros(concepts, concepts))
        # The first layer is split by what it reads, so that only `first` is applied per edge.
        self.first = Linear(width, 3 * width)  # the receiver's state
        self.own = Linear(width, width, bias=False)  # an answered concept's interaction
        self.receiver = Linear(width, 2 * width, bias=False)  # a neighbour's embedding
        self.sender = Linear(width, 2 * width)  # the answered concept's state
        self.sent = Linear(width, 2 * width, bias=False)  # and its interaction
        self.second = Linear(width, 3 * width)
        self.affine = nn.Parameter(torch.stack([torch.ones(3 * width), torch.zeros(3 * width)]))
        self.erase_add = Linear(width, 2 * width)
        self.omega = nn.Parameter(uniform(concepts, 1, inputs=concepts))
        self.gru_input = Linear(width, 3 * width)
        self.gru_hidden = Linear(width, 3 * width)

    def forward(
        self,
        concepts: Tensor,
        interactions: Tensor,
        answered: Tensor,
        events: Events,
        targets: Targets,
        state: State,
    ) -> Tensor:
        """The mean state of each target's concepts, from the tables [K, width] and [2K, width] and the
        events' interactions [rows, steps, width]."""
        count, width = concepts.shape
        own = self.own(interactions).reshape(count, 2 * width)
        maps = self.first, self.second, self.sender, self.erase_add, self.gru_input, self.gru_hidden
        reads, last = graph_scan(
            state.carried("concepts", count, width),
            self.graph,
            torch.cat([own, self.receiver(concepts), self.omega.expand(-1, width)], 1),
            torch.cat([part.weight for part in maps]).T,
            torch.cat([part.bias for part in maps]),
            self.affine,
            self.sent(answered),
            events.items.concepts,
            events.items.weights,
            events.correct,
            targets.items.concepts,
            targets.items.weights,
            targets.row,
            targets.seen,
        )
        state.keep("concepts", last)
        return reads


def listed(items: Items) -> Tensor:
    return torch.where(items.weights > 0, items.concepts, -1)


class RetainedStates(nn.Module):
    """LPKT's update. All concepts start from one learned state."""

    def __init__(self, concepts: int, width: int, spill: float, dropout: float) -> None:
        super().__init__()
        self.concepts, self.spill = concepts, spill
        self.initial = nn.Parameter(torch.zeros(width))
        # From the read to the gain's two gates, and from the gain and a concept's state to its retention.
        self.weight = nn.Parameter(nn.init.xavier_uniform_(torch.empty(width, 4 * width)))
        self.dropout = Dropout(dropout)

    def forward(
        self, gain: Tensor, keeping: Tensor, events: Events, targets: Targets, state: State
    ) -> Tensor:
        """Each target's read, given what events add to the gain's two gates and to the retention gate."""
        reads, last = retention(
            resumed(state, "concepts", self.initial.expand(self.concepts + 1, -1)),
            torch.cat([gain, keeping], -1),
            self.weight,
            self.dropout(torch.ones_like(keeping)),
            self.spill,
            listed(events.items),
            listed(targets.items),
            targets.row,
            targets.seen,
        )
        state.keep("concepts", last)
        return reads
