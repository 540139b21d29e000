"""Parts of dates and timestamps, against pandas."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import subfit
from subfit_io.errors import DataError
from tests.design.forms.cases import FITTED
from tests.design.support import design_of, encode
from tests.support import assert_same

SECONDS = np.append(np.random.default_rng(0).integers(-2 * 10**9, 2 * 10**9, 298), [-1, 0])
TIMES = pd.Series(pd.to_datetime(SECONDS, unit="s"))
Y = np.arange(300) % 2
FORMULA = "y ~ year(t) + month(t) + weekday(t) + hour(t) + days(t)"


def assert_parts(column, clock):
    data = {"y": Y, "t": column}
    days = (clock - pd.Timestamp(0)).dt.days
    truth = [clock.dt.year, clock.dt.month, clock.dt.day_of_week, clock.dt.hour, days]
    np.testing.assert_array_equal(encode(design_of(data, FORMULA), data)[0].dense[1:], truth)


@pytest.mark.parametrize("zone", [None, "UTC", "America/New_York", "Australia/Lord_Howe", "+05:45"])
@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
def test_timestamps(unit, zone):
    clock = TIMES.dt.tz_localize("UTC").dt.tz_convert(zone).dt.tz_localize(None) if zone else TIMES
    assert_parts(pa.array(TIMES).cast(pa.timestamp(unit, zone)), clock)


@pytest.mark.parametrize("type_", [pa.date32(), pa.date64(), pa.string()])
def test_dates(type_):
    assert_parts(pa.array(TIMES.dt.date).cast(type_), TIMES.dt.floor("D"))


def test_new_times_are_read_on_the_clock_of_the_fit():
    data = pd.DataFrame({"y": Y, "t": TIMES.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")})
    result = subfit.fit(data, "y ~ hour(t) + I(t > '1970-01-01 08:59:59')", family="baseline")
    for times in (data.t.dt.tz_convert("UTC"), data.t.dt.tz_localize(None)):
        assert result.predict(data.assign(t=times)) == result.predict(data)


def test_times_in_the_names_of_folders(tmp_path):
    times = pd.to_datetime(["2020-01-01 02:00", "2020-07-01 09:00", "2021-01-01 23:00"]).tz_localize(
        "Asia/Tokyo"
    )
    data = pd.DataFrame({"y": SECONDS % 2, "t": times.repeat(100)})
    data.to_parquet(tmp_path, partition_cols=["t"])
    formula = "y ~ hour(t) + C(year(t))"
    assert_same(*(subfit.fit(each, formula, family="baseline") for each in (tmp_path, data)))


@pytest.mark.parametrize(
    ("values", "term", "message"),
    [
        (TIMES, "t", r"month\(t\)"),
        (TIMES, "C(t)", r"month\(t\)"),
        (["01/02/2020"] * 300, "C(year(t))", "ISO"),
    ],
)
def test_refusals(values, term, message):
    with pytest.raises(DataError, match=message):
        design_of({"y": Y, "t": values}, f"y ~ {term}")


@pytest.mark.parametrize("condition", ['day >= "1970-03-01"', '"1969-12-31" > day'])
def test_iso_text_is_ranked_as_dates(condition):
    text, formula = FITTED.assign(day=FITTED.day.map(str)), f"y ~ I({condition})"
    stored, written = (subfit.fit(data, formula, family="baseline") for data in (FITTED, text))
    assert written.llf == pytest.approx(stored.llf, abs=1e-9)
    assert written.predict(FITTED).equals(written.predict(text))
