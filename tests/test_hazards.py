"""Awkward data give the right numbers or a clear refusal, under every method."""

import numpy as np
import pyarrow as pa
import pytest
import statsmodels.api as sm

import subfit
from tests.support import ROOT, assert_close, assert_same, column, named
from tests.tables import LINKS, METHODS, assert_matches, assert_two_step, classes_for, clean, fit, saved

every_method = pytest.mark.parametrize("method", METHODS)


def terms_with(result, status):
    return {key for key, found in named(result, "status").items() if found == status}


def assert_rest_match(result, truth, method):
    """The coefficients that are ok are those of `truth`, a fit without the troublesome rows or columns."""
    assert result.to_dict()["method_used"] == method
    keys = sorted(terms_with(result, "ok"), key=str)

    def of(fit, field):
        return np.array([named(fit, field)[key] for key in keys], float)

    estimates, scale = (of(result, "estimate"), of(truth, "estimate")), of(truth, "std_error")
    if method == "two_step":
        return assert_two_step(result.to_dict(), *estimates, of(result, "subsampling_error"), scale, scale)
    within, errors = (1e-4, 1e-4) if method == "exact" else (0.2, 0.03)
    assert_close(*estimates, within * scale)
    assert_close(of(result, "std_error"), scale, errors * scale)


@every_method
@pytest.mark.parametrize(("shift", "scale"), [(1.7e9, 1e7), (1e6, 1), (0, 1e-9), (1.7e9, 1)])
def test_a_predictors_units_and_origin_only_rescale_the_fit(method, shift, scale):
    data = clean()
    truth = fit(data)
    result = fit({**data, "a": shift + scale * data["a"]}, method=method)
    back = np.eye(6)
    back[:2, 2], back[2, 2] = shift, scale
    estimate, errors = back @ column(result, "estimate"), column(truth, "std_error")
    bound = {"exact": 1e-4, "corrected": 0.2, "two_step": 15}[method]
    if shift / scale < 1e7:  # beyond that, the intercepts cannot be carried back in double precision
        np.testing.assert_allclose(estimate / errors, column(truth, "estimate") / errors, 0, bound)
    np.testing.assert_allclose(estimate[2:] / errors[2:], (column(truth, "estimate") / errors)[2:], 0, bound)
    if method != "two_step":
        np.testing.assert_allclose(column(result, "std_error")[2] * scale, errors[2], bound / 7 + 1e-4)
        assert column(result, "std_error")[0] == pytest.approx(
            shift / scale * errors[2] or errors[0], rel=0.03
        )


@pytest.mark.parametrize("formula", ["y ~ a * g", "y ~ a + I(a**2)", "y ~ 0 + g + a"])
def test_a_distant_origin_is_harmless_in_interactions_and_powers(formula):
    data = clean(20_000, "baseline")
    near, far = (
        fit({**data, "a": data["a"] + s}, formula, family="baseline")
        for s in (0, 2000 if "I" in formula else 1e6)
    )
    assert not terms_with(far, "aliased")
    assert column(far, "estimate")[-1] == pytest.approx(column(near, "estimate")[-1], rel=1e-5)
    assert column(far, "std_error")[-1] == pytest.approx(column(near, "std_error")[-1], rel=1e-5)


@every_method
def test_single_precision_columns(method):
    data = clean()
    single = {**data, "a": (data["a"] + 1000).astype("f4"), "b": data["b"].astype("f4")}
    double = {**data, "a": single["a"].astype("f8"), "b": single["b"].astype("f8")}
    assert_matches(fit(single, method=method), fit(double), method)


@every_method
@pytest.mark.parametrize("weight", [1e6, 1e-6])
def test_scaled_weights(method, weight):
    data = {**clean(), "w": np.full(150_000, weight)}
    plain, truth = fit(data), fit(data, frequency_weights="w")
    np.testing.assert_allclose(column(truth, "estimate"), column(plain, "estimate"), 1e-9)
    np.testing.assert_allclose(column(truth, "std_error") * weight**0.5, column(plain, "std_error"), 1e-6)
    assert_matches(fit(data, method=method, frequency_weights="w"), truth, method)


