"""Times as seconds since 1970 UTC."""

from datetime import UTC, date, datetime

Time = datetime | date | str | float


def to_seconds(time: Time) -> float:
    """One time, read by the same rules as a log's time column."""
    if isinstance(time, int | float):
        return float(time)
    moment = datetime.fromisoformat(str(time))
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
