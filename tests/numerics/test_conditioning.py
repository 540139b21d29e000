"""Columns that nearly repeat others are fitted, and those that do are aliased, whatever their sizes."""

import numpy as np
import pandas as pd
import pytest

import subfit
from tests import oracle
from tests.support import assert_close, column, named
from tests.tables import METHODS, assert_matches, clean, fit

CODE = 99_999_999


def coded(share, rows=150_000):
    """`a` holds the code where it is missing, and `filled` holds 0. A level of `h` also marks those rows."""
    data, random = pd.DataFrame(clean(rows)), np.random.default_rng(1)
    miss = random.random(rows) < share
    level = random.choice(list("bcdefghijk"), rows)
    return data.assign(
        a=np.where(miss, CODE, data.a + 10),
        filled=np.where(miss, 0, data.a + 10),
        miss=miss,
        present=~miss,
        h=np.where(miss, "z", level),
        base=np.where(miss, "a", level),
    )


@pytest.mark.parametrize("method", ["exact", "corrected"])
@pytest.mark.parametrize("share", [0.0002, 0.05, 0.6])
@pytest.mark.parametrize("right", ["a + miss", "miss + a", "a + present", "a + h", "a + base", "0 + a + h"])
def test_a_code_beside_its_indicator_is_the_fit_of_a_zero_there(right, share, method):
    data, family = coded(share), "baseline" if "0" in right else "cumulative"
    result = fit(data, f"y ~ {right} + b", method, family)
    truth = fit(data.assign(a=data.filled), f"y ~ {right} + b", family=family)
    assert set(named(result, "status").values()) == {"ok"}
    assert result.document.method_used == method
    slopes = [number for number, (term, _) in enumerate(named(truth)) if term in "ab"]
    within, errors = (1e-4, 1e-4) if method == "exact" else (0.2, 0.03)
    spread = column(truth, "std_error")[slopes]
    assert_close(column(result, "estimate")[slopes], column(truth, "estimate")[slopes], within * spread)
    assert_close(column(result, "std_error")[slopes], spread, errors * spread)


def test_a_code_with_slopes_of_its_own_beside_a_shared_indicator():
    data = coded(0.05, 5000)
    for right in ("a + miss", "miss + a"):
        result = fit(data, f"y ~ {right}", family="adjacent", shared=["miss"], direction="lower")
        x = np.c_[np.ones(5000), data.a, data.miss]
        a, live = oracle.requirements("adjacent", oracle.predictors(x, [0, 0, 1], 3), data.y.to_numpy())
        truth = oracle.maximum("adjacent", a, live, np.ones(5000), np.zeros(5))
        assert result.document.log_likelihood == pytest.approx(truth.log_likelihood, abs=1e-5)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("usual", "other"), [(0.1, 0.7), (1e6, 1e6 + 1), (1e-20, 1), (-1, 1.7e12), (1 / 3, 1e5)]
)
def test_a_column_that_nearly_always_holds_one_value(usual, other, method):
    data = clean()
    data["flag"] = np.isin(np.arange(150_000), np.random.default_rng(2).choice(150_000, 40))
    truth = fit(data, "y ~ a + b + flag")
    result = fit({**data, "flag": np.where(data["flag"], other, usual)}, "y ~ a + b + flag", method)
    assert result.document.method_used == method
    spread, reach = column(truth, "std_error")[2:], {"exact": 1e-4, "corrected": 0.2, "two_step": 15}[method]
    found = column(result, "estimate")[2:] * [1, 1, other - usual]
    assert_close(found, column(truth, "estimate")[2:], reach * spread)


def aliased(result):
    return [term for (term, _), status in named(result, "status").items() if status != "ok"]


@pytest.mark.parametrize("stored", ["f8", "f4"])
@pytest.mark.parametrize("style", [".4f", ".5f", ".6f", ".7f", ".9f", ".12f", ".15f", ".6g", ".9g"])
@pytest.mark.parametrize("computed", ["f8", "f4"])
def test_printed_shares_that_sum_to_one_are_aliased(computed, style, stored):
    shares = np.random.default_rng(3).dirichlet([2, 2, 2], 3000).astype(computed)
    shares = np.char.mod(f"%{style}", shares).astype(stored)
    assert aliased(fit(clean(3000) | dict(zip("pqr", shares.T, strict=True)), "y ~ p + q + r + a")) == ["r"]


@pytest.mark.parametrize(("steps", "digits"), [(24, 6), (24, 5), (2, 5), (2, 3), (3000, 6)])
def test_a_column_that_varies_only_in_its_last_digits_is_fitted(steps, digits):
    data = clean(3000) | {"hour": np.random.default_rng(3).integers(steps, size=3000)}
    result = fit(data | {"hour": (40.712 + data["hour"] / 10**digits).round(digits)}, "y ~ a + hour")
    assert_close(column(result, "z")[2:], column(fit(data, "y ~ a + hour"), "z")[2:], 1e-4)


