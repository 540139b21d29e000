"""`model.by`: each group's fit is the one that its rows give alone."""

import datetime
import decimal
import uuid

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from distributed import Client

import subfit
from subfit.estimators.clusters import sandwich
from subfit.job import planning
from subfit.limits import MAX_FITS
from subfit.sets import census, fitting
from tests.sets.support import assert_close, assert_same, grouped, written

FRAME = grouped({"CA": 1500, "NY": 800, "WY": 400})
SKEWED = {"CA": 1_000_000, "TX": 500_000, "NY": 200_000, "OH": 60_000, "VT": 15_000, "WY": 300}


def assert_as_alone(frame, formula, **keys):
    results = subfit.fit(frame, formula, by="state", **keys)
    assert list(results) == sorted(frame.state.unique())
    for state, fit in results.items():
        assert_same(fit, subfit.fit(frame, formula, filter=f"state == {state!r}", **keys))
    return results


@pytest.mark.parametrize("layout", ["shuffled", "sorted", "partitioned"])
@pytest.mark.parametrize(
    ("formula", "family"),
    [("y ~ x + z + g", "binomial"), ("grade ~ x + w", "baseline"), ("count ~ x + g", "poisson")],
)
def test_large_and_small_groups_however_they_are_spread(tmp_path, monkeypatch, layout, formula, family):
    monkeypatch.setattr(planning, "SAMPLE_VALUES", 500_000)
    monkeypatch.setattr(planning, "EXACT_BELOW", 0)
    frame, path = grouped(SKEWED, seed=len(formula)), tmp_path / "rows"
    if layout == "partitioned":
        frame.to_parquet(path, partition_cols=["state"], row_group_size=100_000)
    else:
        written(frame.sort_values("state") if layout == "sorted" else frame, path)
    results = subfit.fit(path, formula, family=family, by="state")
    assert [results[state].document.method_used for state in ("CA", "WY")] == ["corrected", "exact"]
    assert results.document.passes < 5
    for state, rows in frame.groupby("state"):
        assert_close(results[state], subfit.fit(rows, formula, family=family, method="exact"))


@pytest.mark.parametrize(
    ("formula", "keys"),
    [
        ("y ~ x * g + z", {"family": "binomial", "link": "probit"}),
        ("grade ~ x + z", {"family": "cumulative", "sampling_weights": "site"}),
        ("count ~ x + offset(w / 9)", {"family": "negative_binomial", "clusters": ["site", "g"]}),
        ("y ~ x", {"family": "binomial", "clusters": "site", "strata": "g"}),
        ("y ~ x", {"family": "binomial", "strata": "g", "frequency_weights": "count"}),
        ("spend ~ x", {"family": "mixture", "components": 2}),
        ("y ~ x", {"family": "binomial", "method": "two_step", "sample_size": 200, "pilot_size": 100}),
    ],
)
def test_each_kind_of_fit(formula, keys):
    assert_as_alone(FRAME, formula, **keys)


def test_groups_with_more_clusters_than_their_share_of_the_room(monkeypatch):
    monkeypatch.setattr(sandwich, "ROOM_VALUES", 0)
    monkeypatch.setattr(sandwich, "BUCKETS", 90)
    assert_as_alone(FRAME, "y ~ x", family="binomial", clusters="site")


def test_extras_and_later_questions_use_the_groups_rows():
    keys = {"family": "binomial", "extras": ["effects", "influence"], "margins": {"by": "g"}}
    results = assert_as_alone(FRAME, "y ~ x + g", **keys)
    alone = subfit.fit(FRAME, "y ~ x + g", filter="state == 'NY'", **keys)
    for table in ("effects", "influence", "margins"):
        pd.testing.assert_frame_equal(results["NY"].tidy(table), alone.tidy(table), rtol=1e-5)
    pd.testing.assert_frame_equal(results["NY"].effects(), alone.effects(), rtol=1e-5)


