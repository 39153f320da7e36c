"""Later times are read on the training log's clock: in a batch, live, and as --at or --since."""

import polars as pl
import pytest

import knowtrace as kt
from knowtrace.data.times import PER_SECOND, to_seconds

NOW = 1_704_067_201
RIIID = "user_id,content_id,content_type_id,task_container_id,answered_correctly,timestamp\n"


def plain(*times):
    return "learner,question,correct,time\n" + "".join(f"a,q,1,{time}\n" for time in times)


def riiid(*times):
    return RIIID + "".join(f"a,q,0,{place},1,{time}\n" for place, time in enumerate(times))


def sequence(*times):
    ones = ",".join("1" * len(times))
    return f'uid,questions,responses,timestamps\na,"{ones}","{ones}","{",".join(map(str, times))}"\n'


@pytest.mark.parametrize(
    ("layout", "given", "unit"),
    [
        *((plain, unit, unit) for unit in PER_SECOND),
        (plain, None, "s"),
        (riiid, None, "ms"),
        (riiid, "s", "s"),
        (sequence, None, "ms"),
        (sequence, "s", "s"),
    ],
)
@pytest.mark.parametrize("number", [5, 45_000, 20_240_301, 700_000_000, 20_000_000_000, 200_000_000_000])
def test_a_relative_clock_keeps_its_unit(read, layout, given, unit, number):
    reading = read(layout(0, 1500, 70_000), time_unit=given).reading
    seconds = number / PER_SECOND[unit]
    assert to_seconds(number, reading) == to_seconds(str(number), reading) == seconds
    assert to_seconds("2024-01-01T00:00:01Z", reading) == NOW
    for later_layout in (layout, plain):
        later = read(later_layout(number, number + 1, number + 2), remembered=reading)
        assert later.time[0] == seconds
        assert later.since(str(number + 1)).tolist() == [False, True, True]


@pytest.mark.parametrize(
    ("times", "unit", "own", "seconds"),
    [
        ((0, NOW * 1000, NOW * 1000 + 5), "ms", NOW * 1000, NOW),
        ((NOW, NOW + 5), None, NOW, NOW),
        ((45_292, 45_293.5), "days", 45_292, NOW - 1),
        ((19_850_301, 19_850_302), None, 20_240_101, NOW - 1),
        ((1, 2, 3), None, 4, 4),
    ],
)
def test_other_clocks_still_take_times_since_1970(read, times, unit, own, seconds):
    reading = read(plain(*times), time_unit=unit).reading
    for number, expected in ((own, seconds), (NOW, NOW), (NOW * 1000, NOW)):
        assert to_seconds(number, reading) == to_seconds(str(number), reading) == expected
        assert read(plain(number), remembered=reading).time[0] == expected
    assert read(plain(NOW) + "a,q,,\n", remembered=reading).time[0] == NOW  # a row to predict has no time


def test_a_log_converted_without_the_unit_is_pointed_out(read, save, tmp_path):
    reading = read(plain(0, 1500), time_unit="ms").reading
    kt.convert(save(plain(700_000_000)), tmp_path / "mapped")
    assert "--time-unit ms" in kt.read_log(tmp_path / "mapped", remembered=reading).notes[-1]


def test_a_saved_model_reads_a_relative_clock_alike_everywhere(command):
    step = pl.int_range(pl.len()).over("learner")
    rows = (
        kt.simulate(learners=40, seed=0).log.to_frame().select("learner", "question", "concepts", "correct")
    )
    rows = rows.filter(step < 20).with_columns(time=step * 100_000_007)
    kt.fit(kt.read_log(rows, time_unit="ms"), "das3h").save("model")
    tracer, own = kt.load("model"), rows.filter(pl.col("learner") == rows["learner"][0])
    ada, live = tracer.start(), []
    for row in own.drop("learner").iter_rows(named=True):
        live.append(ada.predict(row["question"], row["concepts"], time=row["time"]))
        ada.observe(**row)
    assert live == pytest.approx(tracer.predict(own)["p"].to_list(), abs=1e-5)
    own.write_parquet("own.parquet")
    command("mastery", "model", "own.parquet", "--at", 1_000_000_000, "--out", "at.csv")
    assert pl.read_csv("at.csv")["attempts"].sum() == own.head(10)["concepts"].list.len().sum()
