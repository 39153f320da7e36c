"""DAS3H: Choffin, Popineau, Bourda and Vie, EDM 2019.

The item's ease, and for each concept log(1 + n) of the right answers and of the attempts in five windows of
time that end now. The paper's learner term is left out, since a new learner has none.
"""

import torch
from torch import Tensor

from knowtrace.data.tensors import Events, Targets
from knowtrace.layers.counts import Counts
from knowtrace.layers.state import State
from knowtrace.models.contract import Trace
from knowtrace.models.logistic import Logistic, LogisticConfig
from knowtrace.models.registry import register

WINDOWS = {"hour": 3600, "day": 86_400, "week": 7 * 86_400, "month": 30 * 86_400}


@register("das3h")
class DAS3H(Logistic[LogisticConfig]):
    paper = "Choffin et al., DAS3H: Modeling Student Learning and Forgetting, EDM 2019"
    config_type = LogisticConfig
    needs = ("times",)
    concept_features = tuple(
        f"{kind}_{window}" for kind in ("right", "attempts") for window in (*WINDOWS, "ever")
    )

    def by_concept(self, events: Events, state: State) -> Trace[Tensor]:
        counts = Counts(state, events, events.items.concept_keys, tuple(WINDOWS.values()))

        def features(targets: Targets) -> Tensor:
            right, wrong = counts.at(targets, targets.items.concept_keys)
            return torch.cat([right, right + wrong], dim=-1).log1p()

        return features
