"""A column as its distinct values and a code for each row."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import polars as pl

from knowtrace.data.log import NONE, Ints, Mask
from knowtrace.data.reading.arrays import gathered


@dataclass(frozen=True)
class Coded:
    """A column as its distinct values, and each row's place among them (NONE for an empty cell)."""

    codes: Ints
    values: pl.Series

    def spread(self, per_value: Ints, empty: int = NONE) -> Ints:
        """One entry per value becomes one per row."""
        unchanged = per_value.dtype == self.codes.dtype and np.array_equal(
            per_value, np.arange(len(per_value))
        )
        if unchanged and (empty == NONE or self.codes.min(initial=0) != NONE):
            return self.codes
        return gathered(self.codes, np.append(per_value, np.array(empty, per_value.dtype)))

    def first_row(self, marked_values: pl.Series) -> int:
        return int(self.spread(marked_values.fill_null(False).to_numpy(), False).argmax())

    def renamed(self, names: pl.Series) -> Coded:
        """With each value replaced by its name, and the names distinct and sorted."""
        return Named.of(self, names).coded()


@dataclass(frozen=True)
class Named:
    """A column whose distinct cells have their names. Its rows still have the cells' own codes."""

    cells: Coded
    places: Ints  # each distinct cell's place among the names, or NONE
    values: pl.Series  # the names, distinct and sorted

    @classmethod
    def of(cls, cells: Coded, names: pl.Series) -> Named:
        order = names.arg_sort(nulls_last=True).head(names.count())
        rising = names.gather(order)
        opens = rising.ne_missing(rising.shift(1))
        places = np.full(len(names), NONE, np.int32)
        places[order.to_numpy()] = opens.to_numpy().cumsum() - 1
        return cls(cells, places, rising.filter(opens).alias(""))

    def spread(self, per_name: Ints, empty: int = NONE) -> Ints:
        return self.cells.spread(np.append(per_name, np.array(empty, per_name.dtype))[self.places], empty)

    def coded(self) -> Coded:
        return Coded(self.cells.spread(self.places), self.values)

    def nameless(self) -> Mask | None:
        """Marks the rows without a name, if there may be any."""
        if self.places.min(initial=0) != NONE and self.cells.codes.min(initial=0) != NONE:
            return None
        return gathered(self.cells.codes, np.append(self.places == NONE, True))
