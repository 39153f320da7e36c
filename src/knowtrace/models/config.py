"""Typed settings. A model subclasses one of these, adds its own and changes the defaults."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from knowtrace.errors import InputError

Share = Annotated[float, Field(ge=0, lt=1)]
Width = Annotated[int, Field(ge=1, le=4096)]
Count = Annotated[int, Field(ge=1)]
Positive = Annotated[float, Field(gt=0)]
NotNegative = Annotated[float, Field(ge=0)]
RunLength = Annotated[int, Field(ge=1, le=4096)]


@dataclass(frozen=True)
class Range:
    """Real values that tuning may try."""

    low: float
    high: float
    log: bool = False


SearchSpace = Mapping[str, Range | Sequence[bool | int | float | str]]


class Config(BaseModel):
    """Settings of a model that fits itself, without the training loop."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    run_length: RunLength = 128  # events advanced at once; the state, but no gradient, crosses a cut

    @classmethod
    def parse(cls, settings: Mapping[str, Any]) -> Self:
        try:
            return cls.model_validate(settings)
        except ValidationError as error:
            problem = error.errors()[0]
            name = ".".join(map(str, problem["loc"]))
            if problem["type"] == "extra_forbidden":
                known = ", ".join(cls.model_fields)
                raise InputError(f"This model has no setting {name!r}. It has: {known}.") from None
            subject = f"Setting {name}={problem['input']}" if name else "Settings"
            raise InputError(f"{subject}: {problem['msg'].removeprefix('Value error, ')}.") from None


class GradientConfig(Config):
    """Settings of a model that the training loop fits."""

    epochs: Count = 100
    patience: Count = 3  # epochs without a gain on validation learners
    setback: NotNegative = 0.0  # an epoch this much worse than the best counts double; 0 turns that off
    stop_on: Literal["log_loss", "auc"] = "log_loss"
    optimiser: Literal["adamw", "soap"] = "adamw"  # SOAP takes the dense matrices, and AdamW the rest
    learning_rate: Positive = 3e-3
    weight_decay: NotNegative = 0.0
    epoch_decay: NotNegative = 0.0  # further decay, as a share per epoch: a larger log gets less per step
    batch_events: Count = 3200  # at most: a small log gets smaller batches
    fewest_steps: Count = 32  # per epoch, which sets the batch of a small log
    clip_norm: NotNegative = 2.0  # 0 turns clipping off
    average_epochs: NotNegative = 1.0  # memory of the weights' moving average; 0 turns it off
    cold_rate: Share = 0.01  # share of ids hidden in training, which teaches the unknown rows