@pytest.mark.parametrize("method", ["exact", "corrected"])
@pytest.mark.parametrize(
    ("kept", "repeated"),
    [
        ("np.log(p) + np.log(q)", "np.log(product)"),
        ("p:a + q:a", "total:a"),
        ("I(p / 3) + I(q / 3)", "I(total / 3)"),
        ("I(p - 1) + I(q - 1)", "I(total - 2)"),
        ("I(p ** 2) + I(q ** 2) + I(p * q)", "I(total ** 2)"),
    ],
)
def test_a_relation_among_singles_outlives_functions_and_products(kept, repeated, method):
    p, q = np.random.default_rng(3).lognormal(0, 0.05, (2, 30_000)).astype("f4")
    data = clean(30_000) | {"p": p, "q": q, "total": p + q, "product": p * q}
    result = fit(data, f"y ~ b + {kept} + {repeated}", method)
    assert aliased(result) == [repeated]
    truth, found = fit(data, f"y ~ b + {kept}"), column(result, "estimate")[:-1]
    assert_close(found, column(truth, "estimate"), 0.2 * column(truth, "std_error"))


@pytest.mark.parametrize("kind", ["frequency_weights", "sampling_weights"])
def test_weights_of_any_size_are_fitted_or_refused(kind):
    data, truth = clean(500), fit(clean(500))
    for unit in (1e100, 1e-100):
        result = fit(data | {"w": np.full(500, unit)}, **{kind: "w"})
        assert_close(column(result, "estimate"), column(truth, "estimate"), 1e-5)
    for unit, cause in ((1e160, "from 0 to 1e"), (1e-200, "too small")):
        with pytest.raises(subfit.DataError, match=cause):
            fit(data | {"w": np.full(500, unit)}, **{kind: "w"})


def test_powers_of_a_year_are_not_aliased():
    data = clean(5000)
    data["t"] = np.random.default_rng(4).integers(-10, 11, 5000)
    right = "y ~ a + t + I(t**2) + I(t**3) + I(t**4)"
    near, far = fit(data, right), fit(data | {"t": data["t"] + 2000}, right)
    assert_close(column(far, "z")[-1], column(near, "z")[-1], 1e-3)


@pytest.mark.parametrize("method", METHODS)
def test_a_value_of_each_level_aliases_the_factors_last_level(method):
    data, random = clean(), np.random.default_rng(5)
    level = random.integers(12, size=150_000)
    data |= {"h": level, "size": random.lognormal(10, 2, 12)[level]}
    result = fit(data, "y ~ size + a + C(h)", method)
    assert [key for key, status in named(result, "status").items() if status != "ok"] == [
        ("C(h)[T.11]", None)
    ]
    assert_matches(result, fit(data, "y ~ size + a + C(h)"), method)


@pytest.mark.parametrize("method", ["exact", "corrected"])
@pytest.mark.parametrize("levels", [4, 10])
@pytest.mark.parametrize(("unit", "span"), [(1e-9, 1e4), (1, 1e8), (1e9, 1e8)])
def test_survey_weights_in_any_unit_and_over_any_span(unit, span, levels, method):
    data = clean(60_000, "baseline")
    period = np.arange(60_000) % levels
    data |= {"h": period, "w": unit * span ** (period / (levels - 1))}
    keys = {"family": "baseline", "sampling_weights": "w"}
    result, means = fit(data, "y ~ a + C(h)", method, **keys), fit(data, "y ~ 0 + a + C(h)", **keys)
    # With a column for each level, nothing cancels; the first level's coefficients are the intercepts.
    within, errors = (1e-4, 1e-4) if result.document.method_used == "exact" else (0.2, 0.03)
    spread = column(means, "std_error")[[2, 3, 0, 1]]
    assert_close(column(result, "estimate")[:4], column(means, "estimate")[[2, 3, 0, 1]], within * spread)
    assert_close(column(result, "std_error")[:4], spread, errors * spread)

    size, shares = data["w"].sum() ** 2 / (data["w"] @ data["w"]), data["w"] / data["w"].sum()
    own = (
        means.predict(pd.DataFrame(data))
        .to_pandas()
        .filter(like="p_")
        .to_numpy()[np.arange(60_000), data["y"]]
    )
    deviance, parameters = -2 * size * shares @ np.log(own), 2 * levels + 2
    assert means.document.aic == pytest.approx(deviance + 2 * parameters)
    assert means.document.bic == pytest.approx(deviance + np.log(size) * parameters)
