from datetime import date, datetime

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import subfit
from subfit_io.errors import DataError
from subfit_io.formats import open_source
from tests.io.reading import carried, columns, labels


@pytest.mark.parametrize("make", [list, tuple, np.array, pd.Series, pd.Index, pd.array, pl.Series, pa.array])
def test_a_dict_of_columns(make):
    values = {"x": [0.5, 2.0], "n": [1, 2], "g": ["u", "v"], "b": [True, False]}
    source = open_source({name: make(each) for name, each in values.items()})
    assert source.schema == {"x": "number", "n": "number", "g": "text", "b": "boolean"}
    assert {name: labels(source, name) for name in values} == values


def test_single_values_stand_for_every_row():
    row = {"age": 30, "sex": "f", "x": np.float32(0.5), "z": np.array(2), "on": date(2020, 1, 2), "no": None}
    source = open_source(row)
    assert {name: carried(source, name) for name in row} == {name: [value] for name, value in row.items()}
    source = open_source({"age": range(3), "sex": "male"}, "age > 0")
    assert labels(source, "sex") == ["male", "male"]


def test_a_list_of_rows():
    source = open_source([{"x": 1, "g": "a"}, {"g": np.nan, "x": 2.5}, {"g": "b"}])
    assert (labels(source, "x"), labels(source, "g")) == ([1, 2.5, None], ["a", None, "b"])


def test_declared_categories_are_kept():
    source = open_source({"p": pd.Categorical([2, 1]), "e": pl.Series(["b", "a"], dtype=pl.Enum(["b", "a"]))})
    assert {name: each.ordered for name, each in source.categorical.items()} == {"p": False, "e": True}


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"x": [1, 2], "y": [1]}, "'x' has the length 2, and 'y' 1"),
        ({"x": pd.Series([1, 2]), "y": pd.Series([1, 2], [1, 0])}, "different indexes"),
        ({"x": {0: 1}}, "'x' is a dict"),
        ({"x": [1, "a"]}, "'x' is not all numbers or all text"),
        ({"x": np.ones((2, 2))}, "'x' has the type float64 .it is nested"),
        ({"x": []}, "no rows"),
        ({}, "no rows"),
    ],
)
def test_refusals(data, message):
    with pytest.raises(DataError, match=message):
        open_source(data).require(["x"])


def test_all_absent_columns_are_named_at_once():
    with pytest.raises(DataError) as caught:
        open_source({"age": 1, "sex": "f"}).require(["Age", "sex", "income"])
    assert str(caught.value) == (
        "The data have no columns 'Age' (did you mean 'age'?), 'income'. The choices are 'age', 'sex'."
    )


def test_numpy_times_one_by_one():
    day, midnight = np.datetime64("2024-01-31"), datetime(2024, 1, 31)
    assert columns({"t": day, "u": [day, None]}) == {"t": [midnight] * 2, "u": [midnight, None]}


def test_a_row_of_a_frame():
    frame = pd.DataFrame({"x": [1.5, 2], "g": ["a", "b"], "b": [True, False]})
    assert columns(frame.iloc[1]) == {"x": [2], "g": ["b"], "b": [False]}
    with pytest.raises(DataError, match="Cannot read data from this Series"):
        open_source(frame["x"])


def test_a_row_of_a_frame_is_predicted_as_that_row():
    frame = pd.DataFrame({"x": [1, 2, 4, 8], "g": list("abab"), "y": [2, 3, 7, 12]})
    result = subfit.fit(frame, "y ~ x + g", family="poisson")
    for keys in ({}, {"filter": "x > 0"}):
        assert result.predict(frame.iloc[2], **keys).to_pydict() == result.predict(frame)[2:3].to_pydict()


def test_a_filter_keeps_the_same_rows_of_any_frame():
    frame = pd.DataFrame({"x": [1, 2, 4, 8], "y": [2, 3, 7, 12]})
    result = subfit.fit(frame, "y ~ x", family="poisson")
    for data in (dd.from_pandas(frame, 2), pl.from_pandas(frame)):
        assert result.predict(data, filter="x > 1")["mean"].to_pylist() == pytest.approx(
            result.predict(frame)["mean"].to_pylist()[1:], rel=1e-12
        )
