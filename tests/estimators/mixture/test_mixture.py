"""Mixtures against R's maxima, against simulated truth, and on data that invite a degenerate fit."""

import numpy as np
import pyarrow as pa
import pytest

import subfit
from subfit.simulate import Simulation
from subfit_io.errors import FitError, JobError
from tests.support import assert_same, column
from tests.test_reference import CASES, compare

MIXTURES = [name for name in CASES if "mixture" in name]
SUBSAMPLED = {"pilot_size": 4000, "sample_size": 20_000}


def fit(data, components=2, formula="y ~ .", **keys):
    return subfit.fit(pa.table(data), formula, family="mixture", components=components, **keys)


def simulated(rows, **keys):
    simulation = Simulation("mixture", rows=rows, covariates=2, **keys)
    return pa.concat_tables(simulation.tables()), simulation.truth()


def two_lines(rows, seed=0):
    random = np.random.default_rng(seed)
    x, second = random.standard_normal(rows), random.random(rows) < 0.3
    return {"y": np.where(second, 6 - x, x) + random.standard_normal(rows), "x": x}


def assert_near_truth(result, truth):
    for row in result.to_dict()["coefficients"]:
        assert abs(row["estimate"] - truth[row["term"], row["component"]]) < 4 * row["std_error"]


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("name", MIXTURES)
def test_exact_reaches_the_best_maximum_that_r_found(name, seed):
    result, distance, gap = compare(name, method="exact", seed=seed)
    assert result["log_likelihood"] == pytest.approx(CASES[name]["log_likelihood"], rel=1e-9)
    assert distance < 1e-3
    assert gap < 1e-3
    search = result["mixture"]
    assert 1 <= search["agreed"] <= search["starts"] - search["failed"]


@pytest.mark.parametrize("seed", range(3))
def test_corrected_matches_r_by_subsampling(seed):
    result, distance, gap = compare("flights_mixture_k2", sample_size=30_000, seed=seed)
    assert result["method_used"] == "corrected"
    assert 20_000 < result["sample"]["size"] < 40_000
    assert distance < 0.2
    assert gap < 0.03


def test_maxima_that_a_small_pilot_cannot_rank_are_compared_on_all_rows():
    result, distance, _ = compare("diamonds_mixture_k3", pilot_size=4000, sample_size=10_000)
    assert result["log_likelihood"] == pytest.approx(CASES["diamonds_mixture_k3"]["log_likelihood"], abs=0.5)
    assert distance < 0.2


@pytest.mark.parametrize(
    "keys", [{}, {"components": 4, "separation": 4}, {"proportions": [0.99, 0.01], "separation": 5}]
)
def test_corrected_agrees_with_exact_and_both_with_the_truth(keys):
    table, truth = simulated(150_000, **keys)
    size = keys.get("components", 2)
    result = fit(table, size, pilot_size=10_000, sample_size=40_000)
    assert result.to_dict()["method_used"] == "corrected"
    assert_same(result, fit(table, size, method="exact"), within=0.2, errors=0.03)
    assert_near_truth(result, truth)


def test_components_that_overlap_heavily_are_still_right():
    table, _ = simulated(100_000, separation=1.5)
    assert_same(fit(table, **SUBSAMPLED), fit(table, method="exact"), within=0.2, errors=0.03)


@pytest.mark.parametrize(
    ("size", "keys"),
    [(1, SUBSAMPLED), (2, SUBSAMPLED), (3, SUBSAMPLED), (2, {"method": "two_step", "sample_size": 1000})],
)
def test_bic_picks_the_true_size(size, keys):
    table, _ = simulated(40_000, components=size, separation=4)
    search = fit(table, [1, 2, 3, 4], starts=12, **keys).to_dict()["mixture"]
    assert search["components"] == size
    assert [row["components"] for row in search["selection"] if row["chosen"]] == [size]
    assert search["selection"][size - 1]["bic"] == min(r["bic"] for r in search["selection"] if r["bic"])


@pytest.mark.parametrize("keys", [{"method": "exact"}, SUBSAMPLED])
def test_the_table_holds_full_data_likelihoods(keys):
    data = two_lines(120_000)
    one, two = fit(data, [1, 2], **keys).to_dict()["mixture"]["selection"]
    residual = data["y"] - np.polyval(np.polyfit(data["x"], data["y"], 1), data["x"])
    expected = -len(residual) / 2 * (np.log(2 * np.pi * residual.var()) + 1)
    assert (one["log_likelihood_error"] is None) == ("method" in keys)
    assert one["log_likelihood"] == pytest.approx(expected, abs=1e-6 + 4 * (one["log_likelihood_error"] or 0))
    assert one["bic"] == pytest.approx(3 * np.log(len(residual)) - 2 * one["log_likelihood"])
    assert two["chosen"]


