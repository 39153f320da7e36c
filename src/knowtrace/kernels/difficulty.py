"""Difficulty tables, [names, kinds of attempt, SUMS].

A table holds a sum of surprises (answers less their expected values) and a sum of variances, twice:
against the average learner, and against what each learner's history led one to expect. A question's are
what is left after its concepts'.
"""

from __future__ import annotations

import math

import numpy as np

from knowtrace.kernels.loops import Array, loop

PLAIN, ADJUSTED, SUMS = 0, 2, 4  # where each pair of sums starts
CONCEPT_PRIOR, QUESTION_PRIOR = 4.0, 1.5


@loop
def ease(surprise: float, variance: float, prior: float) -> float:
    """What a question or concept adds to the logit: one Newton step from 0, under a normal prior."""
    return surprise / (variance + prior)


@loop
def add_answers(
    questions: Array, concepts: Array, chosen: Array,
    question: Array, sets: Array, concept_set: Array, kind: Array, correct: Array, expected: Array,
) -> None:  # fmt: skip
    """Adds the chosen answers. `expected` [answers, 2] are their plain and adjusted chances."""
    sums = concepts.astype(np.float64)  # float32 stops counting at some millions
    for answer in chosen:
        for k in range(sets.shape[1]):
            concept = sets[concept_set[answer], k]
            for at in range(0, SUMS if concept else 0, 2):
                p = expected[answer, at // 2]
                sums[concept, kind[answer], at] += correct[answer] - p
                sums[concept, kind[answer], at + 1] += p * (1 - p)
    for place in range(sums.size):
        concepts.flat[place] = sums.flat[place]

    for answer in chosen:
        for at in range(0, SUMS if question[answer] else 0, 2):
            total, count = 0.0, 0
            for k in range(sets.shape[1]):
                concept, own = sets[concept_set[answer], k], kind[answer]
                total += ease(sums[concept, own, at], sums[concept, own, at + 1], CONCEPT_PRIOR)
                count += concept > 0
            p = expected[answer, at // 2]
            p = p / (p + (1 - p) * math.exp(-total / max(count, 1)))
            questions[question[answer], kind[answer], at] += correct[answer] - p
            questions[question[answer], kind[answer], at + 1] += p * (1 - p)
