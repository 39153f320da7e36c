"""Arguments and options that commands share."""

import functools
import inspect
import json
import sys
import tomllib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from knowtrace.data.reading import ReadOptions, flag
from knowtrace.errors import InputError

if TYPE_CHECKING:
    from knowtrace.data.log import Log

LogArgument = Annotated[
    str, typer.Argument(metavar="LOG", help="A file, a folder or glob of files, or a public data set's name.")
]
ModelArgument = Annotated[Path, typer.Argument(metavar="MODEL", help="The folder of a trained model.")]
TableOut = Annotated[
    Path, typer.Option("--out", metavar="FILE", help="A .csv, .tsv or .parquet file to write.")
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON value, and nothing else.")]
Device = Annotated[str, typer.Option(help="auto, cpu, cuda or cuda:N.")]
Seed = Annotated[int, typer.Option(min=0, help="The same seed gives the same result on the CPU.")]
Last = Annotated[int | None, typer.Option(min=1, metavar="N", help="Keep each learner's last N events.")]
Epochs = Annotated[int | None, typer.Option(min=1, metavar="N", help="Train for at most N epochs.")]
Assignments = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="A setting of the model. Repeatable.")
]
ConfigFile = Annotated[
    Path | None, typer.Option("--config", metavar="FILE", help="Settings in a TOML or JSON file; --set wins.")
]
Reading = dict[str, Any]


def reads_log(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command a flag for each reading option, and hands it those in use as `reading`."""
    flags = [
        inspect.Parameter(
            f"reading_{name}",
            inspect.Parameter.KEYWORD_ONLY,
            default=None,
            annotation=Annotated[
                list[str] | None if field.default == [] else str | None,
                typer.Option(flag(name), help=field.description),
            ],
        )
        for name, field in ReadOptions.model_fields.items()
    ]

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        given = {name: arguments.pop(f"reading_{name}") for name in ReadOptions.model_fields}
        command(**arguments, reading={name: value for name, value in given.items() if value})

    own = inspect.signature(command).parameters.values()
    return with_parameters(run, [*(part for part in own if part.name != "reading"), *flags])


def with_parameters(run: Callable[..., None], parameters: list[inspect.Parameter]) -> Callable[..., None]:
    """Tells Typer which arguments and options a wrapped command takes."""
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {part.name: part.annotation for part in parameters}
    return run


def gather_settings(config: Path | None, assignments: list[str] | None) -> dict[str, Any]:
    settings: Any = {}
    if config is not None:
        try:
            text = config.read_text(encoding="utf-8-sig")
            settings = json.loads(text) if config.suffix.lower() == ".json" else tomllib.loads(text)
        except (OSError, ValueError, RecursionError) as error:
            raise InputError(
                f"Cannot read --config {config} as TOML or, if named .json, JSON: {error}"
            ) from None
        if not isinstance(settings, dict):
            raise InputError(f"--config {config} must hold settings by name.")
    for assignment in assignments or ():
        name, equals, value = assignment.partition("=")
        if not equals:
            raise InputError(f"--set takes KEY=VALUE, not {assignment!r}.")
        settings[name.strip().replace("-", "_")] = value.strip()
    return dict(settings)


def checked_settings(model: str, settings: dict[str, Any], epochs: int | None) -> dict[str, Any]:
    """Keywords for `fit` or `tune`, checked before a log is read. `--epochs` wins over the setting."""
    from knowtrace.models.registry import model_type

    model_type(model).config_type.parse(settings)
    return settings | {"epochs": epochs or settings.get("epochs")}


def files_read(log: str, reading: Reading) -> tuple[str | None, ...]:
    return log, reading.get("questions"), reading.get("concept_tree")


def check_output(out: Path, *inputs: str | None, suffixes: Sequence[str] = ()) -> None:
    """Refuses, before any work, a file that cannot or must not be written. By default it is a table."""
    from knowtrace.data.reading.reader import check_not_an_input
    from knowtrace.data.writing import TABLE_SUFFIXES, checked_suffix

    checked_suffix(out, suffixes or TABLE_SUFFIXES)
    check_not_an_input(out, *inputs)


def read_aloud(
    read: Callable[..., "Log"], log: str, reading: Reading, last: int | None = None, notes: bool = True
) -> "Log":
    """Reads a log, and says on standard error what was merged, skipped or assumed."""
    events = read(log, **reading)
    for note in events.notes if notes else ():
        print(f"Note: {note}", file=sys.stderr)
    return events.last(last) if last else events
