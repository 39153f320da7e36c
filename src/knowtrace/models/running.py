"""Running a model over whole histories."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor

from knowtrace.data.batches import Batch, Batcher, Group
from knowtrace.data.devices import CPU, sent
from knowtrace.data.encoding import Histories, Queries
from knowtrace.data.log import Floats
from knowtrace.data.tensors import Events, Targets
from knowtrace.layers.state import State
from knowtrace.models.registry import AnyModel

PREDICTION_BATCH_EVENTS = 8192


def runs(batcher: Batcher, group: Group, device: torch.device) -> Iterator[tuple[Batch, State]]:
    """A group's batches on a device, each with the state that the one before it left."""
    state = State(len(group.learners), device)
    for batch in batcher.batches(group, device):
        state.rows = len(batch.events.correct)
        yield batch, state


@torch.inference_mode()
def collect(
    read: Callable[[Events, Targets, State], Tensor],
    histories: Histories,
    queries: Queries,
    run_length: int,
    device: torch.device = CPU,
) -> Floats:
    """What `read` gives for each query, [queries, ...]."""
    batcher = Batcher(histories, queries, PREDICTION_BATCH_EVENTS, run_length)
    result = torch.empty(0)
    for group in batcher.groups():
        for batch, state in runs(batcher, group, device):
            values = read(batch.events, batch.targets, state)
            if not len(result):
                result = values.new_empty(len(queries), *values.shape[1:])
            result.index_copy_(0, sent(torch.from_numpy(batch.queries), result.device), values)
    return result.cpu().numpy()


def logits(model: AnyModel, histories: Histories, queries: Queries, mastery: bool = False) -> Floats:
    """One logit per query."""
    read = partial(model.eval(), mastery=mastery)
    return collect(read, histories, queries, model.config.run_length, model.device)
