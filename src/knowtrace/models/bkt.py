"""BKT: Corbett and Anderson, "Knowledge Tracing: Modeling the Acquisition of Procedural Knowledge", 1995.

Each concept is known or not. An event's chance is the mean of its concepts' chances.
"""

from typing import ClassVar

import numpy as np
import polars as pl
import torch
from torch import Tensor

from knowtrace.data.encoding import Examples, Histories
from knowtrace.data.log import Ints
from knowtrace.data.tensors import Events, Items, Targets
from knowtrace.data.vocabulary import Sizes, Vocabulary
from knowtrace.kernels.bkt import GUESS, KNOWN, MET, PARAMETERS, PRIOR, SLIP, estimate, follow
from knowtrace.layers.ledger import Ledger
from knowtrace.layers.state import State
from knowtrace.models.config import Config, Count, Positive, Range, SearchSpace
from knowtrace.models.contract import Model, Trace
from knowtrace.models.registry import register


class BKTConfig(Config):
    forgetting: bool = False
    prior_strength: Positive = 5.0  # observations that pull each parameter to that of all concepts together
    iterations: Count = 100  # of EM, at most
    tolerance: Positive = 1e-4  # EM stops once no parameter moves further


@register("bkt")
class BKT(Model[BKTConfig, Tensor]):
    family = "classical"
    paper = "Corbett and Anderson, Knowledge Tracing, UMUAI 1995"
    config_type = BKTConfig
    search_space: ClassVar[SearchSpace] = {
        "forgetting": (False, True),
        "prior_strength": Range(0.5, 100, log=True),
    }
    chances: Tensor  # [concepts, PARAMETERS]; row 0, for cold concepts, is fitted to all concepts together

    def __init__(self, config: BKTConfig, sizes: Sizes) -> None:
        super().__init__(config, sizes)
        start = torch.tensor([0.5, 0.1, 0.05 * config.forgetting, 0.25, 0.15], dtype=torch.float64)
        self.register_buffer("chances", start.repeat(sizes.concepts, 1))

    def prepare(self, training: Examples) -> None:
        correct, starts, concept = sequences(training.histories)
        chances = self.chances.numpy()
        effort = self.config.prior_strength, self.config.iterations, self.config.tolerance
        if len(correct):
            chances[:] = estimate(correct, starts, chances[0], *effort)
        for key, first, count in zip(*np.unique(concept, return_index=True, return_counts=True), strict=True):
            chances[key] = estimate(correct, starts[first : first + count + 1], chances[0], *effort)

    def advance(self, events: Events, state: State) -> Trace[Tensor]:
        ledger = Ledger(state, events, events.items.concept_keys.numpy(), 2, torch.float64)
        concepts, correct = events.items.concepts.numpy(), events.correct.numpy()
        follow(ledger.records, ledger.slots, ledger.before, concepts, correct, self.chances.numpy())

        def known(targets: Targets) -> Tensor:
            records = torch.from_numpy(ledger.at(targets, targets.items.concept_keys.numpy()))
            prior = self.chances[targets.items.concepts, PRIOR]
            return torch.where(records[..., MET] > 0, records[..., KNOWN], prior)

        return known

    def read(self, known: Tensor, items: Items) -> Tensor:
        own = self.chances[items.concepts]
        p = known * (1 - own[..., SLIP]) + (1 - known) * own[..., GUESS]
        return torch.logit((p * items.weights).sum(-1), eps=1e-7)

    def tables(self, vocabulary: Vocabulary) -> dict[str, pl.DataFrame]:
        columns = dict(zip(PARAMETERS, self.chances.numpy()[1:].T, strict=True))
        return {"concepts": pl.DataFrame({"concept": vocabulary.concepts.known, **columns})}


def sequences(histories: Histories) -> tuple[Ints, Ints, Ints]:
    """Answers by concept and then by learner, where each such sequence starts, and its concept."""
    concepts = histories.items.sets[histories.items.concept_set]
    event, place = np.nonzero(concepts)
    order = np.argsort(concepts[event, place], kind="stable")
    event, concept = event[order], concepts[event, place][order]
    learner = np.searchsorted(histories.offsets, event, "right")
    starts = np.flatnonzero(np.diff(concept, prepend=0) | np.diff(learner, prepend=0))
    return histories.correct[event].astype(np.int8), np.append(starts, len(event)), concept[starts]
