"""Digests of what a result depends on, so that a stored one is reused only while it is still true."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterator, Mapping
from dataclasses import fields
from typing import Any

import numpy as np
import polars as pl

from knowtrace.data.log import Log

NOT_CONTENT = ("reading", "columns", "notes")


def digest(*values: Any) -> str:
    """Of arrays, series, mappings and whatever JSON holds."""
    total = hashlib.sha256()
    for value in values:
        for piece in pieces(value):
            total.update(hashlib.sha256(piece).digest())
    return total.hexdigest()


def pieces(value: Any) -> Iterator[bytes | memoryview]:
    if isinstance(value, np.ndarray):
        yield f"{value.dtype}{value.shape}".encode()
        yield np.ascontiguousarray(value).ravel().view(np.uint8).data
    elif isinstance(value, pl.Series):
        yield str(value.dtype).encode()
        yield value.to_frame("value").write_ndjson().encode()
    elif isinstance(value, Mapping):
        for name, part in value.items():
            yield digest(name, part).encode()
    else:
        yield json.dumps(value).encode()


def log_digest(log: Log) -> str:
    events = {part.name: getattr(log, part.name) for part in fields(log) if part.name not in NOT_CONTENT}
    bank = events.pop("bank")
    return digest(events) if bank is None else digest(events, bank.digest)
