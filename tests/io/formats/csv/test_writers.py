"""Files as real programs write them."""

import csv
import datetime as dt
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

import subfit
from subfit_io.errors import DataError
from tests.io.reading import columns
from tests.support import assert_same

R = Path(__file__).parent / "r"
VALUES = {
    "y": [0, 1, 1] * 4,
    "x": [-0.626, 0.184, -0.836, 1.595, 0.33, -0.82, 0.487, 0.738, 0.576, -0.305, None, 1e5],
    "g": ["a, b", 'say "hi"', None, "NA", "café", "#1", "it's", "'twas", "a;b", "b", "b", "b"],
    "b": [True, False, None] * 4,
    "on": [dt.date(2020, 1, day) for day in range(1, 13)],
}


@pytest.mark.parametrize("path", sorted(R.iterdir()), ids=lambda path: path.name)
def test_r(path):
    assert columns(path, csv={"decimal": ","} if "2" in path.name else {}) == VALUES


def test_write_csv2_without_its_key():
    with pytest.raises(DataError, match=r"'x' of .*write2.csv .*row 0 .*'-0,626'.*data.csv.decimal to ','"):
        columns(R / "write2.csv")


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("d.csv", {}),
        ("d.csv", {"index": False, "quoting": csv.QUOTE_ALL}),
        ("d.csv", {"quoting": csv.QUOTE_NONNUMERIC, "encoding": "utf-8-sig", "lineterminator": "\r\n"}),
        ("d.tsv", {"sep": "\t"}),
        ("d.txt", {"sep": "\t", "encoding": "utf-16", "lineterminator": "\r\n"}),
        ("D.CSV", {"sep": "|", "lineterminator": "\r"}),
        *((f"d.csv.{end}", {}) for end in ("gz", "bz2", "xz", "zip")),
    ],
)
def test_pandas(tmp_path, name, keys):
    pd.DataFrame(VALUES).to_csv(tmp_path / name, **keys)
    assert columns(tmp_path / name, csv={"missing": []}) == VALUES


@pytest.mark.parametrize("library", [pd, pl])
def test_times_and_numbers_keep_every_digit(tmp_path, library):
    times = [dt.datetime(2020, 1, 1), dt.datetime(2020, 6, 1, 8, 30, 1, 250)]
    values = {"t": times, "utc": [t.replace(tzinfo=dt.UTC) for t in times], "x": [0.1 + 0.2, 5e-324]}
    frame = library.DataFrame(values := values | {"n": [2**63 - 1, -1], "far": [np.inf, -np.inf]})
    (frame.to_csv if library is pd else frame.write_csv)(tmp_path / "d.csv")
    assert columns(tmp_path / "d.csv") == values


@pytest.mark.parametrize("keys", [{}, {"quote_style": "always"}, {"separator": ";", "decimal_comma": True}])
def test_polars(tmp_path, keys):
    pl.DataFrame(VALUES).write_csv(tmp_path / "d.csv", **keys)
    settings = {"missing": [], "decimal": "," if "separator" in keys else "."}
    assert columns(tmp_path / "d.csv", csv=settings) == VALUES


def test_a_fit_and_its_predictions_are_those_of_the_frame(tmp_path, scratch):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"x": random.normal(size=500), "zip": random.choice(["01234", "20001"], 500)})
    frame["y"] = np.where(random.logistic(size=500) < frame.x, "yes", "no")
    frame.to_csv(path := tmp_path / "d.csv", sep=";", decimal=",")
    keys = {"family": "baseline", "method": "exact"}
    result, truth = (
        subfit.fit(path, "y ~ .", csv={"decimal": ","}, **keys),
        subfit.fit(frame, "y ~ .", **keys),
    )
    assert_same(result, truth)
    assert [notice.code for notice in result.document.warnings] == ["read_as_text"]
    assert result.document.files.bytes == path.stat().st_size
    assert "subfit-" not in result.to_json()
    new = frame[frame.zip == "20001"].reset_index(drop=True)
    new.to_csv(path, sep=";", decimal=",")
    assert result.predict(path).equals(result.predict(new))
    assert list(scratch.iterdir()) == []


def test_padded_months_as_numbers(tmp_path):
    frame = pd.DataFrame({"y": [0, 1, 1, 0, 1] * 12, "month": list(range(1, 13)) * 5})
    frame.assign(month=frame.month.map("{:02}".format)).to_csv(path := tmp_path / "d.csv")
    truth = subfit.fit(frame, "y ~ month", family="binomial")
    assert_same(subfit.fit(path, "y ~ month", family="binomial", csv={"numbers": "month"}), truth)
    assert truth.predict(path).equals(truth.predict(frame))
