"""`corrected` against an independent fit, over random mixes of what makes real data awkward."""

from functools import partial

import numpy as np
import pyarrow as pa
import pytest
from scipy.special import expit

import subfit
from subfit.families import FAMILIES
from tests import oracle
from tests.support import assert_close, assert_same, column
from tests.tables import LINKS

ROWS = 60_000


def predictor(kind, random):
    """The values that drive the response, and the columns that are stored."""
    x = random.normal(size=ROWS)
    rare = np.isin(np.arange(ROWS), random.choice(ROWS, random.choice([60, 300])))
    if kind == "heavy":
        x = [random.standard_cauchy(ROWS), random.standard_t(2, ROWS), random.lognormal(0, 2, ROWS)]
        x = x[random.integers(3)]
        return x * random.choice([0, 0.02, 1]), [x]
    if kind == "wild":
        wild = np.isin(np.arange(ROWS), random.choice(ROWS, random.choice([1, 3])))
        return x, [np.where(wild, random.choice([999, 9999, -99999, 9999999]), x)]
    if kind == "nearly constant":
        usual = random.choice([0, 0.1, 1, 1e6])
        other = [np.ones(ROWS), x, 1e4 * np.exp(x)][random.integers(3)]
        return rare * 0.5, [usual + rare * other]
    if kind == "epoch":
        return x, [1.7e9 + 1e5 * x]
    if kind == "plain":
        return x, [x * 10 ** random.uniform(-6, 6)]
    missing = [rare, random.random(ROWS) < 0.05, random.random(ROWS) < 0.6][random.integers(3)]
    code = random.choice([-999, 99999, 99999999])
    coded = np.where(missing, code, (x + 10).round(random.choice([1, 16])))
    if kind == "code and indicator":
        return x, [coded, missing if random.random() < 0.5 else ~missing][:: random.choice([1, -1])]
    if kind == "code in two columns":
        return x, [coded, np.where(missing, code, random.normal(size=ROWS))]
    return x, [coded]


KINDS = [
    "heavy",
    "wild",
    "nearly constant",
    "epoch",
    "plain",
    "code",
    "code and indicator",
    "code in two columns",
]


def check_mix(seed, method="corrected"):
    random = np.random.default_rng([seed, 13])
    family, classes = list(LINKS)[seed % 4], int(random.integers(2, 5))
    kinds = random.choice(KINDS, 3, replace=False)
    drivers, stored = zip(*(predictor(kind, random) for kind in kinds), strict=True)
    x = np.column_stack([np.ones(ROWS), *(each for columns in stored for each in columns)])
    shared = family == "cumulative" or random.random() < 0.4
    cuts = np.linspace(-1.5, 1.5, classes + 1)[1:-1] - random.choice([0, 3])
    y = oracle.draw(family, cuts + (random.normal(0, 0.5, 3) @ drivers)[:, None], random)
    weights = random.choice(["none", "frequency_weights", "sampling_weights"], p=[0.5, 0.2, 0.3])
    w = {
        "none": np.ones(ROWS),
        "frequency_weights": random.geometric(0.3, ROWS) * 1.0,
        "sampling_weights": random.lognormal(random.uniform(-12, 12), random.choice([0.5, 2]), ROWS),
    }[weights]
    robust = weights == "sampling_weights" or random.random() < 0.5

    z = oracle.predictors(x, [False] + [shared] * (x.shape[1] - 1), classes)
    start = oracle.even_start(family, classes, z.shape[2])
    a, live = oracle.requirements(family, z, y)
    keys = {
        "family": family,
        "shared": "all" if shared else "none",
        "errors": "robust" if robust else "model",
    }
    keys |= {} if family == "baseline" else {"direction": "lower"}
    keys |= {} if weights == "none" else {weights: "w"}
    keys |= {"sample_size": 10_000} if method == "corrected" else {"method": method}
    names = [f"x{k}" for k in range(1, x.shape[1])]
    table = pa.table({"y": y, "w": w, **dict(zip(names, x.T[1:], strict=True))})
    result = subfit.fit(table, "y ~ " + " + ".join(names), seed=seed, **keys)
    if any(c.status == "separated" for c in result.document.coefficients):
        try:
            variance = oracle.maximum(family, a, live, w, start).covariance.max() * w.mean()
        except (AssertionError, np.linalg.LinAlgError):
            variance = np.inf
        assert variance > 1e20, "the oracle's estimate is finite"
        return {"separated"}

    truth = oracle.maximum(family, a, live, w, start, survey=weights == "sampling_weights")
    spread = np.sqrt((truth.robust if robust else truth.covariance).diagonal())
    within, errors = (0.2, 0.03) if result.document.method_used == "corrected" else (1e-3, 1e-3)
    assert_close(column(result, "estimate"), truth.theta, within * spread)
    assert_close(column(result, "std_error"), spread, errors * spread)
    return {result.document.method_used}


