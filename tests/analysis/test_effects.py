import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import subfit
from tests.analysis.support import SHARING, answer, fit_flights, flights, mixed, ordinal, with_estimates
from tests.support import DELAYS, column


def effects(frame, formula, family="cumulative", **keys):
    return subfit.fit(frame, formula, family=family, extras=["effects"], **keys).tidy("effects")


@pytest.mark.parametrize("family", SHARING)
def test_effects_match_vgam(family):
    table = fit_flights(family, extras=["effects"]).tidy("effects")
    assert list(table.category[:5]) == DELAYS
    assert list(zip(table.level, table.base, strict=True))[::5] == [(None, None)] * 2 + [
        ("JFK", "EWR"),
        ("LGA", "EWR"),
    ]
    np.testing.assert_allclose(table.estimate, answer(f"{family}_effects"), 1e-5)


@pytest.mark.parametrize(("errors", "theirs"), [("model", "nonrobust"), ("robust", "HC0")])
def test_effects_and_their_errors_match_statsmodels(errors, theirs):
    frame = flights()
    fit = sm.MNLogit(frame.delay.map(DELAYS.index), sm.add_constant(frame[["hour", "distance"]]))
    margins = fit.fit(disp=0, cov_type=theirs).get_margeff()
    table = fit_flights("baseline", "delay ~ hour + distance", extras=["effects"], errors=errors).tidy(
        "effects"
    )
    np.testing.assert_allclose(table.estimate, margins.margeff.ravel(), 1e-6)
    np.testing.assert_allclose(table.std_error, margins.margeff_se.ravel(), 1e-5)


@pytest.mark.parametrize(
    "keys",
    [
        {"family": "baseline", "reference": 2, "extra_terms": {1: ["I(z**3)"]}},
        {"family": "cumulative"},
        {"family": "adjacent", "direction": "lower", "shared": ["g"]},
        {"family": "continuation", "method": "two_step", "pilot_size": 300, "sample_size": 500},
        {"family": "mixture", "components": 2},
    ],
    ids=lambda keys: keys["family"],
)
def test_errors_are_the_delta_method_on_predictions(keys):
    frame = (mixed if keys["family"] == "mixture" else ordinal)(1500)
    frame = frame.assign(w=frame.z.round(), t=50 + np.sin(frame.index))
    frame.loc[:20, "w"], frame.loc[30:40, "x"] = 0, np.nan
    formula = "y ~ x * np.log(z) + t + flag" + " + g" * (keys["family"] in ("cumulative", "adjacent"))
    result = subfit.fit(frame, formula, sampling_weights="w", extras=["effects"], **keys)
    table = result.tidy("effects").query("level.isna() or level in ['h', True]")
    frame = frame.dropna()
    pairs = [({name: frame[name] + 1e-3}, {name: frame[name] - 1e-3}, 2e-3) for name in ("t", "x", "z")]
    pairs += [({"flag": True}, {"flag": False}, 1), ({"g": "h"}, {"g": "a"}, 1)]
    pairs = [pair for name in table.column.unique() for pair in pairs if name in pair[0]]
    stacked = pd.concat([frame.assign(**end) for pair in pairs for end in pair[:2]])

    def by_prediction(estimates):
        predicted = with_estimates(result, estimates).predict(stacked).to_pandas().filter(regex="^p_|^mean$")
        means = np.average(predicted.to_numpy().reshape(len(pairs), 2, len(frame), -1), 2, frame.w)
        return ((means[:, 0] - means[:, 1]) / [[pair[2]] for pair in pairs]).ravel()

    estimate, steps = column(result, "estimate"), 1e-3 * column(result, "std_error")
    jacobian = np.array([by_prediction(estimate + s) - by_prediction(estimate - s) for s in np.diag(steps)]).T
    jacobian /= 2 * steps
    errors = np.sqrt(np.diag(jacobian @ np.array(result.document.covariance) @ jacobian.T))
    np.testing.assert_allclose(table.estimate / errors, by_prediction(estimate) / errors, atol=1e-4)
    np.testing.assert_allclose(table.std_error, errors, 1e-3)


def test_effects_are_free_of_a_columns_offset_and_units():
    frame = ordinal(2000)
    plain = effects(frame, "y ~ x + z * flag")
    moved = effects(frame.assign(x=frame.x + 1e9, z=1e-9 * frame.z), "y ~ x + z * flag")
    scale = np.where(plain.column == "z", 1e9, 1)
    np.testing.assert_allclose(moved.estimate / scale, plain.estimate, 1e-4)
    np.testing.assert_allclose(moved.std_error / scale, plain.std_error, 1e-4)


def test_a_spline_has_an_effect_on_its_bounds():
    frame = ordinal(2000).assign(z=lambda frame: (3 * frame.z).round())
    spline = effects(frame, "y ~ bs(z, lower_bound=3, upper_bound=9)")
    np.testing.assert_allclose(spline.estimate, effects(frame, "y ~ z + I(z**2) + I(z**3)").estimate, 1e-3)


def test_effects_that_do_not_exist_say_why():
    frame = ordinal(2000).assign(copy=lambda f: 2 * f.x, root=lambda f: f.index % 5)
    frame.loc[frame.g == "c", "y"] = 0
    table = effects(frame, "y ~ x + copy + g + I(z > 2) + np.sqrt(root)")
    missing = table[table.estimate.isna()]
    assert set(zip(missing.column, missing.level, missing.status, strict=True)) == {
        ("copy", None, "aliased"),
        ("z", None, "undefined"),
        ("root", None, "undefined"),
    }
    without = effects(frame, "y ~ x + g + I(z > 2) + np.sqrt(root)")
    numbers = ["estimate", "std_error"]
    np.testing.assert_allclose(table[table.column != "copy"][numbers], without[numbers], 1e-4)


def test_an_exposure_has_an_effect_only_when_it_is_asked_for():
    frame = ordinal(500)
    result = subfit.fit(frame, "y ~ x + offset(np.log(z))", family="poisson", extras=["effects"])
    assert result.effects().column.tolist() == result.tidy("effects").column.tolist() == ["x"]
    rate = result.predict(frame).to_pandas()["mean"] / frame.z
    assert result.effects(variables="z").estimate[0] == pytest.approx(rate.mean())
    assert subfit.fit(frame, "y ~ offset(np.log(z))", family="poisson", extras=["effects"]).effects().empty
    assert subfit.fit(frame, "y ~ z + offset(np.log(z))", family="poisson").effects().column.tolist() == ["z"]
