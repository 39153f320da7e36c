"""The state machine behind history statistics: one record per learner, per concept and per question.

An event's records come in the order learner, question, concepts. `record` moves them past an answer, and
`describe` turns them into features.
"""

from __future__ import annotations

import math

import numpy as np

from knowtrace.kernels.difficulty import ADJUSTED, CONCEPT_PRIOR, PLAIN, QUESTION_PRIOR, ease
from knowtrace.kernels.loops import Array, loop

LEARNER, QUESTION, CONCEPTS = 0, 1, 2

# A record's fields. Outcomes count +1 or -1, and a surprise is an answer less its expected value.
(
    RIGHT, WRONG, FIRST_RIGHT, FIRST_WRONG, LAST, SECOND_LAST, STREAK, STEP, FAST, SLOW,
    SURPRISE, VARIANCE, FIRST_SURPRISE, FIRST_VARIANCE, RECENT_SURPRISE, RATING, DAY, SECOND, FRESH,
) = range(19)  # fmt: skip
FADE_DAYS = (0.5, 5.0, 50.0)  # FRESH opens one field for each: right answers, fading with time
FIELDS = FRESH + len(FADE_DAYS)

# Kinds of attempt: a first try, a retry after one, two or more wrong answers, and one after a right answer.
KINDS = 5

STATISTICS = (
    "right", "wrong", "first_right", "first_wrong", "rate", "last", "second_last", "streak", "fast", "slow",
    "new", "repeat", "events_since", "surprise", "mean_surprise", "first_surprise", "recent_surprise",
    "rating", "time_since", "fresh_hours", "fresh_days", "fresh_weeks",
)  # fmt: skip
DIFFICULTIES = ("ease", "adjusted_ease", "evidence", "overall_ease")
FEATURES = (
    *(f"{scope}.{name}" for scope in ("learner", "question", "concept") for name in STATISTICS),
    *(f"{scope}.{name}" for scope in ("question", "concept") for name in DIFFICULTIES),
    *(f"kind.{kind}" for kind in range(KINDS)),
)
PER_SCOPE, FIRST_DIFFICULTY, FIRST_KIND = len(STATISTICS), 3 * len(STATISTICS), len(FEATURES) - KINDS
NEW = STATISTICS.index("new")


@loop
def kind_of(streak: float) -> int:
    return KINDS - 1 if streak > 0 else min(int(-streak), KINDS - 2)


@loop
def looked_up(table: Array, fold: int, name: int, kind: int, at: int, prior: float) -> float:
    return ease(table[fold, name, kind, at], table[fold, name, kind, at + 1], prior)


@loop
def seconds_since(time: float, day: float, second: float) -> float:
    return max(time - 86400.0 * day - second, 0.0)


@loop
def record(
    records: Array, slots: Array, before: Array, correct: Array,
    question: Array, concepts: Array, weights: Array, time: Array, fold: Array,
    base: Array, question_table: Array, concept_table: Array,
) -> None:  # fmt: skip
    """Takes in events, flat and in each learner's order, as a `Ledger` asks."""
    for event in range(len(slots)):
        if slots[event, LEARNER] < 0:
            continue
        for k in range(slots.shape[1]):
            if slots[event, k] >= 0:
                for field in range(FIELDS):
                    before[event, k, field] = records[slots[event, k], field]
        kind = kind_of(before[event, QUESTION, STREAK])
        logit = base[kind] + looked_up(
            question_table, fold[event], question[event], kind, PLAIN, QUESTION_PRIOR
        )
        for k in range(concepts.shape[1]):
            logit += weights[event, k] * looked_up(
                concept_table, fold[event], concepts[event, k], kind, PLAIN, CONCEPT_PRIOR
            )
        expected = 1 / (1 + math.exp(-logit))
        right, first = correct[event], kind == 0
        outcome, surprise, variance = 2 * right - 1, right - expected, expected * (1 - expected)
        step = before[event, LEARNER, STEP] + 1
        day = time[event] // 86400.0

        for k in range(slots.shape[1]):
            slot = slots[event, k]
            if slot < 0:
                continue
            rating = records[slot, RATING] + (0.0 if k == LEARNER else before[event, LEARNER, RATING])
            pace = (0.03 if k == LEARNER else 0.15) + 1 / (2 + records[slot, VARIANCE])
            records[slot, RATING] += pace * (right - 1 / (1 + math.exp(-logit - rating)))
            records[slot, RIGHT if right else WRONG] += 1
            records[slot, FIRST_RIGHT if right else FIRST_WRONG] += first
            records[slot, SECOND_LAST] = records[slot, LAST]
            records[slot, STREAK] = outcome + (records[slot, STREAK] if outcome == records[slot, LAST] else 0)
            records[slot, LAST] = outcome
            records[slot, STEP] = step
            records[slot, FAST] += 0.3 * (outcome - records[slot, FAST])
            records[slot, SLOW] += 0.07 * (outcome - records[slot, SLOW])
            records[slot, SURPRISE] += surprise
            records[slot, VARIANCE] += variance
            records[slot, FIRST_SURPRISE] += first * surprise
            records[slot, FIRST_VARIANCE] += first * variance
            records[slot, RECENT_SURPRISE] += 0.15 * (surprise - records[slot, RECENT_SURPRISE])
            days = seconds_since(time[event], records[slot, DAY], records[slot, SECOND]) / 86400
            for place, fade in enumerate(FADE_DAYS):
                kept = math.exp(-days / fade) if days else 1.0
                records[slot, FRESH + place] = records[slot, FRESH + place] * kept + right
            # Two numbers, since one float32 cannot tell seconds apart.
            records[slot, DAY], records[slot, SECOND] = day, time[event] - 86400.0 * day


