"""Extras as rows of one embedding table: a row per label, or per band of a number."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl
from pydantic import BaseModel

from knowtrace.data.log import Ints
from knowtrace.data.reading.cells import TRUTHS
from knowtrace.data.reading.text import as_text
from knowtrace.errors import InputError

BANDS = 16
MOST_LABELS = 10_000


class Extra(BaseModel, frozen=True):
    """How one extra column is coded. Code 0 is a missing value or an unknown label."""

    name: str
    edges: list[float] | None = None
    labels: list[str] = []

    @classmethod
    def fit(cls, name: str, values: pl.Series, learner: Ints) -> Extra:
        if values.dtype.is_numeric():
            known = values.filter(values.is_finite()).to_numpy()
            edges = np.quantile(known, np.arange(1, BANDS) / BANDS, method="lower") if len(known) else []
            return cls(name=name, edges=np.unique(edges).tolist())
        # A label that belongs to one learner teaches nothing, and may name them.
        shared = (
            pl.DataFrame({"label": values, "learner": learner})
            .drop_nulls()
            .group_by("label")
            .agg(pl.col("learner").n_unique())
            .filter(pl.col("learner") > 1)
            .sort("learner", "label", descending=[True, False])
        )
        return cls(name=name, labels=shared["label"].head(MOST_LABELS).to_list())

    @property
    def size(self) -> int:
        return 1 + (len(self.labels) if self.edges is None else len(self.edges) + 1)

    def code(self, values: pl.Series) -> Ints:
        if self.edges is None:
            text = as_text(values)
            codes = text.replace_strict(self.labels, range(1, self.size), default=0, return_dtype=pl.Int64)
            return codes.to_numpy()
        if values.dtype == pl.String:
            values = values.str.to_lowercase().replace({word: str(value) for word, value in TRUTHS.items()})
        numbers = values.cast(pl.Float64, strict=False)
        if numbers.null_count() > values.null_count():
            wrong = values.filter(numbers.is_null()).drop_nulls()[0]
            raise InputError(
                f"The extra {self.name!r} held numbers in training, but here it holds {wrong!r}."
            )
        array = numbers.to_numpy()
        return np.where(np.isnan(array), 0, 1 + np.searchsorted(self.edges, array))


def code_extras(extras: Sequence[Extra], columns: Mapping[str, pl.Series], count: int) -> Ints:
    """Table rows, [count, extras]. Row 0 stands for whatever is unknown."""
    rows = np.zeros((count, len(extras)), np.int32)
    first = 0
    for place, extra in enumerate(extras):
        if extra.name in columns:
            codes = extra.code(columns[extra.name])
            rows[:, place] = np.where(codes > 0, first + codes, 0)
        first += extra.size - 1
    return rows


def table_size(extras: Sequence[Extra]) -> int:
    """The rows that `code_extras` can give, or 0 without extras."""
    return 1 + sum(extra.size - 1 for extra in extras) if extras else 0