def test_bases_are_learnt_from_all_the_groups_and_the_dot_leaves_out_the_groups_column():
    frame = FRAME.assign(x=FRAME.x + 3 * (FRAME.state == "NY"))
    pooled = subfit.fit(frame, "y ~ bs(x, df=4) + scale(w)", family="binomial")
    for fit in subfit.fit(frame, "y ~ bs(x, df=4) + scale(w)", family="binomial", by="state").values():
        assert fit.document.design.constants == pooled.document.design.constants
    assert list(
        subfit.fit(frame[["y", "x", "state"]], "y ~ .", family="binomial", by="state")["NY"].params.index
    ) == ["Intercept", "x"]


@pytest.mark.parametrize("lack", ["rows", "values"])
def test_a_level_that_a_group_lacks_has_no_estimate_and_no_prediction(lack):
    hole = (FRAME.state == "NY") & (FRAME.g == "b")
    frame = FRAME[~hole] if lack == "rows" else FRAME.assign(x=FRAME.x.mask(hole))
    fit = subfit.fit(frame, "y ~ x + g", family="binomial", by="state")["NY"]
    alone = subfit.fit(frame, "y ~ x + g", family="binomial", filter="state == 'NY'")
    assert fit.tidy().status.tolist() == ["ok", "ok", "aliased", "ok"]
    assert fit.params.dropna().to_dict() == pytest.approx(alone.params.to_dict())
    assert fit.predict({"x": [0, 0], "g": ["b", "c"]}, unseen="null")["p_1"].is_null().to_pylist() == [
        True,
        False,
    ]
    pd.testing.assert_frame_equal(fit.effects(), alone.effects(), rtol=1e-5)


@pytest.mark.parametrize(
    ("formula", "estimated"),
    [
        ("y ~ x + g", ["x"]),
        ("y ~ w + x * g", ["w"]),
        ("y ~ x + x:g", ["Intercept"]),
        ("y ~ 0 + C(x > 0) + g + w", ["w"]),
    ],
)
def test_without_the_base_level_nothing_is_reported_against_another(formula, estimated):
    frame = FRAME[(FRAME.state != "NY") | (FRAME.g != "a")]
    fit = subfit.fit(frame, formula, family="binomial", by="state")["NY"]
    alone, rows = (
        subfit.fit(frame, formula, family="binomial", filter="state == 'NY'"),
        frame[frame.state == "NY"],
    )
    assert fit.params.dropna().to_dict() == pytest.approx(alone.params[estimated].to_dict())
    assert "absent_levels" in [each.code for each in fit.document.warnings]
    assert fit.document.aic == pytest.approx(alone.document.aic)
    pd.testing.assert_frame_equal(
        *(each.predict(rows, interval=True).to_pandas() for each in (fit, alone)), rtol=1e-5
    )
    pd.testing.assert_frame_equal(fit.effects(), alone.effects(), rtol=1e-5)


def test_a_level_that_only_incomplete_rows_have_is_no_level():
    frame = FRAME.assign(x=FRAME.x.mask(FRAME.g == "a"))
    assert assert_as_alone(frame, "y ~ x + g", family="binomial")["CA"].document.design.factor_levels == {
        "g": ["b", "c"]
    }


def test_a_group_that_lacks_a_class_keeps_the_common_reference():
    frame = FRAME[
        ~((FRAME.state == "NY") & (FRAME.grade == 2)) & ~((FRAME.state == "WY") & (FRAME.grade == 0))
    ]
    results = subfit.fit(frame, "grade ~ x", family="baseline", by="state")
    assert_same(results["NY"], subfit.fit(frame, "grade ~ x", family="baseline", filter="state == 'NY'"))
    assert "class 0, the reference" in results.failed["WY"]
    predicted = results.predict({"x": [0.5, 0.5], "state": ["NY", "CA"]}).to_pandas()
    assert list(predicted) == ["p_0", "p_1", "p_2", "p_3", "predicted"]
    assert predicted.p_2[0] == 0
    assert predicted.iloc[:, :4].sum(axis=1).tolist() == pytest.approx([1, 1])


