"""With few clusters or rows, every interval and test is Student's or Fisher's."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import stats

import subfit

ROW = {"x": [0.5], "z": [1.0], "g": ["b"]}


def rows(count):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(count, 3)), columns=[*"yxz"])
    return frame.assign(g=np.resize([*"abc"], count), firm=np.arange(count) % 8)


@pytest.mark.parametrize("clustered", [False, True])
def test_least_squares_has_the_intervals_and_tests_of_statsmodels(clustered, tmp_path):
    frame = rows(80 if clustered else 12)
    model = smf.ols("y ~ g + x + z", frame)
    theirs = model.fit()
    if clustered:  # scaled so as to undo its factor (N - 1) / (N - p), which HC0 lacks
        theirs = model.fit(cov_type="cluster", cov_kwds={"groups": frame.firm}, use_t=True)
        theirs._results.cov_params_default *= 75 / 79
    subfit.fit(frame, "y ~ g + x + z", family="gaussian", clusters=["firm"] * clustered).save(
        tmp_path / "r.json"
    )
    ours = subfit.load(tmp_path / "r.json")
    np.testing.assert_allclose(ours.pvalues[:5], theirs.pvalues, 1e-6)
    np.testing.assert_allclose(ours.conf_int()[:5], theirs.conf_int(), 1e-6)
    np.testing.assert_allclose(ours.conf_int(0.2)[:5], theirs.conf_int(0.2), 1e-6)
    np.testing.assert_allclose(ours.__maketables_coef_table__.ci90l[:5], theirs.conf_int(0.1)[0], 1e-6)

    band = theirs.t_test([1, 1, 0, 0.5, 1]).conf_int()
    np.testing.assert_allclose(
        ours.predict(ROW, interval=True).to_pandas()[["mean_low", "mean_high"]], band, 1e-6
    )
    np.testing.assert_allclose(ours.margins(ROW)[["ci_low", "ci_high"]], band, 1e-6)
    assert ours.effects(frame, variables="x").p_value[0] == pytest.approx(theirs.pvalues["x"], 1e-5)
    one = ours.test("x = z")
    assert [one.p_value, one.tidy().p_value[0]] == pytest.approx(
        [theirs.t_test("x = z").pvalue.item()] * 2, 1e-6
    )
    if not clustered:
        joint = theirs.f_test("g[T.b] = 0, g[T.c] = 0").pvalue
        assert ours.tidy("term_tests").p_value[0] == pytest.approx(joint, 1e-6)


def test_a_joint_test_of_balanced_clusters_is_hotellings():
    from statsmodels.stats.multivariate import test_mvmean

    frame = rows(24)
    result = subfit.fit(frame, "y ~ 0 + g", family="gaussian", clusters="firm")
    theirs = test_mvmean(frame.pivot(index="firm", columns="g", values="y").to_numpy()).pvalue
    assert result.test("g[a], g[b], g[c]").p_value == pytest.approx(theirs, 1e-6)
    assert result.tidy("term_tests").p_value[0] == pytest.approx(theirs, 1e-6)
    assert "t on 7 df" in str(result.summary())


def test_a_jobs_extras_use_the_clusters_degrees_of_freedom():
    frame = rows(800).assign(y=lambda f: np.digitize(f.y, [-0.5, 0.5]))
    keys = {"family": "cumulative", "clusters": "firm", "extras": ["effects", "equal_slopes"]}
    result = subfit.fit(frame, "y ~ x + z", **keys)
    effects, slopes = result.tidy("effects"), result.tidy("equal_slopes")
    np.testing.assert_allclose(effects.p_value, 2 * stats.t.sf(abs(effects.z), 7))
    np.testing.assert_allclose(slopes.p_value, stats.f.sf(slopes.statistic, 1, 7))


@pytest.mark.parametrize("family", ["poisson", "binomial"])
def test_a_margins_interval_stops_at_its_bounds(family):
    frame = rows(300).assign(y=lambda f: 1 * (f.index < 3))
    table = subfit.fit(frame, "y ~ g", family=family).margins(by="g")
    assert table.ci_low.min() == 0 and table.ci_high.max() <= 1
    np.testing.assert_allclose(table.ci_high.min(), 0.01 + 1.959964 * np.sqrt(0.01 * 0.99 / 100), 1e-5)
