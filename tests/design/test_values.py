"""Values mean the same in a filter, a formula and a prediction, and unused columns do no harm."""

import gc
import uuid
import weakref
from decimal import Decimal

import dask.array as da
import dask.dataframe as dd
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse

import subfit
from subfit.numerics.matrix import Matrix
from tests.design.support import batches, design_of
from tests.io.reading import kept
from tests.support import SHARED, assert_same, needs_shared

RANDOM = np.random.default_rng(0)
X, G = RANDOM.normal(size=600), np.arange(600) % 3
Y = (X + G / 2 + RANDOM.logistic(size=600) > 0) * 1
BIG = 1234567890123456789
FRAME = pd.DataFrame({"y": Y, "x": X})


def fit(data, formula="y ~ x", **keys):
    return subfit.fit(data, formula, family="baseline", **keys)


def three(values, type_):
    return pa.array(values, type_).take(G)


@pytest.mark.parametrize(
    ("values", "type_", "condition", "true"),
    [
        ([0.1, 0.2, 0.3], pa.float32(), "v > 0.2", [2]),
        ([0.1, 0.2, 0.3], pa.float32(), "0.1 == v", [0]),
        ([-0.1, -0.2, -0.3], pa.float32(), "-0.3 < v <= -0.2", [1]),
        ([BIG, BIG + 1, BIG + 2], pa.int64(), f"v > {BIG}", [1, 2]),
        ([10**18 - 1, 10**18, 10**18 + 1], pa.int64(), "v > 1e18", [2]),
        ([BIG, BIG + 1, BIG + 2], pa.decimal128(38, 0), f"v == {BIG + 1}", [1]),
        ([Decimal(f"-{BIG}.{n}") for n in (1, 2, 3)], pa.decimal128(38, 18), f"v >= -{BIG}.2", [0, 1]),
        (
            [Decimal(n) for n in ("0.1", "0.100000000000000001", "1")],
            pa.decimal128(38, 18),
            "v > 0.1",
            [1, 2],
        ),
        ([Decimal(n) for n in ("0.30", "1.10", "2.70")], pa.decimal32(5, 2), "v <= 0.3", [0]),
        ([BIG, BIG + 1, BIG + 2], pa.decimal128(38, 0), "v > w", [2]),
    ],
)
def test_a_comparison_picks_the_same_rows_everywhere(values, type_, condition, true, tmp_path):
    flag = np.isin(G, true)
    table = pa.table({"y": Y, "v": three(values, type_), "w": [BIG + 1] * 600, "flag": flag})
    assert kept(table, condition) == np.flatnonzero(flag).tolist()
    assert_same(
        fit(table, f"y ~ (I({condition}))"), fit(table, f"y ~ I({condition})", output=tmp_path / "r.json")
    )
    predicted = subfit.load(tmp_path / "r.json").predict(table)["p_1"]
    np.testing.assert_allclose(predicted, np.where(flag, Y[flag].mean(), Y[~flag].mean()), atol=1e-7)


def test_arithmetic_in_a_condition_is_at_the_columns_precision():
    frame = FRAME.assign(v=np.float32([0.1, 0.2, 0.3])[G])
    result = fit(frame, "y ~ I(np.abs(v) * 10 > 4 / 2)")
    np.testing.assert_allclose(result.tidy().estimate, fit(frame.assign(f=G == 2), "y ~ f").tidy().estimate)


def test_a_level_is_the_same_in_single_and_double_precision():
    double = FRAME.assign(v=np.array([0.1, 0.2, 0.3])[G])
    single = double.astype({"v": "float32"})
    for fitted, new in [(single, double), (double, single)]:
        result = fit(fitted, "y ~ C(v)")
        assert result.predict(new) == result.predict(fitted)


@pytest.mark.parametrize(
    "values",
    [
        three([Decimal("0.30"), Decimal("1.10"), Decimal("2.70")], pa.decimal32(5, 2)),
        three([BIG, BIG + 1, BIG + 2], pa.decimal128(38, 10)),
        three([uuid.UUID(int=n << 100).bytes for n in (1, 2, 255)], pa.binary(16)).cast(pa.uuid()),
    ],
)
def test_predicted_labels_have_the_responses_type_and_values(values):
    table = pa.table({"c": values, "x": G + X / 2})
    predicted = fit(table, "c ~ x").predict(pa.table({"x": [-1, 1, 3]}))["predicted"]
    assert predicted.combine_chunks() == values[:3]


