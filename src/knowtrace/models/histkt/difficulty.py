"""Fitting the difficulty tables. A training learner reads tables that hold none of their own answers."""

from __future__ import annotations

import numpy as np

from knowtrace.data.encoding import Examples
from knowtrace.data.tensors import FOLDS
from knowtrace.kernels.difficulty import add_answers
from knowtrace.kernels.loops import Array
from knowtrace.layers.history import History


def fit_difficulties(history: History, training: Examples, kind: Array, by_history: Array) -> None:
    """Adds the training answers to the tables. `by_history` is each one's logit from its history alone."""
    items = training.queries.items
    assert items.fold is not None
    expected = 0.5 + 0.5 * np.tanh(np.stack([history.base.numpy()[kind], by_history], axis=1) / 2)
    answers = (
        items.question,
        items.sets,
        items.concept_set.astype(np.int64),
        kind,
        training.answers.astype(np.int8),
    )
    questions, concepts = history.out_of_fold or (
        np.repeat(table.numpy()[None], 1 + FOLDS, 0) for table in (history.questions, history.concepts)
    )
    for fold in range(1 + FOLDS):  # no learner is in fold 0, so its tables hold everyone
        add_answers(questions[fold], concepts[fold], np.flatnonzero(items.fold != fold), *answers, expected)
    history.questions.numpy()[:], history.concepts.numpy()[:] = questions[0], concepts[0]
    history.out_of_fold = questions, concepts
