import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf

import subfit
from subfit.families import FAMILIES
from subfit.simulate import Simulation

FORCED = {"sample_size": 20_000, "pilot_size": 4000}


def policies(rows):
    random = np.random.default_rng(1)
    frame = pd.DataFrame({"x": random.normal(size=rows), "g": random.choice(list("abcdefghi"), rows)})
    frame["years"], frame["n"] = random.lognormal(0, 2, rows), random.integers(1, 40, rows)
    frame["claims"] = random.poisson(frame.years * np.exp(0.4 * frame.x - 2) * random.gamma(5, 0.2, rows))
    frame["k"] = random.binomial(frame.n, 1 / (1 + np.exp(1 - frame.x - random.normal(0, 0.3, rows))))
    return frame


def assert_like(result, oracle):
    np.testing.assert_allclose((result.params - oracle.params) / oracle.bse, 0, atol=1e-4)
    np.testing.assert_allclose(result.bse[oracle.bse.index], oracle.bse, 1e-5)
    assert result.llf == pytest.approx(oracle.llf, abs=1e-6)


def test_counts_with_an_exposure_match_statsmodels(tmp_path):
    frame = policies(3000)
    subfit.fit(frame, "claims ~ x + offset(log(years)) + g", family="poisson", output=tmp_path / "fit.json")
    result = subfit.load(tmp_path / "fit.json")
    oracle = smf.glm("claims ~ x + g", frame, family=sm.families.Poisson(), exposure=frame.years)
    oracle = oracle.fit(cov_type="HC0", tol=1e-12)
    assert_like(result, oracle)
    np.testing.assert_allclose(result.predict(frame)["mean"], oracle.fittedvalues, 1e-6)
    one_year = oracle.predict(frame, exposure=np.ones(len(frame)))
    assert result.margins(frame, at={"years": 1}).estimate.item() == pytest.approx(one_year.mean())
    effects = result.effects(frame, variables=["x", "years"]).estimate
    np.testing.assert_allclose(effects, [oracle.params.x * frame.claims.mean(), one_year.mean()], 1e-6)
    ratios = result.tidy("rate_ratios").set_index("term").rate_ratio
    np.testing.assert_allclose(ratios, np.exp(oracle.params[ratios.index]), 1e-6)


@pytest.mark.parametrize(("response", "trials"), [("k", "n"), ("cbind(k, n - k)", None)])
def test_successes_match_statsmodels(tmp_path, response, trials):
    frame = policies(3000)
    empty = frame.head(7).assign(k=0, n=0)
    both = pd.concat([frame, empty, frame.head(3).assign(n=None)]).astype({"n": float})
    subfit.fit(both, f"{response} ~ x + g", family="binomial", trials=trials, output=tmp_path / "fit.json")
    result = subfit.load(tmp_path / "fit.json")
    oracle = smf.glm("k + I(n - k) ~ x + g", frame, family=sm.families.Binomial())
    oracle = oracle.fit(cov_type="HC0", tol=1e-12)
    assert_like(result, oracle)
    assert (result.document.rows.zero_weight, result.document.rows.missing) == (7, 3)
    assert result.document.dispersion == pytest.approx(oracle.pearson_chi2 / oracle.df_resid)
    np.testing.assert_allclose(result.predict(frame[["x", "g"]])["mean"], oracle.fittedvalues, 1e-6)


@pytest.mark.parametrize("family", FAMILIES)
def test_an_offset_takes_its_part_of_every_slope(family):
    simulation = Simulation(family, 3000, covariates=2)
    (data,), keys = simulation.tables(), simulation.model()
    plain = subfit.fit(data, **keys)
    moved = subfit.fit(data, **keys | {"formula": "y ~ x1 + x2 + offset(0.25 * x1) + offset(x2 - x1 - x2)"})
    ours, theirs = moved.tidy(), plain.tidy()
    np.testing.assert_allclose(ours.estimate, theirs.estimate + 0.75 * (theirs.term == "x1"), atol=1e-5)
    np.testing.assert_allclose(ours.std_error, theirs.std_error, 1e-3)
    assert moved.llf == pytest.approx(plain.llf)


