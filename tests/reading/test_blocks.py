"""A large log is read in blocks, and gives what the same rows give when they are read at once."""

import os
import subprocess
import sys

import numpy as np
import polars as pl
import pytest

from knowtrace.data.digests import log_digest
from knowtrace.data.reading import large_csv, numbering, read_log
from knowtrace.data.reading.bank import read_bank
from knowtrace.errors import InputError

TINY = {"BLOCK": 16, "MANY_ROWS": 100, "HEAD_BYTES": 2_000, "BLOCK_BYTES": 3_000, "SLOTS": 8, "FEW_IDS": 6}
LEARNERS = ["x^a", "007", "7", " 7", "NA", "José", "twelve bytes", "twelve bytes!", 'say "hi"', "two\nlines"]
CONCEPTS = ["a", "b", "a~~b", "c,d", "a rather long name", "a rather long game", None]
START = 1_700_000_000


@pytest.fixture
def shrink(monkeypatch):
    """Makes a few hundred rows large, and the cache of ids so small that most of them collide."""

    def shrink():
        for module in [each for name, each in sys.modules.items() if name.startswith("knowtrace.data.")]:
            for name in TINY.keys() & vars(module).keys():
                monkeypatch.setattr(module, name, TINY[name])

    return shrink


def answers(seed, rows=400):
    rng = np.random.default_rng(seed)
    frame = pl.DataFrame(
        {
            "learner": pl.Series(LEARNERS).gather(rng.integers(len(LEARNERS), size=rows)),
            "question": [f"q{number}" for number in rng.integers(6, size=rows)],
            "concepts": pl.Series(CONCEPTS).gather(rng.integers(len(CONCEPTS), size=rows)),
            "correct": rng.integers(2, size=rows),
            "time": START + rng.integers(10**6, size=rows),
        }
    )
    return frame.with_columns(pl.col("learner").replace('say "hi"', 'say"hi"'))


def late(column, value):
    return pl.when(pl.int_range(pl.len()) == 390).then(pl.lit(value)).otherwise(column).alias(column)


def iso(layout):
    return pl.from_epoch("time").dt.strftime(layout)


LAYOUTS = {
    "shuffled": lambda frame: frame,
    "in time order": lambda frame: frame.sort("time"),
    "by learner": lambda frame: frame.sort("learner", "time", descending=[True, False]),
    "no times": lambda frame: frame.drop("time"),
    "milliseconds": lambda frame: frame.with_columns(pl.col("time") * 1000),
    "fractions": lambda frame: frame.with_columns(pl.col("time") + 0.25),
    "ISO": lambda frame: frame.with_columns(iso("%FT%TZ")),
    "ISO, one with an offset": lambda f: f.with_columns(iso("%F %T")).with_columns(
        late("time", "2024-03-01T10:00+01:00")
    ),
    "days": lambda frame: frame.with_columns(iso("%F")),
    "days, newest first": lambda frame: frame.sort("time", descending=True).with_columns(iso("%F")),
    "steps": lambda frame: frame.with_columns(time=pl.int_range(pl.len()).over("learner")),
    "a row per concept": lambda f: pl.concat([f, f.with_columns(concepts=pl.lit("z"))]).sort("time"),
    "words": lambda frame: frame.with_columns(pl.col("correct").cast(pl.Boolean)),
    "no answer": lambda frame: frame.with_columns(late("correct", None), late("time", None)),
    "a late word": lambda frame: frame.with_columns(late("correct", "NA")),
    "a bad answer": lambda frame: frame.with_columns(late("correct", 7)),
    "a bad time": lambda frame: frame.with_columns(late("time", "soon")),
    "no learner": lambda frame: frame.with_columns(late("learner", None)),
    "no aim": lambda frame: frame.with_columns(pl.col("question").replace("q1", None)),
    "an empty row": lambda frame: frame.with_columns(late(name, None) for name in frame.columns),
    "a second header": lambda frame: frame.with_columns(late(name, name) for name in frame.columns),
    "whole ids": lambda frame: frame.with_columns(pl.col("learner", "question").rank("dense")),
    "more columns": lambda frame: frame.with_columns(bundle="question", fold=1, order=-pl.col("time"), x=2),
}


def outcome(source, **options):
    try:
        log = read_log(source, **options)
    except InputError as error:
        return str(error)
    return log_digest(log), log.notes, log.reading


