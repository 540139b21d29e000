import datetime
import json
import warnings
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import subfit
from tests.analysis.support import flights, mixed, ordinal
from tests.support import DELAYS

BINARY = "late ~ bs(hour, knots=[10, 16], lower_bound=4, upper_bound=24) + np.log(miles) * origin"
MODELS = {
    "glm": (BINARY, {"family": "baseline"}),
    "survey": (BINARY, {"family": "baseline", "sampling_weights": "weight"}),
    "multinom": (
        "delay ~ hour + np.log(miles) * origin",
        {"family": "baseline", "levels": DELAYS, "frequency_weights": "count"},
    ),
    "clm": ("delay ~ hour * origin + miles + I(miles**2)", {"family": "cumulative", "levels": DELAYS}),
}
QUESTIONS = {
    "overall": lambda result: result.margins(),
    "grid": lambda result: result.margins(at={"hour": [7, 19], "origin": ["JFK", "LGA"]}),
    "groups": lambda result: result.margins(by="origin"),
    "effects": lambda result: result.effects(),
    "effects_at_by": lambda result: result.effects(variables=["hour", "miles"], at={"hour": 19}, by="origin"),
}
NUMBERS = ["estimate", "std_error"]


@cache
def fitted(model):
    frame, (formula, keys) = flights(), MODELS[model]
    frame = frame.assign(
        late=frame.delay.isin(DELAYS[2:]), miles=frame.distance / 1000, count=1 + frame.month % 3
    )
    return subfit.fit(frame, formula, method="exact", **keys)


@cache
def small():
    frame = ordinal(1500).assign(site=lambda f: f.index % 3, w=lambda f: f.z.round())
    frame.loc[:9, "y"], frame.loc[10:19, "x"], frame.loc[20:29, "w"] = np.nan, np.nan, 0
    return frame, subfit.fit(
        frame, "y ~ x * flag + np.log(z) + g", family="cumulative", frequency_weights="w"
    )


def mean_prediction(result, frame, weights=None):
    return np.average(result.predict(frame).to_pandas().filter(regex="^p_|^mean$"), 0, weights)


@pytest.mark.parametrize("question", QUESTIONS)
@pytest.mark.parametrize("model", MODELS)
def test_they_match_marginaleffects(model, question):
    """See margins.R. Its errors come from differences, of differences in the case of slopes."""
    theirs = pd.DataFrame(json.loads(Path(__file__).with_name("margins.json").read_text())[model][question])
    ours = QUESTIONS[question](fitted(model)).rename(columns={"category": "group", "column": "term"})
    if "level" in ours:
        ours["contrast"] = [f"{level} - EWR" if level else "dY/dX" for level in ours.level]
    ours = ours if "group" in theirs else ours[ours.group.astype(bool)]
    both = theirs.assign(one=1).merge(ours.assign(one=1), on=[*theirs.columns[:-2], "one"], validate="1:1")
    assert len(both) == len(theirs) == len(ours)
    np.testing.assert_allclose((both.estimate_y - both.estimate_x) / both.std_error, 0, atol=1e-4)
    np.testing.assert_allclose(both.std_error, both["std.error"], 1e-4)


def test_the_rows_are_the_fits_own_unless_others_are_given():
    frame, result = small()
    used, scorable = frame.dropna(), frame.dropna(subset="x")
    table = result.margins(at={"g": "c"})
    assert list(table.columns) == ["g", "category", *NUMBERS, "ci_low", "ci_high", "status"]
    np.testing.assert_allclose(table.estimate, mean_prediction(result, used.assign(g="c"), used.w))
    np.testing.assert_allclose(table.ci_high - table.estimate, 1.959964 * table.std_error, 1e-6)
    weighted = result.margins(frame.drop(columns=["y", "g"]), at={"g": "c"})
    np.testing.assert_allclose(weighted.estimate, mean_prediction(result, scorable.assign(g="c"), scorable.w))
    plain = result.margins(frame.drop(columns="w"), filter="z > 2")
    np.testing.assert_allclose(plain.estimate, mean_prediction(result, scorable.query("z > 2")))


