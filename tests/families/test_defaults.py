"""What the families of binomials, counts and amounts do with awkward responses, unasked."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import statsmodels.api as sm

import subfit
from subfit.analysis.restore import restore
from subfit.estimators.pilot import fit_pilot
from subfit.families.links import NAMES
from tests.support import assert_close, assert_same, column
from tests.tables import METHODS, assert_matches, fit, saved

ROWS = 60_000
RANDOM = np.random.default_rng(17)
A, B, G = RANDOM.normal(size=ROWS), RANDOM.normal(size=ROWS), RANDOM.integers(3, size=ROWS)
FRAME = pd.DataFrame({"a": A, "b": B, "g": np.array(["u", "v", "w"])[G]})
MEAN = np.exp(0.5 * A - 0.3 * B + 0.2 * G)
CLUMPED = RANDOM.poisson(MEAN * RANDOM.gamma(0.8, 1.25, ROWS))
SUCCESS = RANDOM.random(ROWS) < MEAN / (1 + MEAN)


def codes(result):
    return [notice.code for notice in result.document.warnings]


def statuses(result):
    return {c.term: c.status for c in result.document.coefficients if c.status != "ok"}


def test_overdispersion_is_reported_and_is_a_warning_only_if_the_model_is_trusted():
    data = FRAME.assign(y=CLUMPED)
    robust, trusting = fit(data, family="poisson"), fit(data, family="poisson", errors="model")
    assert robust.document.job.inference.errors == "robust"
    assert (codes(robust), codes(trusting)) == ([], ["overdispersion"])
    assert "Dispersion: 2.8" in robust.summary()
    for method in ("corrected", "two_step"):
        found = fit(data, method=method, family="poisson").document.dispersion
        assert found == pytest.approx(robust.document.dispersion, rel=0.03)


def test_gammas_intervals_cover_when_the_amounts_are_lognormal():
    random, x = np.random.default_rng(0), A[:4000]
    amounts = (np.exp(0.5 * x + random.normal(size=len(x))) for _ in range(60))
    fits = [fit({"y": y, "x": x}, "y ~ x", family="gamma").document.coefficients[1] for y in amounts]
    assert np.mean([c.std_error for c in fits]) == pytest.approx(((np.e - 1) / len(x)) ** 0.5, rel=0.05)
    assert sum(c.ci_low < 0.5 < c.ci_high for c in fits) >= 53


@pytest.mark.parametrize("method", METHODS)
def test_with_no_overdispersion_a_negative_binomial_is_poisson(method, tmp_path):
    data = FRAME.assign(y=np.random.default_rng(0).binomial(6, MEAN / (6 + MEAN)))
    result = fit(data, method=method, family="negative_binomial", output=tmp_path / "fit.json")
    assert (statuses(result), codes(result)) == ({"theta": "separated"}, ["no_overdispersion"])
    poisson, within = (
        fit(data, family="poisson", errors="model"),
        {"exact": 1e-4, "corrected": 0.2}.get(method, 8),
    )
    assert_close(
        column(result, "estimate")[:-1], column(poisson, "estimate"), within * column(poisson, "std_error")
    )
    loaded = subfit.load(tmp_path / "fit.json")
    loaded.report(tmp_path / "page.html")
    if method == "exact":
        assert result.document.log_likelihood == pytest.approx(poisson.document.log_likelihood, abs=1e-6)
        ours, theirs = (
            pa.table(each.predict(data[:50], interval=True)).to_pandas() for each in (loaded, poisson)
        )
        pd.testing.assert_frame_equal(ours, theirs, rtol=1e-6)


@pytest.mark.parametrize("seed", range(6))
def test_a_theta_that_samples_may_take_for_infinite_is_that_of_all_the_rows(seed):
    data = FRAME.assign(y=np.random.default_rng(seed).poisson(MEAN))
    truth = fit(data, family="negative_binomial")
    found = fit(data, method="corrected", family="negative_binomial", sample_size=2000, seed=seed)
    mean = np.asarray(fit(data, family="poisson").predict(data)["mean"])
    assert ("theta" in statuses(truth)) == (np.sum((data.y - mean) ** 2 - data.y) < 0)
    assert_same(found, truth, within=0.2, errors=0.03)


def test_a_start_at_the_poisson_limit_is_left_if_the_counts_are_overdispersed(monkeypatch):
    def at_limit(problem):
        start = fit_pilot(problem)
        return replace(start, theta=np.append(start.theta[:-1], 0))

    data = FRAME[:3000].assign(y=CLUMPED[:3000])
    truth = fit(data, family="negative_binomial")
    monkeypatch.setattr("subfit.estimators.methods.fit_pilot", at_limit)
    assert_same(fit(data, family="negative_binomial"), truth)


def test_a_pilot_of_counts_costs_a_pass_only_if_the_heads_of_blocks_differ(tmp_path):
    data = pd.concat([FRAME.assign(y=CLUMPED)] * 10, ignore_index=True)
    keys = {
        "family": "poisson",
        "errors": "model",
        "sample_size": 60_000,
        "pilot_size": 10_000,
        "tolerance": 0.1,
    }
    mixed, ordered = (
        fit(saved(each, tmp_path / f"{k}.parquet", 37_000), method="corrected", **keys)
        for k, each in enumerate([data, data.sort_values("y", ignore_index=True)])
    )
    assert mixed.document.passes < 2 < ordered.document.passes
    assert_same(mixed, ordered, within=0.3, errors=0.03)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("family", ["poisson", "negative_binomial"])
def test_a_level_with_only_zeros_is_separated(family, method):
    data = FRAME.assign(y=CLUMPED * (G != 1))
    result, rest = fit(data, method=method, family=family), fit(data[G != 1], family=family)
    assert statuses(result) == {"g[T.v]": "separated"}
    assert "y is never above 0 where g is v" in result.document.warnings[0].message
    assert_matches(result, fit(data, family=family), method)
    mean = np.asarray(result.predict(data)["mean"])
    assert ((mean == 0) == (G == 1)).all()
    if method == "exact":
        assert_close(
            np.delete(column(result, "estimate"), 3),
            column(rest, "estimate"),
            1e-4 * column(rest, "std_error"),
        )
        assert result.document.log_likelihood == pytest.approx(rest.document.log_likelihood, abs=1e-6)


def test_zeros_at_the_base_level_or_past_a_threshold_are_separated_too():
    small = FRAME[:500]
    base = fit(small.assign(y=(CLUMPED * (G != 0))[:500]), family="poisson")
    assert list(statuses(base)) == ["Intercept", "g[T.v]", "g[T.w]"]
    data = small.assign(y=(CLUMPED * (B < 1))[:500], over=(small.b - 1).clip(lower=0))
    result = fit(data, "y ~ a + over", family="poisson")
    assert list(statuses(result)) == ["over"]
    mean = np.asarray(result.predict({"a": [0.0] * 3, "over": [0.0, 1.0, -1.0]})["mean"])
    assert mean[0] > 0 and mean[1] == 0 and np.isnan(mean[2])


@pytest.mark.parametrize("link", NAMES)
@pytest.mark.parametrize("family", ["binomial", "cumulative", "continuation"])
def test_separation_is_found_under_every_link(family, link):
    y = (SUCCESS[:600] * 1 + (family != "binomial") * (B[600:1200] > 0)) * (G[:600] != 1)
    data = FRAME[:600].assign(y=y)
    result, rest = (fit(each, family=family, link=link) for each in (data, data[data.g != "v"]))
    assert statuses(result) == {"g[T.v]": "separated"}
    assert result.document.log_likelihood == pytest.approx(rest.document.log_likelihood, abs=1e-6)
    assert_close(
        np.asarray(result.predict(data[data.g == "v"])["p_0"]), np.ones((data.g == "v").sum()), 1e-15
    )


@pytest.mark.parametrize(
    ("family", "value", "needs"),
    [("poisson", -1, "a count"), ("negative_binomial", -2, "a count"), ("gamma", 0, "a positive amount")],
)
def test_an_impossible_response_is_an_error_with_its_file_and_row(family, value, needs, tmp_path):
    path = saved(
        {"y": np.where(np.arange(50) == 7, value, 1 + G[:50]), "a": A[:50]}, tmp_path / "bad.parquet"
    )
    with pytest.raises(subfit.DataError, match=rf"y is {value} at .*bad.parquet.*row 7.*needs {needs}"):
        fit(path, "y ~ a", family=family)


@pytest.mark.parametrize("family", ["poisson", "negative_binomial", "gamma", "gaussian"])
def test_a_response_that_never_varies_is_refused(family):
    with pytest.raises(subfit.SubfitError, match="every usable row"):
        fit(FRAME[:100].assign(y=0 if "poi" in family or "neg" in family else 2.5), family=family)


def test_counts_that_are_not_whole_are_fitted_with_a_warning():
    whole, scaled = (
        fit(FRAME[:3000].assign(y=CLUMPED[:3000] * unit), family="poisson") for unit in (1, 1e9 / 7)
    )
    assert codes(scaled) == ["fractional_counts"]
    assert_close(column(scaled, "estimate")[1:], column(whole, "estimate")[1:], 1e-8)
    assert_close(column(scaled, "std_error"), column(whole, "std_error"), 1e-8)


@pytest.mark.parametrize("unit", [1e-12, 1e12])
@pytest.mark.parametrize("link", ["log", "identity"])
@pytest.mark.parametrize("family", ["gamma", "gaussian"])
def test_an_amounts_unit_only_rescales_its_fit(family, link, unit):
    y = (5 + MEAN[:3000]) * np.random.default_rng(0).gamma(9, 1 / 9, 3000)
    plain, scaled = (fit(FRAME[:3000].assign(y=y * each), family=family, link=link) for each in (1, unit))
    assert_close(column(scaled, "z")[1:], column(plain, "z")[1:], 1e-5)
    ours, theirs = (np.asarray(each.predict(FRAME[:9])["mean"]) for each in (scaled, plain))
    assert ours / unit == pytest.approx(theirs)


def test_a_response_far_from_zero_is_fitted_to_its_last_bits():
    data = FRAME[:20_000].assign(y=(A + B)[:20_000], w=10_000)
    near, far = (
        fit(data.assign(y=data.y + c), "y ~ a", family="gaussian", frequency_weights="w") for c in (0, 1e9)
    )
    assert_close(far.params - [1e9, 0, 0], near.params, 0.01 * near.bse)


@pytest.mark.parametrize("labels", [(0, 1), (False, True), ("no", "yes"), (0.0, 1.0)])
def test_the_second_of_two_labels_is_a_success(labels):
    small = FRAME[:2000]
    theirs = sm.Probit(SUCCESS[:2000], sm.add_constant(small[["a", "b"]])).fit(disp=0)
    data = small.assign(y=np.array(labels)[SUCCESS[:2000] * 1])
    result = fit(data, "y ~ a + b", family="binomial", link="probit")
    assert_close(result.params[["Intercept", "a", "b"]], theirs.params, 1e-4 * theirs.bse)
    assert_close(result.bse, theirs.bse, 1e-4 * theirs.bse)
    flipped = fit(data, "y ~ a + b", family="binomial", link="loglog", reference=labels[1])
    assert_close(-flipped.params, fit(data, "y ~ a + b", family="binomial", link="cloglog").params, 1e-7)


def test_keys_and_responses_that_a_family_cannot_have_are_named():
    data = FRAME[:200].assign(y=G[:200])
    with pytest.raises(subfit.DataError, match="3 different values, and family binomial needs two"):
        fit(data, "y ~ a", family="binomial")
    with pytest.raises(subfit.JobError, match=r"model.link cannot be 'probt'.*probit"):
        fit(data, "y ~ a", link="probt")
    with pytest.raises(subfit.JobError, match=r"model.link cannot be 'identity'.*log"):
        fit(data, "y ~ a", family="poisson", link="identity")
    with pytest.raises(subfit.JobError, match="link does not apply to family adjacent"):
        fit(data, "y ~ a", family="adjacent", link="probit")


def test_only_a_logit_has_odds_ratios_and_only_a_logarithm_other_ratios():
    data = FRAME[:500].assign(y=SUCCESS[:500] + 1)
    ratios = {
        ("binomial", "logit"): "odds ratio",
        ("cumulative", "probit"): None,
        ("poisson", "log"): "rate ratio",
        ("gamma", "log"): "ratio of means",
        ("gaussian", "identity"): None,
    }
    for (name, link), ratio in ratios.items():
        family = restore(fit(data, family=name, link=link).document).model.family
        assert family.ratio == ratio
        assert (family.odds(None, [1, 2]) is not None) == (link == "logit")


@pytest.mark.parametrize("most", [5, 10**9])
def test_levels_of_only_successes_or_only_failures_are_separated_among_trials(most):
    random = np.random.default_rng(0)
    trials, share = random.integers(1, most, 3000), (MEAN / (1 + MEAN))[:3000]
    data = FRAME[:3000].assign(n=trials, y=random.binomial(trials, np.choose(G[:3000], [share, 1, 0])))
    result, rest = fit(data, family="binomial", trials="n"), data[data.g == "u"]
    counts = np.column_stack([rest.y, rest.n - rest.y])
    theirs = sm.GLM(counts, sm.add_constant(rest[["a", "b"]]), sm.families.Binomial()).fit(rtol=1e-12)
    assert list(statuses(result)) == ["g[T.v]", "g[T.w]"]
    assert_close(column(result, "estimate")[:3], theirs.params, 1e-4 * theirs.bse)
    assert result.document.log_likelihood == pytest.approx(theirs.llf)
    assert result.document.dispersion == pytest.approx(theirs.pearson_chi2 / (3000 - 5))
    mean = np.asarray(result.predict(data)["mean"])
    assert ((mean == 1) == (data.g == "v")).all() and ((mean == 0) == (data.g == "w")).all()


def test_a_wild_value_does_not_trap_a_cauchit_at_a_slope_of_zero():
    data = FRAME[:20_000].assign(y=A[:20_000] + np.random.default_rng(0).standard_cauchy(20_000) > 0)
    data.loc[[data.y.idxmin(), data.y.idxmax()], "a"] = 9999999
    result = fit(data, "y ~ a", family="binomial", link="cauchit")
    assert_close(result.params, [0, 1], 4 * result.bse)
    assert codes(result) == ["several_maxima"]
