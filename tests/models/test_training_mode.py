"""What the contract suite cannot see, since it predicts in evaluation mode with sound weights."""

import math
from dataclasses import replace

import pytest
import torch

import knowtrace as kt
from knowtrace.data.batches import Batcher
from knowtrace.data.encoding import Examples, dealt_folds
from knowtrace.data.vocabulary import Vocabulary
from knowtrace.layers.state import State
from knowtrace.models.config import GradientConfig
from knowtrace.models.registry import all_models, model_type

NAMES = [name for name, kind in all_models().items() if issubclass(kind.config_type, GradientConfig)]
FLIPPED_FROM = 4


def prepared(name):
    """A model in training mode with noisy weights, and one batch."""
    torch.manual_seed(0)
    log, kind = kt.simulate(learners=6, events=12, questions=10, concepts=3).log, model_type(name)
    vocabulary = Vocabulary.fit(log)
    examples = Examples.of(log, vocabulary, log.answered, dealt_folds(log.learner_names, 0))
    model = kind(kind.config_type(), vocabulary.sizes)
    model.prepare(examples)
    for weight in model.parameters():
        weight.data += 0.1 * torch.randn_like(weight)
    batcher = Batcher(examples.histories, examples.queries, 1000, 100)
    return model.train(), next(batcher.batches(batcher.groups()[0]))


@pytest.mark.parametrize("name", NAMES)
def test_logits_in_training_are_blind_to_later_answers(name):
    """Through `loss`, which some models compute by a pass of their own."""
    model, batch = prepared(name)

    def logits(correct):
        """Minus the mean cross-entropy's slope by each answer, which is that target's logit."""
        torch.manual_seed(1)
        answers = torch.full((len(batch.queries),), 0.5, requires_grad=True)
        events, state = replace(batch.events, correct=correct), State(len(correct), model.device)
        return (
            -len(answers) * torch.autograd.grad(model.loss(events, batch.targets, state, answers), answers)[0]
        )

    if name == "atkt":  # its perturbation follows the gradient, and so all of a run's answers
        model.config = model.config.model_copy(update={"beta": 0})
    flipped = batch.events.correct ^ (torch.arange(batch.events.steps) >= FLIPPED_FROM)
    change, early = (logits(batch.events.correct) - logits(flipped)).abs(), batch.targets.seen <= FLIPPED_FROM
    assert change[early].max() < 1e-6
    assert change[~early].max() > 1e-4


@pytest.mark.parametrize("name", NAMES)
def test_weights_that_are_not_numbers_give_no_crash_and_a_loss_that_says_so(name):
    model, batch = prepared(name)
    for weight in model.parameters():
        weight.data.fill_(math.nan)
    state = State(len(batch.events.real), model.device)
    loss = model.loss(batch.events, batch.targets, state, torch.zeros(len(batch.queries)))
    loss.backward()
    assert loss.isnan()
