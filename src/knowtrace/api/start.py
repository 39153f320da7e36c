"""All that is worked out from the training learners before the first step."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from knowtrace.api.preconditions import new_answers
from knowtrace.api.questions import for_training
from knowtrace.api.recipe import Recipe
from knowtrace.api.tracer import Tracer
from knowtrace.data.encoding import dealt_folds
from knowtrace.data.log import Ints, Log, Mask
from knowtrace.data.vocabulary import Vocabulary
from knowtrace.models.config import Config, GradientConfig
from knowtrace.models.registry import AnyModel
from knowtrace.training.loop import epoch_events
from knowtrace.training.stream import Encoder, sample, worth_reading


@dataclass(frozen=True, eq=False)
class Start:
    network: AnyModel
    vocabulary: Vocabulary
    new: Mask  # [events]: the answers to learn from
    held: Mask  # [learners]: those who validate
    learners: Ints  # those who are read in an epoch
    folds: Ints  # [learners], and 0 for those who validate
    # Of an epoch, and estimated where only a sample was posed:
    answers: int
    size: int

    @classmethod
    def of(
        cls,
        log: Log,
        kind: type[AnyModel],
        config: Config,
        seed: int,
        start_from: Tracer | None,
        recipe: Recipe,
    ) -> Start:
        new = new_answers(log, start_from)
        held = recipe.validation_learners(log, new, seed)
        counts = log.count(new)
        learners = worth_reading(log, np.flatnonzero(~held), counts)
        # A model that is fitted in one go has no later steps to see the others in.
        sampled = sample(log, learners, seed) if isinstance(config, GradientConfig) else learners
        earlier = start_from.predictor if start_from else None
        vocabulary = earlier.vocabulary if earlier else Vocabulary.empty(log.take_learners(sampled))
        vocabulary, config = for_training(vocabulary.grown(log, ~held), config, log.bank, fresh=not earlier)
        folds = np.zeros(log.learner_count, np.int8)
        folds[learners] = dealt_folds(log.learner_names[learners], seed)
        encoder = Encoder(log, vocabulary, new, folds, recipe.posed)
        training = replace(encoder(sampled), others=lambda: encoder.parts(np.setdiff1d(learners, sampled)))

        network = kind(config, vocabulary.sizes)
        if earlier:
            inherit(network, earlier.model)
        network.prepare(training)
        scale = counts[learners].sum() / max(counts[sampled].sum(), 1)
        size = epoch_events(training, config.run_length)
        return cls(
            recipe.adapted(network),
            vocabulary,
            new,
            held,
            learners,
            folds,
            round(scale * len(training.answers)),
            round(scale * size),
        )


def inherit(model: AnyModel, earlier: AnyModel) -> None:
    """Copies weights into a model whose vocabulary has grown. New names keep their fresh rows."""
    weights = model.state_dict()
    for name, value in earlier.state_dict().items():
        weights[name][tuple(map(slice, value.shape))] = value