def test_one_typed_row_gives_its_own_prediction_and_interval():
    result, row = small()[1], {"x": [0.5], "flag": [True], "z": [2], "g": ["b"]}
    np.testing.assert_allclose(result.margins(row).estimate, mean_prediction(result, row))
    as_data, as_at = result.effects(row), result.effects(at=row)
    np.testing.assert_allclose(as_data[NUMBERS], as_at[NUMBERS], 1e-5)


@pytest.mark.parametrize("by", [["site"], ["g", "flag"]])
def test_each_group_is_as_if_it_were_alone(by):
    frame, result = small()
    table = result.effects(variables=["x", "z", "flag"], by=by)
    groups = frame.dropna().groupby(by)
    assert table[by].drop_duplicates().values.tolist() == [list(key) for key, _ in groups]
    for key, rows in list(groups)[:3]:
        alone = result.effects(rows, variables=["x", "z", "flag"])
        np.testing.assert_allclose(table[(table[by] == list(key)).all(axis=1)][NUMBERS], alone[NUMBERS], 1e-6)


def test_groups_come_in_their_declared_order():
    frame, result = small()
    bands = pd.cut(frame.z, [0, 1, 1.5, 2, 3], labels=["unused", "low", "middle", "high"])
    assert result.margins(frame.assign(band=bands), by="band").band.tolist()[::4] == ["low", "middle", "high"]


def test_groups_may_be_dates_or_missing_and_a_name_may_be_taken():
    frame, result = small()
    days = [datetime.date(2020, 1, 2), None, datetime.date(2019, 5, 6)]
    table = pa.Table.from_pandas(frame).append_column("category", pa.array([days[n] for n in frame.site]))
    found = result.effects(table, variables="x", at={"z": 2}, by="category")
    assert found.by_category.tolist()[::4] == [days[2], days[0], None]
    assert found.category.tolist() == [0, 1, 2, 3] * 3 and set(found.at_z) == {2}
    np.testing.assert_allclose(
        found.estimate[8:], result.effects(frame[1::3], variables="x", at={"z": 2}).estimate
    )


@pytest.mark.parametrize(
    "values",
    [range(1, 3), np.array([1.0, 2.0], "f4"), pd.Series([1, 2, 1]), (v for v in "12"), pa.array([1, 2])],
)
def test_at_takes_any_sequence(values):
    result = small()[1]
    table, listed = (
        result.margins(at={"z": values, "flag": np.True_}),
        result.margins(at={"z": [1, 2], "flag": "true"}),
    )
    pd.testing.assert_frame_equal(table, listed, check_dtype=False)
    assert table.z.tolist() == [1] * 4 + [2] * 4


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"at": {"flg": 1}}, "Did you mean 'flag'"),
        ({"at": {"g": "q"}}, "not one of its levels: 'a'"),
        ({"at": {"flag": 2}}, "False, True"),
        ({"at": {"x": "high"}}, "holds numbers"),
        ({"at": {"x": [1, np.nan]}}, "finite"),
        ({"at": {"x": [[1, 2]]}}, "holds numbers"),
        ({"at": {"x": []}}, "no value"),
        ({"at": {"z": [1, 0]}}, r"np\.log\(z\)"),
        ({"at": ["x"]}, "Give a dict"),
        ({"at": {"x": range(10**12)}}, "10,000 combinations"),
        ({"at": {"x": 1}, "by": "x"}, "both"),
        ({"at": {"x": range(1000)}, "by": "z"}, "limit is 1,000,000"),
        ({"by": "sight"}, "Did you mean 'site'"),
        ({"by": 3}, "column's name"),
        ({"filter": "z > 9"}, "No rows are left"),
        ({"variables": "y"}, "no predictor"),
        ({"data": ordinal(10_001), "by": "x"}, "10,000 groups"),
        ({"data": ordinal(10).assign(n=[[1]] * 10), "by": "n"}, "Cannot group|cannot"),
        ({"data": ordinal(10).assign(g="q")}, "'q' at row 0.*with a filter"),
        ({"data": ordinal(10).assign(w=-1)}, "Weights must"),
    ],
)
def test_a_bad_question_is_refused(keys, message):
    with pytest.raises(subfit.SubfitError, match=message):
        small()[1].effects(**keys)


