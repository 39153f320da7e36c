"""Hash tables of records, one table per learner, by open addressing. Key 0 is an empty place."""

from __future__ import annotations

import numpy as np

from knowtrace.kernels.loops import Array, loop


@loop
def place_of(table: Array, row: int, key: int) -> int:
    """Where a key is in a row's table, or the empty place where it would go."""
    last = table.shape[1] - 1
    place = int((np.uint64(key) * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(33)) & last
    while table[row, place] != 0 and table[row, place] != key:
        place = (place + 1) & last
    return int(place)


@loop
def insert(table: Array, used: Array, keys: Array) -> Array:
    """Adds keys [rows, entries], and gives each one's slot, counted across all rows; -1 for key 0."""
    slots = np.empty(keys.shape, np.int64)
    for row in range(keys.shape[0]):
        for entry in range(keys.shape[1]):
            key = keys[row, entry]
            slots[row, entry] = -1
            if key:
                place = place_of(table, row, key)
                used[row] += table[row, place] == 0
                table[row, place] = key
                slots[row, entry] = row * table.shape[1] + place
    return slots


@loop
def recall(
    table: Array,
    records: Array,
    slots: Array,
    before: Array,
    row: Array,
    seen: Array,
    keys: Array,
    out: Array,
) -> None:
    """Fills `out` [targets, keys, fields] with records as they stood after each target's first `seen` events.

    It walks the targets from last to first, and meanwhile takes back the events that they may not see.
    """
    steps, per_step = slots.shape[1], slots.shape[2]
    undone = np.empty(table.shape[1] if steps else 0, np.int64)  # by place, the earliest entry taken back
    current, step = -1, steps
    for target in range(len(row) - 1, -1, -1):
        if row[target] != current:
            current, step = row[target], steps
            undone[:] = -1
        first_slot = current * table.shape[1]
        while step > seen[target]:
            step -= 1
            for k in range(per_step):
                if slots[current, step, k] >= 0:
                    undone[slots[current, step, k] - first_slot] = step * per_step + k
        for k in range(keys.shape[1]):
            if keys[target, k]:
                place = place_of(table, current, keys[target, k])
                entry = undone[place] if steps else -1
                for field in range(records.shape[1]):
                    out[target, k, field] = (
                        records[first_slot + place, field]
                        if entry < 0
                        else before[current, entry // per_step, entry % per_step, field]
                    )
