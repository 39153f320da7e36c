"""`serve`, and the commands for its store: `load`, `unload` and `erase`."""

import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import knowtrace
from knowtrace.cli.options import (
    Json,
    LogArgument,
    ModelArgument,
    Reading,
    TableOut,
    check_output,
    read_aloud,
    reads_log,
)
from knowtrace.cli.output import print_json
from knowtrace.cli.use import deliver
from knowtrace.errors import InputError, install_advice

if TYPE_CHECKING:
    from knowtrace.server.store import Store

DEFAULT_DB = "knowtrace.db"
Db = Annotated[
    str,
    typer.Option(
        metavar="URL", envvar="KNOWTRACE_DB", help="A SQLite file, or postgresql://USER:PASSWORD@HOST/NAME."
    ),
]


@contextmanager
def serving_libraries() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise InputError(f"This command needs {error.name}. {install_advice('serve')}") from None


@contextmanager
def opened(db: str, create: bool = False) -> Iterator["Store"]:
    with serving_libraries():
        from knowtrace.server.database import Database, Unavailable
        from knowtrace.server.store import Store

        database = Database(db, create)
    with closing(database):
        try:
            yield Store(database)
        except Unavailable as error:
            raise InputError(
                f"The database {database.name} failed: {error}. Run the command again."
            ) from None


def serve(
    model: ModelArgument,
    *,
    db: Db = DEFAULT_DB,
    host: Annotated[str, typer.Option(help="Any address but loopback needs an API key.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=1, max=65535)] = 8000,
    workers: Annotated[int, typer.Option(min=1, max=256, help="Processes; one for each core to use.")] = 1,
    api_key: Annotated[
        str | None,
        typer.Option(
            metavar="KEY",
            envvar="KNOWTRACE_API_KEY",
            help="What requests must send. Prefer KNOWTRACE_API_KEY: other users can see an option.",
        ),
    ] = None,
    cache_mb: Annotated[int, typer.Option(min=0, help="Each worker's memory for learners' states.")] = 256,
) -> None:
    """Follow learners live over HTTP. A model that is saved into MODEL later takes over by itself."""
    with serving_libraries():
        from knowtrace.server import running

        running.serve(model, db, host, port, workers, api_key, cache_mb * 2**20)


@reads_log
def load(
    log: LogArgument,
    *,
    model: Annotated[
        Path | None,
        typer.Option("--model", metavar="MODEL", help="Read the log as this model's was, with its extras."),
    ] = None,
    db: Db = DEFAULT_DB,
    json: Json = False,
    reading: Reading,
) -> None:
    """Add a log's events to the service's database. Those already there are not added again."""
    events = read_aloud(knowtrace.load(model, "cpu").read_log if model else knowtrace.read_log, log, reading)
    with opened(db, create=True) as store:
        from knowtrace.server.loading import dropped_names, load_log

        counts = load_log(store, events, **dropped_names(events, log, reading))
    if json:
        print_json(counts)
    else:
        print(
            "Stored {stored:,} events. {already_stored:,} were there already or void, "
            "and {unanswered:,} had no answer.".format(**counts)
        )


def unload(*, out: TableOut, db: Db = DEFAULT_DB, json: Json = False) -> None:
    """Write the events in the service's database as a log, to train on. The database keeps them."""
    with opened(db) as store:
        from knowtrace.server.unloading import omissions, read_store

        check_output(out, store.database.name if store.database.file else None)
        table = read_store(store)
        if table.is_empty():
            raise InputError(f"The database {store.database.name} has no events.")
    for note in omissions(table):
        print(f"Note: {note}", file=sys.stderr)
    deliver([table], out, json)


def erase(
    learner: Annotated[str, typer.Argument(metavar="LEARNER", help="The learner's id.")],
    *,
    db: Db = DEFAULT_DB,
    json: Json = False,
) -> None:
    """Erase a learner's events, states and predictions from the service's database."""
    with opened(db) as store:
        from knowtrace.data.reading.table import counted
        from knowtrace.server.fields import as_name

        try:
            name = as_name(learner)
        except ValueError as error:
            raise InputError(f"LEARNER {error}.") from None
        count = store.erase(name)
    if json:
        print_json({"erased": count})
    else:
        print(f"Erased {counted(count, 'event')}.")
