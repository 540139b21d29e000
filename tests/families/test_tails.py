"""Links far into their tails, and densities at the ends of their ranges, against 60-digit arithmetic."""

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from subfit.compiled import TILE, compiled, run
from subfit.families import FAMILIES
from subfit.families.binomial import binomial_density, binomial_rest
from subfit.families.links import NAMES, Link, tails
from tests.families.terms import derivatives

TAILS = {
    "logit": lambda x: (1 / (1 + mp.exp(-x)), 1 / (1 + mp.exp(x))),
    "probit": lambda x: (mp.ncdf(x), mp.ncdf(-x)),
    "cloglog": lambda x: (-mp.expm1(-mp.exp(x)), mp.exp(-mp.exp(x))),
    "loglog": lambda x: (mp.exp(-mp.exp(-x)), -mp.expm1(-mp.exp(-x))),
    "cauchit": lambda x: (mp.atan2(1, -x) / mp.pi, mp.atan2(1, x) / mp.pi),
}


@pytest.fixture(autouse=True)
def digits():
    with mp.workdps(60):
        yield


def jet(function, x):
    """The value, the slope and the curvature."""
    value, slope, second = mp.diffs(function, mp.mpf(x), 2)
    return [float(value), float(slope), float(-second)]


@pytest.mark.parametrize("name", NAMES)
def test_each_tail_keeps_its_relative_precision(name):
    x = np.array([-1e4, -150, -20, -6, -1, -0.69, -0.7, 1e-9, 0.3, 1, 2.5, 6, 20])
    x = -x if name == "loglog" else x
    link = Link.of({"link": name})
    for tail, found in enumerate(link.tails(x).reshape(2, 3, -1)):
        truth = np.transpose([jet(lambda v, t=tail: mp.log(TAILS[name](v)[t]), each) for each in x])
        assert_allclose(found * [[1], [1 - 2 * tail], [1]], truth, rtol=1e-12, atol=1e-55)
    below, above, _ = link.shares(middle := np.linspace(-2, 2, 8))
    assert_allclose(link.quantile(below, above), middle, rtol=1e-11)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("cuts", [(-15.0, -14.5), (14.0, 15.0), (-9.0, 9.0), (0.2, 0.201)])
def test_a_class_between_two_cuts_in_one_tail_does_not_cancel(name, cuts):
    def log_share(b, a):
        (below_b, above_b), (below_a, above_a) = TAILS[name](b), TAILS[name](a)
        return mp.log(below_a - below_b if b < 0 else above_b - above_a)

    family = FAMILIES["cumulative"].build({"direction": "lower", "link": name}, 3)
    terms = derivatives(family, np.array(cuts)[:, None], np.array([1]))
    orders = [(0, 0), (1, 0), (0, 1), (2, 0), (1, 1), (1, 1), (0, 2)]
    found = [*terms.log_density, *terms.score[:, 0], *-terms.curvature.ravel()]
    assert_allclose(found, [float(mp.diff(log_share, cuts, n)) for n in orders], rtol=1e-9, atol=1e-15)


@pytest.mark.parametrize("t", [1e-9, 1e-4, -0.02, 0.3, 1, 30])
def test_the_negative_binomial_is_exact_from_its_poisson_limit_to_vast_counts(t):
    def log_density(y, eta, t):
        theta, mean = 1 / t**2, mp.exp(eta)
        ways = mp.loggamma(y + theta) - mp.loggamma(theta) - mp.loggamma(y + 1)
        return ways + y * mp.log(mean / (mean + theta)) - theta * mp.log1p(mean / theta)

    family = FAMILIES["negative_binomial"]()
    for y, eta in [
        (0, -30),
        (0, 1),
        (1, 0.2),
        (7, 2),
        (3, -400),
        (3, 5000),
        (200, 5),
        (10**7, np.log(1.0003e7)),
    ]:
        terms = derivatives(family, np.array([[eta], [t]]), np.array([y], float))
        found = [*terms.log_density, *terms.score[:, 0], *-terms.curvature.ravel()]
        orders = [(0, 0), (1, 0), (0, 1), (2, 0), (1, 1), (1, 1), (0, 2)]
        truth = [float(mp.diff(lambda *at, y=y: log_density(y, *at), (eta, t), n)) for n in orders]
        assert_allclose(found, truth, rtol=1e-9, atol=1e-11)


@compiled
def _binomial(successes, failures, eta, scratch):
    binomial_rest(successes, failures, scratch[1], scratch[8:])
    tails(0.0, eta, scratch[2:8])
    binomial_density(successes, failures, scratch[2:8], scratch[1], scratch[0], scratch[8:])
    return 0


@pytest.mark.parametrize(("y", "trials"), [(0, 0), (0, 1), (1, 1), (3, 10), (10, 10), (549_834_000, 10**9)])
def test_counts_keep_the_digits_that_a_climb_compares(y, trials):
    scratch, share = np.zeros((13, TILE)), 1 / (1 + mp.exp(-mp.mpf(0.2)))
    run(_binomial, *(np.full(TILE, float(each)) for each in (y, trials - y, 0.2)), scratch)
    truth = mp.log(mp.binomial(trials, y)) + y * mp.log(share) + (trials - y) * mp.log(1 - share)
    assert_allclose(scratch[0], float(truth), atol=1e-11, rtol=0)
    eta = np.log(y + 0.5)
    found = derivatives(FAMILIES["poisson"](), np.array([[eta]]), np.array([y], float)).log_density
    assert_allclose(found, float(y * mp.mpf(eta) - mp.exp(eta) - mp.loggamma(y + 1)), atol=1e-11, rtol=0)
