"""Membership terms, shared slopes, offsets and counts: against flexmix, SciPy's densities and simulation."""

import json
from functools import cache
from pathlib import Path

import jsonschema
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import stats
from scipy.special import expit, logsumexp, softmax
from statsmodels.tools.numdiff import approx_fprime, approx_hess

import subfit
from subfit.document import json_schema
from subfit.estimators.mixture.general.space import GeneralSpace
from subfit.families.mixture.counts import BinomialMixture, PoissonMixture
from subfit.families.mixture.normal import NormalMixture
from subfit.simulate import Simulation
from subfit_io.errors import DataError, FitError, JobError
from tests.families.terms import derivatives
from tests.families.test_contract import differences
from tests.support import ROOT, assert_close, assert_same, column
from tests.tables import assert_matches

FAMILIES = {"gaussian": NormalMixture, "poisson": PoissonMixture, "binomial": BinomialMixture}
FORMULAS = {
    "gaussian": "y ~ x + w + offset(o)",
    "poisson": "y ~ x + w + offset(o)",
    "binomial": "cbind(y, t - y) ~ x + w + offset(o)",
}
WEATHER = {"membership": "sqrt(rain) + visibility"}
COUNTS = {"formula": "cancelled ~ visibility + offset(log(flights))", "component_family": "poisson"}
FLEXMIX = {
    "gaussian_membership": {"formula": "log(cancelled + 1) ~ temperature", **WEATHER},
    "gaussian_shared": {"formula": "temperature ~ visibility + origin", "shared": "origin"},
    "poisson": COUNTS | {"components": 3},
    "poisson_membership": COUNTS | WEATHER | {"components": 3},
    "binomial_both": WEATHER
    | {
        "formula": "cancelled ~ visibility + origin",
        "shared": "origin",
        "component_family": "binomial",
        "trials": "flights",
    },
}


def fit(data, formula, components=2, starts=10, **keys):
    return subfit.fit(data, formula, family="mixture", components=components, starts=starts, **keys)


def segments(name, rows, *, lacking="", zeros=False):
    """Two components, which share the slope of w. The second may be `lacking` a level, or hold only zeros."""
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(rows, 4)) * [1, 1, 1, 0.3], columns=[*"xzwo"])
    frame = frame.assign(g=random.choice([*"abc"], rows), t=random.integers(5, 30, rows))
    second = (random.random(rows) < expit(frame.z - 1 + (frame.g == "b"))) & (frame.g != lacking)
    eta = np.where(second, 2.5 - 0.2 * frame.x, 0.3 * frame.x) + 0.25 * frame.w + frame.o
    if name == "gaussian":
        return frame.assign(y=random.normal(eta, np.where(second, 0.7, 0.4)))
    y = random.poisson(np.exp(eta + zeros)) if name == "poisson" else random.binomial(frame.t, expit(eta - 1))
    return frame.assign(y=y * ~(second & zeros))


def keys_of(name):
    return {"formula": FORMULAS[name], "component_family": name, "shared": "w", "membership": "z + g"}


@cache
def fitted(name):
    frame = segments(name, 1500)
    return frame, fit(frame, **keys_of(name), errors="model")


def log_densities(name, eta, sigma, y, trials):
    if name == "gaussian":
        return stats.norm.logpdf(y, eta, sigma)
    return (
        stats.poisson.logpmf(y, np.exp(eta))
        if name == "poisson"
        else stats.binom.logpmf(y, trials, expit(eta))
    )


def by_hand(name, result, frame, values=None):
    """The priors, the means and the log of each component's part of the density, from reported values."""
    values = column(result, "estimate") if values is None else values
    b = dict(zip(((c.term, c.component) for c in result.document.coefficients), values, strict=True))
    x, z, w, o, g, y, t = (frame[each].to_numpy() for each in "xzwogyt")
    eta = np.array([b["Intercept", k] + b["x", k] * x + b["w", None] * w + o for k in (1, 2)])
    terms = {"Intercept": 1, "z": z, "g[T.b]": g == "b", "g[T.c]": g == "c"}
    logit = sum(b[f"membership({term})", 2] * each for term, each in terms.items())
    prior, sigma = np.array([expit(-logit), expit(logit)]), [[b.get(("sigma", k))] for k in (1, 2)]
    means = {"gaussian": np.asarray, "poisson": np.exp, "binomial": expit}[name](eta)
    return prior, means, np.log(prior) + log_densities(name, eta, sigma, y, t)


