import subprocess
import sys
from datetime import date
from decimal import Decimal

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner
from scipy import stats

import subfit
from subfit.analysis.predict import Counts
from subfit.cli.commands import cli
from tests.analysis.support import SHARING, answer, fit_flights, flights, mixed, ordinal
from tests.support import DELAYS, column


@pytest.fixture(scope="module")
def result():
    return subfit.fit(ordinal(2000), "y ~ x + np.log(z) + g + flag", family="cumulative")


def probabilities(table):
    return table.to_pandas().filter(regex="^p_").to_numpy()


@pytest.mark.parametrize("family", SHARING)
def test_predictions_from_the_json_match_vgam(family, tmp_path):
    fit_flights(family, output=tmp_path / "fit.json")
    table = subfit.load(tmp_path / "fit.json").predict(flights().drop(columns="delay")[:10])
    expected = answer(f"{family}_predictions").reshape(10, 5)
    assert table.column_names == [*(f"p_{label}" for label in DELAYS), "predicted"]
    np.testing.assert_allclose(probabilities(table), expected, 1e-6)
    assert table["predicted"].to_pylist() == [DELAYS[j] for j in expected.argmax(axis=1)]


def test_a_saved_result_reproduces_its_own_likelihood(tmp_path):
    frame = ordinal(2000).assign(k=lambda f: f.index % 3, copy=lambda f: f.x, t=lambda f: 1e6 + f.z)
    keys = {"reference": "2", "factors": {"k": 1}, "extra_terms": {3: ["g:flag"]}, "shared": ["t"]}
    fitted = subfit.fit(frame, "y ~ x + copy + t + k", family="baseline", output=tmp_path / "r.json", **keys)
    predicted = probabilities(subfit.load(tmp_path / "r.json").predict(frame))
    assert np.log(predicted[frame.index, frame.y]).sum() == pytest.approx(fitted.document.log_likelihood)


def test_a_mixture_gives_means_and_posteriors():
    frame = mixed(1000)
    fitted = subfit.fit(frame, "y ~ x", family="mixture", components=[1, 2])
    intercept, slope, sigma, share = column(fitted, "estimate").reshape(2, 4).T
    frame.loc[0, "y"], frame.loc[1, "x"] = np.nan, np.nan
    means = intercept + np.outer(frame.x, slope)
    joint = share * stats.norm.pdf(frame[["y"]], means, sigma)
    table = fitted.predict(frame)
    assert [each.null_count for each in table.columns] == [1, 2, 2, 1, 1, 1, 1, 1]
    np.testing.assert_allclose(table["mean"], means @ share)
    np.testing.assert_allclose(table["posterior_2"], joint[:, 1] / joint.sum(axis=1), atol=1e-12)
    assert fitted.predict(frame[["x"]]).column_names == ["mean", *table.column_names[3:]]
    with pytest.raises(subfit.JobError, match="no odds ratios"):
        fitted.tidy("odds_ratios")


@pytest.mark.parametrize(
    "labels",
    [
        pa.array([False, True]),
        pa.array([-1, 1], pa.int8()),
        pa.array([1, 2**62 + 1]),
        pa.array([0.1, 2.0], pa.float32()),
        pa.array([Decimal("0.30"), Decimal("2.00")]),
        pa.array(["01", "é"]),
        pa.array([b"a", b"b"]),
    ],
    ids=lambda labels: str(labels.type),
)
def test_the_predicted_label_keeps_its_type(labels):
    frame = ordinal(300)
    table = pa.table({"x": frame.x, "y": labels.take(pa.array((frame.y > 1).astype(int)))})
    predicted = subfit.fit(table, "y ~ x", family="baseline").predict(pa.table({"x": [-9.0, 9.0]}))
    assert predicted["predicted"].combine_chunks().equals(labels)


def test_a_model_with_no_predictors_predicts_the_shares():
    frame = ordinal(300)
    table = subfit.fit(frame, "y ~ 1", family="adjacent").predict(frame)
    np.testing.assert_allclose(probabilities(table), np.tile(np.bincount(frame.y) / 300, (300, 1)), 1e-6)


def test_rows_that_cannot_be_scored_get_nulls_and_stay_in_place(result, tmp_path):
    frame = ordinal(6).assign(id=list("uvwxyz"))
    whole = probabilities(result.predict(frame))
    frame.loc[0, "x"], frame.loc[2, "g"], frame.loc[3, "z"], frame.loc[5, "g"] = np.nan, "new", 0, None
    with pytest.raises(subfit.DataError, match="'g' is 'new' at row 2"):
        result.predict(frame, output=tmp_path / "out.parquet")
    assert not list(tmp_path.iterdir())
    counts = result.predict(frame, unseen="null", keep=["id", "g"], output=tmp_path / "out.parquet")
    table = pq.read_table(tmp_path / "out.parquet")
    assert counts == Counts(rows=6, incomplete=4)
    assert table["id"].to_pylist() == list("uvwxyz")
    assert {table[name].null_count for name in table.column_names[2:]} == {4}
    np.testing.assert_allclose(probabilities(table)[[1, 4]], whole[[1, 4]])
    empty = pa.table({"x": [1.0], "z": [1.0], "g": [None], "flag": [None]})
    assert result.predict(empty)["predicted"].to_pylist() == [None]


