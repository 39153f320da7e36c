"""One step of training."""

from __future__ import annotations

import copy
import math
from dataclasses import replace

import torch
from torch import Tensor, nn

from knowtrace.data.batches import Batch
from knowtrace.data.tensors import Events, Items, Targets
from knowtrace.errors import InputError
from knowtrace.layers.state import State
from knowtrace.models.config import GradientConfig
from knowtrace.models.registry import AnyModel
from knowtrace.training.optimiser import AdamW
from knowtrace.training.soap import Soap, dense_matrices
from knowtrace.training.team import ALONE, Team

LONGEST_AVERAGE = 1000  # steps


class Objective(nn.Module):
    """A model's loss as a forward pass, which is what DistributedDataParallel watches."""

    def __init__(self, model: AnyModel) -> None:
        super().__init__()
        self.model = model

    def forward(self, lesson: tuple[Events, Targets, State, Tensor] | None) -> Tensor:
        if lesson is None:
            return 0 * next(weight for weight in self.model.parameters() if weight.requires_grad).sum()
        return self.model.loss(*lesson)


class Trainer:
    """A model, its optimiser and the moving average of its weights."""

    def __init__(
        self, model: AnyModel, batch_events: int, steps_per_epoch: float, team: Team = ALONE
    ) -> None:
        self.model = model.train()
        self.config: GradientConfig = model.config
        self.batch_events, self.team = batch_events, team
        self.objective = team.averaging(Objective(model))
        self.weights: list[Tensor] = [weight for weight in model.parameters() if weight.requires_grad]
        rate = self.config.learning_rate
        decay = self.config.weight_decay + self.config.epoch_decay / (
            rate * max(steps_per_epoch, self.config.fewest_steps)
        )
        matrices = dense_matrices(model) if self.config.optimiser == "soap" else []
        others = [weight for weight in self.weights if not any(weight is matrix for matrix in matrices)]
        self.optimisers: list[AdamW | Soap] = [AdamW(others, rate, decay)]
        self.optimisers += [Soap(matrix, rate, decay) for matrix in matrices]
        self.memory = min(self.config.average_epochs * steps_per_epoch, LONGEST_AVERAGE)
        self.average = copy.deepcopy(model) if self.memory > 1 else model
        self.averaged: list[Tensor] = [weight for weight in self.average.parameters() if weight.requires_grad]
        self.steps = 0

    def step(self, batch: Batch, state: State, answers: Tensor) -> None:
        events, targets = batch.events, batch.targets
        if not len(answers):
            with torch.no_grad():
                self.model.advance(events, state)
            return self.idle()
        events = replace(events, items=self.partly_hidden(events.items))
        targets = replace(targets, items=self.partly_hidden(targets.items))
        # Every answer weighs the same, however full its batch.
        return self.descend(
            self.objective((events, targets, state, answers)) * (len(answers) / self.batch_events)
        )

    def idle(self) -> None:
        """A process with nothing to learn from still takes the step that the others take."""
        if self.team.size > 1:
            self.descend(self.objective(None))

    def descend(self, loss: Tensor) -> None:
        loss.backward()  # type: ignore[no-untyped-call]
        # Unlike the loss, the gradient is the same in every process, so all stop together.
        norm = nn.utils.clip_grad_norm_(self.weights, self.config.clip_norm or math.inf, foreach=True)
        if not math.isfinite(norm.item()):
            raise diverged(self.config)
        for optimiser in self.optimisers:
            optimiser.step()
        self.steps += 1
        if self.average is not self.model:
            with torch.no_grad():
                torch._foreach_lerp_(self.averaged, self.weights, max(1 / self.memory, 2 / (self.steps + 1)))

    def tensors(self) -> dict[str, Tensor]:
        """All that steps change, by name. Writing into these changes the trainer."""
        moments = (value for optimiser in self.optimisers for value in optimiser.state())
        parts = {
            "model": self.model.state_dict(),
            "average": self.moving(self.average.state_dict()),
            "optimiser": {str(place): value for place, value in enumerate(moments)},
        }
        return {f"{part}.{name}": value for part, named in parts.items() for name, value in named.items()}

    def moving(self, state: dict[str, Tensor]) -> dict[str, Tensor]:
        """A state of the average without its buffers, which are large and which no step reaches."""
        fixed = {} if self.average is self.model else dict(self.average.named_buffers())
        return {name: value for name, value in state.items() if name not in fixed}

    def partly_hidden(self, items: Items) -> Items:
        """Makes a few questions look cold, and some of those lose their concepts and extras too."""
        rate = self.config.cold_rate
        if not rate:
            return items
        draw = torch.rand(items.question.shape, device=items.question.device)
        described = (draw >= rate / 2)[..., None]
        return replace(
            items,
            question=items.question * (draw >= rate),
            concepts=items.concepts * described,
            before=items.before * described,
        )


def diverged(config: GradientConfig) -> InputError:
    return InputError(
        "Training diverged: its loss is not a number. Nothing was saved. "
        f"Lower the rate, as in --set learning_rate={config.learning_rate / 10:g}."
    )
