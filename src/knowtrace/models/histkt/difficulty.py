"""Fitting the difficulty tables. A training learner reads tables that hold none of their own answers."""

from __future__ import annotations

import numpy as np

from knowtrace.data.encoding import Examples
from knowtrace.data.tensors import FOLDS
from knowtrace.kernels.loops import Array
from knowtrace.kernels.tally import CONCEPT_PRIOR, KINDS
from knowtrace.layers.history import History


def fit_difficulties(history: History, training: Examples, kind: Array, by_history: Array) -> None:
    """Adds the training answers to the tables. `by_history` is each one's logit from its history alone."""
    items, answers = training.queries.items, training.answers
    assert items.fold is not None
    concepts = items.sets[items.concept_set]
    source, place = np.nonzero(concepts)
    concept = concepts[source, place]
    share = 1 / np.bincount(source)[source]
    tables = [
        np.repeat(table.numpy()[None], 1 + FOLDS, axis=0) for table in (history.questions, history.concepts)
    ]
    question_table, concept_table = tables

    def add(table: Array, first_sum: int, name: Array, answer: Array, logit: Array) -> None:
        assert items.fold is not None
        p = 0.5 + 0.5 * np.tanh(logit[answer] / 2)
        cell = np.ravel_multi_index((items.fold[answer], name, kind[answer]), table.shape[:3])
        for offset, values in enumerate((answers[answer] - p, p * (1 - p))):
            sums = np.bincount(cell, values, len(table) * table.shape[1] * KINDS).reshape(table.shape[:3])
            table[..., first_sum + offset] += sums.sum(axis=0) - sums

    named = np.flatnonzero(items.question)
    for first_sum, logit in ((0, history.base.numpy()[kind]), (2, by_history)):
        add(concept_table, first_sum, concept, source, logit)
        surprise, variance = concept_table[
            items.fold[source], concept, kind[source], first_sum : first_sum + 2
        ].T
        concept_ease = np.bincount(source, share * surprise / (variance + CONCEPT_PRIOR), len(answers))
        add(question_table, first_sum, items.question[named], named, logit + concept_ease)

    history.questions.numpy()[:], history.concepts.numpy()[:] = question_table[0], concept_table[0]
    history.out_of_fold = question_table, concept_table
