"""Cells of any type as text."""

import polars as pl


def as_text(values: pl.Series) -> pl.Series:
    """Whole floats lose their point: pandas turns a column of ids into floats if one is missing."""
    if values.dtype == pl.Duration:
        values = values.dt.total_seconds(fractional=True)
    if not values.dtype.is_float():
        return values.cast(pl.String)
    return values.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
