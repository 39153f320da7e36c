"""The `knowtrace` command. Commands import PyTorch when they run, so that `--help` answers at once."""

import sys
from collections.abc import Callable, Sequence

import typer

from knowtrace.cli import (
    audit,
    compare,
    convert,
    datasets,
    demo,
    describe,
    export,
    parameters,
    report,
    reproduce,
    serve,
    train,
    tune,
    use,
)
from knowtrace.cli.collector import exempt_imports
from knowtrace.cli.plugins import takes_plugins
from knowtrace.errors import InputError

app = typer.Typer(
    help="Knowledge tracing: predict each learner's next answer, and their mastery of every concept.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
COMMANDS: tuple[Callable[..., None], ...] = (
    demo.demo,
    describe.inspect,
    convert.convert,
    train.train,
    use.predict,
    use.evaluate,
    use.mastery,
    use.add_questions,
    audit.audit,
    describe.models,
    parameters.parameters,
    compare.compare,
    tune.tune,
    report.report,
    serve.serve,
    serve.load,
    serve.unload,
    serve.erase,
    export.export,
    datasets.datasets,
    reproduce.reproduce,
)
for command in COMMANDS:
    app.command()(takes_plugins(command))


def main(arguments: Sequence[str] | None = None) -> None:
    if arguments is None:  # The process is ours.
        exempt_imports()
    try:
        app(arguments, prog_name="knowtrace")
    except InputError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
