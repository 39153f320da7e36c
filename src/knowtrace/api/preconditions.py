"""What a log and its settings must be before training starts."""

from __future__ import annotations

from typing import Any

import numpy as np

from knowtrace.api.tracer import Tracer
from knowtrace.data.log import Log, Mask
from knowtrace.data.vocabulary import Vocabulary
from knowtrace.errors import InputError
from knowtrace.models.config import Config, GradientConfig
from knowtrace.models.registry import AnyModel


def configure(
    kind: type[AnyModel], settings: dict[str, Any], epochs: int | None, start_from: Tracer | None
) -> Config:
    by_gradient = issubclass(kind.config_type, GradientConfig)
    if epochs is not None and by_gradient:
        settings = {**settings, "epochs": epochs}
    if start_from:
        if kind.name != start_from.name:
            raise InputError(f"A {start_from.name} model cannot go on as {kind.name}. Leave out --model.")
        if not by_gradient:
            raise InputError(f"{kind.name} is fitted in one go. Train it on the whole log, without --from.")
        settings = {
            **start_from.settings,
            "epochs": kind.config_type.model_fields["epochs"].default,
            **settings,
        }
    config = kind.config_type.parse(settings)
    for name, value in start_from.settings.items() if start_from else ():
        if name not in GradientConfig.model_fields and getattr(config, name) != value:
            raise InputError(f"The setting {name!r} is part of the saved model and cannot change.")
    return config


def check_same_columns(log: Log, vocabulary: Vocabulary) -> None:
    """A saved model can learn new questions and concepts, but not new kinds of input."""
    unknown = [
        *["question ids"] * (log.has_questions and not vocabulary.questions),
        *["concepts"] * (log.has_concepts and vocabulary.questions_are_concepts),
        *(f"the extra {name!r}" for name in log.before.keys() - {extra.name for extra in vocabulary.before}),
        *(f"the extra {name!r}" for name in log.after.keys() - {extra.name for extra in vocabulary.after}),
    ]
    if unknown:
        raise InputError(
            f"The log has {unknown[0]}, which the saved model was trained without. Train a new model on the "
            "whole log, or leave that column out."
        )


def check_learnable(log: Log, new: Mask) -> None:
    answers = log.correct[new]
    if not len(answers):
        raise InputError("The log has no answers to learn from. Name their column with --correct-column.")
    if answers.min() == answers.max():
        raise InputError(
            f"Every answer is {'right' if answers[0] else 'wrong'}, so there is nothing to learn. Check that "
            "the export has right and wrong answers, and that --correct-column names the right column."
        )
    if np.count_nonzero(log.count(new)) < 2:
        raise InputError(
            "Training needs answers from at least two learners, since some are kept aside for validation, "
            "and there is only one. Add learners, or check that --learner-column names the right column."
        )


def new_answers(log: Log, start_from: Tracer | None) -> Mask:
    """The answers to learn from."""
    new = log.answered
    if start_from:
        check_same_columns(log, start_from.predictor.vocabulary)
        new &= ~start_from.provenance.fingerprint.trained_events(log)
        if not new.any():
            raise InputError("The log has no answers that this model has not been trained on already.")
    check_learnable(log, new)
    return new
