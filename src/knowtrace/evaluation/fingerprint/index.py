"""A hash table that is built once for all parts of a log. A Polars join would build it for each."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from knowtrace.data.log import NONE, Ints

Hashes = NDArray[np.uint64]
Keys = NDArray[np.unsignedinteger[Any]]

SLOTS_PER_KEY = 3  # at least
BLOCK = 2**16  # of keys handled at once, so that temporaries stay in the cache


def mixed(x: Hashes) -> Hashes:
    """SplitMix64's finaliser."""
    x = (x ^ x >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ x >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return x ^ x >> np.uint64(31)


class Index:
    """Linear probing over keys that are hashes already. Of equal keys, one row stands for all."""

    def __init__(self, keys: Keys) -> None:
        self._keys = keys
        self._slots = np.full(1 << (SLOTS_PER_KEY * len(keys)).bit_length(), NONE, np.int32)
        self.rows = np.empty(len(keys), np.int32)  # the row that stands for each
        for start in range(0, len(keys), BLOCK):
            key = keys[start : start + BLOCK]
            row, slot = np.arange(start, start + len(key)), key.astype(np.int64)
            while len(row):
                slot &= len(self._slots) - 1
                free = np.flatnonzero(self._slots.take(slot) == NONE)
                self._slots[slot[free]] = row[free]
                self.rows[row] = holder = self._slots.take(slot)
                other = np.flatnonzero(keys.take(holder) != key)
                row, key, slot = row[other], key[other], slot[other] + 1

    def find(self, keys: Keys) -> tuple[Ints, Ints]:
        """The positions of those of these keys that are present, in no order, and their rows."""
        positions, rows = [np.empty(0, np.int64)], [np.empty(0, np.int32)]
        for start in range(0, len(keys), BLOCK):
            slot = keys[start : start + BLOCK].astype(np.int64)
            at = np.arange(start, start + len(slot))
            while len(at):
                slot &= len(self._slots) - 1
                holder = self._slots.take(slot)
                taken = np.flatnonzero(holder != NONE)
                at, holder = at[taken], holder[taken]
                equal = self._keys.take(holder) == keys[at]
                found, other = np.flatnonzero(equal), np.flatnonzero(~equal)
                positions.append(at[found])
                rows.append(holder[found])
                at, slot = at[other], slot[taken[other]] + 1
        return np.concatenate(positions), np.concatenate(rows)

    def totals(self, weights: NDArray[Any]) -> NDArray[Any]:
        """For each row, the sum of the weights of all rows with its key."""
        return np.bincount(self.rows, weights).take(self.rows)
