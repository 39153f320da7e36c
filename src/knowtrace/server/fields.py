"""The values that requests hold. Each is read as the same value in a log would be."""

from __future__ import annotations

import math
import re
from datetime import datetime
from typing import Annotated, Any, cast
from urllib.parse import unquote_to_bytes

from pydantic import PlainValidator, WithJsonSchema

from knowtrace.data.reading.cells import as_id
from knowtrace.data.times import TIME_RANGE
from knowtrace.server.limits import ID_LENGTH

# Not only white space, or what `as_id` takes out.
VISIBLE = r"[^\s\x00\x1c-\x1f\x85\u200b\ufeff]"
ISO_DAY = re.compile(r"\d{4}-\d\d-\d\d")
LARGEST_NUMBER = 1e19  # of nanoseconds


def as_name(value: Any) -> str:
    if isinstance(value, bool) or not (
        isinstance(value, str | int) or (isinstance(value, float) and value % 1 == 0)
    ):
        raise ValueError("must be text or a whole number")
    name = as_id(value)
    if name is None:
        raise ValueError("must not be blank")
    if max(len(name), len(str(value))) > ID_LENGTH:
        raise ValueError(f"must have at most {ID_LENGTH} characters")
    return checked_text(name)


def checked_text(text: str) -> str:
    try:
        text.encode()
    except UnicodeEncodeError:
        raise ValueError("must be valid Unicode") from None
    return text


def as_path_name(value: str) -> str:
    """Routes match the path as it was sent, so that an id may hold a slash."""
    try:
        return as_name(unquote_to_bytes(value.encode("latin-1")).decode())
    except UnicodeError:
        raise ValueError("must be percent-encoded UTF-8") from None


def as_outcome(value: Any) -> bool:
    if not isinstance(value, int | float) or value not in (0, 1):
        raise ValueError("must be true, false, 1 or 0")
    return bool(value)


def as_time(value: Any) -> datetime | float:
    if isinstance(value, str) and ISO_DAY.match(value):
        try:
            return datetime.fromisoformat(value.upper())
        except ValueError:
            pass
    elif type(value) in (int, float) and TIME_RANGE[0] <= value <= LARGEST_NUMBER:
        return cast(float, value)  # a whole number stays one, since 20240301 may be a date
    raise ValueError("must be a time such as 2024-03-01T14:30:00Z, or a number of seconds since 1970")


def as_extra(value: Any) -> Any:
    if isinstance(value, str) and len(value) <= ID_LENGTH:
        return checked_text(value)
    if value is None or isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)):
        return value
    raise ValueError(f"must be a number, true, false or text of at most {ID_LENGTH} characters")


def one_of(*kinds: dict[str, Any]) -> WithJsonSchema:
    return WithJsonSchema({"anyOf": list(kinds)})


TEXT = {"type": "string", "minLength": 1, "maxLength": ID_LENGTH, "pattern": VISIBLE}

Name = Annotated[str, PlainValidator(as_name), one_of(TEXT, {"type": "integer"})]
Key = Annotated[str, PlainValidator(as_name), WithJsonSchema(TEXT)]
PathName = Annotated[str, PlainValidator(as_path_name), WithJsonSchema(TEXT)]
Outcome = Annotated[bool, PlainValidator(as_outcome), one_of({"type": "boolean"}, {"enum": [0, 1]})]
Moment = Annotated[
    datetime | float,
    PlainValidator(as_time),
    one_of(
        {"type": "string", "format": "date-time"},
        {"type": "string", "format": "date"},
        {"type": "number", "minimum": TIME_RANGE[0], "maximum": LARGEST_NUMBER},
    ),
]
ExtraValue = Annotated[
    Any,
    PlainValidator(as_extra),
    one_of(
        {"type": "string", "maxLength": ID_LENGTH}, {"type": "number"}, {"type": "boolean"}, {"type": "null"}
    ),
]
