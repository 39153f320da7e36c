import json

import numpy as np
import polars as pl
import pytest

from knowtrace.data.reading import read_log
from knowtrace.data.summary import summarise

ROW = np.arange(1200)
HEALTHY = pl.DataFrame(
    {
        "learner": ROW // 40,
        "question": ROW % 20,
        "concept": ROW % 4,
        "correct": ROW % 3 > 0,
        "time": 1_700_000_000 + ROW * 17,
    }
)


def first_row_has(**cells):
    return pl.concat([HEALTHY.head(1).with_columns(**cells), HEALTHY[1:]], how="vertical_relaxed")


def test_a_healthy_log_has_no_warnings():
    summary = json.loads(json.dumps(summarise(read_log(HEALTHY))))
    assert summary.pop("columns")["time"] == "time"
    counts = {"events": 1200, "learners": 30, "questions": 20, "concepts": 4}
    assert summary == counts | {"correct_rate": 2 / 3, "warnings": [], "notes": []}


def test_a_part_of_a_log_counts_only_what_it_holds():
    summary = summarise(read_log(HEALTHY).last(1))
    assert (summary["questions"], summary["concepts"]) == (1, 1)


@pytest.mark.parametrize(
    ("frame", "warning"),
    [
        (pl.concat([HEALTHY, HEALTHY.head(2)]), "Possible duplicates"),
        (pl.concat([HEALTHY, HEALTHY.with_columns(pl.col("concept") + 4)]), "one row per concept"),
        (
            pl.concat([HEALTHY, HEALTHY.with_columns(pl.col("concept") + 4)]).drop("question"),
            "add a question id",
        ),
        (first_row_has(time=1_700_000_017), "Each tie is a bundle"),
        (HEALTHY.with_columns(pl.col("time") // 60 * 60), "keep the file's order"),
        (HEALTHY.with_columns(time=5), "All times are tied"),
        (first_row_has(time=0), "long before the rest"),
        (first_row_has(time=9_000_000_000), "in the future"),
        (first_row_has(concept=None), "No concept for 1 question"),
        (HEALTHY.drop("concept"), "have no concepts"),
        (first_row_has(concept=pl.lit("0.")), "spelled almost alike"),
        (HEALTHY.with_columns(time=np.random.default_rng(0).random(1200) * 90), "look like durations"),
        (HEALTHY.with_columns(learner=np.where(ROW % 2, "O'Neil", "O\u2019Neil")), "spelled almost alike"),
        (first_row_has(learner=pl.lit("0.0")), "spelled almost alike"),
        (HEALTHY.head(200), "Too little data"),
        (HEALTHY.with_columns(learner=ROW), "little history"),
        (HEALTHY.with_columns(learner=1), "one learner"),
        (HEALTHY.with_columns(correct=1), "All answers are right"),
        (HEALTHY.with_columns(correct=None), "no answers"),
        (HEALTHY.with_columns(bundle=ROW // 5 % 2), "comes back"),
    ],
)
def test_warnings_whole_or_in_parts(frame, warning, monkeypatch):
    log = read_log(frame)
    summary = summarise(log)
    assert any(warning in sentence for sentence in summary["warnings"])
    monkeypatch.setattr("knowtrace.data.log.PART_EVENTS", 150)
    assert summarise(log) == summary
