"""Categories that the data declare give the kind of a column and the order of its levels."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import statsmodels.formula.api as smf

import subfit
from tests.support import assert_same, column

RANDOM = np.random.default_rng(0)
X, CODES = RANDOM.normal(size=900), RANDOM.integers(0, 3, 900)
GRADES = ["low", "mid", "high"]
FRAME = pd.DataFrame(
    {
        "x": X,
        "y": pd.Categorical.from_codes((X + RANDOM.logistic(size=900) > 0) * 1, ["control", "case"]),
        "arm": pd.Categorical.from_codes(CODES + 1, ["unused", "placebo", "low", "high"]),
        "grade": pd.Categorical.from_codes(np.digitize(X + RANDOM.logistic(size=900), [-1, 1]), GRADES, True),
        "site": pd.Categorical(RANDOM.choice([30, 10, 20], 900)),
    }
)


def fit(data, formula, family="baseline", **keys):
    return subfit.fit(data, formula, family=family, **keys)


def saved(write):
    return lambda frame, path: (write(frame, path), path)[1]


def with_enums(frame):
    enums = {name: pl.Enum(frame[name].cat.categories.tolist()) for name in ("y", "arm", "grade")}
    return pl.DataFrame(
        {"x": frame.x, **{n: pl.Series(frame[n].tolist(), dtype=t) for n, t in enums.items()}}
    )


HOLDERS = {
    "pandas": lambda frame, path: frame,
    "arrow": lambda frame, path: pa.table(frame),
    "dask": lambda frame, path: dd.from_pandas(frame, 3),
    "pandas file": saved(lambda frame, path: frame.to_parquet(path, row_group_size=100)),
    "dask files": saved(
        lambda frame, path: dd.from_pandas(frame.sort_values("arm"), 4, sort=False).to_parquet(path)
    ),
    "dask from files": lambda frame, path: dd.read_parquet(HOLDERS["dask files"](frame, path)),
    "polars": lambda frame, path: with_enums(frame),
    "polars file": saved(lambda frame, path: with_enums(frame).write_parquet(path, row_group_size=100)),
    "polars sink": saved(
        lambda frame, path: with_enums(frame).lazy().sort("arm").sink_parquet(path, row_group_size=100)
    ),
    "polars beside Int128": saved(
        lambda frame, path: with_enums(frame).with_columns(n=pl.lit(1, pl.Int128)).write_parquet(path)
    ),
}


@pytest.mark.parametrize("holder", HOLDERS)
def test_the_declared_order_gives_reference_base_and_ranks(holder, tmp_path):
    data = HOLDERS[holder](FRAME, tmp_path / "d")
    used = FRAME.assign(y=FRAME.y.cat.codes, arm=FRAME.arm.cat.remove_unused_categories())
    truth, result = smf.logit("y ~ arm + x", used).fit(disp=0), fit(data, "y ~ arm + x")
    assert result.tidy().term.tolist() == truth.params.index.tolist()
    np.testing.assert_allclose(column(result, "estimate"), truth.params, atol=1e-6)
    assert result.document.warnings == []
    text = FRAME.astype({"grade": str})
    assert_same(fit(data, "grade ~ x", "cumulative"), fit(text, "grade ~ x", "cumulative", levels=GRADES))
    assert fit(data, "y ~ x", filter="grade >= 'mid'").document.rows.used == (FRAME.grade >= "mid").sum()


def test_the_job_overrules_the_data():
    design = fit(
        FRAME, "grade ~ arm", "adjacent", levels=GRADES[::-1], factors={"arm": "low"}
    ).document.design
    assert (design.classes, design.factor_levels) == (GRADES[::-1], {"arm": ["low", "placebo", "high"]})


@pytest.mark.parametrize("holder", ["pandas", "arrow", "dask", "pandas file"])
def test_numbers_are_a_factor_in_the_fit_and_in_any_new_data(holder, tmp_path):
    plain = FRAME.astype({"site": int})
    fit(HOLDERS[holder](FRAME, tmp_path / "d"), "y ~ x + site", output=tmp_path / "r.json")
    result, truth = subfit.load(tmp_path / "r.json"), fit(plain, "y ~ x + site", factors=["site"])
    assert_same(result, truth)
    assert_same(fit(FRAME, "y ~ I(site)"), fit(plain, "y ~ I(site)"))
    np.testing.assert_allclose(result.predict(plain)["p_case"], truth.predict(FRAME)["p_case"])


def test_an_order_that_only_some_files_declare_is_reported_as_lost(tmp_path):
    plain = FRAME.astype({"grade": str})
    FRAME[::2].to_parquet(tmp_path / "a.parquet")
    plain[1::2].to_parquet(tmp_path / "b.parquet")
    result = fit(tmp_path, "y ~ grade")
    assert_same(result, fit(plain, "y ~ grade"))
    assert [warning.code for warning in result.document.warnings] == ["order_lost"]


def test_ranked_numbers_keep_their_order_or_warn_that_parquet_lost_it(tmp_path):
    frame = FRAME.assign(grade=FRAME.grade.cat.rename_categories([3, 2, 1]))
    truth = fit(frame.astype({"grade": int}), "grade ~ x", "cumulative", levels=[3, 2, 1])
    assert_same(fit(frame, "grade ~ x", "cumulative"), truth)
    frame.to_parquet(tmp_path / "d")
    assert [w.code for w in fit(tmp_path / "d", "grade ~ x", "cumulative").document.warnings] == [
        "order_lost"
    ]
    assert fit(tmp_path / "d", "grade ~ x", "cumulative", levels=[3, 2, 1]).document.warnings == []


@pytest.mark.parametrize("holder", ["pandas", "arrow", "dask"])
def test_bins_are_a_factor_in_their_own_order(holder):
    frame = FRAME.assign(bin=pd.cut(np.abs(X) * 10, [0, 2, 10, 20]))
    result = fit(HOLDERS[holder](frame, None), "y ~ bin")
    assert result.document.design.factor_levels == {"bin": ["(0, 2]", "(2, 10]", "(10, 20]"]}
    shares = (frame.y == "case").groupby(frame.bin, observed=True).transform("mean")
    np.testing.assert_allclose(result.predict(frame).to_pandas().p_case, shares, atol=1e-6)


def test_what_declares_no_order(tmp_path):
    text = FRAME.astype({"grade": str})
    FRAME.to_parquet(tmp_path / "plain", use_dictionary=False)
    (tmp_path / "differ").mkdir()
    for n, order in enumerate([GRADES, GRADES[::-1]]):
        FRAME.assign(grade=FRAME.grade.cat.reorder_categories(order)).to_parquet(tmp_path / f"differ/{n}")
    table = pa.table(FRAME)
    pq.write_table(table.set_column(3, "grade", table["grade"].cast(pa.string())), tmp_path / "stale")
    for data in [
        text.astype({"grade": "category"}),
        pa.table({"x": X, "grade": pa.array(text.grade).dictionary_encode()}),
        pl.from_pandas(text[["x", "grade"]]).cast({"grade": pl.Categorical}),
        *(tmp_path / name for name in ("plain", "differ", "stale")),
    ]:
        assert fit(data, "grade ~ x").document.design.classes == sorted(GRADES)
        with pytest.raises(subfit.JobError, match="needs its order"):
            fit(data, "grade ~ x", "cumulative")


@pytest.mark.parametrize(
    "index",
    [
        pd.Index(RANDOM.permutation(900), name="x"),
        pd.RangeIndex(900, 0, -1),
        pd.RangeIndex(900, name="p_case"),
        pd.date_range("2020", periods=900, tz="Europe/Paris")[RANDOM.permutation(900)],
        pd.MultiIndex.from_arrays([FRAME.arm, CODES], names=["arm", None]),
    ],
)
def test_predictions_carry_a_frames_index(index):
    result, frame = fit(FRAME, "y ~ x"), FRAME.set_axis(index)
    expected = result.predict(FRAME, keep=["x"]).to_pandas().set_axis(index)
    pd.testing.assert_frame_equal(result.predict(frame, keep=["x"]).to_pandas(), expected)


def test_an_order_that_partition_folders_lost_is_not_passed_over(tmp_path):
    FRAME.to_parquet(tmp_path, partition_cols=["y", "grade"])
    assert [warning.code for warning in fit(tmp_path, "y ~ x").document.warnings] == ["order_lost"]
    assert_same(fit(tmp_path, "y ~ x", reference="control"), fit(FRAME, "y ~ x"))
    for data in (tmp_path, pq.read_table(tmp_path)):
        with pytest.raises(subfit.JobError, match="needs its order"):
            fit(data, "grade ~ x", "cumulative")
