"""Survey errors, odds ratios, tests of terms and of equal slopes, influence and calibration."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import subfit
from tests.analysis.support import answer, fit_flights, flights, mixed, ordinal
from tests.support import DELAYS, column

ADDITIVE = "delay ~ hour + np.log(distance) + origin"
EXTRAS = ["effects", "equal_slopes", "influence", "calibration"]


def test_survey_errors_match_r():
    frame = flights().assign(late=lambda f: f.delay.isin(DELAYS[2:]))
    degrees = np.sqrt(len(frame) / (len(frame) - 1))  # survey's own factor, which HC0 lacks
    binary = subfit.fit(
        frame, ADDITIVE.replace("delay", "late"), family="baseline", sampling_weights="weight"
    )
    np.testing.assert_allclose(column(binary, "estimate"), answer("survey_binary_estimates"), 1e-6)
    np.testing.assert_allclose(column(binary, "std_error") * degrees, answer("survey_binary_errors"), 1e-6)
    origin = binary.tidy("term_tests").set_index("term").loc["origin"]
    assert origin.df == 2
    assert origin.statistic / degrees**2 == pytest.approx(answer("survey_binary_origin")[0], 1e-6)
    assert origin.p_value == pytest.approx(stats.chi2.sf(origin.statistic, 2))

    # svyolr lists the slopes first, and differentiates numerically.
    result = fit_flights("cumulative", ADDITIVE, sampling_weights="weight")
    estimates, errors = (np.roll(answer(f"survey_ordinal_{name}"), 4) for name in ("estimates", "errors"))
    np.testing.assert_allclose(column(result, "estimate") * np.repeat([-1, 1], 4), estimates, 1e-4)
    np.testing.assert_allclose(column(result, "std_error") * degrees, errors, 1e-3)


@pytest.mark.parametrize(
    ("keys", "contrast", "top", "bottom"),
    [
        ({"family": "baseline", "reference": 3}, "1 vs 3", [1], [3]),
        ({"family": "cumulative"}, "above 1 vs 1 or below", [2, 3], [0, 1]),
        ({"family": "cumulative", "direction": "lower"}, "1 or below vs above 1", [0, 1], [2, 3]),
        ({"family": "adjacent"}, "2 vs 1", [2], [1]),
        ({"family": "continuation"}, "above 1 vs 1", [2, 3], [1]),
    ],
)
def test_an_odds_ratio_is_that_of_the_contrast_it_names(keys, contrast, top, bottom):
    frame = ordinal(2000)
    table = subfit.fit(frame, "y ~ g", shared="none", **keys).tidy("odds_ratios")
    row = table[(table.term == "g[T.b]") & (table.category == 1)].iloc[0]
    counts = np.array([[((frame.g == g) & frame.y.isin(side)).sum() for side in (top, bottom)] for g in "ba"])
    ratio = counts[0, 0] * counts[1, 1] / counts[0, 1] / counts[1, 0]
    assert (row.step, row.contrast) == ("b vs a", contrast)
    assert row.odds_ratio == pytest.approx(ratio, 1e-6)
    assert row.ci_high == pytest.approx(ratio * np.exp(1.959964 * np.sqrt((1 / counts).sum())), 1e-5)


def test_equal_slopes_match_r():
    def statistics(test):
        return [test.statistic, *(term.statistic for term in test.terms)]

    free = fit_flights("cumulative", ADDITIVE, shared="none", extras=["equal_slopes"]).document.equal_slopes
    np.testing.assert_allclose(statistics(free), answer("equal_slopes_wald"), 1e-5)
    assert [free.df, *(term.df for term in free.terms)] == [12, 3, 3, 6]
    assert free.terms[0].difference == pytest.approx(np.ptp(answer("free_slopes")[:4]), 1e-5)

    # The score test and the one-step slopes agree with these only as the rows grow many.
    scored = fit_flights("cumulative", ADDITIVE, extras=["equal_slopes"]).document.equal_slopes
    assert scored.statistic == pytest.approx(answer("equal_slopes_ratio")[0], 0.15)
    for slope, theirs in zip(scored.slopes, answer("free_slopes"), strict=True):
        assert abs(slope.estimate - theirs) < 0.5 * slope.std_error


def equal_slopes_p_values(seed, rows, **keys):
    frame = ordinal(rows, seed).assign(w=lambda f: np.exp(f.z))
    result = subfit.fit(frame, "y ~ x + z + flag", family="cumulative", extras=["equal_slopes"], **keys)
    test = result.document.equal_slopes
    return [test.p_value, *(term.p_value for term in test.terms)]


@pytest.mark.parametrize(
    "keys", [{}, {"sampling_weights": "w", "shared": ["x", "z"]}], ids=["plain", "survey"]
)
def test_equal_slopes_holds_its_size(keys):
    p_values = np.array([equal_slopes_p_values(seed, 2000, **keys) for seed in range(100)])
    assert stats.binomtest(int((p_values[:, 0] < 0.05).sum()), 100, 0.05).pvalue > 0.01
    assert min(stats.kstest(each, "uniform").pvalue for each in p_values.T) > 0.005


@pytest.mark.parametrize("method", ["corrected", "two_step"])
def test_equal_slopes_does_not_depend_on_the_estimator(method):
    sampled = equal_slopes_p_values(0, 100_000, method=method, sample_size=5000)
    np.testing.assert_allclose(sampled, equal_slopes_p_values(0, 100_000, method="exact"), atol=0.01)


@pytest.mark.parametrize(("formula", "cause"), [("flag ~ x", "two classes"), ("y ~ 1", "no term")])
def test_equal_slopes_with_nothing_to_compare_is_refused_before_the_fit(formula, cause):
    stages = set()
    with pytest.raises(subfit.JobError, match=cause):
        subfit.fit(
            ordinal(200),
            formula,
            family="adjacent",
            extras=EXTRAS,
            progress=lambda stage, *_: stages.add(stage),
        )
    assert stages == {"levels"}


def test_aliased_and_separated_coefficients_are_left_out_of_every_table():
    frame = ordinal(3000).assign(copy=lambda f: 2 * f.x)
    frame.loc[frame.g == "c", "y"] = 0
    result = subfit.fit(frame, "y ~ x + copy + g", family="cumulative", extras=EXTRAS)
    clean = subfit.fit(frame[frame.g != "c"], "y ~ x + g", family="cumulative", extras=EXTRAS)
    assert list(result.tidy("term_tests").untested) == [0, 1, 1]
    for table, numbers in [
        ("term_tests", ["statistic", "df"]),
        ("equal_slopes", ["statistic", "df", "difference"]),
        ("odds_ratios", ["odds_ratio"]),
        ("influence", ["influence"]),
    ]:
        np.testing.assert_allclose(result.tidy(table)[numbers].dropna(), clean.tidy(table)[numbers], 1e-4)


def with_years(origin=0, unit=1):
    return ordinal(3000).assign(t=origin + unit * np.random.default_rng(1).integers(-10, 11, 3000) * 1.0)


@pytest.mark.parametrize("shared", ["all", "none"])
@pytest.mark.parametrize(("origin", "unit", "degree"), [(2000, 1, 3), (2000, 1, 4), (1.7e9, 3600, 2)])
def test_equal_slopes_does_not_depend_on_a_columns_origin(origin, unit, degree, shared):
    formula = "y ~ x + " + " + ".join(f"I(t**{k})" for k in range(1, degree + 1))
    keys = {"family": "adjacent", "shared": shared, "extras": ["equal_slopes"]}
    near, far = (subfit.fit(frame, formula, **keys) for frame in (with_years(), with_years(origin, unit)))
    ours, theirs = far.document.equal_slopes, near.document.equal_slopes
    assert ours.df == theirs.df == 2 * (degree + 1)
    assert ours.statistic == pytest.approx(theirs.statistic, 1e-4)


def test_a_term_whose_coefficients_are_almost_perfectly_correlated(tmp_path):
    """Each level's coefficient is its value in the year 0, so both share one huge error."""
    formula, path = "I(t**3) + I(t**2) + t + x + C(flag) - 1", tmp_path / "fit.json"
    far, near = (frame.assign(y=frame.y > 1) for frame in (with_years(2000), with_years()))
    subfit.fit(far, f"y ~ {formula}", family="baseline", output=path)
    ours = subfit.load(path).tidy("term_tests").set_index("term").loc["C(flag)"]
    # On centred years: the curve is zero at t = -2000, and the levels are equal.
    near = subfit.fit(near, f"y ~ {formula}", family="baseline")
    contrasts = np.array([[-8e9, 4e6, -2e3, 0, 1, 0], [0, 0, 0, 0, 1, -1]])
    found, covariance = (
        contrasts @ column(near, "estimate"),
        contrasts @ near.document.covariance @ contrasts.T,
    )
    assert ours.df == 2
    assert ours.statistic == pytest.approx(found @ np.linalg.solve(covariance, found), 1e-5)


