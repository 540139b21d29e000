"""Small tables, missing intercepts and skewed predictors, as actuaries and epidemiologists have them."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import brentq
from scipy.stats import gamma

import subfit


def messages(result):
    return {warning.code: warning.message for warning in result.document.warnings}


def skewed(rows):
    random = np.random.default_rng(1)
    counts = random.poisson(np.exp(random.normal(0, 2, rows)))
    return pd.DataFrame({"size": random.pareto(1.2, rows), "y": counts}).sort_values("size")


def stored(table, folder):
    table.to_parquet(path := folder / "data.parquet", row_group_size=len(table) // 15, index=False)
    return path


@pytest.mark.parametrize("family", ["poisson", "gamma"])
def test_only_a_level_of_two_rows_has_its_robust_error_doubted(family):
    counts = np.random.default_rng(0).poisson(20, 102)
    table = pd.DataFrame({"g": [*"ab" * 50, *"cc"], "y": counts})
    message = messages(subfit.fit(table, "y ~ g", family=family))["understated_errors"]
    assert "g[T.c]" in message
    assert "g[T.b]" not in message
    assert not messages(subfit.fit(table[:100], "y ~ g", family=family))


def test_rows_that_frequency_weights_repeat_are_not_few():
    table = pd.DataFrame({"g": list("aabb"), "y": [0, 1, 0, 1], "n": [50, 30, 20, 60]})
    assert not messages(subfit.fit(table, "y ~ g", family="poisson", frequency_weights="n"))


@pytest.mark.parametrize(("family", "power"), [("poisson", 0), ("gaussian", 1)])
def test_a_skewed_predictor_needs_no_intercept(family, power):
    random = np.random.default_rng(0)
    x = random.lognormal(0, 0.7, 2000)
    y = random.poisson(4000 * x)

    def score(slope):
        mean = np.exp(slope * x)
        return x @ ((y - mean) * mean**power)

    result = subfit.fit(pd.DataFrame({"x": x, "y": y}), "y ~ 0 + x", family=family, link="log")
    assert result.params["x"] == pytest.approx(brentq(score, 0, 20 / x.max()), rel=1e-7)


@pytest.mark.parametrize("formula", ["y ~ size", "y ~ 0 + size"])
def test_rows_that_the_pilots_fit_makes_impossible_cost_few_passes(formula, tmp_path):
    path = stored(skewed(300_000), tmp_path)
    exact = subfit.fit(path, formula, family="poisson", method="exact")
    for seed in range(6):
        result = subfit.fit(path, formula, family="poisson", sample_size=10_000, seed=seed)
        assert (abs(result.params - exact.params) < 0.2 * exact.bse).all()
        assert result.document.passes < 10


def test_a_rare_level_of_zeros_costs_few_passes_when_exposures_are_skewed(tmp_path):
    random, rows = np.random.default_rng(0), 150_000
    level, years = random.choice(list("abc"), rows, p=[0.7, 0.297, 0.003]), random.lognormal(-1, 2, rows)
    claims = random.poisson(years * random.gamma(0.3, 1 / 0.3, rows)) * (level != "c")
    path = stored(pd.DataFrame({"g": level, "years": years, "y": claims}), tmp_path)
    for seed in range(4, 8):
        result = subfit.fit(path, "y ~ g + offset(log(years))", family="poisson", sample_size=3000, seed=seed)
        assert "separated" in messages(result)
        assert result.document.passes < 12


def test_two_step_has_the_true_likelihood_when_the_pilots_means_are_negative_on_other_rows(tmp_path):
    random, rows = np.random.default_rng(0), 100_000
    x = random.normal(size=rows)
    y = random.gamma(2, np.exp(0.5 * x) / 2)
    path = stored(pd.DataFrame({"x": x, "y": y}), tmp_path)
    keys = {"family": "gamma", "link": "identity", "method": "two_step", "pilot_size": 2000}
    result = subfit.fit(path, "y ~ x", sample_size=10_000, **keys)
    intercept, slope, shape = result.params
    expected = gamma.logpdf(y, shape, scale=(intercept + slope * x) / shape).sum()
    assert result.llf == pytest.approx(expected, rel=0.01)


def test_a_log_binomial_is_sent_to_poisson_and_not_to_odds_ratios():
    with pytest.raises(subfit.SubfitError, match=r"For risk ratios.*poisson"):
        subfit.fit(
            pd.DataFrame({"x": [0, 0, 1, 1], "y": [0, 1, 0, 1]}), "y ~ x", family="binomial", link="log"
        )


def policies():
    random = np.random.default_rng(0)
    years, x = random.uniform(0.02, 1, 5000), random.normal(size=5000)
    frame = pd.DataFrame({"x": x, "years": years, "days": 365 * years, "log_days": np.log(365 * years)})
    return frame.assign(y=random.poisson(years * np.exp(0.3 * x)))


@pytest.mark.parametrize("family", ["poisson", "negative_binomial"])
def test_an_exposure_that_lacks_its_logarithm_is_caught(family):
    with pytest.raises(subfit.DataError, match=r"write offset\(log\(days\)\)"):
        subfit.fit(policies(), "y ~ x + offset(days)", family=family)
    found = messages(subfit.fit(policies(), "y ~ x + offset(years)", family=family))
    assert "offset(log(years))" in found["unlogged_offset"]
    for terms in ("offset(log_days)", "offset(1 * years)", "days + offset(days)"):
        frame = policies().assign(days=lambda f: f.days / 6)
        assert "unlogged_offset" not in messages(subfit.fit(frame, f"y ~ x + {terms}", family=family))


def test_two_step_reports_the_dispersion_of_all_the_rows():
    random = np.random.default_rng(0)
    x = random.normal(size=40_000)
    y = random.poisson(np.exp(x - 2 + random.normal(0, 1.5, 40_000)))
    keys = {"method": "two_step", "criterion": "uniform", "sample_size": 1000}
    result = subfit.fit({"x": x, "y": y}, "y ~ x", family="poisson", **keys)
    mean = np.exp(result.params @ [np.ones_like(x), x])
    assert result.document.dispersion == pytest.approx(((y - mean) ** 2 / mean).sum() / (40_000 - 2))
