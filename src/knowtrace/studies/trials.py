"""One trial of a search: a fit that stops early if it lags behind earlier ones."""

from __future__ import annotations

import time
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from knowtrace.data.log import Log
from knowtrace.errors import InputError, install_advice
from knowtrace.studies.isolation import Stopped
from knowtrace.studies.jobs import Job
from knowtrace.training.epochs import Epoch

if TYPE_CHECKING:
    from optuna import Study
    from optuna.trial import FrozenTrial

UNGUIDED_TRIALS = 5  # before the sampler and the pruner have enough to go on
UNPRUNED_EPOCHS = 2


class Pruned(Exception):
    pass


@dataclass(frozen=True)
class Ending:
    state: str  # complete, pruned, failed, or skipped for lack of time
    score: float | None = None
    error: str | None = None
    seconds: float = 0.0
    costs: dict[int, float] = field(default_factory=dict)  # by epoch


@dataclass(frozen=True, eq=False)
class Attempt(Job[Ending]):
    """It prunes against its own copy of earlier trials, so those beside it cannot change its result."""

    metric: str
    earlier: list[FrozenTrial]
    deadline: float  # since 1970, which other machines can compare with

    def run(self, log: Log) -> Ending:
        if time.time() > self.deadline:
            return Ending("skipped")
        study, costs, started = new_study(self.seed), {}, time.perf_counter()
        study.add_trials(self.earlier)
        trial = study.ask()

        def watch(epoch: Epoch) -> None:
            costs[epoch.number] = epoch.cost(self.metric)
            trial.report(costs[epoch.number], epoch.number)
            if trial.should_prune() or time.time() > self.deadline:
                raise Pruned

        state, score, message = "complete", None, None
        try:
            score = self.fit(log, on_epoch=watch).provenance.training["validation"][self.metric]
        except Pruned:
            state = "pruned"
        except InputError as error:  # it diverged, or its settings do not go together
            state, message = "failed", str(error)
        return Ending(state, score, message, time.perf_counter() - started, costs)

    def failed(self, error: InputError) -> Ending:
        """A death may be due to this trial's settings. Any other error would come again."""
        return Ending("failed", error=str(error)) if isinstance(error, Stopped) else super().failed(error)


def new_study(seed: int) -> Study:
    try:
        import optuna
    except ImportError:
        raise InputError(f"Tuning needs Optuna. {install_advice('tune')}") from None
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        return optuna.create_study(
            sampler=optuna.samplers.TPESampler(n_startup_trials=UNGUIDED_TRIALS, seed=seed % 2**32),
            pruner=optuna.pruners.MedianPruner(
                n_startup_trials=UNGUIDED_TRIALS, n_warmup_steps=UNPRUNED_EPOCHS
            ),
        )
    finally:
        optuna.logging.set_verbosity(verbosity)
