"""Several files as one table."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import polars as pl

from knowtrace.data.reading.arrays import MANY_ROWS
from knowtrace.data.reading.numbering import ID_ROLES, Numbering, joined_blocks, narrow
from knowtrace.data.reading.options import ROLES, Settings, flag
from knowtrace.data.reading.places import Places
from knowtrace.data.reading.table import ROW, Table
from knowtrace.data.times import as_iso_times


@dataclass(frozen=True)
class Plain:
    """A table whose columns are named after their roles."""

    table: Table
    roles: dict[str, str]
    options: Settings  # with an export's defaults


def joined(parts: Iterator[Plain], name: str) -> Plain:
    """Each file is made compact before the next is read."""
    first = next(parts)
    if first.table.files == 1:
        return first
    table = Table(
        pl.DataFrame(), name, guarded=first.table.guarded, notes=[f"Read {first.table.files:,} files."]
    )
    numberings = {role: Numbering() for role in ID_ROLES}
    places = []

    def blocks() -> Iterator[pl.DataFrame]:
        count = 0
        for part in chain([first], parts):
            check_alike(part, first)
            table.absorb(part.table)
            frame, part.table.frame = part.table.frame, pl.DataFrame()
            for start in range(0, len(frame) or 1, MANY_ROWS // 4):
                block = frame.slice(start, MANY_ROWS // 4)
                places.append(Places.of(block[ROW], Path(part.table.name).name, count))
                count += len(block)
                columns = [number(block[role]) for role, number in numberings.items()]
                columns.append(narrow(block["correct"], pl.Int8))
                if "time" in block:
                    columns.append(compact_times(block["time"]))
                yield block.drop(ROW).with_columns(columns)
            del frame, block

    table.frame = joined_blocks(blocks())
    table.places = Places.joined(places)
    return Plain(table, first.roles, first.options)


def compact_times(cells: pl.Series) -> pl.Series:
    """Whole numbers or times in UTC where possible, so that small and large files give the same type."""
    cells = narrow(cells, pl.Int64)
    if cells.dtype == pl.String and cells.count():
        with suppress(ValueError):
            cells = as_iso_times(cells).alias(cells.name)
    return cells.dt.convert_time_zone("UTC").dt.cast_time_unit("us") if cells.dtype == pl.Datetime else cells


def check_alike(part: Plain, first: Plain) -> None:
    for role in part.roles.keys() ^ first.roles.keys():
        has, lacks = (part, first) if role in part.roles else (first, part)
        raise lacks.table.error(
            f"it has no {role} column, but {has.table.name} has. Add one, or give {flag(role)} none."
        )
    if part.options.model_dump(exclude=set(ROLES)) != first.options.model_dump(exclude=set(ROLES)):
        raise part.table.error(f"it is not laid out like {first.table.name}. Read the two apart.")
