"""Times `read_log` on a clean CSV beside Polars' own parse of the same file.

python benchmarks/reading.py [--rows 10000000] [--repeats 3]
"""

import argparse
import tempfile
import timeit
import uuid
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from knowtrace.data.reading import read_log


def answers(rows: int) -> pl.DataFrame:
    """A platform's table: learners interleaved, rows in time order, ids as text."""
    rng = np.random.default_rng(0)
    question = rng.integers(10_000, size=rows)
    frame = pl.DataFrame(
        {
            "learner": rng.integers(max(rows // 100, 1), size=rows),
            "question": question,
            "concept": question % 200,
            "correct": rng.integers(2, size=rows),
            "time": 1_700_000_000 + np.cumsum(rng.integers(1, 5, size=rows)),
        }
    )
    return frame.with_columns(pl.format(name[0] + "{}", name).alias(name) for name in frame.columns[:3])


def uuids(ids: pl.Series) -> pl.Series:
    distinct = ids.unique()
    return ids.replace_strict(distinct, [str(uuid.uuid5(uuid.NAMESPACE_OID, name)) for name in distinct])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    frame = answers(arguments.rows)
    layouts = {
        "epoch times": frame,
        "ISO times": frame.with_columns(pl.from_epoch("time").dt.strftime("%Y-%m-%dT%H:%M:%SZ")),
        "epoch times, grouped by learner": frame.sort("learner", maintain_order=True),
        "no times": frame.drop("time"),
        "epoch times, rows shuffled": frame.sample(fraction=1, shuffle=True, seed=0),
        "whole numbers as ids": frame.with_columns(pl.col(frame.columns[:3]).str.slice(1)),
        "e-mail addresses as learners": frame.with_columns(pl.col("learner") + "@example.org"),
        "UUIDs as learners and questions": frame.with_columns(map(uuids, frame["learner", "question"])),
    }
    quoted = "an index and quoted text, as R writes"
    layouts[quoted] = frame.with_row_index("", 1).with_columns(pl.nth(0).cast(pl.String))
    print(f"{arguments.rows:,} rows, {pl.thread_pool_size()} Polars threads, best of {arguments.repeats}\n")
    print("| File | `polars.read_csv` | `read_log` | Ratio |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "answers.csv"
        for name, layout in layouts.items():
            layout.write_csv(path, quote_style="non_numeric" if name == quoted else None)
            theirs, ours = (
                min(timeit.repeat(partial(read, path), number=1, repeat=arguments.repeats))
                for read in (pl.read_csv, read_log)
            )
            print(f"| {name} | {theirs:.2f} s | {ours:.2f} s | {ours / theirs:.1f} |", flush=True)


if __name__ == "__main__":
    main()
