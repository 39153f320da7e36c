"""Rows on their way to a log: their cells, where each came from, and what was done to them."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from knowtrace.data.log import Ints, Mask
from knowtrace.data.reading.arrays import MANY_ROWS, on_all_cores
from knowtrace.data.reading.places import Places
from knowtrace.data.reading.stacking import filtered
from knowtrace.errors import InputError

ROW, FILE = "__row__", "__file__"
TOTALS_ROW = (
    r"(?i)^\s*(((overall|group|class|grand)\s+)?(average|mean|median|totals?|sum)"
    r"|(total|average|number|percent(age)?|[%#])\s*(correct|score))\W*$"
)


@lru_cache(maxsize=4096)
def key_of(name: str) -> str:
    """A column's name without case, spaces or punctuation."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", name).casefold())


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def quoted(value: object) -> str:
    text = str(value)
    return repr(text if len(text) <= 60 else text[:57] + "...")


def listed(names: Iterable[object], most: int = 12) -> str:
    shown = [quoted(name) for name in names]
    return ", ".join(shown[:most]) + (f" and {len(shown) - most:,} more" if len(shown) > most else "")


@dataclass
class Table:
    frame: pl.DataFrame  # with each row's number under ROW, and its file under FILE if there are several
    name: str
    headers: dict[str, str] = field(default_factory=dict)  # column -> its header, where headers repeat
    guarded: bool = False  # a text file, where an apostrophe may guard a formula
    stem: str | None = None  # the file's name without its endings
    files: int = 1  # how many are read together
    notes: list[str] = field(default_factory=list)
    skipped: dict[tuple[str, str], tuple[int, str]] = field(default_factory=dict)  # count and first place
    settled: dict[str, Any] = field(default_factory=dict)  # options that the cells themselves decided
    names: dict[str, dict[str, str]] = field(default_factory=dict)  # column -> a publisher's number -> name
    places: Places | None = None  # instead of ROW and FILE, once files have been joined

    @classmethod
    def of(cls, frame: pl.DataFrame, name: str, headers: Iterable[str] = (), first_row: int = 1) -> Table:
        """Numbers the rows, and gives repeated and empty headers names of their own."""
        names: dict[str, str] = {}
        for place, header in enumerate(map(str.strip, headers or frame.columns), 1):
            column = header
            while not column or column in names or column in (ROW, FILE):
                column = f"{column} (column {place})".strip()
            names[column] = header
        frame = frame.rename(dict(zip(frame.columns, names, strict=True)))
        rows = pl.Series(ROW, np.arange(first_row, first_row + frame.height, dtype=np.uint32))
        return cls(pl.DataFrame([rows, *frame]), name, names)

    @classmethod
    def below_header(cls, frame: pl.DataFrame, name: str, headers: Iterable[str], header_row: int) -> Table:
        table = cls.of(frame, name, headers, header_row + 1)
        if header_row > 1:
            table.skipped["row", "above the header"] = header_row - 1, "row 1"
        return table

    @property
    def columns(self) -> list[str]:
        return [name for name in self.frame.columns if name not in (ROW, FILE)]

    def find(self, *names: str) -> str | None:
        """The first of these columns that the table has, however it is spelled."""
        columns = self.columns
        by_key = {key: column for column in reversed(columns) if (key := key_of(column))}
        found = (name if name in columns else by_key.get(key_of(name)) for name in names)
        return next(filter(None, found), None)

    def has(self, *names: str) -> bool:
        return all(map(self.find, names))

    def __getitem__(self, name: str) -> pl.Series:
        return self.frame.get_column(name if name in self.frame else self.find(name) or name)

    def nothing(self) -> pl.Series:
        """A column of empty cells."""
        return pl.repeat(None, self.frame.height, dtype=pl.String, eager=True)

    def add(self, name: str, values: pl.Series) -> str:
        self.frame = self.frame.with_columns(values.alias(name))
        return name

    def release(self, *names: str) -> None:
        """Lets go of these columns' memory. They stay as empty ones, so that the table keeps its height."""
        self.frame = self.frame.with_columns(pl.lit(None).alias(name) for name in names if name in self.frame)

    def skip(self, rows: pl.Series | Mask, what: str, noun: str = "row") -> None:
        """The only way to lose a row: it is counted in the notes."""
        rows = pl.Series(rows).fill_null(False)
        if rows.any():
            self.count_skipped((noun, what), int(rows.sum()), self.place(rows.arg_true()[0]))
            if self.places:
                self.places = self.places.without(np.flatnonzero(rows.to_numpy()))
            if len(rows) < MANY_ROWS:
                self.frame = self.frame.filter(~rows)
            else:
                columns, self.frame = self.frame.get_columns(), pl.DataFrame()
                self.frame = filtered(columns, ~rows)

    def skip_totals(self, column: str) -> None:
        self.skip(self[column].cast(pl.String).str.contains(TOTALS_ROW), "of totals or averages")

    def in_parallel(self, *jobs: Callable[[Table], Any]) -> list[Any]:
        """Runs jobs that only read the cells. Their notes and errors come in the order of the jobs."""
        views = [replace(self, frame=self.frame.clone(), notes=[]) for _ in jobs]
        results = on_all_cores(lambda place: jobs[place](views[place]), range(len(jobs)))
        self.notes += [note for view in views for note in view.notes]
        return results

    def count_skipped(self, reason: tuple[str, str], count: int, first: str) -> None:
        earlier, first = self.skipped.get(reason, (0, first))
        self.skipped[reason] = earlier + count, first

    def absorb(self, other: Table) -> None:
        """Takes over what is known about one of several files."""
        self.notes += other.notes
        self.settled |= other.settled
        self.names |= other.names
        for reason, (count, first) in other.skipped.items():
            self.count_skipped(reason, count, f"{Path(other.name).name}, {first}")

    def skips(self) -> list[str]:
        return [
            f"Skipped {counted(count, noun)} {what} (first: {first})."
            for (noun, what), (count, first) in self.skipped.items()
        ]

    def all_notes(self) -> tuple[str, ...]:
        return (*dict.fromkeys(self.notes), *self.skips())

    def source_rows(self) -> Ints:
        """Numbers that rise down the files. A gradebook's row gives its number to all of its cells."""
        numbers = np.zeros(self.frame.height, np.int32)
        for start in range(0, len(numbers), MANY_ROWS):
            indices = np.arange(start, min(start + MANY_ROWS + 1, len(numbers)))
            rows = (
                self.places.row_numbers(indices)
                if self.places
                else self.frame[ROW].gather(indices).to_numpy()
            )
            numbers[indices[1:]] = numbers[start] + np.cumsum(rows[1:] != rows[:-1])
        return numbers

    def place(self, index: int) -> str:
        if self.places:
            return self.places.describe(index)
        file = f"{self.frame[FILE][index]}, " if FILE in self.frame.columns else ""
        return f"{file}row {self.frame[ROW][index]}"

    def error(self, problem: str, index: int | None = None) -> InputError:
        return InputError(f"{self.name}{'' if index is None else ', ' + self.place(int(index))}: {problem}")
