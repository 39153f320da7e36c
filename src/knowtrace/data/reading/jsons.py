"""JSON and JSON Lines. Nested objects become columns such as `result.success`."""

import json
import re
from collections.abc import Iterator
from typing import Any

import polars as pl

from knowtrace.data.reading.columns import KNOWN_KEYS, role_keys
from knowtrace.data.reading.limits import DEPTH, Allowance
from knowtrace.data.reading.table import Table, key_of
from knowtrace.errors import InputError

JSON_START = re.compile(rb'\s*(\{\s*["}]|\[\s*[\[\]{])')
ADVICE = "Every distinct key is a column, so use ids as values and not as keys."
SPACE = re.compile(r"\s*")
WRAPPERS = ("statements", "events", "answers", "data", "rows", "results", "records", "items", "responses")
LEARNER_KEYS, ANSWER_KEYS = role_keys("learner"), role_keys("question") | role_keys("concept") | {"correct"}
Cell = str | list[str | None] | None


def read_json(text: str, allowance: Allowance) -> Table:
    name = allowance.name
    columns: dict[str, dict[int, Cell]] = {}
    count = 0
    try:
        for count, record in enumerate(records(text), 1):
            if not isinstance(record, dict):
                raise InputError(f"{name}, row {count}: each answer must be a JSON object.")
            for key, cell in flattened(record, "", 1):
                columns.setdefault(key, {})[count - 1] = cell
            if count % 1000 == 0:
                allowance.check_cells(count, len(columns), ADVICE)
        allowance.check_cells(count, len(columns), ADVICE)
        series = {str(place): column_of(cells, count) for place, cells in enumerate(columns.values())}
    except json.JSONDecodeError as error:
        raise InputError(f"{name}, line {error.lineno}: not valid JSON ({error.msg}).") from error
    except RecursionError as error:
        raise allowance.too_deep() from error
    except UnicodeError as error:
        raise InputError(f"{name}: the JSON holds an escape that is not a character.") from error
    if not series:
        raise InputError(f"{name}: the log is empty.")
    return Table.of(pl.DataFrame(series), name, list(columns))


def records(text: str) -> Iterator[Any]:
    # Numbers stay as they were written, because ids are text.
    decoder = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None)
    position = 0
    while (position := SPACE.match(text, position).end()) < len(text):  # type: ignore[union-attr]
        value, position = decoder.raw_decode(text, position)
        for record in value if isinstance(value, list) else [value]:
            yield from unwrapped(record, alone=record is value)


def unwrapped(record: Any, alone: bool) -> list[Any]:
    """The answers within a page from an API, or within one learner's record; else the record itself."""
    if not isinstance(record, dict) or not (key := next((k for k in WRAPPERS if is_rows(record.get(k))), "")):
        return [record]
    rows, outer = record[key], set(map(key_of, record))
    inner = set(map(key_of, rows[0] if rows else ()))
    # Nothing else is handed down: a page's own `success` or `timestamp` says nothing of its answers.
    learner = {name: cell for name, cell in record.items() if key_of(name) in LEARNER_KEYS}
    holds_answers = len(inner & KNOWN_KEYS) > 1 or "verb" in inner or bool(learner and not rows)
    if (holds_answers and not outer & ANSWER_KEYS) or (alone and len(record) < 3):
        return rows if inner & LEARNER_KEYS else [learner | row for row in rows]
    return [record]


def is_rows(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(row, dict) for row in value)


def flattened(value: Any, key: str, depth: int) -> Iterator[tuple[str, Cell]]:
    if not isinstance(value, dict | list):
        yield key, None if value is None else str(value)
    elif depth > DEPTH:
        raise RecursionError
    elif isinstance(value, dict):
        for inner, item in value.items():
            is_type = len(value) == 1 and inner.startswith("$")  # MongoDB's {"$oid": ...} and {"$date": ...}
            yield from flattened(item, (key if is_type else f"{key}.{inner}") if key else inner, depth + 1)
    else:
        # A list of objects becomes a list for each of their keys.
        lists: dict[str, list[str | None]] = {} if value else {key: []}
        for item in value:
            for inner, cell in flattened(item, key, depth + 1):
                lists.setdefault(inner, []).extend(cell if isinstance(cell, list) else [cell])
        yield from lists.items()


def column_of(cells: dict[int, Cell], count: int) -> pl.Series:
    values = [cells.get(row) for row in range(count)]
    if not any(isinstance(value, list) for value in cells.values()):
        return pl.Series(values, dtype=pl.String)
    return pl.Series(
        [[value] if isinstance(value, str) else value for value in values], dtype=pl.List(pl.String)
    )
