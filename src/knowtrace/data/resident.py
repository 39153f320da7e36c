"""A table of items that stays on a GPU, where each batch is gathered from it."""

from __future__ import annotations

from functools import cache, partial

import numpy as np
import torch
from torch import Tensor

from knowtrace.data.devices import sent, with_host_copy
from knowtrace.data.encoding import ItemTable
from knowtrace.data.log import Ints
from knowtrace.data.tensors import Items
from knowtrace.data.vocabulary import COLD_KEY


def resident(table: ItemTable, device: torch.device) -> ItemTable | Resident:
    return table if device.type == "cpu" else Resident(table, device)


class Resident:
    def __init__(self, table: ItemTable, device: torch.device) -> None:
        self.table, self.device = table, device
        every, none = np.arange(len(table.sets)), np.zeros(len(table.sets), np.int64)
        sets = ItemTable(none, table.sets, every, np.zeros(len(none)), none).take(every)
        self.widths = np.count_nonzero(sets.weights.numpy(), axis=1)
        self.of_sets = [part.to(device) for part in (sets.concepts, sets.concept_keys, sets.weights)]
        fold = np.zeros(len(table.question), np.int8) if table.fold is None else table.fold
        columns = table.question, table.concept_set.astype(np.int32), table.time, table.before, fold
        self.of_items = [torch.tensor(column).to(device) for column in columns]

    def take(self, index: Ints) -> Items:
        """`ItemTable.take`, for which only the index is sent."""
        places = sent(torch.from_numpy(index), self.device)
        question, sets, time, before, fold = (column[places] for column in self.of_items)
        width = self.widths[self.table.concept_set[index]].max(initial=1)
        concepts, keys, weights = (column[:, :width][sets] for column in self.of_sets)
        known = question * (question < COLD_KEY)
        items = Items(known, question, concepts, keys, weights, time, before.long(), fold)
        taken = cache(partial(self.table.take, index))

        def host_copy(name: str) -> Tensor:
            field: Tensor = getattr(taken(), name)
            return field

        for name, field in vars(items).items():
            with_host_copy(field, partial(host_copy, name))
        return items
