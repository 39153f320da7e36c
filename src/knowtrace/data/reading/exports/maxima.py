"""An ordinary log in which each score has its maximum beside it."""

import polars as pl

from knowtrace.data.reading.cells import numbers, stripped
from knowtrace.data.reading.options import Defaults, Settings
from knowtrace.data.reading.table import Table


def recognise(table: Table, options: Settings) -> Defaults | None:
    score = table.find("score", "points", "mark", "grade")
    most = table.find("max_score", "max_points", "max_mark", "points_possible", "full_score", "out_of")
    if not score or not most or options.correct or table.find("correct", "is_correct"):
        return None
    no_maximum = (numbers(table[most]) <= 0).fill_null(True)
    table.skip(no_maximum & numbers(table[score]).is_not_null(), "whose maximum score is empty or 0")
    share = (numbers(table[score]) / numbers(table[most])).cast(pl.String).fill_null(stripped(table[score]))
    return {"correct": table.add(f"{score} / {most}", share), "pass_mark": 1}
