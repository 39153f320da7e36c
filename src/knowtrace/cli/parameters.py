"""`parameters`."""

from pathlib import Path
from typing import Annotated

import typer

import knowtrace
from knowtrace.cli.options import Json, ModelArgument, check_output
from knowtrace.cli.output import print_json, print_table
from knowtrace.cli.use import deliver
from knowtrace.errors import InputError

SHOWN_ROWS = 20


def parameters(
    model: ModelArgument,
    *,
    table: Annotated[str | None, typer.Option(metavar="NAME", help="Only this table, in full.")] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the table to a .csv, .tsv or .parquet file.")
    ] = None,
    json: Json = False,
) -> None:
    """Show a model's readable parameters, such as difficulties and rates of learning."""
    if out:
        check_output(out)
    tracer = knowtrace.load(model, "cpu")
    tables = tracer.tables()
    if not tables:
        raise InputError(
            f"A {tracer.name} model has no readable parameters. The classical ones in knowtrace models do."
        )
    if table is not None:
        if table not in tables:
            raise InputError(f"This model has no table {table!r}. It has: {', '.join(tables)}.")
        tables = {table: tables[table]}
    if out:
        if len(tables) > 1:
            raise InputError(f"--out takes one table. Choose it with --table: {', '.join(tables)}.")
        return deliver(tables.values(), out, json)
    if json:
        return print_json({name: rows.to_dicts() for name, rows in tables.items()})
    for name, rows in tables.items():
        shown = rows if table else rows.head(SHOWN_ROWS)
        part = (
            f": {len(shown)} of {len(rows):,} rows; --table {name} gives all"
            if len(shown) < len(rows)
            else ""
        )
        print(f"{name}{part}")
        print_table(shown.columns, shown.rows())
        print()
    return None
