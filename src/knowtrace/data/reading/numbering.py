"""Ids as categories, numbered block by block while a large table is read."""

from collections.abc import Iterable, Iterator, Sequence
from threading import Lock

import numpy as np
import polars as pl
from numpy.typing import NDArray

from knowtrace.data.reading.arrays import BLOCK, MANY_ROWS
from knowtrace.data.reading.cells import as_text, fresh_categories, runs_of
from knowtrace.data.reading.columns import USUAL_NAMES
from knowtrace.data.reading.options import Settings
from knowtrace.data.reading.stacking import stacked
from knowtrace.data.reading.table import key_of

ID_ROLES = ("learner", "question", "concept")
SLOT_BITS = 22
INLINE = 12  # Arrow keeps a text of up to this many bytes, after its length, within its 16-byte view
NO_VIEW = 2**64 - 1
MIXERS = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)

Words = NDArray[np.uint64]


class Numbering:
    """Casts texts to the same categories, from any thread. An empty cell becomes the empty text.

    Polars gives out the numbers, which takes it longer than parsing. A cache in front of it answers for short
    texts seen before: a hash picks a slot, and the slot's number counts only if the whole view matches.
    """

    def __init__(self, expected: int = 0) -> None:
        self.kind = fresh_categories()
        self.kept = pl.Series(dtype=self.kind)  # Polars forgets categories that no series has
        self.count = expected  # of cells; for few, the cache does not repay importing Arrow
        self.slots = np.zeros(2**SLOT_BITS, np.uint32)
        self.views = np.full((1, 2), NO_VIEW, np.uint64)  # by number
        self.lock = Lock()

    def __call__(self, cells: pl.Series) -> pl.Series:
        return self.numbers(cells).cat.to(self.kind)

    def numbers(self, cells: pl.Series) -> pl.Series:
        text = cells if cells.dtype == pl.String else as_text(cells)
        text = text.fill_null("") if text.has_nulls() else text
        if runs := runs_of(text):
            return pl.Series(cells.name, np.repeat(self.numbers(runs[0]).to_numpy(), runs[1]))
        self.count += len(text)
        if self.count < MANY_ROWS or len(text) < MANY_ROWS / 1000 or len(text[0].encode()) > INLINE:
            return text.cast(self.kind).to_physical()
        numbers, start, misses = np.empty(len(text), np.uint32), 0, []
        for views in views_of(text):
            found = self.slots.take(slots_of(views), mode="wrap", out=numbers[start : start + len(views)])
            differs = self.views.take(found, axis=0, mode="wrap") != views
            missed = np.flatnonzero(differs.view(np.uint16) != 0)
            misses.append((missed + start, views.take(missed, axis=0)))
            start += len(views)
        missed, views = map(np.concatenate, zip(*misses, strict=True))
        if len(missed):
            numbers[missed] = new = text.gather(missed).cast(self.kind).to_physical().to_numpy()
            short = views[:, 0].astype(np.uint32) <= INLINE
            self.remember(new[short], views.compress(short, axis=0))
        return pl.Series(cells.name, numbers)

    def remember(self, numbers: NDArray[np.uint32], views: Words) -> None:
        with self.lock:
            if (count := int(numbers.max(initial=0)) + 1) > len(self.views):
                self.views = np.pad(self.views, ((0, count), (0, 0)), constant_values=NO_VIEW)
            self.views.view("V16").put(numbers, views.view("V16"))  # much faster than setting rows
            self.slots[slots_of(views)] = numbers  # last, since other threads read without the lock


def views_of(text: pl.Series) -> Iterator[Words]:
    """The texts' views as pairs of words, block by block."""
    import pyarrow as pa

    for chunk in pa.chunked_array(text).cast(pa.string_view()).chunks:
        if len(chunk):
            views = np.frombuffer(chunk.buffers()[1], np.uint64, 2 * len(chunk), 16 * chunk.offset)
            yield from np.array_split(views.reshape(-1, 2), -(-len(chunk) // BLOCK))


def slots_of(views: Words) -> NDArray[np.int64]:
    mixed = views[:, 0] * MIXERS[0]
    mixed ^= views[:, 1]
    mixed *= MIXERS[1]
    mixed >>= np.uint64(64 - SLOT_BITS)
    return mixed.view(np.int64)


def narrow(cells: pl.Series, kind: type[pl.DataType]) -> pl.Series:
    """Whole numbers as `kind`, if that loses nothing."""
    if cells.dtype == pl.String or cells.dtype.is_integer():
        numbers = cells.cast(kind, strict=False)
        if cells.dtype == kind or numbers.cast(cells.dtype).equals(cells):
            return numbers
    return cells


def keys_of(role: str, options: Settings, tiers: int | None = None) -> set[str]:
    """The keys of the columns that may fill a role."""
    given = filter(None, (getattr(options, role), getattr(options.remembered, role)))
    return set(map(key_of, (*" ".join(USUAL_NAMES[role][:tiers]).split(), *given)))


def id_places(headers: Sequence[str], options: Settings) -> list[int]:
    """Where the ids are in a table with a row per answer. Other layouts need their cells as text."""
    keys = list(map(key_of, headers))
    if "responses" in keys or keys_of("correct", options, 3).isdisjoint(keys):
        return []
    wanted = set().union(*(keys_of(role, options) for role in ID_ROLES))
    return [place for place, key in enumerate(keys) if key in wanted]


def joined_blocks(blocks: Iterable[pl.DataFrame], expected: int = 0) -> pl.DataFrame:
    """A column whose type differs between blocks becomes text."""
    columns = stacked(blocks, expected).values()
    return pl.DataFrame(
        [parts[0] if len(parts) == 1 else pl.concat(map(as_text, parts)) for parts in columns]
    )