def test_uuids_as_duckdb_writes_them(tmp_path):
    names = [str(uuid.UUID(int=n << 120)) for n in (1, 10, 255)]
    text, path = FRAME.assign(site=np.array(names)[G]), str(tmp_path / "a")
    duckdb.from_df(text).select("y, x, site::uuid as site, '{}'::json as j").write_parquet(path)
    assert_same(fit(path, "y ~ site"), fit(text, "y ~ site"))
    assert kept(path, f"site == '{names[1].upper()}'") == list(range(1, 600, 3))
    fit(path).predict(path, keep=["site"], output=tmp_path / "out")
    assert duckdb.read_parquet(str(tmp_path / "out")).select("site").fetchall()[0] == (uuid.UUID(names[0]),)


class Tagged(pa.ExtensionType):
    def __init__(self):
        super().__init__(pa.int64(), "tests.tagged")

    def __arrow_ext_serialize__(self):
        return b""

    @classmethod
    def __arrow_ext_deserialize__(cls, storage, data):
        return cls()


def test_odd_columns_are_harmless_unused_and_refused_for_the_true_reason(tmp_path):
    wide = pl.from_pandas(FRAME).with_columns(c=pl.lit(1, pl.Int128), d=pl.concat_list(pl.lit(1, pl.UInt128)))
    wide.write_parquet(tmp_path / "wide")
    FRAME.assign(c=pd.period_range("2020", periods=600)).to_parquet(tmp_path / "period")
    for data, reason in [
        (wide, "Int128"),
        (tmp_path / "wide", "128-bit integers"),
        (tmp_path / "period", "pandas.period"),
        (wide.with_columns(c=pl.Series([object()] * 600, dtype=pl.Object)), "Object"),
        (
            pa.table(FRAME).append_column("c", pa.ExtensionArray.from_storage(Tagged(), pa.array(G))),
            "tests.tagged",
        ),
        (FRAME.assign(c=pd.Series(["\udc80"] * 600, dtype=object)), "surrogates"),
        (FRAME.assign(c=[1.0, "ten or more"] * 300), "not all numbers or all text"),
        (FRAME.assign(c=X * 1j), "complex"),
        (dd.from_pandas(FRAME.assign(c=pd.interval_range(0, 600)), 2), "interval"),
    ]:
        assert_same(fit(data), fit(FRAME))
        with pytest.raises(subfit.DataError, match=f"'c'.*{reason}"):
            fit(data, "y ~ c")


@needs_shared
def test_a_file_that_arrow_cannot_open_names_the_column():
    with pytest.raises(subfit.DataError, match=r"type of the column 'my_map': Map keys"):
        fit(SHARED / "parquet-testing" / "incorrect_map_schema.parquet")


def test_sparse_columns_and_chunks():
    dense = FRAME.assign(c=(G == 1) * 1, b=G == 2, x=np.where(G == 0, X, np.nan))
    sparse = dense.astype({"c": "Sparse[int]", "b": "Sparse[bool]", "x": "Sparse[float]"})
    for formula in ("y ~ c + b", "y ~ x"):
        assert_same(fit(sparse, formula), fit(dense, formula))
    array = da.from_array(np.c_[Y, X], chunks=200)
    assert_same(fit(array.map_blocks(scipy.sparse.csr_matrix), "X_0 ~ X_1"), fit(array, "X_0 ~ X_1"))


def test_a_key_that_was_text_in_the_fit_is_text_in_a_prediction(tmp_path):
    frame = FRAME.assign(k=np.array(["1.1", "1.10", "1.2"])[G])
    frame[G == 1].to_parquet(tmp_path / "new", partition_cols=["k"])
    np.testing.assert_allclose(fit(frame, "y ~ k").predict(tmp_path / "new")["p_1"], Y[G == 1].mean(), 1e-6)


def test_the_result_says_which_files_were_read(tmp_path):
    for name in ("a", "b"):
        pq.write_table(pa.table(FRAME), tmp_path / name)
    first = fit(tmp_path).document.files
    assert (first.count, first.bytes) == (2, 2 * (tmp_path / "a").stat().st_size)
    assert fit([tmp_path / "b", (tmp_path / "a").as_uri()]).document.files == first
    (tmp_path / "b").rename(tmp_path / "c")
    renamed = fit(tmp_path).document.files
    pq.write_table(pa.table(FRAME[1:]), tmp_path / "c")
    assert len({files.fingerprint for files in (first, renamed, fit(tmp_path).document.files)}) == 3
    assert fit(FRAME).document.files is None


def test_a_batch_is_freed_without_the_garbage_collector():
    """The command seldom collects, so a cycle through a batch would hold the data in memory."""
    design = design_of(FRAME, "y ~ I(np.abs(x) > 1)")
    batch = batches(FRAME, design.variables.columns)[0]
    alive = weakref.ref(batch)
    gc.disable()
    try:
        Matrix(design).encode(batch)
        del batch
        assert alive() is None
    finally:
        gc.enable()
