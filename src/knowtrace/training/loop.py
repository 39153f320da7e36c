"""The training loop of every model that learns by gradient."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterator
from dataclasses import astuple
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from knowtrace.data.batches import Batch, Batcher, Group
from knowtrace.data.encoding import Examples
from knowtrace.evaluation.calibration import Calibration
from knowtrace.evaluation.metrics import auc, log_loss
from knowtrace.layers.state import State
from knowtrace.models.config import GradientConfig
from knowtrace.models.registry import AnyModel
from knowtrace.models.running import logits, runs
from knowtrace.training.checkpoint import Checkpoint
from knowtrace.training.epochs import Epoch, EpochCallback, Standing
from knowtrace.training.progress import TrainingProgress
from knowtrace.training.stream import Stream
from knowtrace.training.team import ALONE, Team
from knowtrace.training.trainer import Trainer, diverged

SMALLEST_BATCH = 256
GROUPS_IN_FLIGHT = 16


def epoch_events(training: Examples, run_length: int) -> int:
    """The events in an epoch's batches. Where few are targets, the others in their runs fill a batch too."""
    lengths = np.diff(training.histories.offsets)
    asked = np.bincount(training.queries.learner, minlength=len(lengths))
    return int(np.minimum(lengths, asked + run_length)[asked > 0].sum())


def interleaved(
    batcher: Batcher, groups: list[Group], device: torch.device, rng: np.random.Generator
) -> Iterator[tuple[Batch, State]]:
    """Every group's runs in order, mixed with other groups', so that steps in a row see other learners."""
    waiting = (runs(batcher, group, device) for group in groups)
    active = list(islice(waiting, GROUPS_IN_FLIGHT))
    while active:
        place = int(rng.integers(len(active)))
        if (run := next(active[place], None)) is not None:
            yield run
        else:
            active[place : place + 1] = islice(waiting, 1)


def learn(trainer: Trainer, part: Examples, rng: np.random.Generator) -> Iterator[int]:
    """Takes the steps of one pass over some examples, and gives each one's number of answers."""
    device = trainer.model.train().device
    batcher = Batcher(part.histories, part.queries, trainer.batch_events, trainer.config.run_length)
    groups = batcher.groups(rng)
    steps = sum(map(batcher.asking_runs, groups))
    spare = trainer.team.largest(steps) - steps
    for batch, state in interleaved(batcher, groups, device, rng):
        trainer.step(batch, state, torch.from_numpy(part.answers[batch.queries]).float())
        yield len(batch.queries)
    for _ in range(spare):
        trainer.idle()


def validate(model: AnyModel, validation: Examples, number: int) -> Epoch:
    scores = logits(model, validation.histories, validation.queries)
    if not np.isfinite(scores).all():
        raise diverged(model.config)
    p = Calibration().apply(scores)
    loss = log_loss(validation.answers, p)
    assert loss is not None
    return Epoch(number, loss, auc(validation.answers, p))


def train(
    model: AnyModel,
    training: Stream,
    validation: Callable[[], Examples],
    size: int,
    seed: int,
    progress: bool = False,
    on_epoch: EpochCallback | None = None,
    checkpoint: Checkpoint | None = None,
    team: Team = ALONE,
) -> list[Epoch]:
    """Trains until validation learners gain no more, or Ctrl-C, and leaves the best weights in the model.

    `size` is the whole team's `epoch_events`. Epoch 0 is the model as it came, so training never returns a
    worse one.
    """
    config: GradientConfig = model.config
    batch_events = min(config.batch_events, max(size // config.fewest_steps, SMALLEST_BATCH))

    def validated(network: AnyModel, number: int) -> Epoch:
        return team.once(lambda: validate(network, validation(), number))

    standing = Standing([validated(model, 0)], config.stop_on, config.setback)
    best_weights = copy.deepcopy(model.state_dict())
    # A team shares each batch out, so it takes about as many steps as one process would.
    trainer = Trainer(model, math.ceil(batch_events / team.size), math.ceil(size / batch_events), team)
    device = model.device
    with TrainingProgress(training.answers, config, progress and team.leads) as bar:

        def tensors() -> dict[str, Tensor]:
            best = trainer.moving(best_weights)
            return trainer.tensors() | {f"best.{name}": value for name, value in best.items()}

        def store() -> None:
            if checkpoint:
                record = {"steps": trainer.steps, "epochs": [astuple(past) for past in standing.epochs]}
                checkpoint.store(tensors(), record, device)

        if record := team.once(lambda: checkpoint.restore(tensors(), device) if checkpoint else None):
            team.follow(tensors().values())
            trainer.steps = record["steps"]
            standing.epochs = [Epoch(*figures) for figures in record["epochs"]]
            bar.say(f"Resuming after epoch {len(standing.epochs) - 1}.")
        try:
            for number in range(len(standing.epochs), config.epochs + 1):
                if standing.waited >= config.patience:
                    break
                bar.begin(number, standing.last_gain, standing.best.auc)
                rng = np.random.default_rng([seed, number, team.rank])
                if not team.leads:  # a checkpoint holds the lead's generator only
                    torch.manual_seed(int(rng.integers(2**63)))
                for part in training.epoch(rng):
                    for answers in learn(trainer, part, rng):
                        bar.advance(answers)
                epoch = validated(trainer.average, number)
                if epoch.cost(config.stop_on) < standing.best.cost(config.stop_on):
                    best_weights = copy.deepcopy(trainer.average.state_dict())
                standing.epochs.append(epoch)
                team.once(store)
                if on_epoch:
                    on_epoch(epoch)
        except KeyboardInterrupt:
            if not (progress and len(standing.epochs) > 1 and team.size == 1):
                raise
            bar.say(f"Interrupted: keeping the model of epoch {standing.best.number}.")
    model.load_state_dict(best_weights)
    return standing.epochs
