"""IRT: Rasch, "Probabilistic Models for Some Intelligence and Attainment Tests", 1960.

P(correct) is sigmoid(ability - difficulty), averaged over the posterior of the learner's one, fixed ability.
"""

from typing import ClassVar

import numpy as np
import polars as pl
import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from knowtrace.data.encoding import Examples
from knowtrace.data.tensors import Events, Items
from knowtrace.data.vocabulary import Sizes, Vocabulary
from knowtrace.kernels.regression import Effects, fit_effects
from knowtrace.layers.ease import Ease
from knowtrace.layers.state import State
from knowtrace.models.config import Config, Positive, Range, SearchSpace
from knowtrace.models.contract import Recurrent
from knowtrace.models.registry import register

# The abilities that the posterior is kept at, in deviations from the mean.
GRID = torch.linspace(-4, 4, 81, dtype=torch.float64)
SPREAD_ROUNDS = 3  # of EM


class IRTConfig(Config):
    # Deviations of the priors, in logits.
    question_spread: Positive = 1.0
    concept_spread: Positive = 0.7


@register("irt")
class IRT(Recurrent[IRTConfig]):
    family = "classical"
    paper = "Rasch, Probabilistic Models for Some Intelligence and Attainment Tests, 1960"
    config_type = IRTConfig
    search_space: ClassVar[SearchSpace] = {
        "question_spread": Range(0.1, 3, log=True),
        "concept_spread": Range(0.1, 3, log=True),
    }
    summary_width = len(GRID)
    spread: Tensor  # the deviation of learners' abilities

    def __init__(self, config: IRTConfig, sizes: Sizes) -> None:
        super().__init__(config, sizes)
        self.ease = Ease(sizes)
        self.register_buffer("spread", torch.ones(1, dtype=torch.float64))

    def prepare(self, training: Examples) -> None:
        config, answers = self.config, training.answers
        learners, learner = np.unique(training.queries.learner, return_inverse=True)
        ability, every = np.zeros((len(learners), 1)), np.arange(len(answers))
        items = self.ease.effects(training.queries.items, config.concept_spread, config.question_spread)
        for _ in range(SPREAD_ROUNDS):
            spread = float(self.spread)
            p = fit_effects(
                answers, [*items, Effects(ability, spread, every, learner, np.ones((len(every), 1)))]
            )
            # Fitted abilities are shrunk, so their own uncertainty is part of the true spread.
            uncertainty = 1 / (np.bincount(learner, p * (1 - p)) + spread**-2)
            self.spread.fill_(np.sqrt(np.mean(ability[:, 0] ** 2 + uncertainty)))

    def logits(self, items: Items) -> Tensor:
        """[..., GRID]: the logit of a right answer at each ability."""
        ease: Tensor = self.ease(items)
        return ease[..., None] + self.spread * GRID

    def summarise(self, events: Events, state: State) -> Tensor:
        """The log likelihood of the answers so far at each ability."""
        each = logsigmoid((2 * events.correct[..., None] - 1) * self.logits(events.items))
        evidence = state.carried("evidence", len(GRID))[:, None] + each.cumsum(1)
        state.keep("evidence", evidence[:, -1])
        return evidence

    def read(self, known: Tensor, items: Items) -> Tensor:
        posterior = torch.softmax(known - GRID**2 / 2, dim=-1)
        return torch.logit((posterior * self.logits(items).sigmoid()).sum(-1), eps=1e-7)

    def tables(self, vocabulary: Vocabulary) -> dict[str, pl.DataFrame]:
        overall = pl.DataFrame({"parameter": ["ability_spread"], "value": self.spread.numpy()})
        return {**self.ease.tables(vocabulary), "overall": overall}
