"""The models that a user names, and the settings that go to each."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from knowtrace.api.preconditions import configure
from knowtrace.errors import InputError
from knowtrace.models.registry import AnyModel, model_type


def chosen_models(models: str | Sequence[str]) -> list[type[AnyModel]]:
    names = [name.strip() for name in (models.split(",") if isinstance(models, str) else models)]
    if not any(names):
        raise InputError("Name at least one model, as in --models bkt,dkt.")
    return [model_type(name) for name in dict.fromkeys(names) if name]


def settings_by_model(
    kinds: Sequence[type[AnyModel]], settings: Mapping[str, Any], epochs: int | None
) -> dict[str, dict[str, Any]]:
    """Every setting of every model, checked. `MODEL.KEY` wins over `epochs`, and that over a plain `KEY`."""
    given: dict[str, dict[str, Any]] = {kind.name: {} for kind in kinds}
    for key in sorted(settings, key=lambda key: "." in key):
        model, _, setting = key.rpartition(".")
        # The command line reads a hyphen in a key as an underscore.
        named = [kind for kind in kinds if kind.name.replace("-", "_") == model.replace("-", "_")]
        takers = named if model else [kind for kind in kinds if setting in kind.config_type.model_fields]
        if not takers:
            raise InputError(
                f"The setting {key!r} fits none of {', '.join(given)}. knowtrace models --json lists theirs."
            )
        for kind in takers:
            if model or setting != "epochs" or epochs is None:
                given[kind.name][setting] = settings[key]
    chosen = {}
    for kind in kinds:
        own = given[kind.name]
        try:
            config = configure(kind, own, None if "epochs" in own else epochs, None)
        except InputError as error:
            raise InputError(f"{kind.name}: {error}") from None
        chosen[kind.name] = config.model_dump(mode="json")
    return chosen
