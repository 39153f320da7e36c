"""A table of windows as a model holds and saves it: about 15 bytes a window, or 11 without times."""

from __future__ import annotations

from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

Packed = dict[str, NDArray[Any]]

IMPROBABLE, OWN_SECOND = 128, 64  # share a byte with the width


def pack(table: pl.DataFrame) -> Packed:
    """Of a table in which each owner's windows are adjacent."""
    owner, seen, left, moment = (table[name].to_numpy() for name in ("owner", "seen", "left", "moment"))
    firsts = np.flatnonzero(np.concatenate([[True], owner[1:] != owner[:-1]]))
    kind = table["width"].to_numpy(writable=True)
    kind[table["improbable"].to_numpy()] |= IMPROBABLE
    kind[table["own_second"].to_numpy()] |= OWN_SECOND
    return {
        "owner_windows": _narrowed(np.diff(firsts, append=len(owner))),
        "owner_length": _narrowed(seen[firsts] + left[firsts]),
        "digest": table["digest"].to_numpy(writable=True),
        "kind": kind,
        "seen": _narrowed(seen),
        **({"moment": moment.copy()} if moment.any() else {}),
    }


def unpack(packed: Packed) -> pl.DataFrame:
    windows, kind, seen = packed["owner_windows"], packed["kind"], packed["seen"].astype(np.int32)
    return pl.DataFrame(
        {
            "owner": np.repeat(np.arange(len(windows), dtype=np.int32), windows),
            "seen": seen,
            "left": np.repeat(packed["owner_length"].astype(np.int32), windows) - seen,
            "width": kind % OWN_SECOND,
            "digest": packed["digest"],
            "moment": packed["moment"] if "moment" in packed else np.zeros(len(seen), np.uint32),
            "improbable": kind & IMPROBABLE > 0,
            "own_second": kind & OWN_SECOND > 0,
        }
    )


def upgraded(arrays: Packed) -> Packed:
    """Older models hold a table's columns as they are."""
    return pack(pl.DataFrame(arrays).sort("owner", maintain_order=True)) if "owner" in arrays else arrays


def same(a: Packed, b: Packed) -> bool:
    return a.keys() == b.keys() and all(np.array_equal(a[name], b[name]) for name in a)


def _narrowed(values: NDArray[Any]) -> NDArray[Any]:
    return values.astype(np.min_scalar_type(values.max()))
