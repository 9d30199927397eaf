"""Dates, clock times and durations."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from skshrink import (
    ClusterSelectClassifier,
    OnlineOutlierDetector,
    TableEncoder,
    make_stream_pipeline,
)

TIMES = pd.Series(pd.date_range("2019-12-25", periods=40, freq="1507min"))


def encode(values):
    return TableEncoder().fit_transform(pd.DataFrame({"t": values}))


@pytest.mark.parametrize(
    "date_format",
    [
        "%Y/%m/%d",
        "%Y.%m.%d %H:%M",
        "%d %b %Y",
        "%d-%b-%Y",
        "%B %d, %Y",
        "%a %b %d %H:%M:%S %Y",
        "%a, %d %b %Y %H:%M:%S +0200",
        "%Y-%m",
        "%m/%Y",
        "%b %Y",
    ],
)
def test_unambiguous_spellings_are_dates(date_format):
    text = TIMES.dt.strftime(date_format)
    expected = pd.to_datetime(text, format=date_format.replace("+0200", "%z"))
    assert_array_equal(encode(text), encode(expected))


@pytest.mark.parametrize("frequency", ["W", "M", "Q"])
def test_a_period_is_its_start(frequency):
    periods = TIMES.dt.to_period(frequency)
    assert_array_equal(encode(periods), encode(periods.dt.start_time))


@pytest.mark.parametrize("time_format", [None, "%H:%M", "%H:%M:%S", "%I:%M %p"])
def test_clock_times_are_seconds(time_format):
    values = TIMES.dt.strftime(time_format) if time_format else TIMES.dt.time
    assert_array_equal(
        encode(values)[:, 0], 3600 * TIMES.dt.hour + 60 * TIMES.dt.minute
    )


@pytest.mark.parametrize(
    "text, seconds",
    [
        ("1 days 01:07:00", 90_420),
        ("-1 days +23:00:00", -3600),
        ("1 day, 1:07:00", 90_420),
        ("2 days", 172_800),
        ("25:07:00.5", 90_420.5),
        ("PT1H30M", 5400),
        ("1h 30m", 5400),
        ("20 min", 1200),
        (pd.Timedelta(5, "ns"), 5e-9),
    ],
)
def test_durations_are_seconds(text, seconds):
    assert encode([text]).item() == seconds


@pytest.mark.parametrize("n_rows", [2, 600])
@pytest.mark.parametrize(
    "convert",
    [pd.DataFrame, pl.from_pandas, pa.table, lambda table: table.astype(str)],
)
def test_a_zoned_time_keeps_its_local_weekday_and_hour(convert, n_rows):
    times = pd.date_range("2024-01-08 08:00", periods=n_rows, freq="13h", tz="UTC")
    times = pd.Series(times.tz_convert("Australia/Sydney")).where(times != times[1])
    rows = TableEncoder().fit_transform(convert(pd.DataFrame({"t": times})))
    days = (times - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(days=1)
    parts = days, times.dt.day_of_year, times.dt.day_of_week, times.dt.hour
    assert_allclose(rows, np.transpose(parts), rtol=1e-14)


@pytest.mark.parametrize("n_learned", [100, 2000, 10_000])
def test_later_dates_are_clipped_until_they_are_learned(n_learned):
    table = pd.DataFrame({"t": pd.date_range("2024", periods=20_000, freq="h")})
    exact = TableEncoder(column_kinds={"t": "unclipped_date"}).fit(table[:1])
    expected = exact.transform(table)
    encoder = TableEncoder().fit(table[:n_learned])
    rows = encoder.transform(table)
    assert_array_equal(rows[:n_learned], expected[:n_learned])
    assert_array_equal(rows[:, 2:], expected[:, 2:])
    assert (rows.max(axis=0) < expected[:n_learned].max(axis=0) + 0.01)[:2].all()
    assert len(np.unique(rows, axis=0)) == len(rows)
    assert_array_equal(encoder.partial_fit_transform(table), expected)


def test_a_timestamp_does_not_make_later_rows_atypical():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(4000, 2)), columns=["a", "b"])
    table["t"] = pd.date_range("2024", periods=len(table), freq="h")
    y = table["a"] + rng.normal(size=len(table)) > 0
    model = make_stream_pipeline(
        TableEncoder(), ClusterSelectClassifier(random_state=0)
    )
    model.partial_fit(table[:2000], y[:2000])
    assert np.mean(model.typicality(table[2000:]) < 0.05) < 0.2


def make_readings(frequency):
    times = pd.date_range("2023-04-01", periods=3000, freq=frequency)
    return pd.DataFrame({"t": times, "x": np.random.default_rng(0).normal(size=3000)})


@pytest.mark.parametrize("frequency", ["10min", "1h", "1D"])
def test_a_timestamp_does_not_make_later_rows_outliers(frequency):
    table, flags = make_readings(frequency), []
    model = make_stream_pipeline(TableEncoder(), OnlineOutlierDetector())
    for stop in range(300, len(table), 300):
        model.partial_fit(table[stop - 300 : stop])
        flags.append(model.predict(table[stop : stop + 300]) == -1)
    assert np.mean(flags[1:]) < 0.05


def test_a_detector_whose_first_rows_span_less_than_a_day_raises():
    table = make_readings("1min")
    model = make_stream_pipeline(TableEncoder(), OnlineOutlierDetector())
    with pytest.raises(ValueError, match=r"Column 't' spans only 5.0 hours.*'drop'"):
        model.partial_fit(table[:300])
    assert model.partial_fit(table)[0].kinds_["t"] == "date"
