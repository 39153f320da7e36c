"""Quizzes from Google Forms and Microsoft Forms, which give each question's answer, points and feedback."""

import re

import polars as pl

from knowtrace.data.reading.cells import is_blank, numbers, stripped
from knowtrace.data.reading.exports.gradebooks import ATTEMPT, shares, unpivot
from knowtrace.data.reading.options import Defaults, Settings
from knowtrace.data.reading.table import Table

GOOGLE_POINTS = re.compile(r"(?s)(.+) \[Score\]( \(column \d+\))?")
MICROSOFT_POINTS = re.compile(r"(?s)Points - (.+)")
OUT_OF = r"^(.*?)\s*/\s*(.*)$"  # 1.00 / 2, or -- / 2 before it is marked
ZONE = r" [A-Z]{3,5}$"  # such as CST, which stands for several


def google(table: Table, options: Settings) -> Defaults | None:
    found = [match for column in table.columns if (match := GOOGLE_POINTS.fullmatch(column))]
    if not found or not table.has("Timestamp", "Total score") or options.question_columns:
        return None
    marks = {match[1] + (match[2] or ""): share(stripped(table[match[0]])) for match in found}
    times = stripped(table["Timestamp"])
    if times.str.contains(ZONE).any():
        table.add(times.name, times.str.replace(ZONE, ""))
        table.notes.append("Times are read on the form's own clock, without their zone.")
    return unpivot(table, marks, [match[0] for match in found]) | {"bundle": ATTEMPT, "pass_mark": 1}


def share(cells: pl.Series) -> pl.Series:
    """In text, so that a cell which is no mark can be reported as it is."""
    points, most = (numbers(cells.str.extract(OUT_OF, group)) for group in (1, 2))
    unmarked = is_blank(cells) | cells.str.starts_with("--") | (most <= 0)
    return (points / most).cast(pl.String).fill_null(cells).set(unmarked.fill_null(False), None)


def microsoft(table: Table, options: Settings) -> Defaults | None:
    found = [match for column in table.columns if (match := MICROSOFT_POINTS.fullmatch(column))]
    if not found or not table.has("Completion time", "Total points") or options.question_columns:
        return None
    if not options.learner and table.has("Email") and (stripped(table["Email"]) == "anonymous").any():
        raise table.error("the form was anonymous. Say which column names the learner with --learner-column.")
    # The file has no maxima, and a question that gives no points, such as a name, has an empty column.
    marks = {match[1]: shares(table, match[0], 1) for match in found}
    defaults = {"learner": table.find("Email"), "time": "Completion time", "bundle": ATTEMPT}
    return unpivot(table, marks, [match[0] for match in found]) | defaults
