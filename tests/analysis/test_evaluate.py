import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from click.testing import CliRunner
from scipy import stats
from sklearn import metrics

import subfit
from subfit.analysis.evaluation import EvaluatedRows
from subfit.analysis.ranking import MAX_ERROR
from subfit.cli.commands import cli
from tests.analysis.support import mixed, ordinal
from tests.support import column


@pytest.fixture(scope="module")
def result():
    frame = ordinal(2000).assign(w=1.0)
    return subfit.fit(frame, "y ~ x + np.log(z) + g", family="cumulative", sampling_weights="w")


def shares_of(result, frame):
    return result.predict(frame).to_pandas().filter(regex="^p_").to_numpy()


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("terms", ["x + z + g", "flag + g", "1"])
@pytest.mark.parametrize("weighted", [False, True])
def test_the_metrics_are_scikit_learns(classes, terms, weighted):
    train, test = (
        ordinal(1500, seed).assign(y=lambda f: f.y % classes, w=lambda f: f.z**3) for seed in (0, 1)
    )
    fitted = subfit.fit(train, f"y ~ {terms}", family="baseline", sampling_weights="w")
    found, shares = fitted.evaluate(test if weighted else test.drop(columns="w")), shares_of(fitted, test)
    scores, weights = (
        shares[:, 1] if classes == 2 else shares,
        {"sample_weight": test.w if weighted else None},
    )
    expected = [
        metrics.log_loss(test.y, shares, **weights),
        metrics.roc_auc_score(test.y, scores, multi_class="ovr", **weights),
        metrics.brier_score_loss(test.y, scores, **weights),
        metrics.accuracy_score(test.y, shares.argmax(axis=1), **weights),
    ]
    np.testing.assert_allclose([found.log_loss, found.auc, found.brier, found.accuracy], expected, 1e-12)
    np.testing.assert_allclose(
        found.confusion, metrics.confusion_matrix(test.y, shares.argmax(axis=1), **weights)
    )
    assert (found.auc_error, found.rmse, found.weights) == (0, None, "w" if weighted else None)


@pytest.mark.parametrize("pilot", [6, 20_000])
@pytest.mark.parametrize(("scale", "tied"), [(1, 0), (1, 0.5), (1e-9, 0), (1e-9, 0.5), (1, 1)])
def test_the_area_of_many_rows_is_within_its_bound(scale, tied, pilot, monkeypatch):
    """Also when the scores crowd into one cell, with or without a tie among them, beside a few far away."""
    monkeypatch.setattr("subfit.analysis.ranking.KEPT_SCORES", 1000)
    monkeypatch.setattr("subfit.analysis.evaluate.KEPT_SCORES", 1000)
    monkeypatch.setattr("subfit.analysis.evaluate.PILOT_ROWS", pilot)
    monkeypatch.setattr("subfit_io.formats.memory.CUT_ROWS", 15_000)
    fitted, seen = subfit.fit(ordinal(1000), "y ~ x", family="cumulative"), set()
    test = ordinal(40_000, 1).assign(x=lambda f: f.x.where(f.index >= tied * len(f), 0) * scale)
    test.loc[range(6), "x"] = [-30, -9, -1, 1, 9, 30]
    found = fitted.evaluate(test, progress=lambda stage, *_: seen.add(stage))
    exact = metrics.roc_auc_score(test.y, shares_of(fitted, test), multi_class="ovr", average=None)
    assert np.abs(list(found.class_auc.values()) - exact).max() <= found.auc_error + 1e-12
    assert found.auc_error <= MAX_ERROR
    if scale == 1 and pilot > 6:
        assert seen == {"pilot", "evaluate"}


def test_calibration_is_that_of_the_fit_on_its_own_rows():
    frame = ordinal(2000)
    fitted = subfit.fit(frame, "y ~ x + g", family="adjacent", extras="calibration")
    found = fitted.evaluate(frame)
    np.testing.assert_allclose(found.calibration, fitted.tidy("calibration").astype(float))
    assert found.log_loss * 2000 == pytest.approx(-fitted.document.log_likelihood)


