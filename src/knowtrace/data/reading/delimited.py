"""CSV and its relatives, as people save them."""

import csv
import io
import re
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import polars as pl

from knowtrace.data.reading.header import ROWS_SEARCHED, find_header
from knowtrace.data.reading.limits import Allowance
from knowtrace.data.reading.options import ReadOptions
from knowtrace.data.reading.table import Table
from knowtrace.errors import InputError

HEAD_BYTES = 2**20
ADVICE = "Remove the empty rows and columns. If it is compressed and you trust it, unpack it first."
QUOTED_HEADER = re.compile(r'"[^"]*"[,;\t]"')  # any program may have to quote one name
CELL_ENDS = list(b",;\t\r\n")


@dataclass(frozen=True)
class Layout:
    separator: str
    header: list[str]
    header_row: int  # counted from 1, as a spreadsheet does
    header_lines: int  # lines up to the end of the header
    fit: tuple[int, int, int]  # known names, rows as wide as the header, and its width

    def table(self, frame: pl.DataFrame, name: str) -> Table:
        table = Table.below_header(frame, name, self.header, self.header_row)
        table.guarded = True
        return table


def layout_of(head: str, separator: str, options: ReadOptions) -> Layout:
    reader = csv.reader(io.StringIO(head), delimiter=separator, skipinitialspace=True)
    rows, ends = [], []
    try:
        for row in islice(reader, ROWS_SEARCHED):
            rows.append(row)
            ends.append(reader.line_num)
    except csv.Error:
        if not rows:  # a later cell may be too long for `csv` and yet be sound: a learner's whole sequence
            raise
    place, known = find_header(rows, options)
    width = len(rows[place])
    regular = sum(len(row) == width for row in rows) if width > 1 else 0
    return Layout(separator, rows[place], place + 1, ends[place], (known * (width > 1), regular, width))


def read_delimited(data: bytes, allowance: Allowance, options: ReadOptions) -> Table:
    name = allowance.name
    head = data[:HEAD_BYTES].decode(errors="ignore")
    layout = best_layout(head, name, options)
    allowance.check_cells(data.count(b"\n"), len(layout.header), ADVICE)
    return layout.table(parse(without_bare_na(data, head), head, layout, name), name)


def without_bare_na(data: bytes, head: str) -> bytes:
    """R quotes all text, the header included, and writes an empty cell as a bare NA."""
    if not QUOTED_HEADER.match(head) or b"N" not in data:
        return data
    text = np.frombuffer(data, np.uint8)
    starts = np.flatnonzero(text[1:-1] == ord("N")) + 1
    starts = starts[(text[starts + 1] == ord("A")) & np.isin(text[starts - 1], CELL_ENDS)]
    starts = starts[np.isin(text.take(starts + 2, mode="clip"), CELL_ENDS) | (starts + 2 == len(text))]
    if not len(starts):
        return data
    starts = starts[np.searchsorted(np.flatnonzero(text == ord('"')), starts) % 2 == 0]
    return np.delete(text, np.append(starts, starts + 1)).tobytes()


def best_layout(head: str, name: str, options: ReadOptions) -> Layout:
    head = head.replace("\r", "")
    layouts, failure = [], None
    for separator in ",\t;|":
        try:
            layouts.append(layout_of(head, separator, options))
        except csv.Error as error:
            failure = error
    layout = max(layouts, key=lambda layout: layout.fit, default=None)
    if layout is None or (failure and len(layout.header) < 2):
        raise InputError(
            f"{name}: cannot read it as a table ({failure}). Look for a quote that never closes."
        )
    return layout


def parse(data: bytes, head: str, layout: Layout, name: str) -> pl.DataFrame:
    frame = None
    if f'{layout.separator} "' not in head:  # Polars would keep the quotes of such a cell
        with suppress(pl.exceptions.PolarsError):
            frame = parse_quickly(data, layout, '"')
    if layout.separator == "\t" and b'"' in data:
        # Many tab-separated files never quote, and there a stray quote must not swallow rows.
        lines = data.count(b"\n") + (not data.endswith(b"\n"))
        every_line_is_a_row = data.count(b"\t") == lines * (len(layout.header) - 1)
        if every_line_is_a_row and (frame is None or frame.height < lines - layout.header_lines):
            with suppress(pl.exceptions.PolarsError):
                frame = parse_quickly(data, layout, None)
    return parse_carefully(data, layout, name) if frame is None else frame


def parse_quickly(
    data: bytes, layout: Layout, quote: str | None, types: dict[str, Any] | None = None, skip: int = 0
) -> pl.DataFrame:
    return pl.scan_csv(
        data,
        has_header=False,
        separator=layout.separator,
        quote_char=quote,
        skip_lines=skip or layout.header_lines,
        schema={str(place): pl.String for place in range(len(layout.header))} | (types or {}),
        null_values="" if b'"' in data else None,  # a cell is as empty in quotes as without
        glob=False,
        raise_if_empty=False,
        missing_columns="insert",
    ).collect(engine="streaming")


def parse_carefully(data: bytes, layout: Layout, name: str) -> pl.DataFrame:
    """For what Polars refuses: reads stray quotes and separators, or names the row that is broken."""
    width = len(layout.header)
    text = io.StringIO(data.decode(), newline="")
    rows: list[list[str | None]] = []
    try:
        lines = islice(text, layout.header_lines, None)
        for row in csv.reader(lines, delimiter=layout.separator, skipinitialspace=True, strict=True):
            if any(map(str.strip, row[width:])):
                raise csv.Error(f"it has {len(row)} cells, and the header has {width}")
            rows.append([cell or None for cell in row[:width]] + [None] * (width - len(row)))
    except csv.Error as error:
        raise InputError(
            f"{name}, row {layout.header_row + len(rows) + 1}: {error}. "
            f"Put a cell that contains {layout.separator!r} in double quotes, and close every quote."
        ) from error
    return pl.DataFrame(rows, {str(place): pl.String for place in range(width)}, orient="row")