@pytest.mark.parametrize("size", [1, 3])
@pytest.mark.parametrize("membership", [False, True])
@pytest.mark.parametrize("name", FAMILIES)
def test_the_compiled_terms_are_the_density_and_its_derivatives(name, membership, size):
    family, random = FAMILIES[name](size, membership=membership), np.random.default_rng(0)
    eta = random.normal(size=(family.predictors, 40)) / 2
    eta[family.places("constant")] = eta[family.places("constant"), :1]
    y = family.with_trials(np.full(40, 7)).draw(eta, random)
    response = y / 7 if name == "binomial" else y
    terms = derivatives(family, eta, response, 7)
    logits = np.insert(eta[family.logits], 0 if membership else size - 1, 0, axis=0)
    each = log_densities(name, eta[:size], np.exp(eta[size : 2 * size]), y, 7)
    assert_close(terms.log_density, logsumexp(each, axis=0, b=softmax(logits, axis=0)), 1e-12)
    assert_close(
        terms.score, differences(lambda at: derivatives(family, at, response, 7).log_density, eta), 1e-7
    )
    second = differences(lambda at: derivatives(family, at, response, 7).score, eta)
    assert_close(terms.curvature, -second.transpose(2, 0, 1), 1e-6)
    jacobian = family.outcome_jacobian(eta, family.outcomes(eta))
    assert_close(jacobian, differences(family.outcomes, eta).swapaxes(0, 1), 1e-7)
    for shift in (-1e4, 1e4):
        far = derivatives(family, eta + shift * (np.arange(len(eta)) % 2 == 0)[:, None], response, 7)
        assert all(np.isfinite(each).all() for each in (far.log_density, far.score, far.curvature))


@pytest.mark.parametrize("case", FLEXMIX)
def test_it_reaches_the_likelihood_of_flexmix(case):
    theirs = json.loads(Path(__file__).with_name("answers.json").read_text())[case]
    result = fit(pd.read_csv(ROOT / "data" / "cancellations.csv").dropna(), **FLEXMIX[case], starts=None)
    assert result.llf > theirs["log_likelihood"] - 1e-5
    if result.llf < theirs["log_likelihood"] + 0.1:  # flexmix's sigma is not the maximum-likelihood one
        assert_close(result.tidy("proportions").estimate, theirs["proportions"], 0.01)


@pytest.mark.parametrize("name", FAMILIES)
def test_estimates_and_errors_are_those_of_the_likelihood_as_written(name):
    frame, result = fitted(name)
    estimate, error = column(result, "estimate"), column(result, "std_error")

    def each_row(values):
        return logsumexp(by_hand(name, result, frame, values)[2], axis=0)

    assert result.llf == pytest.approx(each_row(estimate).sum(), rel=1e-10)
    scores, bread = approx_fprime(estimate, each_row, centered=True), result.cov_params().to_numpy()
    assert_close(bread @ scores.sum(axis=0), 0 * error, 1e-4 * error)
    hessian = approx_hess(estimate, lambda values: each_row(values).sum(), 1e-4)
    assert_close(error, np.sqrt(np.linalg.inv(-hessian).diagonal()), 1e-4 * error)

    def averages(values):
        return by_hand(name, result, frame, values)[0].mean(axis=1)

    sums = pd.DataFrame(scores).groupby(frame.t).sum().to_numpy()
    covariance = bread @ sums.T @ sums @ bread * len(sums) / (len(sums) - 1)
    clustered, slopes = fit(frame, **keys_of(name), clusters="t"), approx_fprime(estimate, averages)
    assert_close(column(clustered, "std_error"), np.sqrt(covariance.diagonal()), 1e-4 * error)
    proportions = clustered.tidy("proportions")
    assert_close(proportions.estimate, averages(estimate), 1e-6)
    assert_close(proportions.std_error, np.sqrt((slopes @ covariance @ slopes.T).diagonal()), 1e-6)
    assert proportions.estimate[0] > proportions.estimate[1]


@pytest.mark.parametrize("name", FAMILIES)
def test_a_saved_result_predicts_with_and_without_the_response(name, tmp_path):
    frame, result = fitted(name)
    result.save(tmp_path / "fit.json")
    result, frame = subfit.load(tmp_path / "fit.json"), frame.astype({"y": float})
    jsonschema.validate(result.to_dict(), json_schema())
    frame.loc[:99, "y"] = np.nan
    prior, means, joint = by_hand(name, result, frame)
    blind, seen = (result.predict(each).to_pandas() for each in (frame.drop(columns="y"), frame))
    assert list(blind) == ["mean", "component", "prior_1", "prior_2", "mean_1", "mean_2"]
    assert_close(blind.T, [(prior * means).sum(axis=0), prior.argmax(axis=0) + 1, *prior, *means], 1e-9)
    assert_close(seen.posterior_2[100:], softmax(joint, axis=0)[1, 100:], 1e-9)
    assert seen.posterior_2[:100].isna().all()
    assert seen.component.tolist() == [*blind.component[:100], *joint.argmax(axis=0)[100:] + 1]
    assert result.evaluate(frame).log_loss == pytest.approx(-logsumexp(joint[:, 100:], axis=0).mean())
    kept = result.predict(frame.assign(component="own"), keep=["component"]).to_pandas()
    assert kept.predicted_component.equals(seen.component)


