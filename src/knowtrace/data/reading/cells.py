"""Cells as ids, numbers and answers. Each distinct value is cleaned once, however many rows hold it."""

from __future__ import annotations

import shlex
import unicodedata
from datetime import datetime, timedelta
from itertools import groupby

import numpy as np
import polars as pl

from knowtrace.data.log import NONE, Ints
from knowtrace.data.reading.arrays import occurring
from knowtrace.data.reading.codes import Coded, Named
from knowtrace.data.reading.limits import FIELD_LENGTH
from knowtrace.data.reading.options import Settings
from knowtrace.data.reading.table import Table, counted, quoted
from knowtrace.data.reading.text import as_text
from knowtrace.data.writing import unguard_formulas

NO_VALUE = ["", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none", "-", ".", "\\n"]  # not for ids
NO_NAME = ["NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "None", "\\N"]  # kept, and noted
ROUNDED_ID = r"^[1-9]([.,][0-9]{1,5})?E\+[1-9][0-9]$"  # as Excel saves a number of twelve digits or more
FLOAT_ID = r"^[0-9]+\.0$"
RIGHT = ["true", "t", "correct", "right", "yes", "y", "pass", "passed", "wahr", "vrai", "verdadero", "✓", "✔"]
WRONG = ["false", "f", "incorrect", "wrong", "no", "n", "fail", "failed", "falsch", "faux", "falso", "✗", "✘"]
INVISIBLE = {"\N{NO-BREAK SPACE}": " ", "\N{ZERO WIDTH SPACE}": "", "\ufeff": "", "\0": ""}
SPACES = "".join(filter(str.isspace, map(chr, range(0x3001))))  # Python's; Polars lacks \x1c to \x1f
NOT_PLAIN = r"[^!-&(-~]"  # a space, an apostrophe, or anything but printable ASCII
FAILED_SUM = r"(?i)^\s*(#[A-Z/0]+[!?]|[+-]?inf(inity)?)\s*$"  # such as #DIV/0!
GROUPED = r"^[+-]?[1-9][0-9]{0,2}(,[0-9]{3})+(\.[0-9]*)?$"
DECIMAL_COMMA = r"^[+-]?([0-9]+(\.[0-9]{3})*,|[1-9][0-9]{0,2}(\.[0-9]{3})+$)"  # 1,5 and 1.234,5 and 1.234
TRUTHS = {"true": 1.0, "false": 0.0}
SCORES = dict.fromkeys(RIGHT, 1.0) | dict.fromkeys(WRONG, 0.0)


def stripped(values: pl.Series) -> pl.Series:
    return as_text(values).str.strip_chars().replace("", None)


def encode(values: pl.Series) -> Coded:
    """Distinct values as text, in no particular order."""
    # Most answer columns hold only 0 and 1, which need no hashing.
    is_whole = values.dtype.is_integer() or values.dtype == pl.Boolean
    if is_whole and values.min() in (0, 1) and values.max() in (0, 1):
        codes = values.cast(pl.Int8).fill_null(NONE).to_numpy()
        both = as_text(pl.Series([0, 1]).cast(values.dtype))
        return Coded(codes, both.set(pl.Series(~occurring(codes, 2)), None))
    if values.dtype == pl.String and set(values.head(100)) == {"0", "1"}:
        ones = values == "1"
        if (ones | (values == "0")).sum() == len(values):
            return Coded(ones.cast(pl.Int8).to_numpy(), pl.Series(["0", "1"]))
    if values.dtype == pl.String and (runs := runs_of(values)):
        firsts = hashed(runs[0])
        return Coded(np.repeat(firsts.codes, runs[1]), firsts.values)
    return hashed(values)


def runs_of(values: pl.Series) -> tuple[pl.Series, Ints] | None:
    """Each run's value and length, where runs are long: learners in a sorted file are then hashed once."""
    if len(values) <= 1000 or len(list(groupby(values.head(100).to_list()))) >= 25:
        return None
    lengths, firsts = values.rle().struct.unnest()
    return (firsts, lengths.to_numpy()) if len(firsts) < len(values) / 4 else None


def hashed(values: pl.Series) -> Coded:
    coded = values if isinstance(values.dtype, pl.Categorical) else categorical(as_text(values))
    codes = coded.to_physical().cast(pl.UInt32).fill_null(2**32 - 1).to_numpy().view(np.int32)
    numbers = pl.Series(np.arange(codes.max(initial=NONE) + 1)).cast(coded.to_physical().dtype)
    distinct = numbers.cat.to(coded.dtype).cast(pl.String)
    if coded is values:  # some of its categories may be in no row
        distinct = distinct.set(pl.Series(~occurring(codes, len(distinct))), None)
    return Coded(codes, distinct)


def equal_to(cells: pl.Series, text: str) -> pl.Series:
    """`cells == text`, which Polars refuses for a series with categories of its own."""
    return cells.to_frame("cell").select(pl.col("cell") == text).to_series()


def categorical(text: pl.Series) -> pl.Series:
    return text.cast(fresh_categories())


def fresh_categories() -> pl.Categorical:
    return pl.Categorical(pl.Categories.random())


def clean_names(table: Table, column: Coded, role: str) -> pl.Series:
    too_long = column.values.str.len_chars() > FIELD_LENGTH
    if too_long.any():
        raise table.error(
            f"the {role} cell is longer than the limit of {FIELD_LENGTH:,} characters.",
            column.first_row(too_long),
        )
    names = column.values.replace("", None)
    needs_care = names.str.contains(NOT_PLAIN).any()
    if needs_care:
        # Differences that nobody can see must not make two names.
        names = (
            names.str.replace_many(INVISIBLE).str.strip_chars(SPACES).replace("", None).str.normalize("NFC")
        )
    for name in sorted(names.filter(names.is_in(NO_NAME))):
        table.notes.append(
            f"'{name}' is read as a name in the {role} column. "
            f"If it means none, give --missing {shlex.quote(name)}."
        )
    if all(
        part.str.contains(FLOAT_ID).all() and part.count() for part in (names.drop_nulls().head(5), names)
    ):
        table.notes.append(
            f"Every {role} ends in '.0', as pandas writes whole numbers beside an empty cell. "
            "Ids are text, so these match only ids that end so too."
        )
    if role in ("learner", "question", "event_id") and (rounded := names.str.contains(ROUNDED_ID)).any():
        example = quoted(names.filter(rounded)[0])
        problem = f"the {role} {example} looks like a long number that a spreadsheet rounded"
        if role != "question":  # a question may be about such a number
            raise table.error(
                f"{problem}, which merges different ids. Export it again, with the column as text.",
                column.first_row(rounded),
            )
        table.notes.append(f"Questions may have merged: {problem}.")
    return unguard_formulas(names) if table.guarded and needs_care else names


def as_id(name: object) -> str | None:
    """One id, as `ids` would read it from a data frame; None if it is blank or missing."""
    if not isinstance(name, str):
        if name is None or str(name) in ("nan", "<NA>", "NaT"):
            return None
        name = cell_text(name)
    return unicodedata.normalize("NFC", name.translate(str.maketrans(INVISIBLE)).strip()) or None


def cell_text(cell: object) -> str:
    """`as_text` of one value. Polars is slow for one, so it is asked only where Python's spelling differs."""
    text = cell.decode(errors="replace") if isinstance(cell, bytes) else str(cell)
    if isinstance(cell, bool | np.bool_):
        return text.lower()
    if isinstance(cell, float) and "e" not in text:
        return text.removesuffix(".0")
    if isinstance(cell, float | np.floating | datetime | timedelta):
        return str(as_text(pl.Series([cell]))[0])
    return text


def named(table: Table, role: str) -> Named:
    column = encode(table[role])
    return Named.of(column, published_names(table, role, clean_names(table, column, role)))


def ids(table: Table, role: str) -> Coded:
    return named(table, role).coded()


def published_names(table: Table, role: str, numbers: pl.Series) -> pl.Series:
    return stripped(numbers.replace(table.names[role])) if role in table.names else numbers


def group_numbers(table: Table, role: str) -> Ints:
    """Equal numbers for equal ids, and NONE for none, where the ids' names do not matter."""
    values = table[role]
    if values.dtype.is_integer() and values.is_between(0, 2**31 - 1).all():
        return values.cast(pl.Int32).fill_null(NONE).to_numpy()
    return ids(table, role).codes


def is_blank(values: pl.Series) -> pl.Series:
    """Marks the cells that hold no number, time or answer."""
    return as_text(values).str.strip_chars().str.to_lowercase().is_in(NO_VALUE).fill_null(True)


def numbers(values: pl.Series) -> pl.Series:
    """Floats, null where a cell is not a finite number."""
    parsed = values.cast(pl.Float64, strict=False) if values.dtype.is_numeric() else None
    if parsed is None:
        text = as_text(values)
        parsed = text.cast(pl.Float64, strict=False)
        if parsed.count() < text.count():
            text = text.str.normalize("NFKC").str.replace_many({" ": "", "\N{MINUS SIGN}": "-"})
            parsed = with_decimal_points(text).cast(pl.Float64, strict=False)
    return parsed.set(~parsed.is_finite().fill_null(True), None)


def with_decimal_points(text: pl.Series) -> pl.Series:
    """Commas group thousands if all of them could, and are decimal commas otherwise."""
    if text.filter(text.str.contains(",", literal=True)).str.contains(GROUPED).all():
        return text.str.replace_all(",", "", literal=True)
    ungrouped = text.str.replace_all(".", "", literal=True).str.replace(",", ".", literal=True)
    return ungrouped.zip_with(text.str.contains(DECIMAL_COMMA).fill_null(False), text)


def whole_numbers(values: pl.Series) -> pl.Series:
    return (values if values.dtype.is_integer() else as_text(values)).cast(pl.Int64, strict=False)


def required_numbers(table: Table, role: str) -> pl.Series:
    whole = whole_numbers(table[role])  # as floats, long serial numbers would tie
    values = numbers(table[role]) if whole.has_nulls() else whole
    if values.has_nulls():
        row = values.is_null().arg_true()[0]
        raise table.error(
            f"the {role} {quoted(table[role][row] or '')} is not a number. "
            f"Fix it, or choose another column with --{role}-column ('none' for no column).",
            row,
        )
    return values


def scores(values: pl.Series) -> pl.Series:
    """Numbers, percentages and words such as `correct` as floats; null where a cell is none of these."""
    text = stripped(values).str.normalize("NFKC").str.to_lowercase().str.strip_suffix(".")
    percentages = numbers(text.str.extract(r"^(.*)%$")) / 100
    words = text.replace_strict(SCORES, default=None, return_dtype=pl.Float64)
    return numbers(text).fill_null(words).fill_null(percentages)


def answers(table: Table, options: Settings) -> Ints:
    column = encode(table["correct"])
    score = scores(column.values)
    unknown = score.is_null() & ~is_blank(column.values)
    partial = (score != 0) & (score != 1)
    pass_mark = options.pass_mark
    if partial.any() and pass_mark is None and options.remembered.pass_mark is not None:
        pass_mark = table.settled["pass_mark"] = options.remembered.pass_mark
    if unknown.any() or (pass_mark is None and partial.any()):
        row = column.first_row(unknown if unknown.any() else partial)
        advice = (
            "Use 1 and 0, true and false, or correct and incorrect, or choose another --correct-column."
            if unknown.any()
            else "Give the lowest score that counts as right with --pass-mark."
        )
        raise table.error(f"the answer {quoted(table['correct'][row])} is not right or wrong. {advice}", row)
    if partial.any():
        count = int(column.spread(partial.fill_null(False).to_numpy(), False).sum())
        table.notes.append(
            f"{counted(count, 'score')} other than 0 and 1: "
            f"{pass_mark:g} or more counts as right (--pass-mark)."
        )
    is_word = column.values.str.contains(r"^\D*$")  # 'correct' is right whatever the pass mark
    right = (score == 1).zip_with(is_word, score >= (1 if pass_mark is None else pass_mark))
    return column.spread(right.cast(pl.Int8).fill_null(NONE).to_numpy())


def extra(table: Table, column: str) -> pl.Series:
    """Floats if every filled cell is a number, true or false; else text."""
    values = table.frame[column]
    if values.dtype.is_numeric() or values.dtype == pl.Boolean:
        return numbers(values.cast(pl.Float64))
    truths = stripped(values).str.to_lowercase().replace_strict(TRUTHS, default=None, return_dtype=pl.Float64)
    parsed = numbers(values).fill_null(truths)
    others = as_text(values.filter(parsed.is_null()))
    words = others.filter(~is_blank(others) & ~others.str.contains(FAILED_SUM))
    if words.is_empty():
        return parsed
    if len(words) < parsed.count():
        table.notes.append(f"The {column} is read as text, because {quoted(words[0])} is not a number.")
    return labels(table, column)


def labels(table: Table, column: str) -> pl.Series:
    coded = ids(table, column)
    return coded.values.gather(pl.Series(coded.codes).replace(NONE, None))