def test_a_loaded_result_finds_its_rows_and_notices_a_change(tmp_path):
    frame, path, saved = small()[0], tmp_path / "rows", tmp_path / "fit.json"
    frame.to_parquet(path, partition_cols=["site"])
    subfit.fit(path, "y ~ x + g", family="baseline", filter="z > 1.5 or x > 0", output=saved)
    result, used = subfit.load(saved), frame.dropna().query("z > 1.5 or x > 0")
    with warnings.catch_warnings(action="error"):
        np.testing.assert_allclose(result.margins().estimate, mean_prediction(result, used))
        narrowed = result.margins(filter="site == 1")
    np.testing.assert_allclose(narrowed.estimate, mean_prediction(result, used.query("site == 1")))
    file = next(path.rglob("*.parquet"))
    pd.read_parquet(file).assign(x=0.0).to_parquet(file)
    with pytest.warns(subfit.SubfitWarning, match="changed since the fit") as caught:
        result.margins()
    assert caught[0].filename == __file__
    small()[1].save(saved)
    with pytest.raises(subfit.JobError, match=r"in memory.*result\.margins\(data\)"):
        subfit.load(saved).margins()


def test_a_saved_result_keeps_its_digits_with_epoch_seconds(tmp_path):
    frame, tables = ordinal(2000), []
    for origin in (0, 1.7e9):
        subfit.fit(
            data := frame.assign(t=origin + 100 * frame.x),
            "y ~ t * flag",
            family="cumulative",
            output=tmp_path / "r.json",
        )
        result = subfit.load(tmp_path / "r.json")
        tables.append(pd.concat([result.margins(data, at={"t": origin + 50}), result.effects(data)])[NUMBERS])
    np.testing.assert_allclose(*tables, 1e-5)


@pytest.mark.parametrize(
    "keys", [{"family": "mixture", "components": 2}, {"family": "adjacent", "clusters": "site"}]
)
def test_a_job_gives_the_same_margins_and_effects_in_one_pass(keys, tmp_path):
    frame = (mixed if "components" in keys else ordinal)(1500).assign(site=lambda f: f.index % 40)
    asked = [{"at": {"x": ["-1", "0.5"], "flag": "yes"}}, {"at": {"z": "2"}}]
    plain = subfit.fit(frame, "y ~ x * z + flag", **keys)
    subfit.fit(
        frame,
        "y ~ x * z + flag",
        margins=asked,
        extras=["effects", "calibration"],
        output=tmp_path / "r.json",
        **keys,
    )
    saved = subfit.load(tmp_path / "r.json")
    assert saved.document.passes == pytest.approx(plain.document.passes + 1)
    table, later = saved.tidy("margins"), plain.margins(at={"x": [-1, 0.5], "flag": True})
    assert table.x[: len(later)].tolist() == later.x.tolist() and table.request.iloc[-1] == 1
    np.testing.assert_allclose(table[NUMBERS][: len(later)], later[NUMBERS], 1e-7)
    pd.testing.assert_frame_equal(saved.tidy("effects"), saved.effects(frame), rtol=1e-6)