@pytest.mark.parametrize("layout", LAYOUTS)
def test_blocks_change_nothing(tmp_path, shrink, layout):
    frame = LAYOUTS[layout](answers(len(layout)))
    frame.write_csv(tmp_path / "log.csv")
    frame.write_parquet(tmp_path / "log.parquet")
    (folder := tmp_path / "parts").mkdir()
    frame[:200].write_csv(folder / "1.csv")
    frame[200:210].write_csv(folder / "2.csv")
    frame[210:].write_parquet(folder / "3.parquet")
    sources = [tmp_path / "log.csv", tmp_path / "log.parquet", folder]

    def outcomes():
        return [*map(outcome, sources), outcome(sources[0], missing=["NA", "b"], row_order="newest-first")]

    expected = outcomes()
    shrink()
    assert outcomes() == expected
    assert isinstance(expected[0], str) or expected[0][0] == expected[2][0]


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_a_block_may_end_at_any_line(save, shrink, monkeypatch, ending):
    lines = ["x^,q,1", "", "", '"a\n\nb",q,0', "short,q", "\ufeffx,q,1", ",,", 'b,"q""",1']
    head = ["learner,question,correct", *["a" * 100 + ",q,1"] * 20]
    path = save(ending.join([*head, *lines, *reversed(lines), ""]))
    expected = outcome(path)
    shrink()
    monkeypatch.setattr(large_csv, "BLOCK_BYTES", 1)
    monkeypatch.setattr("knowtrace.data.reading.sources.read_bytes", None)  # no second chance
    assert outcome(path) == expected


WRITERS = {
    "pandas.csv": lambda frame, path: frame.with_row_index("").write_csv(path),
    "r.csv": lambda f, path: f.with_row_index("").write_csv(path, quote_style="non_numeric", null_value="NA"),
    "tabs.tsv": lambda f, path: f.filter(~pl.col("learner").str.contains('["\n]')).write_csv(
        path, separator="\t"
    ),
}


@pytest.mark.parametrize("name", WRITERS)
def test_what_pandas_and_r_write_is_read_in_blocks(tmp_path, shrink, monkeypatch, name):
    WRITERS[name](answers(0), tmp_path / name)
    expected = outcome(tmp_path / name)
    shrink()
    monkeypatch.setattr("knowtrace.data.reading.sources.read_bytes", None)  # no second chance
    assert outcome(tmp_path / name) == expected
    log = read_log(tmp_path / name)
    assert "NA" in log.learner_names
    assert "NA" not in log.concept_names


def test_late_quotes_between_tabs_swallow_no_row(save, shrink):
    rows = [f"l{row % 7}\tq{row}\t1" for row in range(900)]
    rows[700], rows[702] = 'l0\t"five\t1', 'l0\tinches"\t0'
    path = save("\n".join(["learner\tquestion\tcorrect", *rows, ""]), "log.tsv")
    shrink()
    assert len(read_log(path)) == 900


ROWS = [f"l{row % 7},q{row},{row % 2:02},{START + row:012}" for row in range(300)]


def test_rows_may_end_in_a_carriage_return_while_a_cell_holds_a_line_feed(read, shrink):
    shrink()
    text = "\r".join(['"Class\nlog"', "learner,question,correct,time", *ROWS])
    assert len(read(text.replace(",", ";"))) == 300


def test_a_row_of_units_may_be_empty_above_the_numbers(read, shrink):
    shrink()
    log = read("\n".join(["learner,question,correct,time", "(id),(id),,", *ROWS]))
    assert len(log) == 300
    assert log.notes == ("Skipped 1 row of units (first: row 2).",)


@pytest.mark.parametrize(("column", "first"), [("time", f"00{START}"), ("correct", "00")])
def test_numbers_that_are_also_labels_stay_as_written(read, shrink, column, first):
    shrink()
    text = "\n".join(["learner,question,correct,time", *ROWS])
    assert read(text, correct="correct", after=[column], extras_as_text=True).after[column][0] == first


@pytest.mark.parametrize("is_large", [False, True])
def test_a_cell_is_as_empty_in_quotes_as_without(read, shrink, is_large):
    if is_large:
        shrink()
    rows = [f'"l{row}","q","1","20240301"' for row in range(300)]
    log = read("\n".join(["learner,question,correct,time", *rows, '"l0","q","",""', '"","","",""']))
    assert log.time[0] == 1_709_251_200
    assert "Skipped 1 row with no cells filled (first: row 303)." in log.notes


@pytest.mark.parametrize("other", ["skill", "name"])
def test_a_large_bank_with_a_score_keeps_its_ids_and_its_wording(save, shrink, other):
    shrink()
    rows = [f"{row}\tWhat is {row} + 1?\tsums\t1" for row in range(300)]
    bank = read_bank(save("\n".join([f"id\tquestion\t{other}\tscore", *rows]), "bank.tsv"))
    assert bank.questions.select("question", "text").row(0) == ("0", "What is 0 + 1?")


