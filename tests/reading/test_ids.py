"""One id is cleaned as a column of them is, and the columns of ids are found."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from knowtrace.data.reading import read_log
from knowtrace.data.reading.cells import as_id, labels
from knowtrace.data.reading.table import Table
from knowtrace.errors import InputError

HARD_TO_SEE = " \t\n\0\x1c\x1f\x85\xa0\u2003\u200b\ufeff\u0301e'.0"
CELLS = st.one_of(
    st.text(HARD_TO_SEE, max_size=5),
    st.text(max_size=5),
    st.booleans(),
    st.booleans().map(np.bool_),
    st.integers(-(2**63), 2**63 - 1),
    st.floats(),
    st.floats(width=32).map(np.float32),
    st.builds(lambda digits, power: digits * 10.0**power, st.integers(-99, 99), st.integers(-20, 20)),
    st.builds(np.float32, st.integers(-12, 20).map(lambda power: 10.0**power)),
    st.decimals(-99, 99, places=1).filter(bool),
    st.dates(),
    st.datetimes(),
)


@settings(max_examples=600, derandomize=True, deadline=None, database=None)
@given(CELLS)
@example(True)
@example(1e-7)
@example(1e-5)
@example("a\x1f")
@example(None)
def test_one_id_is_cleaned_as_a_column_is(cell):
    table = Table(pl.DataFrame({"id": pl.Series([cell])}), "ids")
    assert as_id(cell) == labels(table, "id")[0]


def test_so_is_a_pandas_column_of_mixed_types():
    cells = ["a", True, 7.0, 1e-7, 8, b"b"]
    log = read_log(pd.DataFrame({"learner": "a", "question": cells, "correct": 1}))
    assert (
        log.to_frame()["question"].to_list()
        == list(map(as_id, cells))
        == ["a", "true", "7", "1e-7", "8", "b"]
    )


@pytest.mark.parametrize(
    "header", ["Student Email", "User Email", "Learner E-mail", "Student Email Address", "Student Number"]
)
def test_usual_headers_name_the_learner(read, header):
    assert read(f"{header},question,correct\na@b.c,q,1\n").columns["learner"] == header


def test_an_id_wins_over_an_address_and_namesakes_are_not_merged(read):
    assert read("User Email,User ID,question,correct\na@b.c,1,q,1\n").columns["learner"] == "User ID"
    with pytest.raises(InputError, match="--learner-column"):
        read("Student Name,Student Email,question,correct\nAda,a@b.c,q,1\nAda,d@b.c,q,1\n")


@pytest.mark.parametrize("header", ["Answer ID", "Response ID"])
def test_an_answer_id_merges_rows_only_when_named(read, header):
    """It may be the chosen option, which a second try repeats."""
    text = f"learner,question,correct,{header}\na,q,0,17\na,q,0,17\n"
    assert len(read(text)) == 2
    assert len(read(text, event_id=header)) == 1
