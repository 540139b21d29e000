"""Likelihoods that are not concave, or not defined everywhere, against SciPy from many starts."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize

import subfit


def gamma_loss(mean, y):
    return (y / mean + np.log(mean)).sum() if mean.min() > 0 else np.inf


@pytest.mark.parametrize(
    ("formula", "columns", "offset", "truth"),
    [
        ("y ~ 0 + a + z", ["a", "z"], 0, [2, 0]),
        ("y ~ 0 + sum + difference", ["sum", "difference"], 0, [1, 1]),
        ("y ~ a + offset(-8 * a)", ["one", "a"], -8, [0, 10]),
    ],
)
def test_a_linear_mean_finds_a_start_at_which_it_is_positive(formula, columns, offset, truth):
    random = np.random.default_rng(0)
    a, z = random.lognormal(0, 1.5, 2000), random.normal(0, 2, 2000)
    frame = pd.DataFrame({"a": a, "z": z, "sum": a + z, "difference": a - z, "y": random.gamma(2, a)})
    x, y = frame.assign(one=1)[columns].to_numpy(), frame.y.to_numpy()
    tight = {"xatol": 1e-9, "fatol": 1e-11}
    best = minimize(lambda b: gamma_loss(x @ b + offset * a, y), truth, method="Nelder-Mead", options=tight)
    result = subfit.fit(frame, formula, family="gamma", link="identity")
    assert (abs(result.params[:2] - best.x) < 1e-3 * result.bse[:2]).all()


def test_a_linear_mean_starts_positive_beyond_the_pilot():
    random = np.random.default_rng(1)
    a, b = random.lognormal(0, 1.5, 5000), random.lognormal(0, 1, 5000)
    frame = pd.DataFrame({"a": a, "b": b, "c": a * random.uniform(0.5, 1.5, 5000)})
    frame["y"] = random.gamma(2, frame @ [1, 0.25, 0.05])
    keys = {"family": "gamma", "link": "identity"}
    exact = subfit.fit(frame, "y ~ 0 + a + b + c", **keys)
    for seed in range(4):
        result = subfit.fit(frame, "y ~ 0 + a + b + c", **keys, sample_size=1000, pilot_size=200, seed=seed)
        assert (abs(result.params - exact.params) < 0.2 * exact.bse).all()


def awkward(seed):
    """Skewed predictors, on which a climb from the model with no terms stops at a lower maximum."""
    random = np.random.default_rng(seed)
    x = random.standard_t(2, (60, 2))
    return x, x.clip(-2, 2) @ [1, -1] + 2 * random.logistic(size=60) > 0


@pytest.mark.parametrize("seed", [3, 16, 90, 294])
def test_a_cauchit_reaches_the_highest_maximum(seed):
    x, y = awkward(seed)

    def loss(b):
        return -np.log(np.arctan2(1, (1 - 2 * y) * (b[0] + x @ b[1:])) / np.pi).sum()

    best = min(minimize(loss, start).fun for start in np.random.default_rng(0).normal(size=(20, 3)))
    result = subfit.fit({"a": x[:, 0], "b": x[:, 1], "y": y}, "y ~ a + b", family="binomial", link="cauchit")
    assert result.llf == pytest.approx(-best, abs=1e-6)
