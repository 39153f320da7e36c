"""`predict`, `evaluate`, `mastery` and `add-questions`: the commands that use a trained model."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import knowtrace
from knowtrace.cli.options import (
    Device,
    Json,
    Last,
    LogArgument,
    ModelArgument,
    Reading,
    TableOut,
    check_output,
    files_read,
    read_aloud,
    reads_log,
)
from knowtrace.cli.output import print_json, print_scores

if TYPE_CHECKING:
    import polars as pl


def deliver(parts: "Iterable[pl.DataFrame]", out: Path, json: bool) -> None:
    from knowtrace.data.writing import write_parts

    rows = write_parts(parts, out)
    if json:
        print_json({"out": str(out), "rows": rows})
    else:
        print(f"Wrote {rows:,} rows to {out}.")


@reads_log
def predict(
    model: ModelArgument,
    log: LogArgument,
    *,
    out: TableOut,
    last: Last = None,
    device: Device = "auto",
    json: Json = False,
    reading: Reading,
) -> None:
    """Write each event's chance of a right answer, from the learner's earlier events."""
    check_output(out, *files_read(log, reading))
    tracer = knowtrace.load(model, device)
    deliver(tracer.predict_parts(read_aloud(tracer.read_log, log, reading, last)), out, json)


@reads_log
def evaluate(
    model: ModelArgument,
    log: LogArgument,
    *,
    since: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="Score events from this time on; earlier ones are history."),
    ] = None,
    last: Last = None,
    score_trained: Annotated[
        bool, typer.Option("--score-trained", help="Also score events that the model was trained on.")
    ] = False,
    device: Device = "auto",
    json: Json = False,
    reading: Reading,
) -> None:
    """Score a model's predictions on events that it was not trained on."""
    tracer = knowtrace.load(model, device)
    scores = tracer.evaluate(
        read_aloud(tracer.read_log, log, reading), since=since, last=last, score_trained=score_trained
    )
    (print_json if json else print_scores)(scores)


@reads_log
def mastery(
    model: ModelArgument,
    log: LogArgument,
    *,
    out: TableOut,
    all_concepts: Annotated[bool, typer.Option("--all", help="Include concepts not yet practised.")] = False,
    learner: Annotated[str | None, typer.Option(metavar="ID", help="Only this learner.")] = None,
    at: Annotated[str | None, typer.Option(metavar="TIME", help="Default: the log's last time.")] = None,
    tree: Annotated[bool, typer.Option("--tree", help="Roll mastery up the tree of concepts.")] = False,
    last: Last = None,
    device: Device = "auto",
    json: Json = False,
    reading: Reading,
) -> None:
    """Write each learner's mastery of the concepts that they have practised."""
    check_output(out, *files_read(log, reading))
    tracer = knowtrace.load(model, device)
    events = read_aloud(tracer.read_log, log, reading, last)
    parts = tracer.mastery_parts(events, learner=learner, at=at, all_concepts=all_concepts, tree=tree)
    deliver(parts, out, json)


def add_questions(
    model: ModelArgument,
    questions: Annotated[
        Path, typer.Argument(metavar="FILE", help="A file of questions, as for --questions.")
    ],
    *,
    out: Annotated[Path, typer.Option(metavar="MODEL", help="The folder to save in; it may be the same.")],
    concept_separator: Annotated[str | None, typer.Option(help="What separates concepts in a cell.")] = None,
    encoding: Annotated[str | None, typer.Option(help="The encoding of a text file.")] = None,
    json: Json = False,
) -> None:
    """Give a model new questions, to be predicted from their content. Nothing is trained."""
    from knowtrace.api.storage import check_destination

    check_destination(out)
    before = knowtrace.load(model, "cpu")
    after = before.with_questions(questions, concept_separator=concept_separator, encoding=encoding)
    after.save(out)
    total = len(after.questions)
    added = total - len(before.questions)
    if json:
        print_json({"out": str(out), "added": added, "questions": total})
    else:
        print(f"Saved in {out} with the content of {total:,} questions, {added:,} of them new.")
