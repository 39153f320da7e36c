"""What commands print. Users' text is never read as markup."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

METRICS = {"auc": "AUC", "accuracy": "Accuracy", "rmse": "RMSE", "log_loss": "Log loss", "ece": "ECE"}


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2, allow_nan=False))


def cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.4f}"
    if isinstance(value, int):
        return f"{value:,}"
    return "-" if value is None else str(value)


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for name in header:
        table.add_column(Text(name), overflow="fold")
    for row in rows:
        table.add_row(*(Text(cell(value)) for value in row))
    Console(highlight=False).print(table)


def print_scores(scores: Mapping[str, Any]) -> None:
    """An evaluation: all events, then each kind."""

    def row(label: str, figures: Mapping[str, Any]) -> list[Any]:
        interval = figures["intervals"]["auc"]
        auc, *others = (figures[name] for name in METRICS)
        return [label, figures["events"], auc, interval and "{:.3f}-{:.3f}".format(*interval), *others]

    rows = [row("all", scores)]
    for kind, groups in scores["breakdown"].items():
        prefix = "history " if kind.startswith("history") else ""
        rows += [row(prefix + name.replace("_", " "), figures) for name, figures in groups.items()]
    auc, *others = METRICS.values()
    print_table(["", "Events", auc, "95% interval", *others], rows)
    if scores["trained_events"]:
        print(f"{scores['trained_events']:,} events that the model was trained on served as history only.")
