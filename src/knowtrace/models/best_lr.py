"""Best-LR: Gervet, Koedinger, Schneider and Mitchell, "When is Deep Learning the Best Approach to Knowledge
Tracing?", JEDM 2020.

The item's ease, and log(1 + n) of the learner's right and wrong answers on each concept, on this question and
in total. The authors' code counts attempts in place of wrong answers, which does worse on validation.
"""

import torch
from torch import Tensor

from knowtrace.data.tensors import Events, Items
from knowtrace.layers.counts import Counts
from knowtrace.layers.state import State
from knowtrace.models.contract import Trace
from knowtrace.models.logistic import Logistic, LogisticConfig
from knowtrace.models.registry import register

TOTAL_KEY = -1  # which no question has


@register("best-lr")
class BestLR(Logistic[LogisticConfig]):
    paper = "Gervet et al., When is Deep Learning the Best Approach to Knowledge Tracing?, JEDM 2020"
    config_type = LogisticConfig
    concept_features = ("right", "wrong")
    event_features = ("question_right", "question_wrong", "total_right", "total_wrong")

    def by_concept(self, events: Events, state: State) -> Trace[Tensor]:
        counts = Counts(state, events, events.items.concept_keys)
        return lambda targets: scaled(*counts.at(targets, targets.items.concept_keys))

    def by_event(self, events: Events, state: State) -> Trace[Tensor]:
        counts = Counts(state, events, event_keys(events.items))
        return lambda targets: scaled(*counts.at(targets, event_keys(targets.items))).flatten(1)


def event_keys(items: Items) -> Tensor:
    return torch.stack([items.question_key, torch.full_like(items.question_key, TOTAL_KEY)], dim=-1)


def scaled(right: Tensor, wrong: Tensor) -> Tensor:
    return torch.cat([right, wrong], dim=-1).log1p()
