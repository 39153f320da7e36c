"""`compare`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import knowtrace
from knowtrace.cli.options import (
    Device,
    Epochs,
    Json,
    Last,
    LogArgument,
    Reading,
    Seed,
    check_output,
    files_read,
    gather_settings,
    read_aloud,
    reads_log,
)
from knowtrace.cli.output import print_json, print_table
from knowtrace.cli.studies import ModelAssignments, Ray, RayCpus


@reads_log
def compare(
    log: LogArgument,
    *,
    models: Annotated[str, typer.Option(metavar="A,B", help="The others are measured against the first.")],
    folds: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="The first N of the log's folds, or else N seeded ones (5)."),
    ] = None,
    last: Last = None,
    epochs: Epochs = None,
    seed: Seed = 0,
    assignments: ModelAssignments = None,
    out: Annotated[Path, typer.Option(metavar="FOLDER", help="Where runs are kept, and reused from.")] = Path(
        "knowtrace-compare"
    ),
    keep_models: Annotated[bool, typer.Option("--keep-models", help="Also save each fold's model.")] = False,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Draw the AUCs to a .svg or .png.")
    ] = None,
    device: Device = "auto",
    ray: Ray = None,
    ray_cpus: RayCpus = None,
    json: Json = False,
    reading: Reading,
) -> None:
    """Cross-validate models on the same folds, with paired intervals and costs. Run it again to resume."""
    settings = gather_settings(None, assignments)
    if plot:
        from knowtrace.report import plots

        check_output(plot, *files_read(log, reading), suffixes=plots.IMAGE_SUFFIXES)
    comparison = knowtrace.compare(
        read_aloud(knowtrace.read_log, log, reading),
        models,
        folds=folds,
        last=last,
        epochs=epochs,
        seed=seed,
        settings=settings,
        device=device,
        out=out,
        keep_models=keep_models,
        ray=ray,
        ray_cpus=ray_cpus,
        progress=True,
    )
    if plot:
        plots.save(comparison.plot(), plot)
    if json:
        return print_json(comparison.summary)
    print_table(
        ["Model", "Mean AUC", "Pooled", "First tries", "Log loss", "ECE", "Fit s", "Peak MB"],
        ([*row, f"{seconds:.1f}", peak and round(peak)] for *row, seconds, peak in comparison.table().rows()),
    )
    results = comparison.summary["models"]
    if len(comparison.summary["folds"]) > 1:
        print()
        print_table(
            ["AUC", *(f"Fold {fold}" for fold in comparison.summary["folds"])],
            ([name, *(run["auc"] for run in result["folds"])] for name, result in results.items()),
        )
    baseline, *others = results
    if others:
        print(f"\nDifferences from {baseline}, with 95% intervals over learners:")
        print_table(
            ["Model", "Events", "AUC", "Log loss"],
            (
                [name, label, difference(paired["auc"]), difference(paired["log_loss"])]
                for name in others
                for label, group in (("all", "all"), ("first tries", "first_tries"))
                if (paired := results[name][group]["against_baseline"])
            ),
        )
    print(f"\nEach run's predictions are in {out}.")
    return None


def difference(paired: dict[str, Any]) -> str | None:
    if paired["difference"] is None:
        return None
    interval = " ({:+.4f}, {:+.4f})".format(*paired["interval"]) if paired["interval"] else ""
    return f"{paired['difference']:+.4f}{interval}"