@pytest.mark.parametrize("name", FAMILIES)
def test_intervals_margins_and_effects_follow_the_membership_too(name):
    frame, result = fitted(name)
    estimate, covariance = column(result, "estimate"), result.cov_params().to_numpy()

    def mean(values, data):
        prior, means, _ = by_hand(name, result, data, values)
        return (prior * means).sum(axis=0)

    def check(found, error, function):
        slopes = np.atleast_2d(approx_fprime(estimate, function, 1e-4, centered=True))
        assert_close(found, function(estimate), 1e-6)
        assert_close(error, np.sqrt((slopes @ covariance @ slopes.T).diagonal()), 1e-4 * np.asarray(error))

    rows = result.predict(frame[:5], interval=True).to_pandas()
    check(rows["mean"], (rows.mean_high - rows["mean"]) / stats.norm.ppf(0.975), lambda b: mean(b, frame[:5]))
    margin, effect = result.margins(frame, at={"g": "c"}), result.effects(frame, variables=["z"])
    check(margin.estimate, margin.std_error, lambda b: mean(b, frame.assign(g="c")).mean(keepdims=True))
    up, down = frame.assign(z=frame.z + 1e-4), frame.assign(z=frame.z - 1e-4)
    check(
        effect.estimate, effect.std_error, lambda b: (mean(b, up) - mean(b, down)).mean(keepdims=True) / 2e-4
    )


def test_ratios_tests_and_the_report_name_the_components(tmp_path):
    frame, result = fitted("poisson")
    rates, odds = result.tidy("rate_ratios"), result.tidy("odds_ratios")
    assert rates.component.tolist() == [pd.NA, 1, 2]
    assert_close(rates.rate_ratio, np.exp(result.params[["w", "x[1]", "x[2]"]]), 1e-12)
    assert odds[["term", "step", "contrast"]].to_numpy()[1].tolist() == [
        "membership(g[T.b])",
        "b vs a",
        "component 2 vs component 1",
    ]
    assert_close(odds.odds_ratio[0], np.exp(result.params["membership(z)[2]"]), 1e-12)
    joint = result.test("membership(g[T.b]) = 0, membership(g[T.c])[2] = 0")
    assert result.tidy("term_tests").set_index("term").statistic["membership(g)"] == pytest.approx(
        joint.statistic
    )
    result.report(tmp_path / "page.html")
    page, share = (tmp_path / "page.html").read_text(encoding="utf-8"), result.tidy("proportions").estimate[0]
    assert all(text in page for text in ("membership(z)", "Rate ratios", f"{share:.1%}</strong> of the rows"))
    assert "average proportion  std error" in result.summary()

    def versus(**keys):
        return subfit.compare(fit(frame, **keys_of("poisson") | keys), result).iloc[1]

    assert [versus(membership=None).df, versus(membership="z").df, versus(shared="all").df] == [3, 2, 1]
    assert "membership lacks w" in versus(membership="w").note


@pytest.mark.parametrize("name", FAMILIES)
def test_the_subsampling_methods_match_exact(name):
    frame = segments(name, 60_000).assign(weight=lambda each: 1 + each.t % 3)
    keys = keys_of(name) | {"sampling_weights": "weight", "pilot_size": 3000}
    truth = fit(frame, **keys, method="exact")
    for method in ("two_step", "corrected"):
        result = fit(frame, **keys, method=method, sample_size=15_000)
        assert_matches(result, truth, method)
    ours, theirs = result.tidy("proportions"), truth.tidy("proportions")
    assert_close(
        ours[["estimate", "std_error"]].T, theirs[["estimate", "std_error"]].T, 0.03 * theirs.std_error[0]
    )