def test_clustered_errors_flow_through():
    """With no predictors a margin is a share, whose clustered error is known."""
    frame = ordinal(2000).assign(site=lambda f: f.x.rank() // 50, y=lambda f: f.y > 1)
    totals = (frame.y - frame.y.mean()).groupby(frame.site).sum()
    error = np.sqrt((totals**2).sum() * len(totals) / (len(totals) - 1)) / len(frame)
    table = subfit.fit(frame, "y ~ 1", family="baseline", clusters="site").margins()
    np.testing.assert_allclose(table.std_error, error, 1e-6)


@pytest.mark.parametrize(
    ("asked", "message"),
    [({"at": {"g": "q"}}, "its levels"), ({"by": "v"}, "no column"), ({"by": "x"}, "groups")],
)
def test_a_jobs_bad_margins_are_refused_before_the_fit(asked, message):
    stages = set()
    with pytest.raises(subfit.SubfitError) as refusal:
        subfit.fit(
            ordinal(11_000), "y ~ g", family="baseline", margins=[asked], progress=lambda s, *_: stages.add(s)
        )
    assert message in str(refusal.value) and stages <= {"levels", "groups"}


def test_margins_that_do_not_exist_say_why(tmp_path):
    frame = ordinal(2000).assign(copy=lambda f: 2 * f.x)
    frame.loc[frame.g == "c", "y"] = 0
    subfit.fit(frame, "y ~ x + copy + g + np.log(z + x + 9)", family="cumulative", output=tmp_path / "r.json")
    result = subfit.load(tmp_path / "r.json")
    assert set(result.margins(frame, at={"copy": 1}).status) == {"aliased"}
    assert result.margins(frame, at={"z": [-9, 1]}).status.tolist() == ["undefined"] * 4 + ["ok"] * 4
    np.testing.assert_allclose(
        result.margins(frame, at={"g": "c"})[NUMBERS], [[1, 0], *[[0, 0]] * 3], atol=1e-12
    )
    gap = pd.DataFrame({"x": [0, 1, 3, 4], "y": [0, 0, 1, 1]})
    table = subfit.fit(gap, "y ~ x", family="baseline").margins(at={"x": [0, 2]})
    assert table.status.tolist() == ["ok", "ok", "separated", "separated"]


@cache
def dated():
    frame = ordinal(3000).assign(
        t=lambda f: pd.Timestamp("2020-01-01", tz="Asia/Tokyo") + f.index * pd.Timedelta("1h")
    )
    formula = "y ~ poly(x, 2) * flag + ns(z, df=3) + C(month(t)) + days(t)"
    formula += ' + I(g in ["a", "b"]):scale(x) + I(g == "c")'
    return frame, subfit.fit(frame, formula, family="cumulative")


def test_learnt_terms_and_conditions_have_the_effects_that_predictions_show():
    frame, result = dated()
    table = result.effects()
    assert set(table.status[table.column == "t"]) == {"undefined"}
    for name in "xz":
        up, down = (
            mean_prediction(result, frame.assign(**{name: frame[name] + step})) for step in (1e-5, -1e-5)
        )
        np.testing.assert_allclose(table.estimate[table.column == name], (up - down) / 2e-5, 1e-5)
    at = {g: mean_prediction(result, frame.assign(g=g)) for g in "abch"}
    changes = table[table.column == "g"]
    assert set(changes.base) == {"(any other)"} and changes.level.tolist()[::4] == ["a", "b", "c"]
    np.testing.assert_allclose(changes.estimate, np.ravel([at[g] - at["h"] for g in "abc"]))
    np.testing.assert_allclose(result.margins(at={"g": ["c", "h"]}).estimate, np.r_[at["c"], at["h"]])


@pytest.mark.parametrize(
    "when",
    [
        "2020-03-01",
        datetime.date(2020, 3, 1),
        np.datetime64("2020-03-01T05", "ns"),
        pd.Timestamp("2020-02-29 20:00Z"),
    ],
)
def test_a_time_is_set_on_its_columns_clock(when):
    frame, result = dated()
    expected = mean_prediction(result, frame.assign(t=pd.Timestamp("2020-03-01", tz="Asia/Tokyo")))
    np.testing.assert_allclose(result.margins(at={"t": when}).estimate, expected)


@pytest.mark.parametrize(
    ("when", "message"), [("2020-12-01", r"C\(month\(t\)\) has no value"), (20200301, "holds dates")]
)
def test_a_time_that_the_model_cannot_take_is_refused(when, message):
    with pytest.raises(subfit.JobError, match=message):
        dated()[1].margins(at={"t": when})
