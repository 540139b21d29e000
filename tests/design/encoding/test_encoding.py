"""Encoding batches: missing values, weights, bad values, extra terms and new data."""

import json
from datetime import date, datetime

import formulaic
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from subfit.design.encoding.design import Column, Design
from subfit.numerics.matrix import Matrix
from subfit_io.errors import DataError, JobError
from tests.design.support import batches, design_of, encode, frame, matrix, names
from tests.support import FLIGHTS, SHARED, needs_shared


def test_incomplete_rows_are_dropped_and_counted():
    rng = np.random.default_rng(2)
    data = frame().assign(w=rng.integers(0, 4, 400)).astype({"z": "float32"})
    used = ["y", "x", "z", "g", "w"]
    for name in [*used, "unit price"]:
        data[name] = data[name].mask(rng.random(400) < 0.05)
    design = design_of(data, "y ~ x*z + g", weights="w")
    rows, tally = encode(design, data, "k > 8")

    selected = data[data.k > 8]
    complete = selected.dropna(subset=used)
    kept = complete[complete.w > 0]
    np.testing.assert_array_equal(rows.position, kept.index)
    np.testing.assert_array_equal(rows.response, kept.y)
    np.testing.assert_array_equal(rows.weight, kept.w)
    np.testing.assert_array_equal(matrix(design, rows), formulaic.model_matrix("x*z + g", kept))
    assert (tally.missing, tally.used) == (len(selected) - len(complete), len(complete))
    assert (tally.missing, tally.zero_weight) == (len(selected) - len(complete), len(complete) - len(kept))
    assert tally.missing_by_column == selected[used].isna().sum().to_dict()
    assert list(tally.class_counts) == list(kept.y.value_counts().sort_index())
    assert tally.weight_sum == kept.w.sum()


def test_a_batch_may_lose_every_row():
    design = design_of(frame(), "y ~ a*x + g + a:g + bs(z, lower_bound=-9, upper_bound=9)")
    rows, tally = encode(design, frame(5).assign(x=np.nan))
    assert (rows.dense.shape, rows.codes.shape, tally.missing) == ((len(design.dense), 0), (2, 0), 5)


def test_small_integers_do_not_overflow():
    data = {"y": [0, 1], "a": np.array([100, 1], "int8"), "b": np.array([100, 2], "int8")}
    rows, _ = encode(design_of(data, "y ~ a:b + I(a + b)"), data)
    assert rows.dense[1:].tolist() == [[200, 3], [10_000, 2]]


@pytest.mark.parametrize(
    ("text", "value", "message"),
    [
        ("y ~ x", np.inf, "x is not a finite number at {}, where 'x' is inf"),
        ("y ~ x", -8.99e307, "x is too large to compute with at {}, where 'x' is -8.99e+307"),
        ("y ~ np.log(x)", 0, "np.log(x) is not a finite number at {}, where 'x' is 0"),
        ("y ~ np.sqrt(x):C(y2)", -4, "np.sqrt(x):C(y2) is not a finite number at {}, where 'x' is -4"),
        ("np.log(x) ~ y", -1, "np.log(x) is not a finite number at {}"),
        ("y ~ bs(x, lower_bound=0, upper_bound=5)", 6, "outside its bounds at {}, where 'x' is 6"),
    ],
)
def test_bad_values_name_the_term_and_row(text, value, message):
    data = {"y": [0, None, 1, 0], "y2": [0, 1, 1, 0], "x": [1.0, 2, 3, value]}
    design = design_of(data, text, categorical=False)
    (batch,) = batches(data, design.variables.columns)
    with pytest.raises(DataError) as caught:
        Matrix(design).encode(batch)
    assert message.format(batch.where(3)) in str(caught.value)


def test_a_bad_value_on_a_dropped_row_is_harmless():
    data = {"y": [0, 1, None], "x": [1, 2, np.inf]}
    assert len(encode(design_of(data, "y ~ x"), data)[0]) == 2


@pytest.mark.parametrize(("weight", "message"), [(-1, "'w' is -1 at"), (np.inf, "'w' is inf at")])
def test_bad_weights(weight, message):
    with pytest.raises(DataError, match=message):
        design_of({"y": [0, 1], "w": [1.0, weight]}, "y ~ 1", weights="w")


def test_extra_terms_come_last_and_know_their_classes():
    data = frame()
    design = design_of(data, "y ~ x", shared="all", extra_terms={"2.0": ["b:x", "z"], 1: ["z"]})
    assert design.columns == (
        Column("Intercept", "Intercept", False, None),
        Column("x", "x", True, None),
        Column("z", "z", False, (1, 2)),
        Column("b[T.yes]:x", "b:x", False, (2,)),
    )
    np.testing.assert_array_equal(encode(design, data)[0].dense[3], data.x * (data.b == "yes"))
    with pytest.raises(JobError, match="no class 3"):
        design_of(data, "y ~ x", extra_terms={3: ["z"]})


