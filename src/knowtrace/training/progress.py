"""The progress bar of a training run, on standard error."""

from __future__ import annotations

from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn, TimeRemainingColumn

from knowtrace.models.config import GradientConfig


class TrainingProgress:
    """The time left is that until early stopping would end the run, so it grows while the model gains."""

    def __init__(self, events: int, config: GradientConfig, shown: bool) -> None:
        self.events, self.config, self.shown = events, config, shown
        self.console = Console(stderr=True, highlight=False)
        self.bar = Progress(
            TextColumn("{task.description}"),
            BarColumn(),
            TimeElapsedColumn(),
            TextColumn("left, unless it improves:"),
            TimeRemainingColumn(),
            console=self.console,
            transient=True,
            refresh_per_second=2,
            disable=not (shown and (self.console.is_terminal or self.console.is_jupyter)),
        )
        self.task = self.bar.add_task("")

    def __enter__(self) -> Self:
        self.bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self.bar.disable:
            self.bar.stop()

    def begin(self, epoch: int, last_gain: int, best_auc: float | None) -> None:
        last = min(self.config.epochs, last_gain + self.config.patience)
        label = f"Epoch {epoch}" + (f", validation AUC {best_auc:.4f}" if best_auc and epoch > 1 else "")
        self.bar.update(self.task, description=label, total=last * self.events + 1)
        if self.bar.disable:
            self.say(label)

    def advance(self, events: int) -> None:
        self.bar.advance(self.task, events)

    def say(self, text: str) -> None:
        if self.shown:
            self.console.print(text, markup=False)
