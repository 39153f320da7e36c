"""`train`."""

import time
from pathlib import Path
from typing import Annotated, Any

import typer

from knowtrace.cli.options import (
    Assignments,
    ConfigFile,
    Device,
    Epochs,
    Json,
    Last,
    LogArgument,
    Reading,
    Seed,
    checked_settings,
    gather_settings,
    read_aloud,
    reads_log,
)
from knowtrace.cli.output import cell, print_json, print_scores
from knowtrace.models import DEFAULT_MODEL


@reads_log
def train(
    log: LogArgument,
    *,
    out: Annotated[Path, typer.Option(metavar="MODEL", help="The folder to save the model in.")],
    model: Annotated[str | None, typer.Option(metavar="NAME", help=f"Default: {DEFAULT_MODEL}.")] = None,
    start_from: Annotated[
        Path | None, typer.Option("--from", metavar="MODEL", help="Go on from a saved model.")
    ] = None,
    epochs: Epochs = None,
    seed: Seed = 0,
    last: Last = None,
    test: Annotated[
        float | None,
        typer.Option(metavar="SHARE", help="Hold out this share of learners and report on them."),
    ] = None,
    test_fold: Annotated[
        int | None, typer.Option(metavar="K", help="Hold out the learners of fold K and report on them.")
    ] = None,
    test_since: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="Hold out the events from this time on and report on them."),
    ] = None,
    assignments: Assignments = None,
    config: ConfigFile = None,
    device: Device = "auto",
    json: Json = False,
    reading: Reading,
) -> None:
    """Train a model on a log and save it."""
    started = time.perf_counter()
    settings = gather_settings(config, assignments)

    from knowtrace import fit, load, read_log
    from knowtrace.api.holdout import hold_out
    from knowtrace.api.storage import check_destination
    from knowtrace.training.checkpoint import discard_checkpoint
    from knowtrace.training.team import ALONE, Team, launched_together

    team = Team.joined() if launched_together() else ALONE
    team.once(lambda: check_destination(out))
    with team.sharing_mistakes():
        earlier = load(start_from, team.own_device(device)) if start_from else None
        in_settings = settings.pop("model", None)
        name = str(model or in_settings or (earlier.name if earlier else DEFAULT_MODEL))
        settings = checked_settings(name, settings, epochs)
        events = read_aloud(earlier.read_log if earlier else read_log, log, reading, last, team.leads)
        split = hold_out(events, test, test_fold, test_since, seed)
    tracer = fit(
        split.training,
        name,
        seed=seed,
        device=device,
        start_from=earlier,
        progress=True,
        checkpoints=out,
        distributed=team.size > 1,
        **settings,
    )

    def conclude() -> None:
        tracer.save(out)
        discard_checkpoint(out)
        scores = split.evaluate(tracer, fresh=earlier is None)
        summary = {"model": name, "out": str(out), "seconds": time.perf_counter() - started}
        (print_json if json else print_summary)({**summary, **tracer.provenance.training, "test": scores})

    team.once(conclude)  # The others wait, since torchrun ends all if one fails on its way out.


def print_summary(run: dict[str, Any]) -> None:
    print(f"Trained {run['model']} on {run['events']:,} events of {run['learners']:,} learners.")
    print(f"{run['validation_learners']:,} more were kept aside for validation.")
    print(f"Saved in {run['out']} after {run['seconds']:.1f} s.")
    if scores := run["test"]:
        print(f"\nOn held-out data ({scores['learners']:,} learners):")
        print_scores(scores)
    else:
        print(
            f"AUC on the validation learners, after their first answers: {cell(run['validation']['auc'])}.\n"
            "For an unbiased figure, hold out learners with --test 0.2."
        )
