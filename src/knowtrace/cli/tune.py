"""`tune`."""

from pathlib import Path
from typing import Annotated

import typer

import knowtrace
from knowtrace.cli.options import (
    Assignments,
    Device,
    Epochs,
    Json,
    Last,
    LogArgument,
    Reading,
    Seed,
    check_output,
    checked_settings,
    files_read,
    gather_settings,
    read_aloud,
    reads_log,
)
from knowtrace.cli.output import METRICS, cell, print_json, print_table
from knowtrace.cli.studies import Ray, RayCpus
from knowtrace.models import DEFAULT_MODEL


@reads_log
def tune(
    log: LogArgument,
    *,
    model: Annotated[str, typer.Option(metavar="NAME")] = DEFAULT_MODEL,
    trials: Annotated[int, typer.Option(min=1, metavar="N", help="The first one is the defaults.")] = 20,
    timeout: Annotated[
        float | None, typer.Option(min=0, metavar="SECONDS", help="Stop searching after this long.")
    ] = None,
    metric: Annotated[str, typer.Option(help="auc or log_loss, on validation learners.")] = "auc",
    test: Annotated[
        float | None, typer.Option(metavar="SHARE", help="Keep out the learners that train --test holds out.")
    ] = None,
    test_fold: Annotated[
        int | None, typer.Option(metavar="K", help="Keep out the learners of fold K.")
    ] = None,
    last: Last = None,
    epochs: Epochs = None,
    seed: Seed = 0,
    assignments: Assignments = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE.json", help="Write the best settings, for train --config.")
    ] = None,
    device: Device = "auto",
    ray: Ray = None,
    ray_cpus: RayCpus = None,
    round_size: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Trials chosen at a time: 1, or 5 with --ray.")
    ] = None,
    json: Json = False,
    reading: Reading,
) -> None:
    """Search a model's settings on validation learners. Those given with --set stay fixed."""
    settings = checked_settings(model, gather_settings(None, assignments), epochs)
    if out:
        check_output(out, *files_read(log, reading), suffixes=[".json"])
    tuning = knowtrace.tune(
        read_aloud(knowtrace.read_log, log, reading),
        model,
        trials=trials,
        timeout=timeout,
        metric=metric,
        test=test,
        test_fold=test_fold,
        last=last,
        seed=seed,
        device=device,
        ray=ray,
        ray_cpus=ray_cpus,
        round_size=round_size,
        progress=True,
        **settings,
    )
    if out:
        tuning.save(out)
    if json:
        return print_json({"model": model, "metric": metric, "best": tuning.best, "trials": tuning.trials})
    first, best = tuning.trials[0], tuning.best
    print_table(
        ["", "Defaults", f"Best: trial {best['number']}"],
        [
            *([name, first["settings"][name], value] for name, value in best["settings"].items()),
            [f"Validation {METRICS[metric]}", cell(first["score"]), cell(best["score"])],
        ],
    )
    print("The best of many trials is partly luck: confirm it on test learners.")
    if out:
        print(f"Wrote {out}, for train --config.")
    return None
