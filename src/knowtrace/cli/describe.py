"""`inspect` and `models`."""

from knowtrace.cli.options import Json, Last, LogArgument, Reading, reads_log
from knowtrace.cli.output import cell, print_json, print_table


@reads_log
def inspect(log: LogArgument, *, last: Last = None, json: Json = False, reading: Reading) -> None:
    """Say how a log was read and what is wrong with it."""
    from knowtrace.data.reading import read_log
    from knowtrace.data.summary import summarise

    events = read_log(log, require_answers=False, **reading)
    summary = summarise(events.last(last) if last else events)
    if json:
        return print_json(summary)
    for name in ("events", "learners", "questions", "concepts", "correct_rate"):
        print(f"{name.replace('_', ' ').capitalize():<14}{cell(summary[name])}")
    print()
    print_table(["Read as", "Column"], summary["columns"].items())
    for label, key in (("Note", "notes"), ("Warning", "warnings")):
        for sentence in summary[key]:
            print(f"{label}: {sentence}")
    return None


def models(json: Json = False) -> None:
    """List the models. With --json, their settings too."""
    from knowtrace.models.registry import all_models

    listed = [
        {
            "name": name,
            "family": model.family,
            "needs": list(model.needs),
            "paper": model.paper,
            "settings": model.config_type().model_dump(mode="json"),
        }
        for name, model in all_models().items()
    ]
    if json:
        print_json(listed)
    else:
        rows = (
            [model.name, model.family, ", ".join(model.needs), model.paper] for model in all_models().values()
        )
        print_table(["Name", "Family", "Needs", "Paper"], rows)