@pytest.mark.parametrize(
    "index",
    [
        pd.RangeIndex(40),
        pd.Index(list("abcd") * 10, name="key"),
        pd.MultiIndex.from_product([range(8), list("vwxyz")]),
    ],
    ids=["range", "repeated", "levels"],
)
@pytest.mark.parametrize("condition", ["z > 2", "z > 9"])
def test_a_filter_keeps_the_frames_index(result, index, condition, monkeypatch):
    monkeypatch.setattr("subfit_io.formats.memory.CUT_ROWS", 16)
    frame = (
        ordinal(40)
        .assign(x=lambda f: f.x.mask(f.index % 7 == 0).mask(f.index % 9 == 0, np.inf))
        .set_index(index)
    )
    expected = result.predict(frame, interval=True).to_pandas()[frame.eval(condition).to_numpy()]
    found = result.predict(frame, filter=condition, interval=True).to_pandas()
    assert found.index.tolist() == expected.index.tolist()
    np.testing.assert_allclose(found.to_numpy(float), expected.to_numpy(float))


@pytest.fixture(scope="module")
def typed():
    frame = ordinal(900).assign(
        dose=lambda f: np.float32((f.index % 3 + 1) / 10), code=lambda f: np.array(["01", "7"])[f.index % 2]
    )
    return subfit.fit(frame, "y ~ x + flag + C(dose) + code", family="baseline")


@pytest.mark.parametrize("container", [dict, pd.DataFrame, lambda row: dd.from_pandas(pd.DataFrame(row), 1)])
@pytest.mark.parametrize(
    "change",
    [
        {"x": 1},
        {"x": True},
        {"flag": 1},
        {"flag": 1.0},
        {"flag": "true"},
        {"dose": 0.2},
        {"dose": "0.2"},
        {"code": 1},
    ],
    ids=str,
)
def test_values_typed_by_hand_mean_what_they_say(typed, change, container):
    row = {"x": [1.0], "flag": [True], "dose": np.float32([0.2]), "code": ["01"]}
    (name,), found = (
        change,
        typed.predict(container(row | {k: [v] for k, v in change.items()}), keep=list(change)),
    )
    assert found.drop_columns(name).equals(typed.predict(row))
    assert found[name].to_pylist() == [change[name]]


@pytest.mark.parametrize("stored", [pd.to_datetime, lambda text: text], ids=["timestamps", "text"])
def test_a_date_may_be_typed_in_any_way(stored):
    frame = ordinal(300).assign(t=stored(pd.date_range("2024-01-01", periods=300).strftime("%Y-%m-%d")))
    fitted = subfit.fit(frame, "y ~ days(t) + C(weekday(t))", family="cumulative")
    for typed in (
        "2024-01-31",
        date(2024, 1, 31),
        pd.Timestamp("2024-01-31 05:00"),
        np.array(["2024-01-31"], "M8[D]"),
    ):
        assert fitted.predict({"t": typed}).to_pylist() == fitted.predict(frame).to_pylist()[30:31]
    for nothing in ([None], np.array([np.nan]), pa.nulls(1, pa.string())):
        assert fitted.predict({"t": nothing})["p_0"].to_pylist() == [None]
    with pytest.raises(subfit.DataError, match="'t'"):
        fitted.predict({"t": 31})


@pytest.mark.parametrize("name", ["x", "flag", "dose", "code"])
@pytest.mark.parametrize("type_", [pa.null(), pa.float64(), pa.string(), pa.bool_()], ids=str)
def test_a_column_of_nulls_may_have_any_type(typed, name, type_):
    row = {"x": 1.0, "flag": True, "dose": 0.2, "code": "7", name: pa.nulls(1, type_)}
    assert typed.predict(row)["predicted"].to_pylist() == [None]


def test_a_response_that_is_only_kept_may_hold_anything(result):
    assert result.predict(ordinal(1).assign(y="later"), keep="y")["y"].to_pylist() == ["later"]


def test_a_huge_value_costs_only_its_own_row(result):
    frame = ordinal(5)
    found = probabilities(result.predict(frame.assign(x=[1.7e308, *frame.x[1:]])))
    assert np.isnan(found[0]).all()
    np.testing.assert_array_equal(found[1:], probabilities(result.predict(frame[1:])))