@loop
def log1p(x: float) -> float:
    return math.log(np.float32(1 + x)) if x else 0.0


@loop
def describe(
    out: Array, records: Array, tick: float,
    question: Array, concepts: Array, weights: Array, time: Array, fold: Array,
    question_table: Array, concept_table: Array,
) -> None:  # fmt: skip
    """Adds FEATURES to `out`, which starts at zero.

    With a `tick`, the time since the learner's last answer counts in whole ticks only.
    """
    for item in range(len(out)):
        now = time[item]
        if tick:
            now -= seconds_since(now, records[item, LEARNER, DAY], records[item, LEARNER, SECOND]) % tick
        for k in range(records.shape[1]):
            share = 1.0 if k < CONCEPTS else weights[item, k - CONCEPTS]
            at = min(k, CONCEPTS) * PER_SCOPE
            right, wrong = records[item, k, RIGHT], records[item, k, WRONG]
            if right + wrong == 0:
                out[item, at + NEW] += share
                continue
            events_since = records[item, LEARNER, STEP] - records[item, k, STEP]
            streak, surprise = records[item, k, STREAK], records[item, k, SURPRISE]
            gap = seconds_since(now, records[item, k, DAY], records[item, k, SECOND])
            statistics = (
                log1p(right),
                log1p(wrong),
                log1p(records[item, k, FIRST_RIGHT]),
                log1p(records[item, k, FIRST_WRONG]),
                (right - wrong) / (right + wrong + 2.0),
                np.float64(records[item, k, LAST]),
                np.float64(records[item, k, SECOND_LAST]),
                streak / (abs(streak) + 3.0),
                np.float64(records[item, k, FAST]),
                np.float64(records[item, k, SLOW]),
                0.0,
                1.0 if events_since == 0 else 0.0,
                log1p(events_since),
                surprise / math.sqrt(abs(surprise) + 1.0),
                surprise / (records[item, k, VARIANCE] + 1.0),
                records[item, k, FIRST_SURPRISE] / (records[item, k, FIRST_VARIANCE] + 1.0),
                np.float64(records[item, k, RECENT_SURPRISE]),
                np.float64(records[item, k, RATING]),
                log1p(gap / 10),
            )
            for place in range(len(statistics)):
                out[item, at + place] += share * statistics[place]
            if time[item]:
                for place, fade in enumerate(FADE_DAYS):
                    fresh = records[item, k, FRESH + place] * math.exp(-gap / 86400 / fade)
                    out[item, at + len(statistics) + place] += share * log1p(fresh)

        kind = kind_of(records[item, QUESTION, STREAK])
        out[item, FIRST_KIND + kind] = 1
        for k in range(QUESTION, records.shape[1]):
            if k == QUESTION:
                table, name, prior, share = question_table, question[item], QUESTION_PRIOR, 1.0
            else:
                table, name, prior = concept_table, concepts[item, k - CONCEPTS], CONCEPT_PRIOR
                share = weights[item, k - CONCEPTS]
            at = FIRST_DIFFICULTY + (k > QUESTION) * len(DIFFICULTIES)
            out[item, at] += share * looked_up(table, fold[item], name, kind, PLAIN, prior)
            out[item, at + 1] += share * looked_up(table, fold[item], name, kind, ADJUSTED, prior)
            variance = table[fold[item], name, kind, PLAIN + 1]
            out[item, at + 2] += share * variance / (variance + 2 * prior)
            surprise, variance = 0.0, 0.0
            for each in range(KINDS):
                surprise += table[fold[item], name, each, ADJUSTED]
                variance += table[fold[item], name, each, ADJUSTED + 1]
            out[item, at + 3] += share * ease(surprise, variance, prior)
