"""pyKT's layout, and others in which a row holds a learner's whole sequence, or a chunk of it."""

from functools import partial

import numpy as np
import polars as pl

from knowtrace.data.reading.cells import categorical, whole_numbers
from knowtrace.data.reading.options import Defaults, Settings
from knowtrace.data.reading.table import Table, key_of, quoted
from knowtrace.data.times import REAL_DATES

PADDING = -1
IDS, NUMBERS = ("questions", "concepts"), ("responses", "timestamps", "is_repeat")
UNUSED = ("selectmasks", "cidxs", "usetimes")


def recognise(table: Table, options: Settings) -> Defaults | None:
    if not table.has("uid", "responses") or not holds_lists(table["responses"]):
        return None
    if table.has("qidxs") or (table.has("selectmasks") and starts_masked(table["selectmasks"])):
        raise table.error("it holds overlapping windows, which repeat answers. Read test.csv or its folder.")
    if table.has("is_repeat") and table["is_repeat"].has_nulls():  # one of several files lacks it
        zeros = table["responses"].str.replace_all("[^,]+", "0")
        table.add(table["is_repeat"].name, table["is_repeat"].fill_null(zeros))
    extras = [name for name in map(table.find, [*options.before, *options.after]) if name]
    lists = [
        *filter(None, map(table.find, NUMBERS + IDS)),
        *(name for name in extras if holds_lists(table[name])),
    ]
    table.frame = table.frame.drop({name for name in map(table.find, UNUSED) if name} - set(lists))
    if table.has("fold") and not (folds := whole_numbers(table["fold"])).has_nulls():
        table.add(folds.name, folds)
    unfold(table, list(dict.fromkeys(lists)))
    for name in filter(None, map(table.find, IDS)):
        table.names.setdefault(name, {}).setdefault(str(PADDING), "")
    defaults: Defaults = {"learner": "uid", "question": table.find("questions"), "correct": "responses"}
    if table.has("concepts") and are_numbers(table["concepts"]):
        defaults["concept_separator"] = "_"
    if table.has("timestamps"):
        times = table["timestamps"]
        relative = times.dtype.is_integer() and (times < REAL_DATES).any()  # size cannot tell their unit
        relative = relative or bool(options.was_relative and options.remembered.time_unit)
        defaults |= {"time": "timestamps", "time_unit": "ms" if relative else None}
    if table.has("is_repeat"):
        repeats = whole_numbers(table["is_repeat"])
        defaults["event_id"] = table.add(repeats.name, repeats.ne_missing(1).cum_sum())
    return defaults


def holds_lists(cells: pl.Series) -> bool:
    """It takes two commas to tell a list from a decimal comma."""
    return cells.dtype == pl.List or (cells.dtype == pl.String and bool(cells.str.contains(",[^,]*,").any()))


def starts_masked(masks: pl.Series) -> bool:
    firsts = masks.list.first() if masks.dtype == pl.List else masks
    return bool(firsts.cast(pl.String).str.starts_with(str(PADDING)).any())


def are_numbers(cells: pl.Series) -> bool:
    """Whether an underscore can only be joining numbers, and is no part of a name."""
    assert isinstance(cells.dtype, pl.Categorical)
    return bool(cells.dtype.categories.to_series().str.contains(r"^[-0-9_]*$").all())


def items_of(name: str, table: Table) -> tuple[pl.Series, pl.Series]:
    """The length of each list in a column, and all their items."""
    cells = table[name]
    lists = cells.cast(pl.List(pl.String)) if cells.dtype == pl.List else cells.cast(pl.String).str.split(",")
    items = lists.explode(empty_as_null=False, keep_nulls=False)
    if key_of(name) in IDS:
        items = categorical(items)
    elif not (numbers := whole_numbers(items)).has_nulls():
        items = numbers
    return lists.list.len().fill_null(0), items


def unfold(table: Table, lists: list[str]) -> None:
    """One row per item of the lists, of which the first holds the answers. Padding is no row."""
    unfolded = table.in_parallel(*(partial(items_of, name) for name in lists))
    lengths, answers = unfolded[0]
    for name, (found, _) in zip(lists, unfolded, strict=True):
        if (found != lengths).any():
            row = (found != lengths).arg_true()[0]
            raise table.error(f"it has {lengths[row]:,} answers, but {found[row]:,} of {quoted(name)}.", row)
    real = answers.cast(pl.Float64, strict=False).ne_missing(PADDING)
    rows = pl.Series(np.repeat(np.arange(len(lengths), dtype=np.uint32), lengths)).filter(real)
    single = [categorical(cells) if cells.dtype == pl.String else cells for cells in table.frame.drop(lists)]
    table.frame = pl.DataFrame(single)[rows].hstack(
        pl.DataFrame([items for _, items in unfolded]).filter(real)
    )
