"""Counting a learner's right and wrong answers by key, ever and within windows of time."""

from __future__ import annotations

import numpy as np

from knowtrace.kernels.loops import Array, loop

WRONG, RIGHT, LATEST = 0, 1, 2  # a record's fields; the first two are indexed by the answer
TIME, CORRECT, EARLIER = 0, 1, 2  # a journal entry's. LATEST and EARLIER are entries, with 0 for none


@loop
def count(records: Array, slots: Array, before: Array, correct: Array) -> None:
    """Moves a ledger of counts past a run."""
    for row, step, k in np.ndindex(slots.shape):
        slot = slots[row, step, k]
        if slot >= 0:
            before[row, step, k, WRONG] = records[slot, WRONG]
            before[row, step, k, RIGHT] = records[slot, RIGHT]
            records[slot, correct[row, step]] += 1


@loop
def write_journal(
    records: Array, slots: Array, before: Array, correct: Array, time: Array, journal: Array, written: Array
) -> None:
    """Adds a run to each row's journal, where an entry points to the one before it under the same key."""
    for row, step, k in np.ndindex(slots.shape):
        slot = slots[row, step, k]
        if slot >= 0:
            written[row] += 1
            entry = journal[row, written[row]]
            entry[TIME], entry[CORRECT] = time[row, step], correct[row, step]
            entry[EARLIER] = before[row, step, k, LATEST] = records[slot, LATEST]
            records[slot, LATEST] = written[row]


@loop
def count_recent(journal: Array, row: Array, latest: Array, now: Array, windows: Array) -> Array:
    """[targets, K, windows, 2]: the answers from entry `latest` back that are younger than each window.

    `windows` are seconds, and ascend.
    """
    counts = np.zeros((latest.shape[0], latest.shape[1], len(windows), 2), np.float32)
    for target, k in np.ndindex(latest.shape):
        entries, entry, right, seen = journal[row[target]], int(latest[target, k]), 0.0, 0
        for window in range(len(windows)):
            while entry and now[target] - entries[entry, TIME] < windows[window]:
                right, seen = right + entries[entry, CORRECT], seen + 1
                entry = int(entries[entry, EARLIER])
            counts[target, k, window, WRONG], counts[target, k, window, RIGHT] = seen - right, right
    return counts
