"""Elo's updates: every rating behind a prediction moves by its step times the surprise."""

from __future__ import annotations

import numpy as np

from knowtrace.kernels.loops import Array, loop

RATING, ANSWERS = 0, 1  # a record's fields


@loop
def move(record: Array, surprise: float, schedule: tuple[float, float]) -> None:
    first_step, shrink = schedule
    record[RATING] += surprise * first_step / (1 + shrink * record[ANSWERS])
    record[ANSWERS] += 1


@loop
def play(
    records: Array,
    slots: Array,
    before: Array,
    shares: Array,
    ease: Array,
    correct: Array,
    learner_schedule: tuple[float, float],
    concept_schedule: tuple[float, float],
    item_records: Array,
    item_slots: Array,
    item_schedule: tuple[float, float],
) -> None:
    """Moves a ledger of ratings past a run: the learner's own at k = 0, then those on the event's concepts.

    `item_slots`, shaped like `slots`, name ratings in `item_records` that all learners share and move: the
    question's, then its concepts'. -1 is none.
    """
    for row, step in np.ndindex(correct.shape):
        if slots[row, step, 0] < 0:
            continue
        logit = ease[row, step]
        for k in range(slots.shape[2]):
            slot = slots[row, step, k]
            if slot >= 0:
                before[row, step, k] = records[slot]
                logit += shares[row, step, k] * records[slot, RATING]
            slot = item_slots[row, step, k]
            if slot >= 0:
                logit += shares[row, step, k] * item_records[slot, RATING]
        surprise = correct[row, step] - 1 / (1 + np.exp(-logit))
        for k in range(slots.shape[2]):
            slot = slots[row, step, k]
            if slot >= 0:
                move(records[slot], surprise, concept_schedule if k else learner_schedule)
            slot = item_slots[row, step, k]
            if slot >= 0:
                move(item_records[slot], surprise, item_schedule)
