"""Times as seconds since 1970 UTC. A time without an offset is taken to be in UTC."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import UTC, date, datetime
from numbers import Real
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from knowtrace.data.reading.options import RELATIVE, DateOrder, TimeUnit
from knowtrace.data.reading.text import as_text
from knowtrace.errors import InputError

Time = datetime | date | str | float
Seconds = NDArray[np.float64]
Parsed = tuple[Seconds, DateOrder | None]

BLOCK = 2**18  # rows converted at a time
DAY = 86_400
REAL_DATES = 631_152_000  # 1990; a clock that shows less counts from a start of its own
SPREADSHEET_1970 = 25_569  # spreadsheets count days from 1899-12-30
TIME_RANGE = (-62_135_596_800, 253_402_300_799)  # the years 1 to 9999
PER_SECOND = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}

DAY_AND_CLOCK = (
    r"(?i)^(?<day>.+?)(?:(?:T|[\s,]+(?:at\s+)?)(?<hour>[0-9]{1,2}):(?<minute>[0-5][0-9])"
    r"(?::(?<second>[0-5][0-9])(?:[.,](?<fraction>[0-9]+))?)?\s*(?:(?<half>[ap])\.?m\.?)?\s*(?:Z|UTC|GMT)?"
    r"(?:(?<sign>[+-])(?<hours_ahead>[01]?[0-9]):?(?<minutes_ahead>[0-5][0-9])?"
    r"(?:\[[\w/+-]+\]| \([^()]+\))?)?)?$"  # Java and JavaScript name the zone after its offset
)
NUMERIC_DAY = r"^([0-9]{1,2})([./-]) ?([0-9]{1,2})[./-] ?(?:[0-9]{4}|[0-9]{2})$"
COMPACT_DATE = (  # 20240301, 202403011430 or 20240301143005
    r"^((?:19|20)[0-9]{2}(?:0[1-9]|1[0-2])(?:0[1-9]|[12][0-9]|3[01]))"
    r"(?:([01][0-9]|2[0-3])([0-5][0-9])([0-5][0-9])?)?$"
)
WEEKDAY_OR_ORDINAL = re.compile(r"(?i)^(mon|tue|wed|thu|fri|sat|sun)[a-z]*|(?<=\d)(st|nd|rd|th)\b")
DAY_LAYOUTS = ("%Y %m %d", "%d %B %Y", "%d %b %Y", "%B %d %Y", "%b %d %Y", "%d %b %y", "%Y%m%d")
ORDERED_LAYOUTS = {"dmy": ("%d %m %Y", "%d %m %y"), "mdy": ("%m %d %Y", "%m %d %y")}


class UnknownDateOrder(InputError):
    """No date in a column shows whether days or months come first."""

    def __init__(self, example: str) -> None:
        super().__init__(
            f"The date {example!r} could have its day or its month first. Write it as year-month-day."
        )
        self.example = example


def to_seconds(time: Time, reading: Mapping[str, Any] | None = None) -> float:
    """One time, read like the time column of a log with the given `reading`."""
    seconds = np.nan
    unit, order, relative = ((reading or {}).get(name) for name in ("time_unit", "date_order", RELATIVE))

    def parse(unit: TimeUnit | None) -> Parsed:
        is_date = re.match(COMPACT_DATE, str(time).removesuffix(".0"))
        if isinstance(time, Real) and not isinstance(time, bool) and not is_date:
            return seconds_of_numbers(np.array([float(time)]), unit), None
        return seconds_of(pl.Series([str(time)]), unit, order)

    try:
        if isinstance(time, datetime):
            seconds = (time if time.tzinfo else time.replace(tzinfo=UTC)).timestamp()
        else:
            seconds = on_clock(parse, unit, bool(relative))[0][0]
    except InputError:
        raise
    except (OverflowError, ValueError):  # a number too large for a float, or pandas' NaT
        pass
    if np.isnan(seconds):
        raise InputError(
            f"{time!r} is not a time. Write it as 2024-03-01T14:30:00Z or as seconds since 1970."
        )
    return float(seconds)


def on_clock(
    parse: Callable[[TimeUnit | None], Parsed], unit: TimeUnit | None, relative: bool
) -> tuple[Seconds, TimeUnit | None, DateOrder | None]:
    """Later times on the clock of a log that had this `unit`, and the unit and order that they were read in.

    A relative clock passes through numbers that look like dates, so it keeps its unit unless none fits it.
    Any other clock gives way to times that are dates without its unit.
    """
    if relative:
        seconds, order = parse(unit or "s")
        if not np.isnan(seconds).all():
            return seconds, unit or "s", order
    seconds, order = parse(None)
    if unit and (seconds < REAL_DATES).any():
        seconds, order = parse(unit)
        return seconds, unit, order
    return seconds, None, order


def seconds_of(values: pl.Series, unit: TimeUnit | None = None, order: DateOrder | None = None) -> Parsed:
    """A column of times, NaN where there is none, and the order of day and month where that mattered."""
    if values.dtype in (pl.Datetime, pl.Date):
        return blockwise(values, lambda block: floats(block.dt.epoch("us")) / 1e6), None
    if values.dtype == pl.Duration:
        return floats(values.dt.total_microseconds()) / 1e6, None
    if values.dtype.is_numeric():
        if unit or not all_compact_dates(values):
            return blockwise(values, lambda block: seconds_of_numbers(floats(block), unit)), None
        day, *clock = as_text(values).str.extract_groups(COMPACT_DATE).struct.unnest()
        hour, minute, second = (part.fill_null("00") for part in clock)
        return seconds_of_dates(day + " " + hour + ":" + minute + ":" + second, order)
    text = values.cast(pl.String)
    for whole_column in (as_integers, as_iso_times):
        with suppress(ValueError, pl.exceptions.InvalidOperationError):
            return seconds_of(whole_column(text), unit)
    text = text.str.strip_chars()
    numbers = text.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    if numbers.count() > text.len() / 2 or numbers.count() == text.count():
        return seconds_of(numbers, unit)
    return seconds_of_dates(text.str.normalize("NFKC"), order)


def blockwise(values: pl.Series, seconds_of_block: Callable[[pl.Series], Seconds]) -> Seconds:
    seconds = np.empty(len(values))
    for start in range(0, len(values), BLOCK):
        seconds[start : start + BLOCK] = seconds_of_block(values.slice(start, BLOCK))
    return seconds


def floats(values: pl.Series) -> Seconds:
    return values.cast(pl.Float64).to_numpy()


def as_integers(text: pl.Series) -> pl.Series:
    text.head(10).cast(pl.Int64)  # fails early on a column of dates
    return text.cast(pl.Int64)


def is_zoned(text: pl.Series) -> bool:
    return text.head(100).str.contains(r":.*[Z+-]").any()


def as_iso_times(text: pl.Series, zoned: bool | None = None) -> pl.Series:
    """The fast path: every value is ISO 8601, and all or none have an offset."""
    import pyarrow as pa

    zoned = is_zoned(text) if zoned is None else zoned
    return pl.Series(text.to_arrow().cast(pa.timestamp("us", "UTC" if zoned else None)))


def all_compact_dates(numbers: pl.Series) -> bool:
    """Whether all the numbers are dates such as 20240301."""
    return all(as_text(part).str.contains(COMPACT_DATE).all() for part in (numbers.head(10), numbers))


def seconds_of_numbers(numbers: Seconds, unit: TimeUnit | None = None) -> Seconds:
    seconds = numbers
    if unit == "days":
        seconds = np.round((numbers - SPREADSHEET_1970) * DAY)
    elif unit:
        seconds = numbers / PER_SECOND[unit]
    else:
        # 1e11 is 1973 in milliseconds and the year 5138 in seconds, so size tells the units apart.
        for _ in range(3):
            if (finer := seconds >= 1e11).any():
                seconds = np.where(finer, seconds / 1e3, seconds)
            else:
                break
    if TIME_RANGE[0] <= seconds.min() and seconds.max() <= TIME_RANGE[1]:
        return seconds
    return np.where((seconds < TIME_RANGE[0]) | (seconds > TIME_RANGE[1]), np.nan, seconds)


def seconds_of_dates(text: pl.Series, order: DateOrder | None) -> Parsed:
    """Dates as people spell them. A log has few distinct days, so only the clock is parsed row by row."""
    parts = text.str.extract_groups(DAY_AND_CLOCK).struct.unnest()
    days = parts["day"].drop_nulls().unique(maintain_order=True)
    numeric = days.filter(days.str.contains(NUMERIC_DAY))
    order = (order or date_order_of(numeric)) if len(numeric) else None
    midnights = pl.Series([midnight_of(day, order or "dmy") for day in days], dtype=pl.Int64)

    def number(name: str) -> pl.Expr:
        return pl.col(name).cast(pl.Int64).fill_null(0)

    half = pl.col("half").str.to_lowercase()
    hour = pl.when(half.is_null()).then(number("hour")).otherwise(number("hour") % 12 + 12 * (half == "p"))
    ahead = (number("hours_ahead") * 60 + number("minutes_ahead")) * (1 - 2 * pl.col("sign").eq_missing("-"))
    midnight = pl.col("day").replace_strict(days, midnights, default=None, return_dtype=pl.Int64)
    whole = midnight + (hour * 60 + number("minute") - ahead) * 60 + number("second")
    micros = pl.col("fraction").str.pad_end(6, "0").str.head(6).cast(pl.Int64).fill_null(0)
    times = parts.select(pl.when(number("hour") < 24).then(whole * 1_000_000 + micros)).to_series()
    return floats(times) / 1e6, order


def date_order_of(days: pl.Series) -> DateOrder | None:
    """The order that dates such as 13/02/2024 prove, or None if both orders give the same days."""
    first, second = (days.str.extract(NUMERIC_DAY, group).cast(pl.Int64) for group in (1, 3))
    if (first > 12).any() or (second > 12).any():
        return "dmy" if (first > 12).sum() >= (second > 12).sum() else "mdy"
    if days.str.contains(".", literal=True).all():
        return "dmy"  # no country writes the month first with dots
    if (first != second).any():
        raise UnknownDateOrder(days.filter(first != second)[0])
    return None


def midnight_of(day: str, order: DateOrder) -> int | None:
    words = " ".join(re.findall(r"[^\W_年月日]+", WEEKDAY_OR_ORDINAL.sub("", day)))
    for layout in ORDERED_LAYOUTS[order] if re.match(NUMERIC_DAY, day) else DAY_LAYOUTS:
        if layout != "%Y%m%d" or re.match(COMPACT_DATE, day):
            with suppress(ValueError):
                return int(datetime.strptime(words, layout).replace(tzinfo=UTC).timestamp())
    return None
