"""PFA: Pavlik, Cen and Koedinger, "Performance Factors Analysis", AIED 2009.

For each concept: its ease, and weights on the learner's earlier right and wrong answers to it.
"""

from typing import ClassVar

import torch
from torch import Tensor

from knowtrace.data.tensors import Events, Targets
from knowtrace.layers.counts import Counts
from knowtrace.layers.state import State
from knowtrace.models.config import NotNegative, Range, SearchSpace
from knowtrace.models.contract import Trace
from knowtrace.models.logistic import Logistic, LogisticConfig
from knowtrace.models.registry import register


class PFAConfig(LogisticConfig):
    question_spread: NotNegative = 0.0
    log_counts: bool = True  # log(1 + n), as in Gervet et al. (2020); the paper has n itself


@register("pfa")
class PFA(Logistic[PFAConfig]):
    paper = "Pavlik, Cen and Koedinger, Performance Factors Analysis, AIED 2009"
    config_type = PFAConfig
    search_space: ClassVar[SearchSpace] = {
        "concept_spread": Range(0.1, 3, log=True),
        "weight_spread": Range(0.01, 1, log=True),
        "log_counts": (True, False),
    }
    concept_features = ("right", "wrong")

    def by_concept(self, events: Events, state: State) -> Trace[Tensor]:
        counts = Counts(state, events, events.items.concept_keys)

        def features(targets: Targets) -> Tensor:
            both = torch.cat(counts.at(targets, targets.items.concept_keys), dim=-1)
            return both.log1p() if self.config.log_counts else both

        return features
