"""A learner's running records by key, such as counts per concept, in memory that grows with the keys met."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from knowtrace.data.devices import CPU, on_host
from knowtrace.data.tensors import Events, Targets
from knowtrace.kernels.ledger import insert, recall
from knowtrace.layers.state import State

FULLEST = 0.75


class Ledger:
    """A state's records, opened for one run of events. They live on the CPU, and a new one is all zeros.

    `keys` [rows, steps, K] are the distinct records that each event touches, with 0 for none. The model's
    own loop goes through the events in order. For each `slot = slots[row, step, k]` that is not -1, it
    copies `records[slot]` to `before[row, step, k]` and then updates `records[slot]`.
    """

    def __init__(
        self,
        state: State,
        events: Events,
        keys: NDArray[np.int64],
        fields: int,
        dtype: torch.dtype = torch.float32,
    ) -> None:
        rows, steps, per_step = keys.shape
        entries = (keys * on_host(events.real).numpy()[..., None]).reshape(rows, steps * per_step)
        host = State(rows, CPU, state.tensors, state.prefix)
        table = host.carried("keys", 1, dtype=torch.int64).numpy()
        used = host.carried("used", dtype=torch.int64).numpy()
        records: NDArray[Any] = host.carried("records", 1, fields, dtype=dtype).numpy().reshape(-1, fields)

        needed = int((used + np.count_nonzero(entries, axis=1)).max() / FULLEST)
        if needed >= table.shape[1]:
            larger, used = np.zeros((rows, 1 << needed.bit_length()), np.int64), np.zeros_like(used)
            moved = insert(larger, used, table).ravel()
            roomier = np.zeros((larger.size, fields), records.dtype)
            roomier[moved[moved >= 0]] = records[moved >= 0]
            table, records = larger, roomier
            for name, value in (
                ("keys", table),
                ("used", used),
                ("records", records.reshape(rows, -1, fields)),
            ):
                host.keep(name, torch.from_numpy(value))

        self.table, self.records = table, records
        self.slots = insert(table, used, entries).reshape(keys.shape)
        self.before = np.zeros((*keys.shape, fields), records.dtype)

    def at(self, targets: Targets, keys: NDArray[np.int64]) -> NDArray[Any]:
        """[targets, K, fields]: the records under each target's keys, as of the last event it may see."""
        out = np.zeros((*keys.shape, self.records.shape[1]), self.records.dtype)
        row, seen = on_host(targets.row).numpy(), on_host(targets.seen).numpy()
        recall(self.table, self.records, self.slots, self.before, row, seen, keys, out)
        return out
