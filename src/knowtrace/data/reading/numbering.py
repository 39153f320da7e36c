"""Ids as categories, numbered block by block while a large table is read."""

import secrets
from collections.abc import Iterable, Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from knowtrace.data.log import Ints
from knowtrace.data.reading.arrays import blocks_of
from knowtrace.data.reading.cells import fresh_categories, runs_of
from knowtrace.data.reading.columns import role_keys
from knowtrace.data.reading.options import Settings
from knowtrace.data.reading.stacking import stacked
from knowtrace.data.reading.table import key_of
from knowtrace.data.reading.text import as_text

ID_ROLES = ("learner", "question", "concept")
SLOTS = 2**22
FEW_IDS = 2**17  # two of so many share a 64-bit hash in one file of two billion


class Numbering:
    """Casts texts to the same categories. An empty cell becomes the empty text.

    Polars gives out the numbers, which takes it longer than parsing, and so would comparing the texts.
    A cache answers for texts seen before: each half of a hash picks a slot, and the whole hash confirms
    the slot's number. Among many ids, a second hash confirms it.
    """

    def __init__(self) -> None:
        self.kind = fresh_categories()
        self.kept = pl.Series(dtype=self.kind)  # Polars forgets categories that no series has
        self.seeds = [secrets.randbits(64)]  # so that nobody can choose texts that share a hash
        self.slots = np.zeros(SLOTS, np.uint32)
        self.proofs = np.zeros(1, np.int64)  # the confirming hashes, by number

    def __call__(self, cells: pl.Series) -> pl.Series:
        return self.numbers(cells).cat.to(self.kind)

    def numbers(self, cells: pl.Series) -> pl.Series:
        text = cells if cells.dtype == pl.String else as_text(cells)
        text = text.fill_null("") if text.has_nulls() else text
        if runs := runs_of(text):
            return pl.Series(cells.name, np.repeat(self.numbers(runs[0]).to_numpy(), runs[1]))
        hashes = [text.hash(seed).to_numpy().view(np.int64) for seed in self.seeds]
        picks, proofs = hashes[0], hashes[-1]
        numbers, missed = self.recall(picks, proofs)
        numbers[missed], again = self.recall(picks[missed] >> 32, proofs[missed])
        if len(missed := missed[again]):
            numbers[missed] = text.gather(missed).cast(self.kind).to_physical().to_numpy()
            self.remember(numbers[missed], picks[missed], proofs[missed])
        return pl.Series(cells.name, numbers)

    def recall(self, picks: Ints, proofs: Ints) -> tuple[NDArray[np.uint32], Ints]:
        """The numbers in these slots, and the places where they are some other text's."""
        numbers, is_missed = np.empty(len(picks), np.uint32), np.empty(len(picks), bool)
        for block in blocks_of(len(picks)):
            self.slots.take(picks[block] & (SLOTS - 1), mode="wrap", out=numbers[block])
            np.not_equal(self.proofs.take(numbers[block], mode="wrap"), proofs[block], out=is_missed[block])
        return numbers, np.flatnonzero(is_missed)

    def remember(self, numbers: NDArray[np.uint32], picks: Ints, proofs: Ints) -> None:
        if (count := int(numbers.max()) + 1) > len(self.proofs):
            self.proofs = np.pad(self.proofs, (0, count))
        self.proofs[numbers] = proofs
        self.slots[picks >> 32 & (SLOTS - 1)] = self.slots[picks & (SLOTS - 1)] = numbers
        if count > FEW_IDS and len(self.seeds) == 1:
            self.seeds.append(secrets.randbits(64))  # each earlier id misses once, and gets its new proof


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
    return role_keys(role, tiers) | set(map(key_of, given))


def id_places(headers: Sequence[str], options: Settings) -> list[int]:
    """Where the ids are in a table with a row per answer. Other layouts need their cells as text."""
    keys = list(map(key_of, headers))
    needed = keys_of("learner", options), keys_of("correct", options, 3)
    if "responses" in keys or any(names.isdisjoint(keys) for names in needed):
        return []
    wanted = set().union(*(keys_of(role, options) for role in ID_ROLES))
    return [place for place, key in enumerate(keys) if key in wanted]


def joined_blocks(blocks: Iterable[pl.DataFrame], expected: int = 0) -> pl.DataFrame:
    """A column whose type differs between blocks becomes text."""
    columns = stacked(blocks, expected).values()
    return pl.DataFrame(
        [parts[0] if len(parts) == 1 else pl.concat(map(as_text, parts)) for parts in columns]
    )
