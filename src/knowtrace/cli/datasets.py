"""`datasets`: lists, downloads and converts public data sets."""

from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from knowtrace.cli.options import Json, Last, Reading, Seed, check_output, files_read, read_aloud, reads_log
from knowtrace.cli.output import print_json, print_table
from knowtrace.data.datasets.catalogue import DATA_SETS, data_set
from knowtrace.errors import InputError


class Action(StrEnum):
    LIST = "list"
    DOWNLOAD = "download"
    CONVERT = "convert"


class Layout(StrEnum):
    TABLE = "table"
    PYKT = "pykt"


@reads_log
def datasets(
    action: Annotated[Action, typer.Argument()] = Action.LIST,
    log: Annotated[
        str | None, typer.Argument(metavar="[LOG]", help="A data set's name. `convert` takes any log.")
    ] = None,
    *,
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="PATH", help="A .csv, .tsv or .parquet file, or a new folder for --layout pykt."
        ),
    ] = None,
    layout: Annotated[Layout, typer.Option(help="A row per event, or pyKT's files.")] = Layout.TABLE,
    test_fold: Annotated[
        int | None, typer.Option(metavar="K", help="Mark fold K as the test learners, whose fold is -1.")
    ] = None,
    seed: Seed = 0,
    last: Last = None,
    json: Json = False,
    reading: Reading,
) -> None:
    """List the public data sets, download one, or convert a log to a table or to pyKT's layout."""
    if action == Action.LIST:
        return list_data_sets(json)
    if log is None:
        raise InputError(f"Say what to {action}, as in: knowtrace datasets {action} assist2017")
    if action == Action.DOWNLOAD:
        if out is not None:
            raise InputError(
                f"Downloads go to the cache. For a file: knowtrace datasets convert {log} --out {out}"
            )
        folder = data_set(log).download()
        return print_json({"name": log, "folder": str(folder)}) if json else print(f"{log} is in {folder}.")
    if out is None:
        raise InputError("Say where to write it with --out.")

    import numpy as np

    from knowtrace.data.datasets import pykt
    from knowtrace.data.reading import read_log
    from knowtrace.data.writing import write_parts

    if layout == Layout.TABLE:
        check_output(out, *files_read(log, reading))
    events = read_aloud(read_log, log, reading, last)
    if test_fold is not None:
        events.split_fold(test_fold)  # refuses a fold that the log lacks
        assert events.fold is not None
        if test_fold != pykt.TEST_FOLD and pykt.TEST_FOLD in events.fold:
            raise InputError("The log has test learners already, in the fold -1. Leave out --test-fold.")
        events = replace(events, fold=np.where(events.fold == test_fold, pykt.TEST_FOLD, events.fold))
    notes, count = [], len(events)
    if layout == Layout.TABLE:
        write_parts((part.to_frame() for part in events.parts()), out)
    else:
        notes, count = pykt.write_pykt(events, out, seed), int(events.answered.sum())
    if json:
        return print_json({"out": str(out), "events": count, "notes": notes})
    print(*(f"Note: {note}" for note in notes), f"Wrote {count:,} events to {out}.", sep="\n")
    return None


def list_data_sets(json: bool) -> None:
    if json:
        return print_json(
            [
                {
                    "name": each.name,
                    "description": each.description,
                    "home": each.home,
                    "downloads": bool(each.checksums),
                    "cached": each.is_cached,
                    "give": each.give,
                }
                for each in DATA_SETS.values()
            ]
        )
    rows = (
        [each.name, each.description, each.give + " (cached)" * each.is_cached] for each in DATA_SETS.values()
    )
    print_table(["Name", "Data", "Give as LOG"], rows)
    print("\nGet the others from their publishers:")
    print(*(f"  {each.name}: {each.home}" for each in DATA_SETS.values() if not each.checksums), sep="\n")
    return None
