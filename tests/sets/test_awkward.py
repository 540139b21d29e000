"""Groups with bad values, few classes or odd labels."""

import datetime

import numpy as np
import pandas as pd
import pytest

import subfit
from subfit.sets import census, fitting
from tests.sets.support import assert_same, grouped

FRAME = grouped({"CA": 900, "NY": 600, "WY": 400})
SPOILT = (FRAME.state == "NY") & (FRAME.site == 3)


def without(**grades):
    return FRAME[FRAME.grade != FRAME.state.map(grades)]


@pytest.mark.parametrize(
    ("formula", "keys", "value"),
    [("y ~ x + g", {"sampling_weights": "odd"}, -1), ("y ~ x + C(odd)", {}, np.inf)],
)
def test_a_value_that_the_scan_for_levels_refuses_costs_only_its_group(formula, keys, value):
    frame, keys = FRAME.assign(odd=(FRAME.site % 3 + 1.0).mask(SPOILT, value)), {"family": "binomial", **keys}
    results = subfit.fit(frame, formula, by="state", **keys)
    assert list(results) == ["CA", "WY"]
    assert f"is {value} at row {SPOILT.argmax()}" in results.failed["NY"]
    assert_same(results["WY"], subfit.fit(frame[frame.state == "WY"], formula, **keys))
    with pytest.raises(subfit.DataError, match=f"is {value} at row"):
        subfit.fit(frame.assign(odd=value), formula, by="state", **keys)


def test_labels_that_nearly_agree_are_groups_apart_in_any_turn(monkeypatch):
    monkeypatch.setattr(fitting, "GROUP_VALUES", 1)
    frame = FRAME.assign(dose=FRAME.state.map({"CA": 0.3, "NY": 0.1 + 0.2, "WY": 0.7}))
    results = subfit.fit(frame, "y ~ x", family="binomial", by="dose")
    assert [fit.document.rows.used for fit in results.values()] == [900, 600, 400]
    assert (
        results.predict({"x": [1.0], "dose": np.float32([0.7])})["p_1"]
        == results[0.7].predict({"x": [1]})["p_1"]
    )


def test_a_time_finds_its_group_however_it_is_written():
    days = pd.to_datetime(FRAME.state.map({"CA": "2020-01-01", "NY": "2020-02-01", "WY": "2021-01-01"}))
    zoned = days.dt.tz_localize("UTC")
    for fitted, new in (
        (days, days.dt.date),
        (days.dt.date, days),
        (days, days.astype(str)),
        (zoned, zoned.dt.tz_convert("Asia/Tokyo")),
    ):
        results = subfit.fit_many(FRAME.assign(day=fitted), {"a": "y ~ x"}, family="binomial", by="day")
        assert results.predict(FRAME.assign(day=new)).equals(results.predict(FRAME.assign(day=fitted)))
        assert results["a", new[FRAME.state == "WY"].iloc[0]].document.rows.used == 400
    assert ("a", datetime.date(2020, 1, 2)) not in results


def test_adjacent_logits_are_never_taken_across_an_absent_class():
    frame = without(NY=2, WY=0)
    results = subfit.fit(frame, "grade ~ x", family="adjacent", by="state")
    assert "class 2, and this family compares each class with the next" in results.failed["NY"]
    assert_same(results["WY"], subfit.fit(frame[frame.state == "WY"], "grade ~ x", family="adjacent"))


def test_questions_that_a_group_cannot_answer_do_not_cost_it_its_fit():
    frame = FRAME[(FRAME.state != "NY") | ((FRAME.g != "b") & (FRAME.grade < 2))]
    margins = [{"at": {"g": ["a", "b"], "x": 1}}, {"at": {"g": "b"}}]
    keys = {"family": "cumulative", "extras": "equal_slopes", "margins": margins}
    results = subfit.fit(frame, "grade ~ x + g", by="state", **keys)
    assert set(results.tidy("equal_slopes").state) == {"CA", "WY"}
    assert results.tidy("margins").groupby("state").g.agg(set).to_dict() == {
        "CA": {"a", "b"},
        "NY": {"a"},
        "WY": {"a", "b"},
    }


@pytest.mark.parametrize("labels", [[0, 1, 2, 3], [1, 2, 3, 3.5], ["z", "z_b", "a", "a_b"]])
def test_classes_keep_their_order_in_predictions_though_no_group_has_them_all(labels):
    frame = without(CA=0, NY=1, WY=3)
    frame = frame.assign(grade=frame.grade.map(dict(enumerate(labels))))
    results = subfit.fit(frame, "grade ~ x", family="cumulative", levels=labels, by="state")
    predicted = results.predict({"x": [0, 0, 0], "state": ["CA", "NY", "WY"]}, interval=True).to_pandas()
    names = [f"p_{label}" for label in labels]
    assert list(predicted) == [*names, "predicted", *(f"{n}_{end}" for n in names for end in ("low", "high"))]
    assert predicted[names].to_numpy()[[0, 1, 2], [0, 1, 3]].tolist() == [0, 0, 0]
    assert predicted.predicted.tolist() == [labels[n] for n in predicted[names].to_numpy().argmax(axis=1)]


def test_too_many_levels_for_so_many_groups_are_refused_in_the_scan(monkeypatch):
    monkeypatch.setattr(census, "MAX_COVARIANCES", 10_000)
    with pytest.raises(subfit.DataError, match=f"3 fits would have at least {3 * 59**2:,} entries"):
        subfit.fit(FRAME, "y ~ C(site)", family="binomial", by="state")


def test_an_unseen_level_names_the_group_that_lacks_it():
    results = subfit.fit(
        FRAME[(FRAME.state != "NY") | (FRAME.g != "b")], "y ~ g", family="binomial", by="state"
    )
    with pytest.raises(subfit.DataError, match="where state is 'NY': Column 'g' is 'b'"):
        results.predict(FRAME)


def test_the_page_states_the_model_with_all_its_classes(tmp_path):
    subfit.fit(without(CA=0, WY=3), "grade ~ x", family="cumulative", by="state").report(
        tmp_path / "set.html"
    )
    assert "0 &lt; 1 &lt; 2 &lt; 3" in (tmp_path / "set.html").read_text()


@pytest.mark.parametrize("family", ["gaussian", "gamma"])
def test_a_group_with_no_row_to_spare_for_its_spread_has_no_fit(family):
    frame = grouped({"two": 2, "three": 3}, seed=3)
    results = subfit.fit(frame, "np.exp(w) ~ x", family=family, by="state")
    assert list(results) == ["three"]
    assert "as many coefficients as rows" in results.failed["two"]
