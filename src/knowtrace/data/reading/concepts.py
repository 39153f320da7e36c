"""Cells of concepts as sets, each distinct set stored once."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import polars as pl

from knowtrace.data.log import NONE, Ints, Mask, offsets_of
from knowtrace.data.reading.arrays import gathered, occurring
from knowtrace.data.reading.cells import clean_names, encode, published_names, stripped
from knowtrace.data.reading.codes import Coded
from knowtrace.data.reading.limits import CONCEPTS_PER_EVENT
from knowtrace.data.reading.options import OFF, Settings
from knowtrace.data.reading.table import Table, quoted
from knowtrace.data.writing import CONCEPT_SEPARATOR
from knowtrace.errors import InputError

LIST_MARK = "\x01"
LIST_ITEM = r"""'[^']*'|"[^"]*"|[0-9]+"""
PRINTED_LIST = rf"^\[\s*(({LIST_ITEM})[\s,]*)*\]$"  # as pandas writes a list into a CSV file
ARRAY_ITEM = r'"(?:[^"\\]|\\.)*"|[^{},"]+'
PRINTED_ARRAY = rf"^\{{(({ARRAY_ITEM}),?)*\}}$"  # as PostgreSQL writes one


@dataclass(frozen=True)
class Concepts:
    names: pl.Series
    sets: Ints  # [sets, widest], padded with NONE
    codes: Ints  # [rows], a row of sets

    @classmethod
    def of_pairs(cls, names: pl.Series, owners: Ints, members: Ints, owner_count: int) -> Concepts:
        """One row per owner, holding the concepts that it is paired with."""
        width = max(len(names), 1)
        pairs = pl.Series((owners.astype(np.int64) * width + members)[members != NONE]).unique().sort()
        owners, members = np.divmod(pairs.to_numpy(), width)
        sizes = np.bincount(owners, minlength=owner_count)
        if sizes.max(initial=0) > CONCEPTS_PER_EVENT:
            example = quoted(names[int(members[owners == sizes.argmax()][0])])
            raise InputError(
                f"An event has {sizes.max():,} concepts, {example} among them. "
                f"The limit is {CONCEPTS_PER_EVENT}."
            )
        sets = np.full((owner_count, sizes.max(initial=1)), NONE, np.int32)
        sets[owners, np.arange(len(owners)) - offsets_of(sizes)[owners]] = members
        return cls(names, sets, np.arange(owner_count, dtype=np.int32))

    def take(self, rows: Ints) -> Concepts:
        return Concepts(self.names, self.sets, gathered(rows, self.codes))

    def pairs(self) -> tuple[Ints, Ints]:
        """Every (row, concept)."""
        members = self.sets[self.codes]
        return np.nonzero(members != NONE)[0], members[members != NONE]

    def united(self, groups: Ints, group_count: int) -> Concepts:
        """One row per group, with the concepts of all its rows."""
        rows, members = self.pairs()
        return Concepts.of_pairs(self.names, groups[rows], members, group_count)

    def replaced(self, rows: Mask | Ints, others: Concepts) -> Concepts:
        """With these rows taken from `others`, which has one row for each of them."""
        both = pl.concat([self.names, others.names])
        coded = Coded(np.arange(len(both)), both).renamed(both)
        owners, members = [], []
        for part, first_set, first_name in ((self, 0, 0), (others, len(self.sets), len(self.names))):
            owners.append(np.nonzero(part.sets != NONE)[0] + first_set)
            members.append(coded.codes[part.sets[part.sets != NONE] + first_name])
        count = len(self.sets) + len(others.sets)
        sets = Concepts.of_pairs(coded.values, np.concatenate(owners), np.concatenate(members), count).sets
        codes = self.codes.copy()
        codes[rows] = others.codes + len(self.sets)
        return Concepts(coded.values, sets, codes)

    def canonical(self) -> Concepts:
        """Without unused or repeated sets and names, in an order that the rows' order does not affect."""
        return self.canonical_sets().take(self.codes)

    def canonical_sets(self) -> Concepts:
        """As `canonical`, with a row for each of the present sets."""
        # The last set is mostly the empty one, which is seldom used and would keep the search going.
        used = np.append(occurring(self.codes, len(self.sets) - 1), (self.codes == len(self.sets) - 1).any())
        sets = self.sets[used]
        ranks = pl.DataFrame(sets, orient="row").select(pl.struct(pl.all()).rank("dense")).to_series()
        places = np.zeros(len(self.sets), np.int32)
        places[used] = ranks.to_numpy() - 1
        distinct = np.empty((places.max() + 1, (sets != NONE).sum(1).max(initial=1)), np.int32)
        distinct[places[used]] = sets[:, : distinct.shape[1]]
        present = np.unique(distinct[distinct != NONE])
        renumbered = np.where(distinct == NONE, NONE, np.searchsorted(present, distinct)).astype(np.int32)
        return Concepts(self.names.gather(present), renumbered, places)