def test_frequency_weights_are_copies_and_the_order_of_the_search_is_immaterial(monkeypatch):
    simulation = Simulation("mixture", 1500, 2, components=3, separation=4, membership=2)
    frame = simulation.block(0).to_pandas().assign(copies=np.arange(1500) % 2 + 1)
    keys = {"formula": "y ~ x1 + x2", "components": 3, "membership": ["x1", "x2"]}
    truth, m_step = fit(frame.loc[frame.index.repeat(frame.copies)], **keys), GeneralSpace.fitted
    monkeypatch.setattr(
        GeneralSpace, "fitted", lambda *given: m_step(*given[:3], np.roll(given[3], 1, axis=0))
    )
    result = fit(frame, **keys, frequency_weights="copies")
    assert_same(result, truth)
    assert_close(result.tidy("proportions").std_error, truth.tidy("proportions").std_error, 1e-6)


@pytest.mark.parametrize("name", FAMILIES)
def test_bic_finds_a_simulation(name):
    simulation = Simulation("mixture", 3000, 2, component_family=name, membership=1)
    result = subfit.fit(simulation.block(0), **simulation.model() | {"components": [1, 2]}, starts=10)
    truth = [simulation.truth()[c.term, c.component] for c in result.document.coefficients]
    assert_close(column(result, "estimate"), truth, 4 * column(result, "std_error"))
    selection = result.tidy("selection")
    assert selection.chosen.tolist() == [False, True]
    assert selection.bic[1] == result.bic
    assert result.document.job.inference.errors == ("model" if name == "gaussian" else "robust")


def test_one_component_is_the_plain_regression():
    frame = segments("poisson", 500)
    result = fit(frame, **keys_of("poisson"), components=1)
    model = sm.GLM(frame.y, sm.add_constant(frame[["x", "w"]]), sm.families.Poisson(), offset=frame.o)
    theirs = model.fit(tol=1e-12, cov_type="HC0")
    assert_close(result.bse[["Intercept[1]", "x[1]", "w"]], theirs.bse, 1e-4 * theirs.bse)
    assert result.llf == pytest.approx(theirs.llf)
    assert_close(result.predict(frame)["mean"], theirs.fittedvalues, 1e-6)


def test_an_offset_alone_is_a_shift_of_the_response():
    frame = segments("gaussian", 800).assign(o=lambda each: 50 * each.o)
    assert_same(fit(frame.assign(y=frame.y + frame.o), "y ~ x + offset(o)"), fit(frame, "y ~ x"))


def test_the_membership_keeps_its_intercept_and_its_digits():
    frame = segments("gaussian", 800)
    truth = fit(frame, "y ~ g", membership="z + g")
    result = fit(frame.assign(y=1e6 * frame.y, z=1.7e9 + frame.z), "y ~ 0 + g", membership="~ z + g")
    assert result.llf == pytest.approx(truth.llf - 800 * np.log(1e6))
    assert result.bse["membership(z)[2]"] == pytest.approx(truth.bse["membership(z)[2]"], rel=1e-4)
    ours, theirs = (each.effects(variables=["z"]) for each in (result, truth))
    assert ours.std_error[0] == pytest.approx(1e6 * theirs.std_error[0], rel=1e-3)


def separated(result):
    return [(c.term, c.component) for c in result.document.coefficients if c.status != "ok"]


@pytest.mark.parametrize("keys", [{}, {"sample_size": 3000, "pilot_size": 1000}, {"clusters": "t"}])
def test_a_level_that_never_occurs_in_a_component_is_separated(keys):
    frame = segments("gaussian", 8000, lacking="c")
    frame = frame.assign(y=frame.y - frame.o)[(frame.g != "c") | (frame.y - frame.o < 1.2)]
    result = fit(frame, "y ~ x + w", membership="z + g", **keys)
    assert separated(result) == [("membership(g[T.c])", 2)]
    assert [w.terms for w in result.document.warnings if w.code == "separated"] == [["membership(g[T.c])"]]
    rows = result.predict(frame, interval=True).to_pandas()
    assert rows.prior_2[frame.g == "c"].max() < 1e-7
    assert (rows.mean_high - rows.mean_low).max() < 0.5
    assert abs(result.params["membership(g[T.b])[2]"] - 1) < 4 * result.bse["membership(g[T.b])[2]"] < 0.5
    assert result.test("membership(g[T.c]) = 0").contrasts[0].status == "separated"
    assert result.tidy("term_tests").set_index("term").untested["membership(g)"] == 1