@pytest.mark.parametrize("link", range(4))
def test_random_mixes(link):
    methods = [method for number in range(6) for method in check_mix(4 * number + link)]
    assert methods.count("corrected") >= 4


def response(name, eta, random, exposure):
    """Some have heavy tails, mostly zeros, or vast counts."""
    mean, hard = exposure * np.exp(eta.clip(-4, 4)), random.integers(3)
    if name in ("poisson", "negative_binomial"):
        clumps = random.gamma(0.5, 2, ROWS) if name != "poisson" or hard else 1
        return random.poisson(mean * clumps * [1, 0.02, 1e4][hard])
    if name == "gamma":
        return (
            1e4
            * mean
            * [random.gamma(3, 1, ROWS), random.lognormal(0, 1.5, ROWS), random.pareto(2, ROWS)][hard]
        )
    if name == "gaussian":
        return 1e6 + 1e3 * (eta + random.standard_t([30, 4, 2][hard], ROWS))
    return np.digitize(
        eta + random.normal(size=ROWS), [[0], [3], [-1]][hard] if name == "binomial" else [-1, 0, 1]
    )


OTHERS = [
    *((name, None) for name in FAMILIES if name not in (*LINKS, "mixture")),
    ("binomial", "cloglog"),
    ("binomial", "cauchit"),
    ("cumulative", "probit"),
    ("continuation", "loglog"),
]


def check_other_mix(name, link, seed):
    """Against `exact`, which the families' own tests hold to R. The mixture has such tests of its own."""
    random = np.random.default_rng([seed, 17])
    drivers, stored = zip(
        *(predictor(kind, random) for kind in random.choice(KINDS, 2, replace=False)), strict=True
    )
    x = {f"x{k}": each for k, each in enumerate(each for columns in stored for each in columns)}
    weights = random.choice(["none", "frequency_weights", "sampling_weights"], p=[0.5, 0.2, 0.3])
    w = random.geometric(0.3, ROWS) if weights == "frequency_weights" else random.lognormal(5, 1, ROWS)
    eta, formula, n = (
        random.normal(0, 0.5, 2) @ drivers,
        "y ~ " + " + ".join(x),
        random.lognormal(2, 2, ROWS) // 1 + 1,
    )
    if exposed := seed % 2 and name in ("poisson", "negative_binomial", "gamma"):
        formula += " + offset(np.log(n))"
    y = response(name, eta, random, n / 50 if exposed else 1)
    if name == "binomial" and seed % 2:
        y, formula = (
            random.binomial(n.astype(int), expit(eta + random.normal(size=ROWS))),
            f"cbind(y, n - y){formula[1:]}",
        )
    table = pa.table({"y": y, "w": w, "n": n, **x})
    keys = {"family": name, "link": link, "seed": seed} | ({} if weights == "none" else {weights: "w"})
    fit = partial(subfit.fit, table.sort_by("y") if seed % 5 == 4 else table, formula, **keys)
    result = fit(sample_size=10_000)
    if "several_maxima" in [notice.code for notice in result.document.warnings]:
        assert link == "cauchit"
    else:
        assert_same(result, fit(method="exact", sample_size=None), within=0.2, errors=0.03)
    return result.document.method_used


@pytest.mark.parametrize(("name", "link"), OTHERS)
def test_random_mixes_in_the_other_families_and_links(name, link):
    assert [check_other_mix(name, link, seed) for seed in range(5)].count("corrected") >= 3