def test_groups_that_cannot_be_fitted_get_their_reasons():
    odd = FRAME.head(40).assign(state=["flat", "empty", "infinite", None] * 10)
    odd = odd.assign(
        y=odd.y.mask(odd.state == "flat", 1),
        x=odd.x.mask(odd.state == "empty").mask(odd.state == "infinite", np.inf),
    )
    with pytest.warns(subfit.SubfitWarning) as caught:
        results = subfit.fit(pd.concat([FRAME, odd]), "y ~ x", family="binomial", by="state")
    assert len(caught) == 4
    assert results.document.ungrouped == 10
    for state, reason in {
        "flat": "on every usable row",
        "empty": "No rows are left",
        "infinite": "inf",
    }.items():
        assert reason in results.failed[state]
    assert_same(results["NY"], subfit.fit(FRAME[FRAME.state == "NY"], "y ~ x", family="binomial"))


@pytest.mark.parametrize(
    "labels",
    [
        pa.array([True, False]),
        pa.array([-(2**62) - 1, 2**62 + 1]),
        pa.array([0.1, 1e30], pa.float32()),
        pa.array([decimal.Decimal("0.30"), decimal.Decimal("7.00")]),
        pa.array(['O\'Hare "x" \\ # and\n', ""]),
        pa.array(["01", "1"]),
        pa.array([datetime.date(2020, 1, 31), datetime.date(2021, 1, 1)]),
        pa.array([0, 1_500_000], pa.timestamp("us", "Asia/Tokyo")),
        pa.array([uuid.UUID(int=n).bytes for n in (1, 2)], pa.uuid()),
    ],
    ids=lambda labels: str(labels.type),
)
@pytest.mark.parametrize("by", ["And", "a `b`"])
def test_any_kind_of_label_finds_its_rows_again(tmp_path, labels, by):
    side = (FRAME.w > 0.5).to_numpy() * 1
    table = pa.table({"x": FRAME.x, "y": FRAME.y, by: labels.take(side)})
    subfit.fit(table, "y ~ x", family="binomial", by=by).save(tmp_path / "set.json")
    results = subfit.load(tmp_path / "set.json")
    predicted = results.predict(table)["p_1"].to_numpy()
    assert sorted(fit.document.rows.used for fit in results.values()) == sorted(np.bincount(side))
    for fit in results.values():
        assert_same(subfit.run(fit.to_dict()["job"], data=table), fit)
    for number in (0, 1):
        assert predicted[side == number].mean() == pytest.approx(FRAME.y[side == number].mean())


def test_groups_take_turns_and_a_turn_reads_only_its_stretch_of_sorted_data(tmp_path, monkeypatch):
    frame = grouped(dict.fromkeys("abcd", 100_000))
    monkeypatch.setattr(fitting, "GROUP_VALUES", 1)
    shuffled, in_order = (
        subfit.fit(written(rows, tmp_path / f"{n}.parquet"), "y ~ x + w", family="binomial", by="state")
        for n, rows in enumerate((frame, frame.sort_values("state")))
    )
    assert shuffled.document.passes - in_order.document.passes == pytest.approx(3)
    for state in "abcd":
        assert_same(shuffled[state], in_order[state])


def test_the_answer_does_not_depend_on_the_input_or_the_workers():
    first = subfit.fit(FRAME, "y ~ x + g", family="binomial", by="state", workers=1)
    for data in (FRAME, dd.from_pandas(FRAME.sort_values("state", ignore_index=True), npartitions=5)):
        other = subfit.fit(data, "y ~ x + g", family="binomial", by="state", workers=3)
        for state, fit in first.items():
            assert_same(other[state], fit)


def test_a_thousand_small_groups_share_one_read():
    frame = grouped(dict.fromkeys(range(1000), 30))
    results = subfit.fit(frame, "w ~ x", family="gaussian", by="state")
    assert results.document.passes < 2
    slopes = {state: np.polyfit(rows.x, rows.w, 1)[0] for state, rows in frame.groupby("state")}
    assert {state: fit.document.coefficients[1].estimate for state, fit in results.items()} == pytest.approx(
        slopes, abs=1e-5
    )