def concepts_of(table: Table, column: str, options: Settings) -> Concepts:
    cells = encode(unlisted(table[column]))
    text = clean_names(table, cells, "concept")
    from_lists = text.str.starts_with(LIST_MARK).fill_null(False)
    lists = text.str.split(LIST_MARK).zip_with(
        from_lists, split(table, cells, text.set(from_lists, None), options)
    )
    members = pl.DataFrame({"name": lists}).with_row_index("cell").explode("name")
    names = published_names(table, column, stripped(members["name"]))
    coded = Coded(np.arange(len(names)), names).renamed(names)
    # One more set than there are distinct cells: the empty one, for empty cells.
    sets = Concepts.of_pairs(coded.values, members["cell"].to_numpy(), coded.codes, len(text) + 1)
    return Concepts(sets.names, sets.sets, cells.spread(sets.codes[:-1], len(text)))


def split(table: Table, cells: Coded, text: pl.Series, options: Settings) -> pl.Series:
    separator = options.concept_separator
    if separator is None and text.str.contains(PRINTED_LIST).all():
        return text.str.extract_all(LIST_ITEM).list.eval(pl.element().str.strip_chars("'\""))
    if separator is None and text.str.contains(PRINTED_ARRAY).all():
        item = pl.element().filter(pl.element() != "NULL").str.replace(r'(?s)^"(.*)"$', "${1}")
        return text.str.extract_all(ARRAY_ITEM).list.eval(item.str.replace_all(r"\\(.)", "${1}"))
    separator = separator or separator_of(table, cells, text, options.remembered.concept_separator)
    return text.str.split(LIST_MARK if separator.lower() == OFF else separator)


def unlisted(values: pl.Series) -> pl.Series:
    """A column of lists as text, with a mark before every item."""
    if isinstance(values.dtype, pl.Array):
        values = values.arr.to_list()
    if not isinstance(values.dtype, pl.List) or values.dtype.inner.is_nested():
        return values
    text = values.cast(pl.List(pl.String)).list.join(LIST_MARK)
    if values.dtype.inner.is_float():
        text = text.str.replace_all(rf"\.0({LIST_MARK}|$)", "${1}")
    return (LIST_MARK + text).alias(values.name)


def separator_of(table: Table, cells: Coded, text: pl.Series, remembered: str | None) -> str:
    """A mark separates concepts only if the pieces between marks also occur in other cells."""
    if text.str.contains(CONCEPT_SEPARATOR, literal=True).any():
        return CONCEPT_SEPARATOR
    if remembered:
        table.settled["concept_separator"] = remembered
        return remembered
    distinct = text.drop_nulls().unique()
    for mark in (";", "|", ","):
        marked = text.str.contains(mark, literal=True)
        if not marked.any():
            continue
        pieces = distinct.str.split(mark).list.eval(pl.element().str.strip_chars()).list.unique()
        everywhere = pieces.explode()
        in_lists = pieces.filter(distinct.str.contains(mark, literal=True)).explode()
        recurring = in_lists.is_in(everywhere.filter(everywhere.is_duplicated()).implode())
        row = cells.first_row(marked)
        example = quoted(text[int(cells.codes[row])])
        if not recurring.any():
            table.notes.append(
                f"Read {example} as one concept. To split it, give --concept-separator '{mark}'."
            )
        elif mark != "," and recurring.sum() >= len(recurring) / 2:
            table.notes.append(
                f"Split cells such as {example} into concepts at '{mark}' (--concept-separator)."
            )
            table.settled["concept_separator"] = mark
            return mark
        else:
            raise table.error(
                f"{example} could be one concept or several. "
                f"Give --concept-separator '{mark}' to split it, "
                "or --concept-separator none to keep it whole.",
                row,
            )
    return CONCEPT_SEPARATOR
