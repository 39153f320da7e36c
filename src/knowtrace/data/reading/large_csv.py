"""The fast path for a large, plain CSV file: blocks of lines are parsed and made compact one by one."""

import codecs
import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from knowtrace.data.reading.arrays import streamed
from knowtrace.data.reading.delimited import (
    ADVICE,
    HEAD_BYTES,
    Layout,
    best_layout,
    parse_quickly,
    without_bare_na,
)
from knowtrace.data.reading.limits import CELL_BYTES, UNPACKED_RATIO, Allowance
from knowtrace.data.reading.numbering import Numbering, id_places, joined_blocks, keys_of
from knowtrace.data.reading.options import ROLES, Settings
from knowtrace.data.reading.table import Table, key_of
from knowtrace.data.times import as_iso_times, is_zoned

BLOCK_BYTES = 8 * 2**20
HEADER_START = re.compile(r'[,;\t"]*[^\W\d_]')  # a name, which may be quoted or follow a nameless index
WHOLE, DECIMAL, ISO = r"^[0-9]+$", r"^[0-9]+(\.[0-9]+)?$", r"^[12][09][0-9]{2}-[0-9]{2}-[0-9]{2}"
TIME_TYPES = ((DECIMAL, pl.Float64), (WHOLE, pl.Int64), (ISO, pl.Datetime))  # the last that fits is taken

Types = dict[str, Any]  # by column; those left out are text
Block = tuple[bytes, int]  # whole rows, and the number of lines to skip
Parser = Callable[[bytes, Types, int], pl.DataFrame]


def read_large_csv(path: Path, options: Settings) -> Table | None:
    """None if the file needs more care."""
    size = path.stat().st_size
    if path.suffix.lower() not in (".csv", ".tsv", ".txt") or options.encoding or size <= HEAD_BYTES:
        return None
    with path.open("rb") as file:
        start = file.read(HEAD_BYTES).removeprefix(codecs.BOM_UTF8)
    head = start[: start.rfind(b"\n") + 1].decode(errors="replace")
    if not HEADER_START.match(head) or any(mark in head for mark in ("\ufffd", "\0", ' "')):
        return None
    if b"\r" in start and b"\r\n" not in start:  # rows may end in a carriage return alone
        return None
    layout = best_layout(head, str(path), options)
    if len(layout.header) * CELL_BYTES > UNPACKED_RATIO:  # a narrower file cannot pass the limit
        with path.open("rb") as file:
            lines = sum(block.count(b"\n") for block in iter(lambda: file.read(HEAD_BYTES), b""))
        Allowance(str(path), size).check_cells(lines, len(layout.header), ADVICE)

    def parse(data: bytes, types: Types, skip: int) -> pl.DataFrame:
        if layout.separator == "\t" and b'"' in data:
            raise ValueError("only the whole file shows whether its quotes are text")
        return parse_quickly(without_bare_na(data, head), layout, '"', types, skip)

    try:
        sample = parse(head.encode(), {}, layout.header_lines)
    except (pl.exceptions.PolarsError, ValueError):
        return None
    expected = int(1.1 * size / len(head) * len(sample))
    for types in guesses(sample, layout, options):
        with suppress(pl.exceptions.PolarsError, ValueError):
            blocks = line_blocks(path, layout.header_lines)
            return layout.table(parse_blocks(blocks, parse, sample, types, expected), str(path))
    return None


def guesses(sample: pl.DataFrame, layout: Layout, options: Settings) -> list[Types]:
    """The types that the first rows suggest, and then wider ones in case a later row does not fit."""
    keys = dict(zip(sample.columns, map(key_of, layout.header), strict=True))
    ids = {str(place): pl.Categorical for place in id_places(layout.header, options)}
    answers = [column for column, key in keys.items() if ids and key in keys_of("correct", options, 3)]
    as_text: Types = ids | dict.fromkeys(answers, pl.Categorical)
    if any(map(str.isdigit, "".join(options.missing or options.remembered.missing))):
        return [as_text]  # --missing must see the numbers as they are written
    time_keys = keys_of("time", options, 2) - {"date", "day"}  # a day may yet be joined to a time of day
    times = {
        column: kind
        for column, key in keys.items()
        if key in time_keys and column not in as_text and not has_other_use(key, "time", options)
        for pattern, kind in TIME_TYPES
        if all_fit(sample[column], pattern)
    }
    marks = {
        column: pl.Int8
        for column, key in keys.items()
        if key in ("correct", "iscorrect") and not has_other_use(key, "correct", options)
        if all_fit(sample[column], WHOLE)
    }
    every = [as_text | times | marks, as_text | times, as_text]
    return [types for place, types in enumerate(every) if types not in every[:place]]


def has_other_use(key: str, role: str, options: Settings) -> bool:
    """Whether an option takes the column for something else, which needs its cells as they are written."""
    return any(
        name and key_of(name) == key
        for each in (options, options.remembered)
        for name in (*each.before, *each.after, *(getattr(each, other) for other in ROLES if other != role))
    )


def all_fit(cells: pl.Series, pattern: str) -> bool:
    """An empty first cell may be in a row of units, which is only recognised as text."""
    return cells.head(1).count() == 1 and cells.str.contains(pattern).all()


def parse_blocks(
    blocks: Iterator[Block], parse: Parser, sample: pl.DataFrame, types: Types, expected: int
) -> pl.DataFrame:
    numbers = {column: kind for column, kind in types.items() if kind not in (pl.Categorical, pl.Datetime)}
    numberings = {column: Numbering() for column, kind in types.items() if kind == pl.Categorical}
    zoned = {column: is_zoned(sample[column]) for column, kind in types.items() if kind == pl.Datetime}

    def typed(block: Block) -> pl.DataFrame:
        columns = parse(block[0], numbers, block[1]).to_dict()
        columns |= {column: as_iso_times(columns[column], offset) for column, offset in zoned.items()}
        return pl.DataFrame(columns)

    def numbered(block: pl.DataFrame) -> pl.DataFrame:
        ids = {column: number.numbers(block[column]) for column, number in numberings.items()}
        return pl.DataFrame(block.to_dict() | ids)

    frame = joined_blocks(map(numbered, streamed(typed, blocks)), expected)
    return frame.with_columns(pl.col(column).cat.to(number.kind) for column, number in numberings.items())


def line_blocks(path: Path, header_lines: int) -> Iterator[Block]:
    """Polars can cut a file into batches too, but holds about 100 MB a core to do so."""
    with path.open("rb") as file:
        start, skipped, size = 0, header_lines, os.fstat(file.fileno()).st_size
        while start + 1 < size:
            # Small blocks come first, since an id is slow to number until a block with it has been finished.
            file.seek(start + min(BLOCK_BYTES, HEAD_BYTES + start))
            file.readline()
            end = file.tell()
            file.seek(start)
            lines = [file.read(end - start)]
            is_open = b'"' in lines[0] and np.count_nonzero(np.frombuffer(lines[0], np.uint8) == ord('"')) % 2
            while is_open:  # the line ended within a quoted cell
                lines.append(file.readline())
                if not lines[-1] or file.tell() > end + HEAD_BYTES:
                    raise ValueError("a quote never closes")
                is_open ^= lines[-1].count(b'"') % 2
            yield b"".join(lines), skipped
            # A block starts with the line feed before it, or Polars might take its first bytes for a codec's.
            start, skipped = file.tell() - 1, 1
