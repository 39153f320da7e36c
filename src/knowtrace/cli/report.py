"""`report`."""

from pathlib import Path
from typing import Annotated

import typer

import knowtrace
from knowtrace.cli.options import (
    Device,
    Json,
    Last,
    LogArgument,
    ModelArgument,
    Reading,
    check_output,
    files_read,
    read_aloud,
    reads_log,
)
from knowtrace.cli.output import print_json
from knowtrace.errors import InputError


@reads_log
def report(
    model: ModelArgument,
    log: LogArgument,
    *,
    out: Annotated[Path, typer.Option(metavar="FILE.html", help="The page to write.")],
    group: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="The column with each learner's class or group.")
    ] = None,
    anonymise: Annotated[
        bool, typer.Option("--anonymise", help="Replace learners' ids by random numbers.")
    ] = False,
    key: Annotated[
        Path | None, typer.Option(metavar="FILE", help="With --anonymise: a table of who got which number.")
    ] = None,
    learner: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="Show only this learner one by one. Repeatable.")
    ] = None,
    views: Annotated[
        str, typer.Option(metavar="A,B", help="The views to include.")
    ] = "class,learner,content,model",
    exact: Annotated[
        bool, typer.Option("--exact", help="Measure what moved each prediction, however long it takes.")
    ] = False,
    title: Annotated[str, typer.Option(help="The page's heading.")] = "Class report",
    last: Last = None,
    device: Device = "auto",
    json: Json = False,
    reading: Reading,
) -> None:
    """Write one page, which works offline, on the class, each learner, the questions and the model."""
    inputs = files_read(log, reading)
    check_output(out, *inputs, suffixes=[".html", ".htm"])
    if key is not None:
        if not anonymise:
            raise InputError("--key lists the numbers that --anonymise gives, so it needs --anonymise.")
        check_output(key, *inputs)

    from knowtrace.data.content.tree import read_tree
    from knowtrace.data.mapped import is_mapped
    from knowtrace.data.reading.sources import expanded
    from knowtrace.data.writing import write_table
    from knowtrace.report import Report
    from knowtrace.report.document import check_views
    from knowtrace.report.people import groups_in_file

    check_views(chosen := [view.strip() for view in views.split(",")])
    tree = reading.get("concept_tree")
    if tree and is_mapped(expanded(log)):
        del reading["concept_tree"]  # a converted log takes no further files, but its report does
    tracer = knowtrace.load(model, device)
    events = read_aloud(tracer.read_log, log, reading, last)
    made = Report(
        tracer,
        events,
        group=None if group is None else groups_in_file(log, events, group),
        anonymise=anonymise,
        tree=None if tree is None else read_tree(tree),
        learners=learner,
    )
    made.save(out, chosen, title=title, exact=exact)
    if key is not None:
        write_table(made.aliases.sort("alias"), key)
    if json:
        print_json({"out": str(out), "learners": len(made.aliases), "bytes": out.stat().st_size})
    else:
        print(f"Wrote {out} ({out.stat().st_size / 1e6:.1f} MB). Open it in a web browser.")
