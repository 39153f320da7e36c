"""One step of training."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import torch
from torch import Tensor, nn

from knowtrace.data.batches import Batch
from knowtrace.data.devices import mirrored, sent
from knowtrace.data.tensors import Events, Items, Targets
from knowtrace.errors import InputError
from knowtrace.kernels.switch import switched_on
from knowtrace.layers.state import State
from knowtrace.models.config import GradientConfig
from knowtrace.models.registry import AnyModel
from knowtrace.training.optimiser import AdamW
from knowtrace.training.replay import Named, Replays
from knowtrace.training.soap import Soap, dense_matrices
from knowtrace.training.team import ALONE, Team

LONGEST_AVERAGE = 1000  # steps
STEPS_PER_LOOK = 100  # at the gradient on a GPU. A look waits for the GPU, and what is not a number stays so.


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
        self.steps, self.device = 0, model.device
        # A graph would leave out DistributedDataParallel's hooks.
        self.replays = Replays(self.device) if team.size == 1 and switched_on("graphs", self.device) else None

    def step(self, batch: Batch, state: State, answers: Tensor) -> None:
        events, targets = batch.events, batch.targets
        if not len(answers):
            with torch.no_grad():
                self.model.advance(events, state)
            return
        events = replace(events, items=self.partly_hidden(events.items))
        targets = replace(targets, items=self.partly_hidden(targets.items))
        with products_in_tf32(switched_on("tf32", self.device)):
            backward = self.backward if self.replays is None else self.replayed_backward
            backward(events, targets, state, sent(answers, self.device))
        self.descend()

    def backward(self, events: Events, targets: Targets, state: State, answers: Tensor) -> None:
        # Every answer weighs the same, however full its batch.
        (self.objective((events, targets, state, answers)) * (len(answers) / self.batch_events)).backward()

    def replayed_backward(self, events: Events, targets: Targets, state: State, answers: Tensor) -> None:
        """`backward` as a function from tensors to tensors, which is what a graph can record."""
        assert self.replays is not None
        carried, inputs = list(state.tensors), state.tensors | {"/answers": answers}
        events.renewed(inputs.setdefault, "/events.")
        targets.renewed(inputs.setdefault, "/targets.")

        def work(given: Named) -> Named:
            own = replace(state, tensors={name: given[name] for name in carried})
            run = events.renewed(lambda path, _: given[path], "/events.")
            asked = targets.renewed(lambda path, _: given[path], "/targets.")
            self.backward(run, asked, own, given["/answers"])
            gradients = {}
            for place, weight in enumerate(self.weights):
                if weight.grad is not None:
                    gradients[f"/{place}"], weight.grad = weight.grad, None
            return own.tensors | gradients

        results = self.replays(work, inputs)
        for place, weight in enumerate(self.weights):
            weight.grad = results.pop(f"/{place}", None)
        state.tensors.update(results)

    def idle(self) -> None:
        """A process with nothing to learn from still takes the step that the others take."""
        self.objective(None).backward()
        self.descend()

    def descend(self) -> None:
        # Unlike the loss, the gradient is the same in every process, so all stop together.
        norm = nn.utils.clip_grad_norm_(self.weights, self.config.clip_norm or math.inf, foreach=True)
        if (norm.is_cpu or self.steps % STEPS_PER_LOOK == 0) and not math.isfinite(norm.item()):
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
        draw = torch.rand(items.question.shape)  # on the host, where history statistics need it too
        named, described = sent(draw >= rate, self.device), sent((draw >= rate / 2)[..., None], self.device)
        return replace(
            items,
            question=mirrored(torch.mul, items.question, named),
            concepts=mirrored(torch.mul, items.concepts, described),
            before=mirrored(torch.mul, items.before, described),
        )


@contextmanager
def products_in_tf32(wanted: bool) -> Iterator[None]:
    """Matrix products round their inputs to 10 bits after the point, and add in float32."""
    settings = torch.backends.cuda.matmul
    changed = wanted and not settings.allow_tf32
    if changed:
        settings.allow_tf32 = True
    try:
        yield
    finally:
        if changed:
            settings.allow_tf32 = False


def diverged(config: GradientConfig) -> InputError:
    return InputError(
        "Training diverged: its loss is not a number. Nothing was saved. "
        f"Lower the rate, as in --set learning_rate={config.learning_rate / 10:g}."
    )
