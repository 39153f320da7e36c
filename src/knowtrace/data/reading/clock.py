"""A log's time column: its values, and whether its ties mean anything."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from knowtrace.data.log import NONE, Floats, Ints
from knowtrace.data.reading.arrays import block_learners, learner_blocks
from knowtrace.data.reading.cells import is_blank, numbers, stripped
from knowtrace.data.reading.options import RELATIVE, DateOrder, Settings, TimeUnit
from knowtrace.data.reading.table import Table, counted, key_of, quoted
from knowtrace.data.times import DAY, REAL_DATES, Parsed, Seconds, UnknownDateOrder, on_clock, seconds_of

TIME_OF_DAY = r"^(?:1899-12-3[01] )?([0-9]{1,2}:[0-9]{2}.*)"
SERIAL_DATES = (30_000, 60_000)  # a spreadsheet's day numbers for 1982 to 2064

Values = Mapping[str, NDArray[Any]]  # by role


def times_of(table: Table, options: Settings, correct: Ints) -> Floats | None:
    values = table["time"]
    try:
        seconds, unit, order = parsed(values, options)
    except UnknownDateOrder as error:
        raise table.error(
            f"the date {quoted(error.example)} could have its day or its month first. "
            "Give --date-order dmy or --date-order mdy.",
            values.cast(pl.String)
            .str.normalize("NFKC")
            .str.contains(error.example, literal=True)
            .arg_true()[0],
        ) from error
    if unit:
        table.settled["time_unit"] = unit
    if order:
        table.settled["date_order"] = order
        table.notes.append(f"Dates have the {'day' if order == 'dmy' else 'month'} first (--date-order).")
    if np.isnan(seconds.sum()):
        unknown = np.flatnonzero(np.isnan(seconds))
        blank = is_blank(values.gather(unknown)).to_numpy()
        if blank.all() and len(unknown) == len(seconds):
            table.notes.append("The time column is empty.")
            return None
        bad = unknown[~blank | (correct[unknown] >= 0)]
        if len(bad):
            cell = values[int(bad[0])]
            raise table.error(
                f"{'the answer has no time' if cell is None else quoted(cell) + ' is not a time'}. "
                "Write times like 2024-03-01T14:30:00Z, or give another --time-column ('none' for none).",
                bad[0],
            )
        table.notes.append(f"{counted(len(unknown), 'row')} with no answer and no time took the last time.")
        # Just after it, or they would join the last answer's bundle and not see it.
        seconds = np.require(seconds, requirements="W")
        seconds[unknown] = np.nextafter(np.nanmax(seconds), np.inf)
    low, high = SERIAL_DATES
    if not (unit or values.dtype.is_temporal()) and is_below(seconds, high) and low < seconds.min():
        raise table.error(
            f"times such as {quoted(values[0])} could be a spreadsheet's dates or seconds. "
            "Give --time-unit days or --time-unit s.",
            0,
        )
    if is_relative(seconds, unit):
        table.settled[RELATIVE] = True
    return seconds


def parsed(values: pl.Series, options: Settings) -> tuple[Seconds, TimeUnit | None, DateOrder | None]:
    """Uses the remembered unit and order of dates, unless the times themselves speak against them."""

    def parse(unit: TimeUnit | None) -> Parsed:
        try:
            return seconds_of(values, unit, options.date_order)
        except UnknownDateOrder:
            if not options.remembered.date_order:
                raise
            return seconds_of(values, unit, options.remembered.date_order)

    if not options.time_unit:
        return on_clock(parse, options.remembered.time_unit, options.was_relative)
    seconds, order = parse(options.time_unit)
    return seconds, options.time_unit, order


def is_relative(time: Floats, unit: TimeUnit | None) -> bool:
    """Whether the clock counts from a start of its own. A stray 0 among dates does not show that."""
    sample = time[:: len(time) // 1000 + 1]
    if unit:
        return unit != "days" and bool(np.median(sample) < REAL_DATES)
    return is_below(time, REAL_DATES) and bool((sample % DAY).any())  # midnights are old dates


def with_day(table: Table, column: str) -> str:
    """The time column, joined to the date column if it shows only the time of day."""
    day = table.find("date", "day")
    clock = table.frame[column]
    if day in (None, column) or clock.dtype not in (pl.String, pl.Time):
        return column
    if not stripped(clock.head(20)).str.contains(TIME_OF_DAY).any():
        return column
    # A workbook gives a bare date a time, and a bare time a date.
    days = stripped(table.frame[day]).str.replace(r" 00:00:00(\.0+)?$", "")
    return table.add(f"{day} + {column}", days + " " + stripped(clock).str.extract(TIME_OF_DAY))


def check_not_a_duration(table: Table, column: str) -> None:
    """Beside a date, a `time` in small numbers is more often how long the answer took."""
    day = table.find("date")
    if day is None or key_of(column) != "time" or table.frame[column].dtype.is_temporal():
        return
    first = numbers(table.frame[column].head(1000)).drop_nulls()
    if (first < DAY).sum() > len(first) / 2:
        raise table.error(
            f"{quoted(column)} holds small numbers, so it or {quoted(day)} could be the time column. "
            "Choose with --time-column."
        )


def is_below(time: Floats, limit: float) -> bool:
    return bool(time[0] < limit and time.max() < limit)  # the first row settles most logs


def looks_like_durations(time: Floats, rows: Ints) -> bool:
    """Whether times, in log order, are small numbers that have little to do with the order of the file."""
    return is_below(time, DAY) and bool(np.count_nonzero(rows[1:] < rows[:-1]) > max(len(rows) / 3, 10))


def by_learners(offsets: Ints, values: Values) -> Iterator[tuple[int, Values]]:
    """Events in log order, in blocks of whole learners, each with its start."""
    for bounds in learner_blocks(offsets):
        block = {role: each[bounds[0] : bounds[-1]] for role, each in values.items()}
        yield int(bounds[0]), block | {"learner": block_learners(bounds)}


def backward_tie(offsets: Ints, values: Values, rows: Ints, source_rows: Ints) -> int | None:
    """In a file that lists the newest answers first, an event whose place among its ties is in doubt.

    `values` are the events' by role, in log order, and `rows` are the table's rows that they came from.
    """
    steps, backward, tie = 0, 0, None
    for start, block in by_learners(offsets, {**values, "row": rows}):
        time, learner, row = block["time"], block["learner"], source_rows[block["row"]]
        tied = (learner[1:] == learner[:-1]) & (time[1:] == time[:-1])
        opens = np.flatnonzero(np.append(True, ~tied))
        goes_up = (np.diff(row[opens]) < 0)[np.diff(learner[opens]) == 0]
        steps, backward = steps + len(goes_up), backward + goes_up.sum()
        doubtful = tied & (row[1:] != row[:-1])
        if "bundle" in block:
            doubtful &= (np.diff(block["bundle"]) != 0) | (block["bundle"][1:] == NONE)
        if tie is None and doubtful.any():
            tie = start + int(doubtful.argmax()) + 1
    # One late row is no direction, and a few steps forward may be where two files join.
    return tie if backward >= max(2, 0.75 * steps) else None


def coarseness(offsets: Ints, values: Values) -> str | None:
    """Why tied times do not show that answers were submitted together; None if they do."""
    has_answers = values["correct"].max() != NONE
    earliest, latest, has_seconds, counts, ones, steps = np.inf, -np.inf, False, True, 0, 0
    for _, block in by_learners(offsets, values):
        timed = (block["correct"] != NONE) | ~has_answers  # other rows' times may be filled in
        time, learner = block["time"][timed], block["learner"][timed]
        earliest, latest = time.min(initial=earliest), time.max(initial=latest)
        has_seconds = has_seconds or bool((time % 60).any())
        if counts := counts and latest < REAL_DATES and bool((time == np.floor(time)).all()):
            gaps = np.diff(time)[learner[1:] == learner[:-1]]
            ones, steps = ones + int((gaps == 1).sum()), steps + int((gaps != 0).sum())
        elif has_seconds and earliest < latest:
            return None  # the first block settles most logs
    if earliest == latest:
        return "All times are the same"
    if not has_seconds:
        return "The clock has no seconds"
    return "The times count steps, not seconds" if counts and ones > steps / 2 else None