@pytest.mark.parametrize(("family", "power"), [("gaussian", 0), ("poisson", 1), ("gamma", 2)])
def test_a_deviance_is_scikit_learns(family, power):
    train, test = (ordinal(800, seed).assign(y=lambda f: f.y + 1) for seed in (0, 1))
    fitted = subfit.fit(train, "y ~ x + g", family=family, sampling_weights="z")
    found, given = fitted.evaluate(test), (test.y, fitted.predict(test)["mean"])
    assert found.deviance == pytest.approx(
        metrics.mean_tweedie_deviance(*given, power=power, sample_weight=test.z)
    )
    assert found.rmse == pytest.approx(metrics.root_mean_squared_error(*given, sample_weight=test.z))
    assert fitted.evaluate(train).log_loss * train.z.sum() == pytest.approx(-fitted.llf, 1e-3)


@pytest.mark.parametrize(
    ("family", "left", "theirs", "peer"),
    [
        ("poisson", "y", "y", sm.families.Poisson()),
        ("binomial", "cbind(y, f)", "y + f", sm.families.Binomial()),
    ],
)
def test_offsets_and_trials_are_scored_as_statsmodels_does(family, left, theirs, peer):
    frame = ordinal(500).assign(f=lambda f: 1 + f.index % 4, o=lambda f: np.log(f.z))
    fitted = subfit.fit(frame, f"{left} ~ x + g + offset(o)", family=family, errors="model")
    expected = sm.GLM.from_formula(f"{theirs} ~ x + g", frame, offset=frame.o, family=peer).fit(tol=1e-12)
    found = fitted.evaluate(frame)
    np.testing.assert_allclose(
        [500 * found.deviance, -500 * found.log_loss], [expected.deviance, expected.llf]
    )
    predicted = fitted.predict(frame[["x", "g", "o"]], interval=True).to_pandas()
    np.testing.assert_allclose(
        predicted,
        expected.get_prediction(frame, offset=frame.o).summary_frame().drop(columns="mean_se"),
        1e-6,
    )


def test_a_level_with_no_events_has_no_deviance():
    frame = ordinal(800).assign(y=lambda f: f.y.where(f.g != "c", 0))
    fitted, share = subfit.fit(frame, "y ~ x + g", family="poisson"), (frame.g != "c").mean()
    found, rest = fitted.evaluate(frame), fitted.evaluate(frame, filter="g != 'c'")
    assert found.deviance == pytest.approx(rest.deviance * share)
    gaps = [each.calibration.eval("observed - predicted") for each in (found, rest)]
    np.testing.assert_allclose(gaps[0], gaps[1] * share)
    with pytest.raises(subfit.DataError, match="response y is -1 at row 0"):
        fitted.evaluate(frame.assign(y=-1))


def test_a_mixture_has_its_deviance_and_rmse():
    fitted, test = subfit.fit(mixed(1000), "y ~ x", family="mixture", components=2), mixed(500, 3)
    intercept, slope, sigma, share = column(fitted, "estimate").reshape(2, 4).T
    means, found = intercept + np.outer(test.x, slope), fitted.evaluate(test)
    assert found.deviance == pytest.approx(
        -2 * np.log(stats.norm.pdf(test[["y"]], means, sigma) @ share).mean()
    )
    assert found.rmse == pytest.approx(metrics.root_mean_squared_error(test.y, means @ share))
    assert (found.auc, found.confusion) == (None, None)
    assert "rmse" in repr(found) and "auc" not in repr(found)


def test_every_row_that_is_left_out_is_counted(result):
    frame = ordinal(200, 1).assign(w=1.0, id=range(200))
    for row, (name, value) in enumerate(
        [("x", None), ("y", None), ("w", None), ("z", 0), ("g", "new"), ("w", 0), ("y", 7)]
    ):
        frame.loc[row, name] = value
    found = result.evaluate(frame, filter="id < 150", unseen="null")
    assert found.rows == EvaluatedRows(200, 143, 50, 5, 1, 1, 0, 0)
    assert found.log_loss == pytest.approx(result.evaluate(frame[7:150]).log_loss)
    assert "Left out: 50 filtered, 5 incomplete, 1 zero weight, 1 unseen class." in repr(found)


