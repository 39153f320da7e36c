"""What to practise next: weak concepts, at a chance of success near a target."""

from __future__ import annotations

import numpy as np
import polars as pl

from knowtrace.data.encoding import ItemTable
from knowtrace.data.log import Floats, Ints
from knowtrace.data.vocabulary import Vocabulary

MOST_CANDIDATES = 5000
UNPRACTISED_WEIGHT = 0.5  # a weakness that answers have shown counts for more than a presumed one
REPEAT_PENALTY = 0.1  # for each earlier pick on the same concept


def weakness(mastery: pl.DataFrame) -> Floats:
    """By concept number; row 0, no concept, is never the weakest."""
    weight = np.where(mastery["attempts"].to_numpy() > 0, 1, UNPRACTISED_WEIGHT)
    return np.concatenate([[0], (1 - mastery["mastery"].to_numpy()) * weight])


def candidates(vocabulary: Vocabulary, mastery: pl.DataFrame, solved: set[int]) -> tuple[Ints, Ints]:
    """Questions not yet got right, and their concepts. A model without questions offers concepts."""
    if not len(vocabulary.questions):
        concepts = np.arange(1, len(vocabulary.concepts) + 1)
        return np.zeros_like(concepts), concepts[:, None]
    questions = np.arange(1, len(vocabulary.questions) + 1)
    if not (done := np.isin(questions, list(solved))).all():
        questions = questions[~done]
    need = weakness(mastery)[vocabulary.catalogue[questions]].max(axis=1)
    questions = questions[np.argsort(-need, kind="stable")[:MOST_CANDIDATES]]
    return questions, vocabulary.catalogue[questions]


def rank(
    vocabulary: Vocabulary, mastery: pl.DataFrame, items: ItemTable, p: Floats, k: int, target: float
) -> pl.DataFrame:
    need = weakness(mastery)
    weakest = items.sets[np.arange(len(p)), need[items.sets].argmax(axis=1)]
    merit = need[weakest] - np.abs(p - target)
    rows = []
    for _ in range(min(k, len(p))):
        pick = int(merit.argmax())
        merit[weakest == weakest[pick]] -= REPEAT_PENALTY
        merit[pick] = -np.inf
        reason = f"The chance of success is {p[pick]:.0%}, for a target of {target:.0%}."
        if weakest[pick]:
            concept, level, attempts = mastery.row(int(weakest[pick]) - 1)
            evidence = (
                f"after {attempts} attempt{'s' * (attempts > 1)}" if attempts else "with no practice yet"
            )
            reason = f"Mastery of {concept} is {level:.0%} {evidence}. {reason}"
        question = vocabulary.questions.known[items.question[pick] - 1] if items.question[pick] else None
        concepts = [vocabulary.concepts.known[number - 1] for number in items.sets[pick] if number]
        rows.append((question, concepts, p[pick], reason))
    schema = {
        "question": pl.String(),
        "concepts": pl.List(pl.String),
        "p": pl.Float64(),
        "reason": pl.String(),
    }
    return pl.DataFrame(rows, schema=schema, orient="row")
