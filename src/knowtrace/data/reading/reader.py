"""`read_log`: sources become tables, tables become one plain table, and that becomes a Log."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from knowtrace.data.log import Log
from knowtrace.data.reading.assembly import assemble, extra_column
from knowtrace.data.reading.bank import Bank
from knowtrace.data.reading.columns import assign_roles, named_column
from knowtrace.data.reading.options import ROLES, checked
from knowtrace.data.reading.sources import find_files, read_file, read_frame
from knowtrace.data.reading.table import ROW


def read_log(
    source: Any, *, remembered: Mapping[str, Any] | None = None, require_answers: bool = True, **options: Any
) -> Log:
    if isinstance(source, Log):
        return source
    questions = options.pop("questions", None)
    given = checked(options)
    bank = None if questions is None else Bank.of(read_file(Path(questions), given), given)
    if isinstance(source, str | os.PathLike):
        table = read_file(find_files(source)[0], given)
    else:
        table = read_frame(source)
    given = given.over({k: v for k, v in (remembered or {}).items() if k not in ROLES or table.has(v)})
    roles = assign_roles(table, given, require_answers)
    columns = {role: table.frame[name] for role, name in roles.items()}
    for option in ("before", "after"):
        columns |= {
            extra_column(n): table.frame[named_column(table, n, option)] for n in getattr(given, option)
        }
    nothing = pl.repeat(None, table.frame.height, dtype=pl.String, eager=True)
    columns = dict.fromkeys(("question", "concept", "correct"), nothing) | columns
    table.frame = pl.DataFrame({ROW: table.frame[ROW], **columns})
    log = assemble(table, given, bank)
    return replace(log, reading=table.settled | given.given(), columns=roles, notes=tuple(table.notes))
