"""DataShop's student-step and transaction exports, and the KDD Cup 2010 files made from them."""

import re

import polars as pl

from knowtrace.data.reading.cells import is_blank, stripped
from knowtrace.data.reading.options import Defaults, Settings
from knowtrace.data.reading.table import Table, counted, key_of, listed
from knowtrace.data.writing import CONCEPT_SEPARATOR

LEARNER = "Anon Student Id"
TIMES = ("Time", "First Transaction Time", "Step Start Time", "Step End Time")
GENERATED_MODELS = ("kcsinglekc", "kcuniquestep")  # DataShop adds these to every data set


def recognise(table: Table, options: Settings) -> Defaults | None:
    label = table.find("First Attempt", "Correct First Attempt", "Outcome")
    if not label or not table.has(LEARNER, "Problem Name", "Step Name"):
        return None
    if table.has("Attempt At Step"):
        attempt = stripped(table["Attempt At Step"]).cast(pl.Float64, strict=False)
        table.skip(attempt.ne_missing(1), "other than a first attempt at a step")
    table.skip(outcomes(table, label).is_in(["study", "unknown"]), "whose outcome is 'study' or 'unknown'")
    table.add(label, outcomes(table, label).replace("hint", "incorrect"))
    table.notes.append("A hint on the first attempt counts as wrong.")
    step = stripped(table["Problem Name"]) + " / " + stripped(table["Step Name"]).fill_null("")
    return {
        "learner": LEARNER,
        "question": table.add("Problem Name / Step Name", step),
        "concept": concept_model(table, options),
        "concept_separator": CONCEPT_SEPARATOR,
        "correct": label,
        "time": None if options.time else time_column(table),
    }


def outcomes(table: Table, label: str) -> pl.Series:
    return stripped(table[label]).str.to_lowercase()


def concept_model(table: Table, options: Settings) -> str | None:
    """Gathers each concept model, which transactions spread over columns of one name, and picks one."""
    models: dict[str, list[str]] = {}
    for column, header in table.headers.items():
        if re.match(r"(?i)KC\W*[(\N{FULLWIDTH LEFT PARENTHESIS}]", header):
            models.setdefault(header, []).append(column)
    for name, columns in models.items():
        parts = [stripped(table[column]).replace(".", None) for column in columns]
        cells = pl.select(pl.concat_str(parts, separator=CONCEPT_SEPARATOR, ignore_nulls=True))
        table.add(name, cells.to_series())
        table.frame = table.frame.drop(columns[1:])
    if options.concept or not models:
        return None
    authored = [name for name in models if key_of(name) not in GENERATED_MODELS]
    best = [name for name in models if key_of(name) == "kcdefault"] or authored or list(models)
    if len(best) > 1:
        raise table.error(f"it has several concept models: {listed(best, 40)}. Choose with --concept-column.")
    if others := [name for name in models if name != best[0]]:
        table.notes.append(f"Other concept models, for --concept-column: {listed(others, 40)}.")
    return best[0]


def time_column(table: Table) -> str | None:
    columns = [column for name in TIMES if (column := table.find(name))]
    if not columns:
        return None
    known = [table[column].set(is_blank(table[column]), None) for column in columns]
    times = pl.select(pl.coalesce(known)).to_series()
    if 0 < times.null_count() < len(times):
        table.notes.append(f"{counted(times.null_count(), 'step')} without a time took a neighbour's.")
        nearest = pl.col("time").forward_fill().backward_fill().over("learner")
        times = pl.DataFrame({"time": times, "learner": table[LEARNER]}).select(nearest).to_series()
    return table.add(columns[0], times)