@pytest.mark.parametrize("keys", [{}, {"pilot_size": 500, "sample_size": 1000}])
def test_a_component_of_zeros_gives_the_zero_inflated_model(keys):
    """The count at the largest x is low for the other component, so a spike there would gain."""
    frame = segments("poisson", 2000, zeros=True).query("y != 1")
    frame.loc[frame.x.nlargest(5).index, "y"] = [2, 0, 0, 0, 0]
    frame.loc[frame.x.idxmax(), "z"] = 2
    keys = keys | {"component_family": "poisson", "shared": "w", "membership": "z", "errors": "model"}
    result = fit(frame, "y ~ x + w", **keys)
    assert "x in component 2" in result.document.warnings[-1].message
    assert max(result.predict({"x": [-9, 9], "w": 0, "z": 0})["mean_2"].to_pylist()) < 1e-9
    assert separated(result) == [("Intercept", 2), ("x", 2)]
    model = sm.ZeroInflatedPoisson(frame.y, sm.add_constant(frame[["x", "w"]]), sm.add_constant(frame.z))
    theirs = model.fit(method="bfgs", maxiter=500, gtol=1e-9, disp=False)
    names = ["membership(Intercept)[2]", "membership(z)[2]", "Intercept[1]", "x[1]", "w"]
    error = np.sqrt(np.linalg.inv(-approx_hess(theirs.params.to_numpy(), model.loglike)).diagonal())
    assert_close(result.params[names], theirs.params, 1e-3 * error)
    assert_close(result.bse[names], error, 1e-3 * error)
    assert result.llf == pytest.approx(theirs.llf, abs=1e-4)
    assert_close(result.predict(frame)["mean"], theirs.predict(), 1e-4)


def test_a_finite_spike_is_kept_with_a_warning():
    frame = segments("poisson", 2000, zeros=True).query("y != 1").sort_values("x")
    frame.loc[frame.index[-6:], ["y", "z"]] = np.array([[1, 0, 0, 2, 1, 3], [2] * 6]).T
    result = fit(frame, "y ~ x + w", component_family="poisson", shared="w", membership="z")
    assert separated(result) == []
    assert [warning.code for warning in result.document.warnings] == ["steep_component"]


def test_a_component_of_full_successes_has_no_slope_either():
    frame = segments("binomial", 800, zeros=True).query("y != 1")
    frame.loc[frame.x.idxmax(), "y"] = 1
    result = fit(frame, "cbind(t - y, y) ~ x", component_family="binomial", membership="z")
    assert separated(result) == [("Intercept", 2), ("x", 2)]
    assert min(result.predict({"x": [-9, 9], "z": 0})["mean_2"].to_pylist()) > 1 - 1e-9


@pytest.mark.parametrize("name", ["poisson", "binomial"])
def test_an_interval_stays_within_the_bounds_of_the_mean(name):
    result = fit(segments(name, 60), FORMULAS[name], component_family=name, shared="w")
    rows = result.predict({"x": np.arange(-30.0, 31), "w": 0, "o": 0}, interval=True).to_pandas()
    assert rows.mean_low.min() == 0
    assert name == "poisson" or rows.mean_high.max() == 1


def test_components_that_cannot_differ_are_refused():
    with pytest.raises(JobError, match="the components cannot differ"):
        fit(segments("poisson", 50), "y ~ 0 + g", component_family="poisson", shared="all")


def test_counts_that_are_all_zero_are_refused():
    with pytest.raises(DataError, match="is 0 on every usable row"):
        fit(segments("poisson", 50).assign(y=0), "y ~ x", component_family="poisson")


def test_coins_are_refused_or_doubted():
    frame = segments("binomial", 600).assign(y=lambda each: 1 * (each.y > each.t / 2))
    with pytest.raises(JobError, match="not identified in general"):
        fit(frame, "y ~ x", component_family="binomial")
    with pytest.raises(FitError, match="identified only with 3 or more trials"):
        fit(frame, "cbind(y, 1 - y) ~ 1", component_family="binomial")
    result = fit(frame, "cbind(y, 1 - y) ~ x + w", component_family="binomial", membership="z")
    assert "few_trials" in [warning.code for warning in result.document.warnings]


@pytest.mark.parametrize(
    ("keys", "error", "message"),
    [
        ({"component_family": "poison"}, JobError, "poisson"),
        ({"trials": "t"}, JobError, "needs model.component_family: binomial"),
        ({"component_family": "poisson"}, DataError, "cannot be negative"),
        ({"membership": "zz"}, JobError, "zz"),
        ({"membership": "g ~ z"}, JobError, "only terms"),
        ({"membership": "0 + z"}, JobError, "always has an intercept"),
        ({"membership": "1"}, JobError, "names no predictor"),
        ({"membership": "offset(o)"}, JobError, "cannot have an offset"),
        ({"membership": "y"}, JobError, "both the response and a predictor"),
        ({"membership": "z", "shared": "z"}, JobError, "not a term of the formula"),
    ],
)
def test_a_bad_job_is_refused_with_its_cause(keys, error, message):
    with pytest.raises(error, match=message):
        fit(segments("gaussian", 50), "y ~ x", **keys)