@pytest.mark.parametrize(
    "keys",
    [
        {"formula": "claims ~ x + g + offset(log(years))", "family": "poisson"},
        {"formula": "claims ~ 0 + x + g + offset(log(years * 1e9))", "family": "negative_binomial"},
        {"formula": "k ~ x + g", "family": "binomial", "trials": "n"},
    ],
)
def test_a_subsample_gives_the_exact_fit(keys):
    frame = policies(300_000)
    exact, result = subfit.fit(frame, method="exact", **keys), subfit.fit(frame, **keys, **FORCED)
    assert result.document.method_used == "corrected"
    np.testing.assert_allclose((result.params - exact.params) / exact.bse, 0, atol=0.2)
    np.testing.assert_allclose(result.bse, exact.bse, 0.03)
    drawn = subfit.fit(frame, method="two_step", **keys, **FORCED).tidy()
    assert (abs(drawn.estimate - exact.tidy().estimate) < 4 * drawn.subsampling_error).all()


@pytest.mark.parametrize(
    ("formula", "keys", "change", "message"),
    [
        ("claims ~ x + offset(log(years))", {}, {"years": 0}, "at row 5, where 'years' is 0. An exposure"),
        ("k ~ x", {"trials": "n"}, {"k": 9, "n": 8}, "is 9 of 8 trials at row 5"),
        ("k ~ x", {"trials": "n"}, {"k": 1, "n": 0}, "is 1 of 0 trials at row 5"),
        ("k ~ x", {"trials": "n"}, {"k": 0.5}, "is 0.5 of .* whole numbers"),
        ("cbind(k, n) ~ x", {"trials": None}, {"n": -1}, "at row 5"),
        ("cbind(k, n) ~ x", {"trials": "n"}, {}, "both give the trials"),
        ("cbind(k, n, x) ~ g", {"trials": None}, {}, "give cbind exactly 2"),
        ("cbind(k, n) ~ x", {}, {}, "needs family binomial"),
        ("k ~ x", {"trials": "g"}, {}, "hold text"),
        ("k ~ x", {"trials": "n", "levels": [0, 1]}, {}, "levels does not apply"),
        ("claims ~ x:offset(years)", {}, {}, "cannot interact"),
    ],
)
def test_what_cannot_be_fitted_is_named(formula, keys, change, message):
    frame = policies(200).astype({"k": float})
    for name, value in change.items():
        frame.loc[5, name] = value
    with pytest.raises(subfit.SubfitError, match=message):
        subfit.fit(frame, formula, family="binomial" if keys else "poisson", **keys)


@pytest.mark.parametrize("family", [name for name, each in FAMILIES.items() if not each.categorical])
def test_a_factor_can_stand_for_the_intercept(family):
    simulation = Simulation(family, 3000, covariates=1)
    data, keys = next(simulation.tables()).to_pandas().assign(g=list("abc") * 1000), simulation.model()
    fits = [subfit.fit(data, **keys | {"formula": f"y ~ {one} + g + x1"}) for one in (0, 1)]
    assert fits[0].llf == pytest.approx(fits[1].llf)
    assert fits[0].aic == pytest.approx(fits[1].aic)


def test_models_with_different_offsets_are_not_nested():
    frame = policies(500)
    rights = "offset(log(years))", "x + offset(log(years))", "x + g"
    found = subfit.compare(
        *(subfit.fit(frame, f"claims ~ {each}", family="negative_binomial") for each in rights)
    )
    assert list(found.p_value.notna()) == [False, True, False]


@pytest.mark.parametrize("present", [0.9, 0.3, 0.001])
def test_a_response_that_is_often_missing_gives_the_fit_of_the_other_rows(present):
    frame = policies(400_000)
    frame["claims"] = frame.claims.where(frame.index >= (1 - present) * len(frame))
    keys = {"formula": "claims ~ x + offset(log(years))", "family": "poisson"}
    result, exact = subfit.fit(frame, **keys, **FORCED), subfit.fit(frame.dropna(), method="exact", **keys)
    np.testing.assert_allclose((result.params - exact.params) / exact.bse, 0, atol=0.2)
    assert result.nobs == exact.nobs
    with pytest.raises(subfit.DataError, match="No rows are left"):
        subfit.fit(frame.assign(claims=np.nan), **keys)
