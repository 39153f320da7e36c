"""Models by name."""

from __future__ import annotations

import importlib
import pkgutil
from collections.abc import Callable
from typing import Any, TypeVar

from knowtrace import models
from knowtrace.errors import InputError
from knowtrace.models.contract import Model

AnyModel = Model[Any, Any]
ModelT = TypeVar("ModelT", bound=type[AnyModel])

_registered: dict[str, type[AnyModel]] = {}


def register(name: str) -> Callable[[ModelT], ModelT]:
    """A class decorator that makes a model available under a name."""

    def add(model: ModelT) -> ModelT:
        model.name = name
        _registered[name] = model
        return model

    return add


def all_models() -> dict[str, type[AnyModel]]:
    for module in pkgutil.iter_modules(models.__path__):
        importlib.import_module(f"{models.__name__}.{module.name}")
    return dict(sorted(_registered.items()))


def model_type(name: str) -> type[AnyModel]:
    known = all_models()
    if name not in known:
        raise InputError(f"There is no model named {name!r}. The models are: {', '.join(known)}.")
    return known[name]