def test_expressions_and_learnt_terms_are_replayed():
    frame = ordinal(1000)
    fitted = subfit.fit(
        frame, 'I(y // 2) ~ ns(x, df=3) + scale(z) + I(g == "b")', family="baseline", clusters="g"
    )
    more = pd.concat([frame, frame[:3].assign(y=8), frame[:2].assign(y=np.nan), frame[:1].assign(g=None)])
    found = fitted.evaluate(more, unseen="null")
    assert (found.rows.unseen_class, found.rows.incomplete) == (3, 3)
    assert found.log_loss * 1000 == pytest.approx(-fitted.llf)


def test_rows_with_no_prediction_are_left_out():
    frame = ordinal(300).assign(x=lambda f: f.x.where(f.index > 1, [-200, 200] * 150))
    crossing = subfit.fit(ordinal(2000), "y ~ x", family="cumulative", shared="none")
    assert (crossing.evaluate(frame).rows.crossing, crossing.evaluate(frame).rows.used) == (2, 298)
    separated = subfit.fit({"x": [0, 1, 3, 4], "y": [0, 0, 1, 1]}, "y ~ x", family="baseline")
    found = separated.evaluate({"x": [0, 2, 4, 5], "y": [0, 0, 1, 0]})
    assert found.rows.separated == 1
    assert found.log_loss == pytest.approx(metrics.log_loss([0, 1, 0], [0.0, 1.0, 1.0]))


def test_a_class_with_no_rows_has_no_area(result):
    test = ordinal(500, 1).query("y != 2")
    found, shares = result.evaluate(test), shares_of(result, test)
    assert found.auc == pytest.approx(
        np.mean([metrics.roc_auc_score(test.y == k, shares[:, k]) for k in (0, 1, 3)])
    )
    assert found.class_auc[2] is None and "No row has 2" in repr(found)
    single = result.evaluate(test, filter="y == 1")
    assert single.auc is None and "all the rows have one class" in repr(single)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda f: f.assign(y=f.y.where(f.index != 3, 9)),
            "'y' is 9 at row 3, a class that the fit never saw",
        ),
        (lambda f: f.assign(g="new"), "'g' is 'new' at row 0"),
        (lambda f: f.assign(w=-1), "weight column 'w' is -1"),
        (lambda f: f.drop(columns="y"), "no column 'y'"),
        (lambda f: f.assign(x=np.nan), r"No rows are left to evaluate \(20 incomplete\)"),
    ],
)
def test_bad_rows_are_named(result, change, message):
    with pytest.raises(subfit.DataError, match=message):
        result.evaluate(change(ordinal(20)))


def test_the_command_prints_json_and_a_table(result, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result.save("fit.json")
    ordinal(300, 1).to_parquet("test.parquet")
    run = CliRunner().invoke(cli, ["evaluate", "fit.json", "test.parquet", "--filter", "x > 0"])
    expected = result.evaluate(ordinal(300, 1), filter="x > 0")
    assert json.loads(run.stdout) == expected.to_dict()
    assert repr(expected) in run.stderr


def test_a_csv_file_may_have_other_settings_than_the_fits(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame = ordinal(300).round(3).assign(x=lambda f: f.x.mask(f.index < 3))
    frame.to_csv("fit.csv", index=False, na_rep="-999")
    frame.to_csv("new.csv", index=False, na_rep="-999", sep=";", decimal=",")
    fitted = subfit.fit("fit.csv", "y ~ x", family="baseline", csv={"delimiter": ",", "missing": [-999]})
    fitted.save("fit.json")
    expected, csv = fitted.evaluate("fit.csv").to_dict(), {"delimiter": None, "decimal": ","}
    assert expected["rows"]["incomplete"] == 3
    assert fitted.evaluate("new.csv", csv=csv).to_dict() == expected
    assert fitted.predict("new.csv", csv=csv) == fitted.predict("fit.csv")
    pd.testing.assert_frame_equal(fitted.margins("new.csv", csv=csv), fitted.margins())
    run = CliRunner().invoke(cli, ["evaluate", "fit.json", "new.csv", "--delimiter", ";", "--decimal", ","])
    assert json.loads(run.stdout) == expected
    with pytest.raises(subfit.JobError, match="delimiter"):
        fitted.effects("new.csv", csv={"delimeter": ";"})
