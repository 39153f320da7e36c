"""Optuna's side of a search: which settings to try next, and what came of them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from knowtrace.errors import InputError
from knowtrace.models.config import Range, SearchSpace
from knowtrace.models.registry import AnyModel
from knowtrace.studies.trials import Attempt, Ending

if TYPE_CHECKING:
    from optuna import Study, Trial
    from optuna.trial import FrozenTrial

COST_SIGNS = {"auc": -1, "log_loss": 1}


@dataclass(eq=False)
class Search:
    """A whole round is asked for before any of it is told, so the order of finishing changes nothing."""

    study: Study
    kind: type[AnyModel]
    defaults: dict[str, Any]  # of the settings that are fixed or searched
    space: SearchSpace
    metric: str
    seed: int
    asked: list[Trial] = field(default_factory=list)
    records: list[dict[str, Any]] = field(default_factory=list)

    def complete(self) -> list[FrozenTrial]:
        from optuna.trial import TrialState

        return self.study.get_trials(deepcopy=False, states=[TrialState.COMPLETE])

    def ask(self, count: int, device: str, deadline: float) -> dict[int, Attempt]:
        """By number. The first of all is the defaults, and has no deadline."""
        jobs, earlier = {}, self.complete()
        for number in range(len(self.asked), len(self.asked) + count):
            space = self.space
            if not number:
                # A default outside the space is still tried, but the sampler cannot learn from it.
                space = {name: values for name, values in space.items() if holds(values, self.defaults[name])}
                self.study.enqueue_trial({name: self.defaults[name] for name in space})
            self.asked.append(self.study.ask())
            settings = self.defaults | suggestions(self.asked[number], space)
            until = deadline if number else math.inf
            jobs[number] = Attempt(
                f"Trial {number}", self.kind, settings, self.seed, device, None, self.metric, earlier, until
            )
        return jobs

    def tell(self, number: int, settings: dict[str, Any], ending: Ending) -> dict[str, Any] | None:
        """Gives the trial's record, unless it never began."""
        from optuna.trial import TrialState

        if ending.state == "skipped":
            return None
        if ending.state == "complete" and ending.score is None:
            raise InputError(
                f"The validation learners have too few answers to give {self.metric}. Add learners."
            )
        shown = {name: getattr(ending, name) for name in ("score", "error", "state", "seconds")}
        self.records.append({"number": number, "settings": settings, **shown})
        for epoch, cost in ending.costs.items():
            self.asked[number].report(cost, epoch)
        if ending.score is None:  # the sampler steers away from pruned trials, and would ignore failed ones
            self.study.tell(number, state=TrialState.PRUNED)
        else:
            self.study.tell(number, COST_SIGNS[self.metric] * ending.score)
        return self.records[-1]


def holds(values: Range | Sequence[Any], value: Any) -> bool:
    return values.low <= value <= values.high if isinstance(values, Range) else value in values


def suggestions(trial: Trial, space: SearchSpace) -> dict[str, Any]:
    return {
        name: trial.suggest_float(name, values.low, values.high, log=values.log)
        if isinstance(values, Range)
        else trial.suggest_categorical(name, values)
        for name, values in space.items()
    }