def test_refusals(monkeypatch):
    many = pd.DataFrame(
        {
            "x": 1.0,
            "y": 1,
            "id": range(MAX_FITS + 1),
            "none": np.nan,
            "wild": np.inf,
            "list": [[1]] * (MAX_FITS + 1),
        }
    )
    for by, message in {
        "id": "more than 5,000 groups",
        "wild": "is inf at row 0",
        "none": "No row has a value",
        "list": "Cannot group by",
        "nope": "nope",
        ("id", "wild"): "the name of one column",
        "x": "constant within",
    }.items():
        with pytest.raises(subfit.SubfitError, match=message):
            subfit.fit(many, "y ~ x", family="binomial", by=by)
    with pytest.raises(subfit.DataError, match=r"No group could be fitted. Where state is 'CA'"):
        subfit.fit(FRAME.assign(y=FRAME.state == "NY"), "y ~ x", family="binomial", by="state")
    monkeypatch.setattr(census, "MAX_COVARIANCES", 11)
    with pytest.raises(subfit.DataError, match="12 entries"):
        subfit.fit(FRAME, "y ~ x", family="binomial", by="state")


def test_on_a_cluster(tmp_path):
    """Batches, and failures, travel from the workers."""
    frame = FRAME.assign(x=FRAME.x.mask((FRAME.state == "WY") & (FRAME.site == 1), np.inf))
    path, keys = (
        written(frame, tmp_path / "rows.parquet"),
        {"family": "binomial", "by": "state", "clusters": "site"},
    )
    local = subfit.fit(path, "y ~ x + g", **keys)
    with Client(n_workers=1, threads_per_worker=2, host="127.0.0.1", dashboard_address=None):
        remote = subfit.fit(path, "y ~ x + g", **keys)
        predicted = remote.predict(path)
    assert predicted.equals(local.predict(path))
    assert remote.failed == local.failed != {}
    for state, fit in local.items():
        assert_same(remote[state], fit)


@pytest.mark.filterwarnings("error")
def test_a_group_finds_its_own_partition_unchanged(tmp_path):
    FRAME.to_parquet(tmp_path / "rows", partition_cols=["state"])
    margins = subfit.fit(tmp_path / "rows", "y ~ x", family="binomial", by="state")["NY"].margins()
    assert margins.estimate[1] == pytest.approx(FRAME.y[FRAME.state == "NY"].mean())


BASELESS = FRAME[(FRAME.state != "NY") | (FRAME.g != "a")]


@pytest.mark.parametrize(
    ("formula", "family", "tested"),
    [
        ("y ~ x + g", "binomial", ["x", "g"]),
        ("y ~ w + x * g", "binomial", ["w", "g", "x:g"]),
        ("grade ~ g * C(site % 3)", "baseline", ["g", "g:C(site % 3)"]),
    ],
)
def test_a_factor_is_tested_without_its_base_level(formula, family, tested):
    ours, alone = (
        fit.tidy("term_tests").set_index("term")[["statistic", "df", "p_value"]]
        for fit in (
            subfit.fit(BASELESS, formula, family=family, by="state")["NY"],
            subfit.fit(BASELESS, formula, family=family, filter="state == 'NY'"),
        )
    )
    pd.testing.assert_frame_equal(ours.dropna(), alone.loc[tested], rtol=1e-5)


@pytest.mark.parametrize(
    ("formula", "keys", "lost"),
    [
        ("spend ~ x + g", {"family": "mixture", "components": 2, "membership": "w"}, 4),
        ("spend ~ x", {"family": "mixture", "components": 2, "membership": "g"}, 2),
        ("grade ~ x", {"family": "baseline", "extra_terms": {2: ["g"]}}, 2),
    ],
)
def test_an_absent_base_level_costs_only_the_predictors_that_have_its_factor(formula, keys, lost):
    fit = subfit.fit(BASELESS, formula, by="state", **keys)["NY"]
    alone = subfit.fit(BASELESS, formula, filter="state == 'NY'", **keys)
    assert (fit.tidy().status == "no_base").sum() == lost
    known = fit.params.dropna()
    assert known.to_dict() == pytest.approx(alone.params[known.index].to_dict(), abs=1e-4)
