"""Dates such as 20240301 stay dates, whatever an empty cell has made of their column."""

import polars as pl
import pytest

from knowtrace.data.reading import read_log
from knowtrace.data.times import to_seconds

MARCH = [1_709_251_200, 1_709_337_600]
COLUMNS = {
    "NA": ["20240301", "20240302", "NA"],
    "spaces": [" 20240301", "20240302 ", None],
    "floats as text": ["20240301.0", "20240302.0", None],
    "floats": [20240301.0, 20240302.0, float("nan")],
    "whole numbers": [20240301, 20240302, None],
}


@pytest.mark.parametrize("column", COLUMNS)
def test_an_empty_cell_leaves_them_dates(column):
    frame = pl.DataFrame(
        {"learner": "ada", "question": ["a", "b", "c"], "correct": [1, 0, None], "time": COLUMNS[column]}
    )
    assert read_log(frame).time[:2].tolist() == MARCH


@pytest.mark.parametrize("empty", [None, float("nan"), "NA"])
def test_an_empty_column_holds_none(empty):
    frame = pl.DataFrame({"learner": "ada", "question": ["a", "b"], "correct": 1, "time": [empty] * 2})
    assert read_log(frame).time is None


def test_one_time_is_read_as_a_column_is():
    assert [to_seconds(20240301), to_seconds(20240302.0)] == MARCH