@pytest.mark.parametrize("seed", range(24))
def test_events_are_in_the_order_of_a_plain_sort(shrink, seed):
    """Some keys are too close for the bits that the quick sort has, and some for a float."""
    shrink()
    rng, rows, backward = np.random.default_rng(seed), 500, seed % 5 == 0
    times = [[0, 2.5e10, START, START + 1e-6, START + 2e-6], START + 1e6 * rng.random(rows)][seed % 2]
    orders = [[-(2**63), 0, 2**63 - 2, 2**63 - 1], [-1e300, 0.0, 5e-324, 0.5], range(rows)][seed % 3]
    keys = {"learner": rng.integers(rng.choice([1, 3, 200]), size=rows).astype(str)}
    keys |= {"time": rng.choice(times, rows)} if seed < 18 else {}
    keys |= {"order": rng.choice(orders, rows)} if seed >= 6 else {}
    frame = pl.DataFrame(keys).with_columns(question=pl.int_range(rows).cast(pl.String), correct=1)
    log = read_log(frame, row_order="newest-first" if backward else "oldest-first")
    expected = sorted(frame.rows()[:: -1 if backward else 1], key=lambda row: row[: len(keys)])
    assert log.question_names.gather(log.question).to_list() == [row[-2] for row in expected]


@pytest.mark.parametrize(
    "name", ["ds96_student_step_export.txt", "ds96_tx_export_example.txt", "moodle_grades_report.csv"]
)
def test_blocks_change_nothing_in_an_export(shared_data, shrink, monkeypatch, name):
    expected = outcome(shared_data / "exports" / name)
    shrink()
    monkeypatch.setattr(large_csv, "HEAD_BYTES", 50_000)
    assert outcome(shared_data / "exports" / name) == expected


def test_ids_that_share_a_slot_stay_apart(shrink):
    shrink()
    rng, number = np.random.default_rng(0), numbering.Numbering()
    names = pl.Series(["", "a", "a\0", *(f"{n:0{width}}" for width in (1, 4, 5, 12, 13) for n in range(3))])
    for _ in range(30):
        cells = names.gather(rng.integers(len(names), size=40)).slice(3)
        assert number(cells).cast(pl.String).to_list() == cells.to_list()
    in_runs = cells.gather(np.repeat(np.arange(len(cells)), 50))
    assert number(in_runs).cast(pl.String).to_list() == in_runs.to_list()


@pytest.mark.parametrize("pattern", ["{}", "{}" + "x" * 70, "x" * 40 + "{}" + "x" * 100])
def test_many_ids_that_hardly_differ_stay_apart(pattern):
    """Polars' hash must see the whole text, before and after a second one joins it."""
    rng, number = np.random.default_rng(0), numbering.Numbering()
    names = pl.select(pl.format(pattern, pl.int_range(2 * numbering.FEW_IDS))).to_series()
    for _ in range(6):
        cells = names.gather(rng.integers(len(names), size=100_000))
        assert number(cells).cast(pl.String).equals(cells)


@pytest.mark.parametrize("count", [1, 2, 3, 4, 255, 256, 70_000])
def test_rows_keep_their_cells_however_many_ids_there_are(count):
    """A row's codes travel as one number, of 8 to 64 bits."""
    rng, rows = np.random.default_rng(count), count + 500
    frame = pl.DataFrame(
        {
            "learner": rng.integers(10, size=rows).astype(str),
            "question": pl.Series([*map(str, range(count)), None]).gather(np.arange(rows) % (count + 1)),
            "concept": rng.permutation(np.arange(rows) % count).astype(str),
            "correct": pl.Series([0, 1, None]).gather(rng.integers(3, size=rows)),
            "time": START + rng.permutation(rows),
        }
    )
    log, expected = read_log(frame), frame.sort("learner", "time")
    assert log.question_names.to_numpy()[log.question[log.question >= 0]].tolist() == list(
        expected["question"].drop_nulls()
    )
    assert (log.question < 0).tolist() == expected["question"].is_null().to_list()
    assert log.concept_names.gather(log.concept_sets[log.concept_set, 0]).equals(expected["concept"])
    assert log.correct.tolist() == expected["correct"].fill_null(-1).to_list()


PEAK = """
import sys, knowtrace
from knowtrace.data.reading import large_csv
large_csv.BLOCK_BYTES = 2**20
for name in sys.argv[2:]:
    knowtrace.convert(name, sys.argv[1])
    print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
def test_converting_takes_little_memory_an_event(tmp_path):
    row = pl.int_range(1_200_000)
    frame = pl.select(
        learner=row.hash() % 20_000, question=row % 999, concept=row % 9, correct=row % 2, time=START + row
    )
    frame.write_csv(tmp_path / "small.csv")
    pl.concat([frame] * 4).write_csv(tmp_path / "large.csv")
    command = [sys.executable, "-c", PEAK, "out", "small.csv", "large.csv"]
    as_if_large = os.environ | {"MALLOC_MMAP_THRESHOLD_": "1000000"}  # freed arrays go back to the system
    small, large = map(int, subprocess.check_output(command, cwd=tmp_path, env=as_if_large).split())
    assert (large - small) * 1024 / 3_600_000 < 45