def awkward(kind, seed, rows=120_000):
    random = np.random.default_rng([seed, 5])
    a, b, w, cuts = random.normal(size=rows), random.normal(size=rows), np.ones(rows), (-0.8, 0.9)
    slope = [0.5, 0.01, 0.0][seed % 3]
    if kind == "cauchy":
        a = random.standard_cauchy(rows)
    if kind == "rare events":
        cuts = (-8.0, 0.0)
    if kind == "skewed weights":
        w = random.lognormal(0, 2, rows)
    family = list(LINKS)[seed % 4]
    y = classes_for(slope * a - 0.5 * b, family, cuts, seed)
    if kind == "coded 9999":
        a[random.choice(rows, 5)] = 9999
    return {"y": y, "a": a, "b": b, "w": w}, {
        "family": family,
        "frequency_weights": "w",
        "formula": "y ~ a + b",
    }


@pytest.mark.parametrize("kind", ["cauchy", "coded 9999", "rare events", "skewed weights"])
def test_heavy_tails_on_forty_seeds(kind):
    for seed in range(40):
        data, keys = awkward(kind, seed)
        truth = fit(data, **keys)
        assert_matches(fit(data, method="corrected", seed=seed, **keys), truth, "corrected")
        if seed < 4:
            ordinary = fit(data, filter="a != 9999", **keys)
            assert_matches(fit(data, method="two_step", seed=seed, **keys), truth, "two_step", ordinary)


@pytest.mark.parametrize("kind", ["cauchy", "coded 9999", "rare events", "skewed weights"])
def test_exact_is_right_on_heavy_tails(kind):
    data, _ = awkward(kind, 1)
    data["y"] = data["y"] == 0
    result = fit(data, "y ~ a + b", family="baseline", frequency_weights="w")
    design = sm.add_constant(np.column_stack([data["a"], data["b"]]))
    theirs = sm.GLM(data["y"], design, sm.families.Binomial(), freq_weights=data["w"]).fit(tol=1e-12)
    np.testing.assert_allclose(column(result, "estimate") / theirs.bse, theirs.params / theirs.bse, 0, 1e-4)
    np.testing.assert_allclose(column(result, "std_error"), theirs.bse, 1e-4)


