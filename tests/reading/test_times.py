from datetime import UTC, date, datetime

import numpy as np
import pytest

from knowtrace.data.times import to_seconds
from knowtrace.errors import InputError

MOMENT = datetime(2024, 3, 14, 15, 9, tzinfo=UTC).timestamp()
MIDNIGHT = datetime(2024, 3, 14, tzinfo=UTC).timestamp()


@pytest.mark.parametrize(
    ("time", "seconds"),
    [
        (datetime(2024, 3, 14, 15, 9), MOMENT),
        (date(2024, 3, 14), MIDNIGHT),
        (np.datetime64("2024-03-14T15:09"), MOMENT),
        (MOMENT, MOMENT),
        (int(MOMENT) * 1000, MOMENT),
        (np.int64(MOMENT) * 10**9, MOMENT),
        (12.5, 12.5),
        ("12,5", 12.5),
        ("2024-03-14T20:39:00+05:30", MOMENT),
        ("2024-03-14 10:09:00.25 -0500", MOMENT + 0.25),
        ("2024/3/14 15:09", MOMENT),
        ("14.03.24 15:09", MOMENT),
        ("3/14/2024 3:09 pm", MOMENT),
        ("3/14/2024 12:00 AM", MIDNIGHT),
        ("March 14th, 2024 at 3:09 p.m.", MOMENT),
        ("Thu, 14 Mar 2024 15:09:00 GMT", MOMENT),
        ("14-Mar-24", MIDNIGHT),
        ("20240314", MIDNIGHT),
        (202403141509, MOMENT),
        ("20240314150907", MOMENT + 7),
        ("2024/03/14 4:09:00 PM GMT+1", MOMENT),
        ("2024/03/14 8:39:00 PM GMT+5:30", MOMENT),
        ("2024-03-14 20:39 +530", MOMENT),
        ("2024-03-15 02:09+11", MOMENT),
        ("2024-03-14T16:09:00+01:00[Europe/Paris]", MOMENT),
        ("Thu Mar 14 2024 16:09:00 GMT+0100 (Central European Standard Time)", MOMENT),
    ],
)
def test_one_time_reads_like_a_column(read, time, seconds):
    assert to_seconds(time) == seconds
    assert read(f'learner,question,correct,time\na,q,1,"{time}"\n').time[0] == seconds


@pytest.mark.parametrize(
    "time",
    [
        "",
        "soon",
        "10:30",
        "01/02/2024",
        "2024-02-30",
        "2024-03-14 25:00",
        "2024-03-14 10:00 EST",
        "2024-03-14T10:00[Europe/Paris]",
        np.nan,
        np.inf,
        10**400,
        True,
    ],
)
def test_what_is_not_a_time_is_refused(time):
    with pytest.raises(InputError, match="Write it as"):
        to_seconds(time)


def test_spreadsheet_serial_dates(read):
    assert read("learner,question,correct,time\na,q,1,45365.63125\n", time_unit="days").time[0] == MOMENT


def test_a_skipped_row_settles_nothing_about_the_clock(read):
    rows = ["a,q,1,20240314", "a,r,0,20240315", ",s,1,7"]
    log = read("\n".join(["learner,question,correct,time", *rows]))
    assert log.time[0] == MIDNIGHT
    assert not log.reading
