"""pyKT's folders, read and written. XES3G5M's release has the same files."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import polars as pl

from knowtrace.data.datasets.published import Published, first_file, read_object, stacked, start_of
from knowtrace.data.log import NONE, Ints, Log
from knowtrace.data.reading.options import Settings
from knowtrace.data.reading.sources import read_source
from knowtrace.data.reading.table import Table
from knowtrace.data.writing import new_folder
from knowtrace.errors import InputError

Level = Literal["question", "kc"]
SUFFIXES: dict[Level, str] = {"question": "_quelevel", "kc": ""}
TEST_FOLD, FOLDS, CHUNK = -1, 5, 200
NUMBERS = "keyid2idx.json"


def files_of(folder: Path, level: Level) -> list[Path]:
    """The files that hold each answer once. Whole sequences are preferred, since chunks may lack a tail."""
    suffix = SUFFIXES[level]
    training = first_file(folder, f"train_valid{suffix}.csv", f"train_valid_sequences{suffix}.csv")
    test = first_file(folder, f"test{suffix}.csv", f"test_sequences{suffix}.csv")
    return (
        [file for file in (training, test) if file] if training and b"responses" in start_of(training) else []
    )


def read_files(files: list[Path], options: Settings) -> Table:
    tables = [read_source(file, options) for file in files]
    return stacked([table for table in tables if len(table.frame)] or tables, files[0].parent)


def recognise(folder: Path) -> Published | None:
    files = files_of(folder, "question") or files_of(folder, "kc")

    def answers(options: Settings) -> Table:
        table = read_files(files, options)
        for column, numbers in (read_object(folder / NUMBERS) if (folder / NUMBERS).exists() else {}).items():
            if isinstance(numbers, dict):
                table.names[column] = {str(number): name for name, number in numbers.items()}
        return table

    return Published([*files, folder / NUMBERS], answers) if files else None


def has_test_fold(log: Log) -> bool:
    return log.fold is not None and TEST_FOLD in log.fold


def folds_of(log: Log, seed: int = 0) -> Ints:
    """The log's folds if they mark test learners. Else a fifth is tested, and the rest dealt into five."""
    if log.fold is not None and has_test_fold(log):
        return log.fold
    ranks = log.shuffled_ranks(seed)
    return np.where(ranks < log.learner_count // 5, TEST_FOLD, ranks % FOLDS)


@dataclass(frozen=True)
class Numbered:
    """A log's answers, with numbers in place of names."""

    events: pl.DataFrame  # `concepts` holds lists
    numbers: dict[str, dict[str, int]]  # column -> name -> number. The name "" stands for none.

    @classmethod
    def of(cls, log: Log, seed: int = 0) -> "Numbered":
        fold = folds_of(log, seed)
        learner = log.learner_of_event()
        sets = log.concept_sets.copy()
        sets[sets[:, 0] == NONE, 0] = len(log.concept_names)
        concepts = pl.Series(sets).arr.to_list().list.filter(pl.element() != NONE).gather(log.concept_set)
        columns = {
            "fold": fold[learner],
            "uid": learner,
            "questions": np.where(log.question == NONE, len(log.question_names), log.question),
            "concepts": concepts,
            "responses": log.correct,
        }
        names = {
            "uid": log.learner_names.to_list(),
            "questions": log.question_names.to_list() + [""] * bool((log.question == NONE).any()),
            "concepts": log.concept_names.to_list()
            + [""] * bool((log.concept_sets[log.concept_set, 0] == NONE).any()),
        }
        if log.time is not None:
            columns["timestamps"] = np.round(log.time * 1000).astype(np.int64)
        if not log.has_questions:
            del columns["questions"], names["questions"]
        if not log.answered.any():
            raise InputError("The log has no answers, and pyKT's layout holds nothing else.")
        numbers = {key: {name: place for place, name in enumerate(each)} for key, each in names.items()}
        return cls(pl.DataFrame(columns).filter(log.answered), numbers)

    def write(self, path: Path, level: Level, *, test: bool, chunked: bool) -> None:
        rows = self.events.filter((pl.col("fold") == TEST_FOLD) == test)
        if level == "question":
            rows = rows.with_columns(pl.col("concepts").cast(pl.List(pl.String)).list.join("_"))
        else:
            places = pl.int_ranges(pl.col("concepts").list.len())
            rows = rows.with_columns(is_repeat=places).explode("concepts", "is_repeat")
            rows = rows.with_columns(pl.col("is_repeat").clip(0, 1))
            if test and not chunked:
                rows = rows.with_columns(cidxs=pl.int_range(pl.len()))
        lists = pl.exclude("fold", "uid", "chunk")
        text, chunk = lists.cast(pl.String).str.join(","), pl.lit(0)
        if chunked:
            rows = rows.insert_column(rows.width - (level == "kc"), pl.lit(1).alias("selectmasks"))
            chunk = pl.int_range(pl.len()).over("uid") // CHUNK
        chunks = rows.with_columns(chunk=chunk).group_by("fold", "uid", "chunk", maintain_order=True)
        table = chunks.agg(text, pl.len().alias("length")).sort("fold", maintain_order=True)
        if chunked:
            padding = pl.lit(",-1" * CHUNK).str.head(3 * (CHUNK - pl.col("length").cast(pl.Int64)))
            table = table.with_columns(pl.exclude("fold", "uid", "chunk", "length") + padding)
        path.parent.mkdir(exist_ok=True)
        table.drop("chunk", "length").write_csv(path)


def write_pykt(log: Log, folder: str | os.PathLike[str], seed: int = 0) -> list[str]:
    """Makes a new folder of whole and chunked sequences, at both levels if the log has question ids.

    Returns notes on what the layout changed or could not hold.
    """
    numbered = Numbered.of(log, seed)
    with new_folder(Path(folder)) as draft:
        for level, suffix in SUFFIXES.items():
            if level == "kc" or log.has_questions:
                for name, test in (("train_valid", False), ("test", True)):
                    numbered.write(draft / f"{name}{suffix}.csv", level, test=test, chunked=False)
                    numbered.write(draft / f"{name}_sequences{suffix}.csv", level, test=test, chunked=True)
        numbers = numbered.numbers | {"max_concepts": log.concept_sets.shape[1]}
        (draft / NUMBERS).write_text(json.dumps(numbers))
    split_anew = not has_test_fold(log)
    notes = {
        "Split the learners anew: a fifth for the test, and the rest into five folds.": split_anew,
        "Left out the events without an answer.": not log.answered.all(),
        "Left out the bundles.": log.bundle is not None,
        "Left out the extras.": bool(log.before or log.after),
    }
    return [note for note, applies in notes.items() if applies]
