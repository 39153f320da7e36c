"""`reproduce`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

import knowtrace
from knowtrace.cli.options import (
    Device,
    Epochs,
    Json,
    LogArgument,
    Reading,
    Seed,
    files_read,
    gather_settings,
    read_aloud,
    reads_log,
)
from knowtrace.cli.output import print_json, print_table
from knowtrace.cli.studies import ModelAssignments, Ray, RayCpus
from knowtrace.errors import InputError

EXPERIMENTS_HELP = (
    "Of dkt2: one-step, multi-step, history-length, input-settings, multi-concept, ablation or "
    "knowledge-state. Of xes3g5m: one-step, multi-step, auxiliary or statistics."
)
MOST_ROWS = 200


@reads_log
def reproduce(
    paper: Annotated[str, typer.Argument(metavar="PAPER", help="dkt2 or xes3g5m.")],
    experiment: Annotated[str, typer.Argument(metavar="EXPERIMENT", help=EXPERIMENTS_HELP)],
    log: LogArgument,
    *,
    models: Annotated[str | None, typer.Option(metavar="A,B", help="By default, the paper's.")] = None,
    folds: Annotated[int | None, typer.Option(min=1, metavar="N", help="Run the first N folds.")] = None,
    epochs: Epochs = None,
    assignments: ModelAssignments = None,
    paper_settings: Annotated[
        bool, typer.Option("--paper-settings", help="Train and test as the paper does, many times slower.")
    ] = False,
    values: Annotated[
        str | None, typer.Option(metavar="N,M", help="The steps, lengths or observed percentages to try.")
    ] = None,
    last: Annotated[
        int | None, typer.Option(min=2, metavar="N", help="Keep each learner's last N events (dkt2: 100).")
    ] = None,
    learners: Annotated[int | None, typer.Option(min=1, metavar="N", help="Sample N learners.")] = None,
    learner: Annotated[str | None, typer.Option(metavar="ID", help="Whom knowledge-state shows.")] = None,
    seed: Seed = 0,
    out: Annotated[Path, typer.Option(metavar="FOLDER", help="For results, and runs to reuse.")] = Path(
        "knowtrace-reproduce"
    ),
    device: Device = "auto",
    ray: Ray = None,
    ray_cpus: RayCpus = None,
    json: Json = False,
    reading: Reading,
) -> None:
    """Run one of a paper's experiments, beside its published figures. Run it again to resume."""
    from knowtrace.data.reading.reader import check_not_an_input
    from knowtrace.reproduce import experiments

    experiments.experiment_named(paper, experiment)
    try:
        numbers = None if values is None else [int(value) for value in values.split(",")]
    except ValueError:
        raise InputError(f"--values takes whole numbers, as in 5,10, not {values!r}.") from None
    for written in (out, out / f"{paper}-{experiment}" / "table.csv"):
        check_not_an_input(written, *files_read(log, reading))
    result = experiments.reproduce(
        paper,
        experiment,
        read_aloud(knowtrace.read_log, log, reading),
        models=models,
        folds=folds,
        epochs=epochs,
        settings=gather_settings(None, assignments),
        paper_settings=paper_settings,
        values=numbers,
        last=last,
        learners=learners,
        learner=learner,
        seed=seed,
        device=device,
        out=out,
        ray=ray,
        ray_cpus=ray_cpus,
        progress=True,
    )
    summary = result.summary
    for note in summary["notes"]:
        print(f"Note: {note}", file=sys.stderr)
    if json:
        return print_json(summary)
    if len(result.table) <= MOST_ROWS:
        print_table(*result.shown())
    published = f"The log is the paper's {summary['data_set']}."
    print(f"\n{published if summary['data_set'] else 'No published figures: the paper used other data.'}")
    print(f"The table, plots, settings and versions are in {summary['folder']}.")
    return None
