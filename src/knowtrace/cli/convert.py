"""`convert`."""

from pathlib import Path
from typing import Annotated

import typer

import knowtrace
from knowtrace.cli.options import Json, LogArgument, Reading, read_aloud, reads_log
from knowtrace.cli.output import print_json


@reads_log
def convert(
    log: LogArgument,
    *,
    out: Annotated[Path, typer.Option(metavar="FOLDER", help="A new folder, or an earlier converted log.")],
    json: Json = False,
    reading: Reading,
) -> None:
    """Read a large log once, into a memory-mapped folder that every command takes as LOG."""
    events = read_aloud(knowtrace.convert, log, {"out": out, **reading})
    if json:
        counts = {"events": len(events), "learners": events.learner_count}
        print_json({"out": str(out), **counts, "notes": list(events.notes)})
    else:
        print(f"Wrote {len(events):,} events of {events.learner_count:,} learners to {out}.")