def test_two_step_runs_from_one_start_on_a_small_pilot():
    table, truth = simulated(20_000)
    result = fit(table, method="two_step", pilot_size=500, sample_size=1000, starts=1)
    assert result.to_dict()["mixture"]["agreed"] == 1
    assert_near_truth(result, truth)


@pytest.mark.parametrize("keys", [{}, SUBSAMPLED])
def test_a_point_mass_is_never_a_component(keys):
    random = np.random.default_rng(0)
    x = random.standard_normal(30_000)
    data = {"y": np.where(random.random(len(x)) < 0.4, 0, 3 + x + random.standard_normal(len(x))), "x": x}
    with pytest.raises(FitError, match="share one response"):
        fit(data, **keys)
    search = fit(data, [1, 2], **keys).to_dict()["mixture"]
    assert [row["status"] for row in search["selection"]] == ["ok", "no_regular_maximum"]
    assert search["components"] == 1


def test_too_many_components_for_the_rows_is_an_error():
    with pytest.raises(FitError, match=r"few rows.*fewer components"):
        fit(two_lines(20), 6)


@pytest.mark.parametrize(("slope", "cause"), [(0, "is constant"), (2, "fitted exactly")])
def test_a_response_without_noise_is_an_error(slope, cause):
    x = np.linspace(0, 1, 100)
    with pytest.raises(FitError, match=cause):
        fit({"y": 0.1 + slope * x, "x": x})


def test_running_out_of_passes_is_not_blamed_on_the_model():
    with pytest.raises(FitError, match="max_passes"):
        fit(two_lines(40_000), max_passes=2, **SUBSAMPLED)


def test_too_many_starts_are_refused():
    with pytest.raises(JobError, match=r"estimator\.starts.*1,000"):
        fit(two_lines(100), starts=10**9)


def test_frequency_weights_count_as_repeated_rows():
    data = two_lines(600)
    counts = np.random.default_rng(1).integers(0, 4, 600)
    repeated = {name: np.repeat(values, counts) for name, values in data.items()}
    assert_same(fit(data | {"w": counts}, frequency_weights="w"), fit(repeated))


@pytest.mark.parametrize("keys", [{"method": "exact"}, SUBSAMPLED])
def test_units_do_not_matter(keys):
    data = two_lines(30_000) | {"w": np.full(30_000, 1e6)}
    plain = fit(data, formula="y ~ x", method="exact")
    data |= {"y": 1e-3 + 1e-9 * data["y"], "x": 1.7e9 + 1e4 * data["x"]}
    scaled = fit(data, frequency_weights="w", **keys)
    factor = np.tile([1e-13, 1e-9, 1], 2)
    kept = [1, 2, 3, 5, 6, 7]
    np.testing.assert_allclose(
        column(scaled, "estimate")[kept], column(plain, "estimate")[kept] * factor, 1e-4
    )


@pytest.mark.parametrize("seed", range(3))
def test_a_rare_level_and_an_aliased_column(seed):
    data = two_lines(110_000, seed)
    level = np.random.default_rng(seed + 9).choice(["a", "b"], 110_000)
    level[::3700] = "z"
    data |= {"y": data["y"] + 5 * (level == "z") - (level == "b"), "g": level, "twice": 2 * data["x"]}
    result = fit(data, seed=seed, **SUBSAMPLED)
    assert_same(result, fit(data, method="exact", pilot_size=110_000), within=0.2, errors=0.03)
    rows = result.to_dict()["coefficients"]
    assert [row["term"] for row in rows if row["status"] != "ok"] == ["twice", "twice"]
    assert all(abs(row["estimate"] - 5) < 4 * row["std_error"] for row in rows if "z" in row["term"])


@pytest.mark.parametrize("seed", range(3))
def test_wild_values_that_the_pilot_misses_do_not_hide_the_best_maximum(seed):
    data = two_lines(60_000, seed)
    data["x"][:5] = 9999
    result = fit(data, seed=seed, pilot_size=2000, sample_size=10_000)
    assert_same(result, fit(data, method="exact"), within=0.2, errors=0.03)


def test_a_factor_with_many_levels_and_no_intercept():
    data = two_lines(6000)
    level = np.arange(6000) % 30
    data |= {"y": data["y"] + level, "g": level}
    result = fit(data, formula="y ~ 0 + g + x", factors=["g"], starts=6).to_dict()["coefficients"]
    lines = np.array([row["estimate"] for row in result if row["term"].startswith("g")]).reshape(2, 30)
    np.testing.assert_allclose(lines, np.arange(30) + np.array([[0], [6]]), atol=0.6)