@pytest.mark.parametrize("shared", ["all", "none"])
@pytest.mark.parametrize("family", ["cumulative", "adjacent", "continuation"])
def test_equal_slopes_does_not_depend_on_the_base_of_a_separated_factor(family, shared):
    frame = ordinal(3000)
    frame.loc[frame.g == "c", "y"] = 0
    keys = {"family": family, "shared": shared, "extras": ["equal_slopes"]}
    truth = subfit.fit(frame[frame.g != "c"], "y ~ x + g", **keys).document.equal_slopes
    for base in "ac":
        found = subfit.fit(frame, "y ~ x + g", factors={"g": base}, **keys).document.equal_slopes
        for ours, theirs in zip([found, *found.terms], [truth, *truth.terms], strict=True):
            assert (ours.df, ours.statistic) == (theirs.df, pytest.approx(theirs.statistic, 1e-4))


def test_every_extra_with_no_finite_coefficient():
    frame = pd.DataFrame({"x": range(9), "y": np.arange(9) // 3})
    result = subfit.fit(frame, "y ~ x", family="adjacent", extras=EXTRAS)
    assert {c.status for c in result.document.coefficients} == {"separated"}
    assert result.tidy("influence").empty
    assert result.document.equal_slopes.df == 0


@pytest.mark.parametrize(
    ("frame", "formula", "keys"),
    [
        (flights, ADDITIVE, {"family": "cumulative", "levels": DELAYS, "sampling_weights": "weight"}),
        (flights, "delay ~ hour + C(month)", {"family": "baseline", "filter": "hour > 6"}),
        (lambda: mixed(8000), "y ~ x * z + flag", {"family": "mixture", "components": 2}),
    ],
    ids=["cumulative", "baseline", "mixture"],
)
def test_influence_matches_refits(frame, formula, keys, tmp_path):
    frame = frame()
    for name, part in (("a", frame[:3000]), ("b", frame[3000:])):
        part.to_parquet(tmp_path / f"{name}.parquet", index=False)
    result = subfit.fit(tmp_path, formula, method="exact", extras=["influence"], **keys)
    listed = result.document.influence
    assert len(listed) == 20
    assert listed == sorted(listed, key=lambda row: -row.influence)
    for row in listed[0], listed[-1]:
        assert pd.read_parquet(row.file).iloc[row.row].equals(frame.iloc[row.position])
        refit = subfit.fit(frame.drop(index=row.position), formula, method="exact", **keys)
        change = column(refit, "estimate") - column(result, "estimate")
        most = np.abs(change / column(result, "std_error")).argmax()
        moved = result.document.coefficients[most]
        assert (row.term, row.category, row.component) == (moved.term, moved.category, moved.component)
        # Lemma 1 is first order: it falls short by about the row's leverage.
        assert row.change == pytest.approx(change[most], 0.1)
        assert row.influence == pytest.approx(abs(row.change) / moved.std_error)


def test_calibration_is_by_decile_of_the_predictions():
    frame = ordinal(20_000)
    result = subfit.fit(frame, "y ~ x + z", family="adjacent", extras=["calibration"])
    predicted = result.predict(frame)["p_3"].to_numpy()
    bins = result.tidy("calibration").query("category == 3")
    np.testing.assert_allclose(bins.weight, 2000, 0.05)
    groups = np.split(np.argsort(predicted), bins.weight.cumsum().astype(int).to_numpy()[:-1])
    np.testing.assert_allclose(bins.predicted, [predicted[rows].mean() for rows in groups])
    np.testing.assert_allclose(bins.observed, [(frame.y[rows] == 3).mean() for rows in groups])


def test_calibration_tells_a_right_mixture_from_a_wrong_one():
    def gap(components):
        keys = {"family": "mixture", "components": components, "extras": ["calibration"]}
        bins = subfit.fit(mixed(5000), "y ~ x * z + flag", **keys).tidy("calibration")
        return (bins.observed - bins.predicted).abs().max()

    assert gap(2) < 0.02 < 0.1 < gap(1)


def test_a_table_that_the_result_lacks_says_how_to_get_it():
    result = subfit.fit(ordinal(200), "y ~ 1", family="baseline")
    assert result.tidy("odds_ratios").empty
    with pytest.raises(subfit.JobError, match=r"inference\.extras"):
        result.tidy("effects")
    with pytest.raises(subfit.JobError, match="Choose one of"):
        result.tidy("effect")
