"""Parquet and Arrow files. Their size is checked before they are unpacked."""

import io
from typing import Any

import numpy as np
import polars as pl
import polars.selectors as cs

from knowtrace.data.reading.arrays import MANY_ROWS
from knowtrace.data.reading.columns import known_keys
from knowtrace.data.reading.limits import CELL_BYTES, DEPTH, FIELD_LENGTH, Allowance
from knowtrace.data.reading.numbering import Numbering, id_places, joined_blocks, keys_of, narrow
from knowtrace.data.reading.options import Settings
from knowtrace.data.reading.table import Table, key_of, quoted

ADVICE = "If you trust it, save it as CSV, or load it yourself and pass the table to read_log."
LONG_CELLS = f"cells longer than the limit of {FIELD_LENGTH:,} characters"
TEXT = cs.string() | cs.categorical() | cs.enum()
CODEC_MARKS = (0xFD2FB528, 0x184D2204)  # zstd and LZ4


def read_parquet(data: bytes, allowance: Allowance, options: Settings) -> Table:
    import pyarrow.parquet as pq

    metadata = pq.read_metadata(io.BytesIO(data))
    allowance.check_cells(metadata.num_rows, metadata.num_columns, ADVICE)
    check_depth(list(metadata.schema.to_arrow_schema()), allowance)
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    chunks = (group.column(place) for group in groups for place in range(group.num_columns))
    sizes = (max(chunk.total_uncompressed_size, chunk.num_values * CELL_BYTES) for chunk in chunks)
    allowance.check(sum(sizes), ADVICE)
    frame = (
        pl.read_parquet(data) if metadata.num_rows < MANY_ROWS else compact(data, metadata.num_rows, options)
    )
    return table_of(frame, allowance, options)


def compact(data: bytes, rows: int, options: Settings) -> pl.DataFrame:
    """A large file, block by block, with its ids numbered."""
    scan = pl.scan_parquet(data)
    names = scan.collect_schema().names()
    numberings = {names[place]: Numbering() for place in id_places(names, options)}
    answers = [name for name in names if key_of(name) in keys_of("correct", options, 3)]

    def numbered(block: pl.DataFrame) -> pl.DataFrame:
        short = (cells for cells in block.select(list(numberings)) if holds_short_ids(cells))
        marks = (narrow(block[name], pl.Int8) for name in answers if block[name].dtype.is_integer())
        return block.with_columns(marks).with_columns(numberings[cells.name](cells) for cells in short)

    return joined_blocks(map(numbered, scan.collect_batches(chunk_size=MANY_ROWS // 4)), rows)


def holds_short_ids(cells: pl.Series) -> bool:
    """Long texts must wait until their size has been checked."""
    return cells.dtype.is_integer() or (cells.dtype == pl.String and not (cells.str.len_bytes() > 200).any())


def read_arrow(data: bytes, allowance: Allowance, options: Settings) -> Table:
    import pyarrow as pa

    # A compressed buffer is its unpacked size and then the codec's mark, which no library shows beforehand.
    words = np.frombuffer(data, "<u8", len(data) // 8)
    marks = words.view("<u4")[2::2]
    sizes = words[:-1][(marks == CODEC_MARKS[0]) | (marks == CODEC_MARKS[1])]
    allowance.check(int(sizes[sizes < 2**44].sum()), ADVICE)
    schema = pa.ipc.open_file(data).schema
    check_depth(list(schema), allowance)
    allowance.check_cells(pl.scan_ipc(data).select(pl.len()).collect().item(), len(schema), ADVICE)
    return table_of(pl.read_ipc(data), allowance, options)


def check_depth(fields: list[Any], allowance: Allowance) -> None:
    for _ in range(DEPTH):
        fields = [field.type.field(place) for field in fields for place in range(field.type.num_fields)]
    if fields:
        raise allowance.too_deep()


def table_of(frame: pl.DataFrame, allowance: Allowance, options: Settings) -> Table:
    """A text that many rows repeat is stored once, and grows only when it is used."""
    notes, usable = [], known_keys(options) | known_keys(options.remembered)
    for cells in frame.select(TEXT | cs.list(TEXT)):
        size, longest = 0, 0
        for block in cells.to_frame().iter_slices(MANY_ROWS):
            items = block.to_series().explode() if cells.dtype == pl.List else block.to_series()
            lengths = items.str.len_bytes() if items.dtype == pl.String else items.cat.len_bytes()
            known = lengths.drop_nulls().to_numpy()
            size, longest = size + int(known.sum(dtype=np.int64)), known.max(initial=longest)
        if key_of(cells.name) in usable:
            problem = LONG_CELLS if longest > FIELD_LENGTH else "too much text"
            allowance.check(size, f"The column {quoted(cells.name)} holds {problem}. {ADVICE}")
        elif not allowance.allows(size):
            frame = frame.drop(cells.name)
            notes.append(f"The column {quoted(cells.name)} holds too much text to unpack, and is not used.")
    table = Table.of(frame, allowance.name)
    table.notes += notes
    return table
