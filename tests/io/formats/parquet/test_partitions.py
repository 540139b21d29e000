"""Hive keys keep their values, and prune only what they truly rule out."""

import datetime as dt

import duckdb
import pandas as pd
import polars as pl
import pytest

from subfit_io.errors import DataError
from subfit_io.formats import open_source
from tests.io.reading import labels, numbers, write

WRITERS = {
    "pandas": lambda frame, path: frame.to_parquet(path, partition_cols=["k"]),
    "polars": lambda frame, path: pl.from_pandas(frame).write_parquet(path, partition_by=["k"]),
    "duckdb": lambda frame, path: duckdb.from_df(frame).write_parquet(str(path), partition_by=["k"]),
}


@pytest.mark.parametrize(
    ("folders", "values"),
    [
        (["1.1", "1.10", "1.2"], ["1.1", "1.10", "1.2"]),
        (["250", "250.0"], ["250", "250.0"]),
        (["1.10", "2.50"], [1.1, 2.5]),
        (["1", "NULL", "3"], [1, None, 3]),
        (["a", "NULL", "%4EULL"], ["a", None, "NULL"]),
        (["2024-01-01", "2024-01-02"], ["2024-01-01", "2024-01-02"]),
    ],
)
def test_keys(tmp_path, folders, values):
    paths = [write(tmp_path / f"k={folder}" / "a", x=[1]) for folder in folders]
    assert labels(open_source(paths), "k") == values


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("k >= '2024-01-01T08:00'", [1, 2]),
        ("k > 2024-01-01", [1, 2]),
        ("k in ['2024-01-01T10:00+01:00']", [1]),
        ("k < at", [0, 1]),
    ],
)
def test_times_compare_as_times(tmp_path, writer, text, rows):
    times = pd.to_datetime(["2024-01-01 00:00", "2024-01-01 09:00", "2024-01-02 09:00", None]).as_unit("us")
    WRITERS[writer](pd.DataFrame({"x": range(4), "k": times, "at": dt.datetime(2024, 1, 2)}), tmp_path / "t")
    assert sorted(numbers(open_source(tmp_path / "t", text), "x")) == rows


def test_a_time_with_no_offset_is_on_the_folders_clock(tmp_path):
    for x, key in enumerate(["2024-01-01 09%3A00%3A00-05", "2024-07-01 09%3A00%3A00-04"]):
        write(tmp_path / f"k={key}" / "a", x=[x])
    assert numbers(open_source(tmp_path, "k in ['2024-01-01T09:00', '2024-07-01T13:00Z']"), "x") == [0, 1]


@pytest.mark.parametrize("writer", ["pandas", "polars"])
def test_a_key_keeps_its_time_zone(tmp_path, writer):
    times = pd.to_datetime(["2024-01-01 09:00", "2024-07-01 09:00"]).tz_localize("America/New_York")
    WRITERS[writer](pd.DataFrame({"x": [0, 1], "k": times}), tmp_path / "t")
    assert numbers(open_source(tmp_path / "t", "k > '2024-01-01T10:00'"), "x") == [1]


def test_a_stored_column_is_pruned_by_its_own_values(tmp_path):
    write(tmp_path / "date=202401" / "a", date=[20240101, 20240102])
    write(tmp_path / "date=202402" / "a", date=[20240201, 20240201])
    write(tmp_path / "date=202403" / "a", date=[20240301, None])
    source = open_source(tmp_path, "date in [202403, 20240102, 20240201]")
    assert (numbers(source, "date"), source.sizes) == ([20240102, 20240201, 20240201], [4])


def test_ranks_that_the_folders_lost_are_not_guessed(tmp_path):
    grades = pd.Categorical(["low", "high"], ["low", "high"], ordered=True)
    WRITERS["pandas"](pd.DataFrame({"x": [0, 1], "k": grades}), tmp_path / "t")
    assert numbers(open_source(tmp_path / "t", "k == 'high'"), "x") == [1]
    with pytest.raises(DataError, match="do not keep the order"):
        open_source(tmp_path / "t", "k > 'low'")


@pytest.mark.parametrize("key", [[1, 2], ["a", "b"], [dt.date(2024, 1, 1), dt.date(2024, 1, 2)]])
def test_keys_that_polars_also_stores_still_prune(tmp_path, key):
    pl.DataFrame({"x": [0, 1], "k": key}).write_parquet(tmp_path / "t", partition_by=["k"])
    source = open_source(tmp_path / "t", f"k > {key[0] if key[0] == 1 else repr(str(key[0]))}")
    assert (numbers(source, "x"), source.sizes) == ([1], [1])