def test_crossing_curves_give_nulls():
    fitted = subfit.fit(ordinal(2000), "y ~ x", family="cumulative", shared="none")
    table = fitted.predict(pa.table({"x": [-200.0, 0.0, 200.0]}))
    assert table["p_0"].null_count == int(table.schema.metadata[b"crossing"]) > 0
    assert np.nanmin(probabilities(table)) >= 0


@pytest.mark.parametrize("formula", ["y ~ x + g", "y ~ x + rare"])
def test_separated_rows_get_their_limit(formula):
    frame = ordinal(2000).assign(rare=lambda f: f.g == "c")
    frame.loc[frame.rare, "y"] = 0
    table = subfit.fit(frame, formula, family="cumulative").predict(frame)
    rest = frame[~frame.rare]
    assert int(table.schema.metadata[b"separated"]) == 0
    assert (probabilities(table)[frame.rare, 0] == 1).all()
    expected = probabilities(subfit.fit(rest, formula, family="cumulative").predict(rest))
    np.testing.assert_allclose(probabilities(table)[~frame.rare], expected, 1e-5)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"x": "1"}, {}, "'x' has the type string here, but its kind in the fit was number"),
        ({"g": 1}, {}, "'g' is '1' at row 0, which is not one of the model's levels"),
        ({"flag": [0, 1, 2, 0, 1]}, {}, "its kind in the fit was boolean. .* It is 2 at row 2"),
        ({"x": [[1.0]] * 5}, {}, "'x' has the type list"),
        ({}, {"keep": "flags"}, "'flag'"),
        ({"predicted": 1}, {"keep": ["predicted"]}, "a prediction has that name"),
        ({}, {"unseen": "base"}, "'error' or 'null'"),
    ],
)
def test_bad_input_is_named(result, change, options, message):
    with pytest.raises(subfit.SubfitError, match=message):
        result.predict(ordinal(5).assign(**change), **options)


@pytest.mark.parametrize("layout", ["groups", "one group", "dask"])
def test_rows_stream_in_order(result, layout, tmp_path, monkeypatch):
    frame = ordinal(450_000).assign(id=np.arange(450_000))
    expected = result.predict(frame, keep="id")
    frame.to_parquet(tmp_path / "in.parquet", row_group_size=50_000 if layout == "groups" else len(frame))
    data = dd.from_pandas(frame, 3) if layout == "dask" else tmp_path / "in.parquet"
    monkeypatch.setattr("subfit.analysis.predict.WINDOW_VALUES", 6 * 200_000)
    done = []
    result.predict(data, keep="id", output=tmp_path / "out.parquet", progress=lambda _, n, __: done.append(n))
    table = pq.read_table(tmp_path / "out.parquet")
    assert table["id"].equals(expected["id"])
    np.testing.assert_allclose(probabilities(table), probabilities(expected))
    assert done[-1] == len(frame)
    assert max(np.diff(done)) <= 200_000


@pytest.mark.parametrize(
    ("data", "output"),
    [
        ("data/a.parquet", "data/a.parquet"),
        ("data/a.parquet", "link.parquet"),
        ("data", "data/new.parquet"),
        ("data/*.parquet", "data/new.parquet"),
        ("data", "fit.json"),
    ],
)
def test_the_command_never_overwrites_its_input(result, data, output, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result.save("fit.json")
    (tmp_path / "data").mkdir()
    ordinal(10).to_parquet("data/a.parquet")
    (tmp_path / "link.parquet").symlink_to("data/a.parquet")
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.*")}
    run = CliRunner().invoke(cli, ["predict", "fit.json", data, "-o", output])
    assert run.exit_code == 2
    assert "would overwrite" in run.stderr
    assert before == {path: path.read_bytes() for path in tmp_path.rglob("*.*")}


def test_the_command_filters_and_writes_intervals_as_csv(result, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result.save("fit.json")
    ordinal(50).astype({"flag": int}).to_csv("in.csv", index=False)
    run = CliRunner().invoke(cli, "predict fit.json in.csv -o out.csv --interval --filter x>0")
    assert run.exit_code == 0
    expected = result.predict(ordinal(50).query("x > 0").reset_index(), interval=True).to_pandas()
    pd.testing.assert_frame_equal(pd.read_csv("out.csv"), expected)


def test_the_command_counts_nulls_and_imports_no_pandas(result, tmp_path):
    result.save(tmp_path / "fit.json")
    ordinal(10).assign(x=[None, *range(9)]).to_parquet(tmp_path / "in.parquet")
    command = "-X importtime -m subfit predict fit.json in.parquet -o out.parquet --keep g"
    run = subprocess.run([sys.executable, *command.split()], cwd=tmp_path, capture_output=True, text=True)
    assert "Wrote 10 rows to out.parquet\nNull predictions for 1 of them" in run.stderr
    assert " pandas.core" not in run.stderr
    assert pq.read_schema(tmp_path / "out.parquet").names[:2] == ["g", "p_0"]