@pytest.mark.parametrize("method", ["exact", "corrected"])
@pytest.mark.parametrize("rows", [5000, 150_000])
@pytest.mark.parametrize(
    ("columns", "value"), [("a", 999_999_999), ("a", -1e11), ("ab", 9_999_999), ("ab", 1e10)]
)
def test_one_huge_value_that_the_model_explains_changes_nothing(method, rows, value, columns):
    data, keys = clean(rows), {"sample_size": rows // 5} if method == "corrected" else {}
    truth = fit({name: values[1:] for name, values in data.items()})
    for name in columns:
        data[name][0] = value
    data["y"][0] = 0 if value > 0 else 2
    for seed in range(3):
        assert_same(
            fit(data, method=method, seed=seed, **keys),
            truth,
            **{"within": 0.2, "errors": 0.03} if keys else {},
        )


@pytest.mark.parametrize("method", ["exact", "corrected"])
@pytest.mark.parametrize("value", [999_999_999, 1e11])
def test_one_huge_value_against_the_model_flattens_its_slope(method, value):
    data = clean()
    truth = named(fit({name: values[1:] for name, values in data.items()}, "y ~ b + g"))
    data["a"][0], data["y"][0] = value, 2
    found = named(fit(data, method=method))
    assert abs(found.pop(("a", None))) < 100 / value
    assert found == pytest.approx(truth, abs=1e-3)


@pytest.mark.parametrize("method", ["exact", "corrected"])
def test_huge_values_in_two_classes_are_not_called_separation(method):
    data = clean(family="baseline")
    data["a"][:2], data["y"][:2] = -1e10, [1, 2]
    with pytest.raises(subfit.DataError, match=r"coefficient of a cannot be found.*too far from the others"):
        fit(data, method=method, family="baseline")


@every_method
@pytest.mark.parametrize("rows", [5000, 150_000])
def test_a_fill_value_is_refused(method, rows):
    data = clean(rows)
    data["a"][4321] = 9.97e36
    with pytest.raises(subfit.DataError, match=r"row 4321, the value of a .*times its usual size"):
        fit(data, method=method, **{} if method == "exact" else {"sample_size": rows // 5})


@every_method
@pytest.mark.parametrize("key", ["y", "a", "g"])
def test_sorted_files(method, key, tmp_path):
    data = clean(1_700_000)
    path = saved(pa.table(data).sort_by(key), tmp_path / "sorted.parquet")
    result = fit(path, method=method, **({"sample_size": 100_000} if method == "corrected" else {}))
    assert_matches(result, fit(data), method)
    assert method != "corrected" or result.to_dict()["passes"] < 3.7


@every_method
@pytest.mark.parametrize("rare", ["class", "level", "ones"])
def test_thirty_rows_in_a_million(method, rare):
    data, some = clean(1_000_000), np.random.default_rng(3).choice(1_000_000, 30, replace=False)
    if rare == "class":
        data["y"] = data["y"] + (data["y"] > 0)
        data["y"][some] = 1
    elif rare == "level":
        data["g"][some] = "a"  # the base level
    else:
        data["b"] = np.isin(np.arange(1_000_000), some[:20]) * 1e-9
    truth = fit(data)
    assert terms_with(truth, "ok") == named(truth).keys()
    assert_matches(fit(data, method=method), truth, method)


@every_method
@pytest.mark.parametrize("extra", ["copy", "constant", "zero", "sum", "single precision sum", "indicator"])
def test_the_later_of_collinear_terms_is_aliased(method, extra):
    data = clean()
    a, b = data["a"], data["b"]
    data["c"] = {
        "copy": a,
        "constant": np.full(len(a), 0.1),
        "zero": 0 * a,
        "sum": 3 * a - b + 1000,
        "single precision sum": (a + b).astype("f4"),
        "indicator": data["g"] == "u",
    }[extra]
    result = fit(data, "y ~ a + b + g + c", method)
    assert terms_with(result, "aliased") == {("c", None)}
    assert result.to_dict()["covariance"][-1] == [None] * 7
    assert [(w["code"], w["terms"]) for w in result.to_dict()["warnings"]] == [("aliased", ["c"])]
    assert_rest_match(result, fit(data), method)


@every_method
@pytest.mark.parametrize("family", LINKS)
@pytest.mark.parametrize("rows", [12, 9000])
def test_a_level_with_one_class_only_is_separated(method, family, rows):
    data = clean(family=family)
    truth = fit({name: values[rows:] for name, values in data.items()}, family=family)
    data["g"][:rows], data["y"][:rows] = "z", 0
    result = fit(data, method=method, family=family)
    assert {term for term, _ in terms_with(result, "separated")} == {"g[T.z]"}
    assert [(w["code"], w["terms"]) for w in result.to_dict()["warnings"]] == [("separated", ["g[T.z]"])]
    assert_rest_match(result, truth, method)


@every_method
def test_a_level_that_lacks_one_class_loses_one_coefficient(method):
    data = clean(family="baseline")
    data["y"][(data["g"] == "w") & (data["y"] == 2)] = 1
    result = fit(data, method=method, family="baseline")
    assert terms_with(result, "separated") == {("g[T.w]", 2)}
    # Any fitter that is left to run gets the other coefficients right.
    design = np.column_stack([np.ones(150_000), data["a"], data["b"], data["g"] == "v", data["g"] == "w"])
    theirs = sm.MNLogit(data["y"], design).fit(maxiter=25, disp=False, warn_convergence=False)
    gap = (column(result, "estimate") - theirs.params.ravel()) / theirs.bse.ravel()
    assert np.abs(gap[:-1]).max() < {"exact": 1e-4, "corrected": 0.2, "two_step": 15}[method]


@every_method
def test_a_separated_base_level_takes_the_intercept_with_it(method):
    data = clean(family="baseline")
    data["y"] = (data["y"] > 0) & (data["g"] != "u")
    result = fit(data, method=method, family="baseline")
    assert {term for term, _ in terms_with(result, "ok")} == {"a", "b"}
    assert_rest_match(result, fit(data, family="baseline", filter="g != 'u'"), method)


@every_method
@pytest.mark.parametrize("rows", [200, 150_000])
def test_complete_separation_still_predicts(method, rows):
    data = clean(rows)
    data["y"] = data["a"] + 0.5 * data["b"] > 0.3
    result = fit(data, "y ~ a + b", method, family="baseline")
    assert terms_with(result, "separated") == named(result).keys()
    assert result.document.log_likelihood == pytest.approx(0, abs=1e-9)
    assert result.predict(pa.table(data))["p_True"].to_pylist() == data["y"].tolist()
    new = pa.table({"a": [-5.0, 5.0, 0.3], "b": [0.0, 0.0, 0.0]})
    assert result.predict(new)["p_True"].to_pylist() == [0, 1, None]


@every_method
def test_separation_in_the_pilot_alone(method):
    data = clean(family="baseline")
    data["y"] = (data["y"] > 0) & (data["g"] != "w")
    data["y"][np.flatnonzero(data["g"] == "w")[-3:]] = True
    truth = fit(data, family="baseline")
    assert not truth.to_dict()["warnings"]
    assert_matches(fit(data, method=method, family="baseline", pilot_size=500), truth, method)


@pytest.mark.parametrize("method", ["exact", "corrected"])
def test_crossing_curves_are_counted(method):
    levels = ["Fair", "Good", "Very Good", "Premium", "Ideal"]
    path = ROOT / "data" / "diamonds.parquet"
    result = fit(path, "cut ~ np.log(carat) + depth + table", method, levels=levels, shared="none").to_dict()
    # R's ordinal::clm stops at the same point.
    assert result["log_likelihood"] == pytest.approx(-58972.07, abs=0.02)
    assert result["rows"]["crossing"] == pytest.approx(311, abs=0 if method == "exact" else 5)
    assert [w["code"] for w in result["warnings"]] == ["crossing"]


@every_method
def test_curves_that_cross_without_bound_are_no_fit(method):
    data = clean()
    data["y"][(data["g"] == "w") & (data["y"] == 1)] = 2
    with pytest.raises(subfit.FitError, match=r"shared slopes.*another link"):
        fit(data, method=method, shared="none")


@every_method
def test_running_out_of_passes_is_no_fit(method):
    with pytest.raises(subfit.FitError, match="max_passes"):
        fit(clean(), method=method, max_passes=1)


@every_method
def test_levels_come_from_the_rows_that_are_used(method):
    data = clean()
    truth = fit({name: values[100:] for name, values in data.items()})
    data["g"][:50], data["y"][50:100], data["a"][:100] = "a", 7, np.nan
    for rows in (slice(None), np.r_[:50, 100:150_000]):
        result = fit({name: values[rows] for name, values in data.items()}, method=method)
        assert_matches(result, truth, method)


@every_method
def test_mostly_missing_rows(method):
    data = clean(600_000)
    data["a"][np.arange(600_000) % 10 > 0] = np.nan
    truth = fit({name: values[::10] for name, values in data.items()})
    result = fit(data, method=method)
    assert_matches(result, truth, method)
    assert result.to_dict()["rows"]["missing_by_column"] == {"a": 540_000}
    with pytest.raises(subfit.DataError, match=r"90\.00%.*'a' 540,000"):
        fit(data, method=method, max_missing=0.5)


def test_too_many_parameters_are_refused():
    data = {"y": np.arange(5000) % 50, "g": (np.arange(5000) // 50).astype(str)}
    with pytest.raises(subfit.JobError, match=r"4,900 parameters.*3,000"):
        fit(data, "y ~ g", family="baseline")
