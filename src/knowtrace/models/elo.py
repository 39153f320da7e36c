"""Elo: Pelánek, "Applications of the Elo Rating System in Adaptive Educational Systems", 2016.

The logit is the learner's rating, plus their mean rating on the event's concepts, plus the item's ease.
After n answers a rating's step is `step / (1 + shrink * n)`. Items' ratings move in training only.
"""

from typing import ClassVar

import numpy as np
import polars as pl
import torch
from torch import Tensor
from torch.nn.functional import pad

from knowtrace.data.batches import Batcher
from knowtrace.data.devices import CPU
from knowtrace.data.encoding import Examples
from knowtrace.data.tensors import Events, Items
from knowtrace.data.vocabulary import Sizes, Vocabulary
from knowtrace.kernels.elo import RATING, play
from knowtrace.kernels.loops import Array
from knowtrace.layers.ease import Ease
from knowtrace.layers.ledger import Ledger
from knowtrace.layers.state import State
from knowtrace.models.config import Config, NotNegative, Range, SearchSpace
from knowtrace.models.contract import Model, Trace
from knowtrace.models.registry import register
from knowtrace.models.running import runs

LEARNER_KEY = -1  # which no concept has
TRAINING_BATCH_EVENTS = 1024  # few, so that items meet short and long histories in a mixed order


class EloConfig(Config):
    learner_step: NotNegative = 0.3
    learner_shrink: NotNegative = 0.025
    concept_step: NotNegative = 0.2  # of a learner's rating on a concept
    concept_shrink: NotNegative = 0.005
    item_step: NotNegative = 0.6  # of the ease of a question or concept
    item_shrink: NotNegative = 0.15


@register("elo")
class Elo(Model[EloConfig, Tensor]):
    family = "classical"
    paper = "Pelánek, Applications of the Elo Rating System in Adaptive Educational Systems, 2016"
    config_type = EloConfig
    search_space: ClassVar[SearchSpace] = {
        f"{rating}_{setting}": values
        for rating in ("learner", "concept", "item")
        for setting, values in (("step", Range(0.02, 2, log=True)), ("shrink", Range(1e-3, 1, log=True)))
    }

    def __init__(self, config: EloConfig, sizes: Sizes) -> None:
        super().__init__(config, sizes)
        self.ease = Ease(sizes)

    def prepare(self, training: Examples) -> None:
        rate = (training.answers.sum() + 1) / (len(training.answers) + 2)
        self.ease.overall.fill_(np.log(rate / (1 - rate)))
        questions = self.sizes.questions
        records = np.zeros((questions + self.sizes.concepts, 2))
        batcher = Batcher(training.histories, training.queries, TRAINING_BATCH_EVENTS, self.config.run_length)
        for group in batcher.groups(np.random.default_rng(0)):
            for batch, state in runs(batcher, group, CPU):
                items = batch.events.items
                ids = torch.cat([items.question[..., None], items.concepts], dim=-1).numpy()
                slots = np.where(ids > 0, ids + questions * (np.arange(ids.shape[-1]) > 0), -1)
                self.rate(batch.events, state, records, slots)
        self.ease.question.numpy()[:], self.ease.concept.numpy()[:] = np.split(
            records[:, RATING], [questions]
        )

    def rate(self, events: Events, state: State, item_records: Array, item_slots: Array) -> Ledger:
        config = self.config
        ledger = Ledger(state, events, keys(events.items), 2, torch.float64)
        play(
            ledger.records,
            ledger.slots,
            ledger.before,
            shares(events.items).numpy(),
            self.ease(events.items).numpy(),
            events.correct.numpy(),
            (config.learner_step, config.learner_shrink),
            (config.concept_step, config.concept_shrink),
            item_records,
            item_slots,
            (config.item_step, config.item_shrink),
        )
        return ledger

    def advance(self, events: Events, state: State) -> Trace[Tensor]:
        ledger = self.rate(events, state, np.zeros((0, 2)), np.full_like(keys(events.items), -1))
        return lambda targets: torch.from_numpy(ledger.at(targets, keys(targets.items))[..., RATING])

    def read(self, known: Tensor, items: Items) -> Tensor:
        ease: Tensor = self.ease(items)
        return ease + (known * shares(items)).sum(-1)

    def tables(self, vocabulary: Vocabulary) -> dict[str, pl.DataFrame]:
        return self.ease.tables(vocabulary)


def keys(items: Items) -> Array:
    return pad(items.concept_keys, (1, 0), value=LEARNER_KEY).numpy()


def shares(items: Items) -> Tensor:
    return pad(items.weights, (1, 0), value=1)