def test_new_data():
    fitted = design_of(frame(), "y ~ np.log(x) + b")
    design = Design(fitted.variables, *json.loads(json.dumps([fitted.classes, fitted.factor_levels])))
    (batch,) = batches({"x": [1, None, 0, 1, np.e], "b": ["yes", "no", "no", "maybe", "no"]}, ["x", "b"])
    rows, index = design.encode_new(batch, unseen="null")
    assert (index.tolist(), rows.dense.T.tolist()) == ([0, 4], [[1, 0, 1], [1, 1, 0]])
    with pytest.raises(DataError, match=r"'b' is 'maybe' at .*'no', 'yes'"):
        design.encode_new(batch, unseen="error")

    rows, index = design.encode_new(batch, unseen="error", overrides={"b": "yes"})
    assert (index.tolist(), rows.dense[2].tolist()) == ([0, 3, 4], [1, 1, 1])
    rows, index = design.encode_new(batch, unseen="null", overrides={"x": np.exp(np.arange(5))})
    np.testing.assert_allclose(rows.dense[1], [0, 1, 2, 4])


@pytest.mark.parametrize(
    "overrides",
    [
        *({"a": "p"}, {"a": np.array(["r", "p", "Q"] * 20)}, {"k": 9}, {"x": np.linspace(0, 12, 60)}),
        *({"t": "2021-03-04 05:00"}, {"t": np.datetime64("2021-03-04")}, {"t": datetime(1950, 3, 4, 5)}),
    ],
)
def test_an_override_reaches_every_form(overrides):
    data = frame(60).astype({"a": object}).assign(t=pd.date_range("2020", periods=60, freq="217h"))
    design = design_of(data, "y ~ I(a == 'p'):z + C(k % 2) + C(x > 5) + ns(x, 3) + C(month(t)) + hour(t)")
    data = data.assign(z=data.z.mask(data.index == 3), **{name: data[name].shift() for name in overrides})
    (batch,), (changed,) = (
        batches(each, design.variables.columns, "`unit price` < 3")
        for each in (data, data.assign(**overrides))
    )
    found, truth = (
        design.encode_new(b, unseen="error", overrides=o)[0] for b, o in [(batch, overrides), (changed, {})]
    )
    assert len(found) == 59
    np.testing.assert_array_equal(matrix(design, found), matrix(design, truth))


def test_missing_text_and_times_drop_their_rows():
    days = [date(2020, 1, 5), None, date(1960, 2, 1), date(2020, 2, 1), date(2020, 1, 1), date(2020, 7, 1)]
    data = {
        "y": [0, 1, 1, 0, 1, 0],
        "t": days,
        "g": pa.array(["a", "a", "b", None, "b", "a"], pa.string_view()),
    }
    fitted = {name: values[:5] for name, values in data.items()}
    design = design_of(fitted, "y ~ I(g != 'a') + factor(month(t))")
    rows, tally = encode(design, data, "month(t) < 7 or y == 1")
    assert (rows.dense[1:].tolist(), tally.missing_by_column) == ([[0, 1, 1], [0, 1, 0]], {"t": 1, "g": 1})
    (batch,) = batches(data, ["t", "g"])
    assert design.encode_new(batch, unseen="null")[1].tolist() == [0, 2, 4]
    with pytest.raises(DataError, match=r"'month\(t\)' is 7 at row 5"):
        design.encode_new(batch, unseen="error")


def test_mixture_response():
    data = {"y": [np.e, None, 1.0], "x": [1, 2, 3]}
    design = design_of(data, "np.log(y) ~ x", categorical=False)
    assert design.classes == ()
    assert encode(design, data)[0].response.tolist() == [1, 0]
    np.testing.assert_array_equal(design.encode_response(*batches(data, ["y"]))[0], [1, np.nan, 0])


@needs_shared
def test_terms_and_rows_of_a_reference_fit():
    case = json.loads((SHARED / "reference/cases/flights_cumulative_interaction.json").read_text())
    data = pq.read_table(FLIGHTS, columns=["delay", "hour", "distance", "origin"])
    design = design_of(data, case["model"]["formula"], levels=case["model"]["levels"], ordinal=True)
    assert set(names(design)) == {coefficient["term"] for coefficient in case["coefficients"]}
    assert encode(design, data)[1].used == case["rows_used"]
