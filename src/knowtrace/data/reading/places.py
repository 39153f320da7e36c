"""Where the rows of several files came from, as runs of consecutive rows: two columns would take far more."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import polars as pl

from knowtrace.data.log import Ints


@dataclass(frozen=True)
class Places:
    starts: Ints  # each run's first index in the table
    rows: Ints  # its first row's number
    files: pl.Series  # its file's name

    @classmethod
    def of(cls, rows: pl.Series, file: str, start: int) -> Places:
        """For a file's rows, which the table holds from `start` on."""
        numbers = rows.to_numpy().astype(np.int64)
        firsts = np.flatnonzero(np.diff(numbers, prepend=-1) != 1)
        return cls(firsts + start, numbers[firsts], pl.repeat(file, len(firsts), eager=True))

    @classmethod
    def joined(cls, parts: list[Places]) -> Places:
        starts, rows = (
            np.concatenate([getattr(part, name) for part in parts]) for name in ("starts", "rows")
        )
        return cls(starts, rows, pl.concat([part.files for part in parts], rechunk=True))

    def runs(self, indices: Ints) -> Ints:
        return np.searchsorted(self.starts, indices, "right") - 1

    def row_numbers(self, indices: Ints) -> Ints:
        runs = self.runs(indices)
        return self.rows[runs] + indices - self.starts[runs]

    def describe(self, index: int) -> str:
        indices = np.array([index])
        return f"{self.files[int(self.runs(indices)[0])]}, row {self.row_numbers(indices)[0]}"

    def without(self, removed: Ints) -> Places:
        starts = np.union1d(self.starts, removed + 1)
        moved = starts - np.searchsorted(removed, starts)
        return Places(moved, self.row_numbers(starts), self.files.gather(self.runs(starts)))
