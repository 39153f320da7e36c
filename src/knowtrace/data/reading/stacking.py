"""Joins the blocks of a large table as they arrive, without holding them and the whole at once."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from knowtrace.data.reading.arrays import MANY_ROWS

NUMBERS = (pl.Int8, pl.Int16, pl.Int32, pl.Int64, pl.UInt8, pl.UInt16, pl.UInt32, pl.UInt64, pl.Float64)


class Stack:
    """Pieces of one type become one array of NumPy's: unlike Polars, it hands freed memory back at once."""

    def __init__(self, first: pl.Series, expected: int = 0) -> None:
        self.sample = first.head(1).gather([0]) if len(first) else first  # keeps its categories alive
        self.is_flat = first.dtype.base_type() in (*NUMBERS, pl.Datetime, pl.Categorical)
        self.values: NDArray[Any] = np.empty(0)
        if self.is_flat:
            self.values = np.empty(expected, first.to_physical().clear().to_numpy().dtype)
        self.length = 0
        self.pieces: list[pl.Series] = []  # of other types
        self.missing: list[tuple[int, pl.Series]] = []
        self.append(first)

    def append(self, piece: pl.Series) -> None:
        if not self.is_flat:
            self.pieces.append(piece)
            return
        if self.length + len(piece) > len(self.values):
            grown = np.empty(2 * self.length + len(piece), self.values.dtype)  # untouched room costs nothing
            grown[: self.length] = self.values[: self.length]
            self.values = grown
        physical = piece if piece.dtype.is_numeric() else piece.to_physical()  # which takes a query
        if piece.has_nulls():
            self.missing.append((self.length, piece.is_null()))
            physical = physical.fill_null(0)
        for chunk in physical.get_chunks():
            self.values[self.length : self.length + len(chunk)] = chunk.to_numpy()
            self.length += len(chunk)

    def whole(self) -> pl.Series:
        if not self.is_flat:
            return pl.concat(self.pieces)
        values: Any = self.values[: self.length]
        if self.missing:
            import pyarrow as pa

            mask = np.zeros(self.length, bool)
            for start, marks in self.missing:
                mask[start : start + len(marks)] = marks.to_numpy()
            values = pa.array(values, mask=mask)
        whole, kind = pl.Series(self.sample.name, values), self.sample.dtype
        return whole.cat.to(kind) if isinstance(kind, pl.Categorical) else whole.cast(kind)


def stacked(blocks: Iterable[pl.DataFrame], expected: int = 0) -> dict[str, list[pl.Series]]:
    """Each column, in as many parts as its type changes from block to block."""
    columns: dict[str, list[Stack]] = {}
    for block in blocks:
        for piece in block:
            stacks = columns.setdefault(piece.name, [])
            if stacks and stacks[-1].sample.dtype == piece.dtype:
                stacks[-1].append(piece)
            else:
                stacks.append(Stack(piece, 0 if stacks else expected))
    return {name: [stack.whole() for stack in stacks] for name, stacks in columns.items()}


def filtered(columns: list[pl.Series], keep: pl.Series) -> pl.DataFrame:
    """Replaces `columns` on the way, so that only one of them is ever held twice."""
    for place in range(len(columns)):
        blocks = (
            columns[place].slice(start, MANY_ROWS).filter(keep.slice(start, MANY_ROWS)).to_frame()
            for start in range(0, len(keep), MANY_ROWS)
        )
        columns[place] = stacked(blocks, len(keep))[columns[place].name][0]
    return pl.DataFrame(columns)
