"""A fit and what follows it, described so that any process can do it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

from knowtrace.api.fitting import fit
from knowtrace.api.tracer import Tracer
from knowtrace.data.log import Log
from knowtrace.errors import InputError
from knowtrace.models.registry import AnyModel, register

Result = TypeVar("Result")


@dataclass(frozen=True, eq=False)
class Job(ABC, Generic[Result]):
    """Picklable, and independent of all others. It touches no file outside its `folder`."""

    title: str
    kind: type[AnyModel]  # the class, since unpickling it imports a plug-in's module
    settings: dict[str, Any]
    seed: int
    device: str
    folder: Path | None

    measures_memory: ClassVar[bool] = False  # if so, it gets a process of its own wherever it runs

    @abstractmethod
    def run(self, log: Log) -> Result: ...

    def stored(self) -> Result | None:
        """The result, if an earlier run left all of it in the folder."""
        return None

    def failed(self, error: InputError) -> Result:
        """Stands in for the result. By default there is none, and all work ends."""
        kept = f" Finished runs are kept in {self.folder.parent}." if self.folder else ""
        raise InputError(f"{self.title}: {error}{kept}") from None

    def fit(self, log: Log, **options: Any) -> Tracer:
        register(self.kind.name)(self.kind)
        return fit(log, self.kind.name, seed=self.seed, device=self.device, **options, **self.settings)


def importable(kind: type[AnyModel]) -> bool:
    """False for a model that is defined in a notebook, in the running script or inside a function."""
    return kind.__module__ != "__main__" and "<locals>" not in kind.__qualname__
